// DequantizePacked: the block formats of GGUF files, as docs/DequantizePacked.md of ONNX defines them. The
// specification fixes every rounding, in float32, so both precisions run the same code.
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "ops/op.h"

namespace lockstep {
namespace {

#include "gguf_codebooks.inc"

static_assert(sizeof iq2xxs_grid == 256 * 8 && sizeof iq2xs_grid == 512 * 8 && sizeof iq2s_grid == 1024 * 8 &&
              sizeof iq3xxs_grid == 256 * 4 && sizeof iq3s_grid == 512 * 4 && sizeof iq1s_grid == 2048 * 8);

constexpr float kNonlinear[] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
constexpr float kTwiceFloat4[] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

using Block = const uint8_t*;

template <class T>
T load(Block at) {
  T value;
  std::memcpy(&value, at, sizeof value);
  return value;
}

float half(uint16_t bits) { return static_cast<float>(decode_float(DType::Float16, bits)); }
float half(Block at) { return half(load<uint16_t>(at)); }

// Field j of `kBits` bits. Each `kWidth` bytes hold their lowest fields first, then their next lowest, and so on.
template <int kBits, int kWidth = 1>
int field(Block at, int j) {
  constexpr int kPerByte = 8 / kBits;
  return (at[j / (kWidth * kPerByte) * kWidth + j % kWidth] >> (j / kWidth % kPerByte * kBits)) & ((1 << kBits) - 1);
}

// y[j] = scale(j / kGroup) * value(j), for kCount elements.
template <int kCount, int kGroup, class Scale, class Value>
void scaled(float* y, const Scale& scale, const Value& value) {
  for (int group = 0; group < kCount / kGroup; ++group) {
    const float factor = scale(group);
    for (int j = group * kGroup; j < (group + 1) * kGroup; ++j) y[j] = factor * static_cast<float>(value(j));
  }
}

// The same with one scale.
template <int kCount, class Value>
void scaled(float* y, float scale, const Value& value) {
  scaled<kCount, kCount>(
      y, [scale](int) { return scale; }, value);
}

void add(float* y, int count, float amount) {
  for (int j = 0; j < count; ++j) y[j] += amount;
}

float times(float scale, int factor) { return scale * static_cast<float>(factor); }

// The 32 codes of Q5_0 and Q5_1, from their mask of high bits on.
int five_bits(Block at, int j) { return field<1>(at, j) << 4 | field<4, 16>(at + 4, j); }

void q4_1(Block b, float* y) {
  scaled<32>(y, half(b), [b](int j) { return field<4, 16>(b + 4, j); });
  add(y, 32, half(b + 2));
}

void q5_1(Block b, float* y) {
  scaled<32>(y, half(b), [b](int j) { return five_bits(b + 4, j); });
  add(y, 32, half(b + 2));
}

void q2_k(Block b, float* y) {
  scaled<256, 16>(
      y, [b](int g) { return times(half(b + 80), b[g] & 15); }, [b](int j) { return field<2, 32>(b + 16, j); });
  for (int g = 0; g < 16; ++g) add(y + 16 * g, 16, -times(half(b + 82), b[g] >> 4));
}

void q3_k(Block b, float* y) {
  const auto scale = [b](int g) {
    return times(half(b + 108), (field<2, 4>(b + 104, g) << 4 | field<4, 8>(b + 96, g)) - 32);
  };
  scaled<256, 16>(y, scale, [b](int j) { return (field<1, 32>(b, j) << 2 | field<2, 32>(b + 32, j)) - 4; });
}

// Q4_K and Q5_K. Twelve bytes hold eight scales and eight minima of 6 bits: the first four of each whole, and the last
// four as a nibble and the two bits that the first four leave free.
template <bool kFifthBit>
void q45_k(Block b, float* y) {
  const auto six_bits = [s = b + 4](int g, int which) {
    return g < 4 ? s[4 * which + g] & 63 : (s[4 * which + g - 4] >> 6) << 4 | ((s[g + 4] >> (4 * which)) & 15);
  };
  const auto code = [b](int j) {
    return kFifthBit ? field<1, 32>(b + 16, j) << 4 | field<4, 32>(b + 48, j) : field<4, 32>(b + 16, j);
  };
  scaled<256, 32>(
      y, [&](int g) { return times(half(b), six_bits(g, 0)); }, code);
  for (int g = 0; g < 8; ++g) add(y + 32 * g, 32, -times(half(b + 2), six_bits(g, 1)));
}

void q6_k(Block b, float* y) {
  scaled<256, 16>(
      y, [b](int g) { return times(half(b + 208), load<int8_t>(b + 192 + g)); },
      [b](int j) { return (field<2, 32>(b + 128, j) << 4 | field<4, 64>(b, j)) - 32; });
}

void iq4_xs(Block b, float* y) {
  scaled<256, 32>(
      y, [b](int g) { return times(half(b), (field<2>(b + 2, g) << 4 | field<4>(b + 4, g)) - 32); },
      [b](int j) { return kNonlinear[field<4, 16>(b + 8, j)]; });
}

// A byte is a fraction in base 3. Multiplying by 3 shifts its leading digit out.
void tq1_0(Block b, float* y) {
  scaled<256>(y, half(b + 52), [b](int j) {
    constexpr int kPowers[] = {1, 3, 9, 27, 81};
    const int start = j < 160 ? 0 : j < 240 ? 32 : 48;
    const int width = j < 160 ? 32 : j < 240 ? 16 : 4;
    const int within = j - 5 * start;
    return (static_cast<uint8_t>(b[start + within % width] * kPowers[within / width]) * 3 >> 8) - 1;
  });
}

void nvfp4(Block b, float* y) {
  const auto scale = [b](int g) {
    const int exponent = (b[g] >> 3) & 15;
    const int significand = (b[g] & 7) + (exponent > 0 ? 8 : 0);
    return b[g] == 127 ? 0 : std::ldexp(static_cast<float>(significand), std::max(exponent, 1) - 11);
  };
  scaled<64, 16>(y, scale, [b](int j) { return kTwiceFloat4[field<4, 8>(b + 4, j)]; });
}

// The codebook formats come in 32 runs of 8 values, each with a scale and a byte of signs.
int with_sign(int value, unsigned signs, int j) { return ((signs >> (j % 8)) & 1) != 0 ? -value : value; }
unsigned with_parity(unsigned seven) { return (seven & 127) | (std::popcount(seven & 127) & 1U) << 7; }
float half_steps(Block b, unsigned steps, float unit) { return half(b) * (0.5F + static_cast<float>(steps)) * unit; }

// IQ2_XXS and IQ3_XXS: for each 32 values, a word of four times seven signs and a scale.
template <class Magnitude>
void with_sign_words(Block b, int first, int stride, float unit, float* y, const Magnitude& magnitude) {
  const auto word = [=](int g) { return load<uint32_t>(b + first + stride * g); };
  scaled<256, 32>(
      y, [&](int g) { return half_steps(b, word(g) >> 28, unit); },
      [&](int j) { return with_sign(magnitude(j), with_parity(word(j / 32) >> (j / 8 % 4 * 7)), j); });
}

void iq2_xxs(Block b, float* y) {
  with_sign_words(b, 6, 8, 0.25F, y, [b](int j) { return iq2xxs_grid[8 * b[2 + j / 32 * 8 + j / 8 % 4] + j % 8]; });
}

void iq3_xxs(Block b, float* y) {
  with_sign_words(b, 66, 4, 0.5F, y, [b](int j) { return iq3xxs_grid[4 * b[2 + j / 4] + j % 4]; });
}

void iq2_xs(Block b, float* y) {
  scaled<256, 16>(
      y, [b](int g) { return half_steps(b, field<4>(b + 66, g), 0.25F); },
      [b](int j) {
        const unsigned word = load<uint16_t>(b + 2 + j / 8 * 2);
        return with_sign(iq2xs_grid[8 * (word & 511) + j % 8], with_parity(word >> 9), j);
      });
}

void iq2_s(Block b, float* y) {
  scaled<256, 16>(
      y, [b](int g) { return half_steps(b, field<4>(b + 74, g), 0.25F); },
      [b](int j) {
        return with_sign(iq2s_grid[8 * (field<2>(b + 66, j / 8) << 8 | b[2 + j / 8]) + j % 8], b[34 + j / 8], j);
      });
}

void iq3_s(Block b, float* y) {
  scaled<256, 32>(
      y, [b](int g) { return times(half(b), 2 * field<4>(b + 106, g) + 1); },
      [b](int j) {
        return with_sign(iq3s_grid[4 * (field<1>(b + 66, j / 4) << 8 | b[2 + j / 4]) + j % 4], b[74 + j / 8], j);
      });
}

float shifted_ternary(int row, int j, bool down) {
  return static_cast<float>(iq1s_grid[8 * row + j % 8]) + (down ? -0.125F : 0.125F);
}

void iq1_s(Block b, float* y) {
  const auto word = [b](int g) { return load<uint16_t>(b + 34 + 2 * g); };
  scaled<256, 32>(
      y, [&](int g) { return times(half(b), 2 * ((word(g) >> 12) & 7) + 1); },
      [&](int j) {
        return shifted_ternary(((word(j / 32) >> (j / 8 % 4 * 3)) & 7) << 8 | b[2 + j / 8], j, word(j / 32) >= 0x8000);
      });
}

// The block's scale is spread over the top nibbles of four words, whose other bits are the local scales.
void iq1_m(Block b, float* y) {
  const auto word = [b](int i) { return load<uint16_t>(b + 48 + 2 * i); };
  const float d =
      half(static_cast<uint16_t>(word(0) >> 12 | word(1) >> 12 << 4 | word(2) >> 12 << 8 | word(3) >> 12 << 12));
  scaled<256, 16>(
      y, [&](int g) { return times(d, 2 * ((word(g / 4) >> (g % 4 * 3)) & 7) + 1); },
      [b](int j) {
        const int high = field<4>(b + 32, j / 8);
        return shifted_ternary((high & 7) << 8 | b[j / 8], j, high >= 8);
      });
}

template <int kCount>
void bytes(float scale, Block codes, float* y) {
  scaled<kCount>(y, scale, [codes](int j) { return load<int8_t>(codes + j); });
}

// A float16 scale at `kScale`, and fields from `kCodes` on that are `kOffset` too large.
template <int kCount, int kBits, int kWidth, int kOffset, int kScale = 0, int kCodes = 2>
void offset_fields(Block b, float* y) {
  scaled<kCount>(y, half(b + kScale), [b](int j) { return field<kBits, kWidth>(b + kCodes, j) - kOffset; });
}

struct Format {
  std::string_view name;
  int64_t elements;
  int64_t bytes;
  void (*decode)(Block, float*);
};

constexpr Format kFormats[] = {
    {"gguf:q4_0", 32, 18, offset_fields<32, 4, 16, 8>},
    {"gguf:q4_1", 32, 20, q4_1},
    {"gguf:q5_0", 32, 22,
     [](Block b, float* y) { scaled<32>(y, half(b), [b](int j) { return five_bits(b + 2, j) - 16; }); }},
    {"gguf:q5_1", 32, 24, q5_1},
    {"gguf:q8_0", 32, 34, [](Block b, float* y) { bytes<32>(half(b), b + 2, y); }},
    {"gguf:q8_1", 32, 36, [](Block b, float* y) { bytes<32>(half(b), b + 4, y); }},
    {"gguf:q2_k", 256, 84, q2_k},
    {"gguf:q3_k", 256, 110, q3_k},
    {"gguf:q4_k", 256, 144, q45_k<false>},
    {"gguf:q5_k", 256, 176, q45_k<true>},
    {"gguf:q6_k", 256, 210, q6_k},
    {"gguf:q8_k", 256, 292, [](Block b, float* y) { bytes<256>(load<float>(b), b + 4, y); }},
    {"gguf:iq2_xxs", 256, 66, iq2_xxs},
    {"gguf:iq2_xs", 256, 74, iq2_xs},
    {"gguf:iq3_xxs", 256, 98, iq3_xxs},
    {"gguf:iq1_s", 256, 50, iq1_s},
    {"gguf:iq4_nl", 32, 18,
     [](Block b, float* y) { scaled<32>(y, half(b), [b](int j) { return kNonlinear[field<4, 16>(b + 2, j)]; }); }},
    {"gguf:iq3_s", 256, 110, iq3_s},
    {"gguf:iq2_s", 256, 82, iq2_s},
    {"gguf:iq4_xs", 256, 136, iq4_xs},
    {"gguf:iq1_m", 256, 56, iq1_m},
    {"gguf:tq1_0", 256, 54, tq1_0},
    {"gguf:tq2_0", 256, 66, offset_fields<256, 2, 32, 1, 64, 0>},
    {"gguf:mxfp4", 32, 17,
     [](Block b, float* y) {
       scaled<32>(y, std::ldexp(1.0F, b[0] - 128), [b](int j) { return kTwiceFloat4[field<4, 16>(b + 1, j)]; });
     }},
    {"gguf:nvfp4", 64, 36, nvfp4},
    {"gguf:q1_0", 128, 18,
     [](Block b, float* y) { scaled<128>(y, half(b), [b](int j) { return 2 * field<1>(b + 2, j) - 1; }); }},
    {"gguf:q2_0", 64, 18, offset_fields<64, 2, 1, 1>},
};

class DequantizePacked : public Lossless {
 public:
  explicit DequantizePacked(const Node& node)
      : shape_(node.attr<Dims>("shape")), type_(node.attr<DType>("output_dtype")) {
    const auto name = node.attr<std::string>("format");
    format_ = std::find_if(std::begin(kFormats), std::end(kFormats), [&](const Format& f) { return f.name == name; });
    if (format_ == std::end(kFormats)) fail("there is no format '{}'", name);
    if (!is_float(type_) || size_of(type_) < 2) fail("output_dtype must be a float of 16 bits or more, not {}", type_);
    if (shape_.empty() || shape_.back() % format_->elements != 0) {
      fail("the shape {} must end in a multiple of {}, the size of a block of {}", shape_, format_->elements, name);
    }
  }

  void run(Call& call) const {
    const int64_t blocks = shape_.product() / format_->elements;
    call.expect_shape(0, {checked_mul(blocks, format_->bytes)});
    const auto* x = call.input(0).data<uint8_t>();
    Tensor values(DType::Float32, shape_);
    auto* y = values.data<float>();
    parallel_for(blocks, grain_for(4 * format_->elements), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) format_->decode(x + i * format_->bytes, y + i * format_->elements);
    });
    call.set(0, values.cast(type_));
  }

 private:
  Shape shape_;
  DType type_;
  const Format* format_;
};

}  // namespace

void register_gguf(Registry& ops) { ops.add<DequantizePacked>("DequantizePacked"); }

}  // namespace lockstep
