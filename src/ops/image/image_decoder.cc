// ImageDecoder.

#include "ops/image/image_decoder.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>

#include "ops/op.h"

namespace lockstep {
namespace {

std::atomic<DecodeImage> decoder = nullptr;

class ImageDecoder {
 public:
  explicit ImageDecoder(const Node& node) : format_(node.choice<Format>("pixel_format", {"RGB", "BGR", "Grayscale"})) {}

  void run(Call& call) const {
    const int64_t channels = format_ == Format::Grayscale ? 1 : 3;
    Tensor pixels = decode(call, format_ == Format::Grayscale).pixels;
    if (!pixels) pixels = Tensor(DType::UInt8, {0, 0, channels});
    if (pixels.dtype() != DType::UInt8 || pixels.rank() != 3 || pixels.dim(2) != channels) {
      fail("the image decoder gave {}, not uint8[height,width,{}]", describe(pixels), channels);
    }
    if (format_ == Format::Bgr) {
      pixels = pixels.clone();
      const auto values = pixels.span<uint8_t>();
      for (size_t i = 0; i < values.size(); i += 3) std::swap(values[i], values[i + 2]);
    }
    call.set(0, std::move(pixels));
  }

  Rule error_rule(const Call& call, size_t /*output*/) const {
    return Rule::custom([this, &call](const Tensor& got) {
      const Tensor& exact = call.result(0);
      if (got.dtype() != DType::UInt8) return Ruling::wrong(fmt::format("the image is {}", describe(got)));
      if (exact.size() == 0) {
        return got.size() == 0 ? Ruling::ok() : Ruling::unspecified("decoders differ in what damage they put up with");
      }
      const DecodedImage image = decode(call, format_ == Format::Grayscale);
      // A conforming inverse DCT may be 1 off in luma and in chroma, and blue is luma plus 1.772 times chroma, so two
      // decoders may be 2 * 2.772 apart before their last rounding. Weighting colours into gray rounds once.
      const int allowed = (image.lossy ? 6 : 0) + (format_ == Format::Grayscale ? 1 : 0);
      const auto close = [allowed](int a, int b) { return std::abs(a - b) <= allowed; };
      const auto pixels = exact.span<uint8_t>();
      if (got.shape() == exact.shape() && std::equal(pixels.begin(), pixels.end(), got.data<uint8_t>(), close)) {
        return Ruling::ok();
      }
      return !image.left_open.empty() && is_possible(call, got, allowed) ? Ruling::unspecified(image.left_open)
                                                                         : Ruling::wrong();
    });
  }

 private:
  enum class Format : uint8_t { Rgb, Bgr, Grayscale };

  // What still holds of an image whose pixels the specification does not settle.
  bool is_possible(const Call& call, const Tensor& got, int allowed) const {
    const Shape& shape = call.result(0).shape();
    const DecodedImage colours = decode(call, false);
    if (!colours.left_open.empty()) return got.shape() == shape || got.shape() == Shape{shape[1], shape[0], shape[2]};
    // Only the weights of the colours are open, and any weighted mean lies between the three.
    if (got.shape() != shape || colours.pixels.size() != 3 * got.size()) return false;
    const uint8_t* rgb = colours.pixels.data<uint8_t>();
    for (const int gray : got.span<uint8_t>()) {
      const auto [least, most] = std::minmax({rgb[0], rgb[1], rgb[2]});
      if (gray < least - allowed || gray > most + allowed) return false;
      rgb += 3;
    }
    return true;
  }

  static DecodedImage decode(const Call& call, bool grayscale) {
    const auto encoded = call.input(0).span<uint8_t>();
    const DecodeImage hook = decoder.load();
    if (hook == nullptr) unsupported("no image decoder is set; call set_image_decoder first");
    return hook(encoded, grayscale);
  }

  Format format_;
};

}  // namespace

DecodeImage set_image_decoder(DecodeImage decode) { return decoder.exchange(decode); }

void register_image_decoder(Registry& ops) { ops.add<ImageDecoder>("ImageDecoder"); }

}  // namespace lockstep
