// The first and the last operator of the style-transfer nets, between packed BGRA pixels and planes of floats.

#include <cmath>
#include <numbers>
#include <random>

#include "convert/caffe2/to_onnx/op.h"

namespace lockstep::conversion::caffe2 {
namespace {

constexpr int64_t kColours = 3;
// Bounds the table that is written into the model.
constexpr int64_t kLongestNoise = 1 << 20;

// The normal values that Caffe2 draws from a seed: the Box-Muller transform of a Mersenne Twister's low 24 bits.
Tensor draw_noise(int64_t count, float deviation, uint32_t seed) {
  constexpr uint32_t kSteps = 1 << 24;
  std::mt19937 generator(seed);
  const auto uniform = [&] { return static_cast<double>(generator() % kSteps) / kSteps; };
  std::vector<float> noise;
  while (std::ssize(noise) < count) {
    const double angle = 2 * std::numbers::pi * uniform();
    const double radius = deviation * std::sqrt(-2 * std::log(1 - uniform()));
    for (const double part : {std::cos(angle), std::sin(angle)}) noise.push_back(static_cast<float>(radius * part));
  }
  noise.resize(count);
  return Tensor::vector(noise);
}

// Caffe2 draws the table once and keeps it in a blob, so here it is a weight. Empty if there is no noise.
std::string noise_table(Op& op) {
  const float deviation = op.get<float>("noise_std", 10);
  const int64_t count = op.get<int64_t>("noise_size", 491), seed = op.get<int64_t>("random_seed", 0);
  if (!op.workspace.blobs.contains(kStylizerNoise)) {
    if (deviation == 0) return "";
    if (!(deviation > 0)) op.refuse("noise_std");
    if (count <= 0 || count > kLongestNoise) op.refuse("noise_size");
    op.workspace.feed(kStylizerNoise, op.b.constant(draw_noise(count, deviation, static_cast<uint32_t>(seed))));
  }
  return op.workspace.fetch(kStylizerNoise);
}

// The table repeats over the colours and the pixels of each image.
std::string add_noise(Builder& b, const std::string& pixels, const std::string& table) {
  const std::string shape = b.sizes(pixels, 1, 4), flat = b.reshape(table, {-1});
  const std::string positions = b.add("Mod", {b.range(b.reduce("ReduceProd", shape, {0}, false)), b.sizes(flat, 0, 1)});
  const std::string y = b.add("Add", {pixels, b.add("Reshape", {b.add("Gather", {flat, positions}), shape})});
  b.declare(y, b.type(pixels));
  return y;
}

void unpack_pixels(Op& op) {
  Builder& b = op.b;
  const std::string x = op.in(0);
  if (b.dtype(x) != DType::UInt8) fail("its input '{}' must be uint8, but is {}", op.node.inputs[0], b.dtype(x));
  expect_size("the rank of its input", b.rank(x), 4);
  expect_size("the number of channels, which come last,", b.dim(x, 3), kColours + 1);
  std::string y = b.cast(b.slice(x, 3, 0, kColours), DType::Float32);
  if (const std::string table = noise_table(op); !table.empty()) y = add_noise(b, y, table);
  op.out(b.transpose(b.add("Sub", {y, op.channel_input(1, kColours)}), {0, 3, 1, 2}));
}

// The colours are truncated, and the pixels are opaque.
void pack_pixels(Op& op) {
  Builder& b = op.b;
  const std::string x = op.in(0), full = op.number(UINT8_MAX, x);
  expect_size("the rank of its input", b.rank(x), 4);
  expect_size("the number of channels", b.dim(x, 1), kColours);
  const std::string colours = b.add("Add", {b.transpose(x, {0, 2, 3, 1}), op.channel_input(1, kColours)});
  const std::string clipped = b.add("Clip", {colours, op.number(0, x), full});
  op.out(b.cast(b.add("Pad", {clipped, b.ints({0, 0, 0, 0, 0, 0, 0, 1}), full}), DType::UInt8));
}

constexpr Mapping kStyleImports[] = {
    {"PackedInt8BGRANHWCToNCHWCStylizerPreprocess", unpack_pixels},
    {"BRGNCHWCToPackedInt8BGRAStylizerDeprocess", pack_pixels},
};

}  // namespace

Mappings style_mappings() { return kStyleImports; }

}  // namespace lockstep::conversion::caffe2
