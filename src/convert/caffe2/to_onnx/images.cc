// Resizing, regions of interest and the rearranging of channels.

#include <algorithm>
#include <cmath>

#include "convert/caffe2/to_onnx/op.h"

namespace lockstep::conversion::caffe2 {
namespace {

// Bounds the tables of positions that are written into the model.
constexpr int64_t kLongestTable = 1 << 20;

std::string image(Op& op, int64_t rank = 4) {
  expect_size("the rank of its input", op.b.rank(op.in(0)), rank);
  return op.to_channels_first(op.in(0));
}

// One for each spatial axis. A second input prevails over the arguments.
std::vector<float> read_scales(Op& op, std::initializer_list<const char*> names) {
  std::vector<float> scales;
  for (const char* name : names) scales.push_back(op.get<float>(name, 1));
  if (op.inputs() > 1) {
    const Tensor given = op.constant_input(1).as<float>();
    expect_size("the number of scales", given.size(), std::ssize(scales));
    std::copy_n(given.data<float>(), scales.size(), scales.begin());
  }
  for (const float scale : scales) {
    if (!(scale > 0 && scale <= kLongestTable)) fail("it cannot scale by {}", scale);
  }
  return scales;
}

// Caffe2 multiplies in float, where 10 * 0.7 is 7.
int64_t scaled_size(int64_t size, float scale) {
  const float scaled = static_cast<float>(size) * scale;
  if (scaled < 1 || scaled > kLongestTable) fail("it would resize {} to {}", size, scaled);
  return static_cast<int64_t>(scaled);
}

std::string resize(Builder& b, const std::string& x, const Names& rest, const char* mode, const char* coordinates) {
  Names inputs{x, ""};
  inputs.insert(inputs.end(), rest.begin(), rest.end());
  return b.add("Resize", inputs,
               {{"mode", std::string(mode)},
                {"coordinate_transformation_mode", std::string(coordinates)},
                {"nearest_mode", std::string("floor")}});
}

// Which pixel a fractional scale picks at an edge depends on the rounding of a division, so the picks are written out.
void resize_nearest(Op& op, std::vector<float> scales) {
  Builder& b = op.b;
  const std::string x = image(op, std::ssize(scales) + 2);
  const bool whole = std::all_of(scales.begin(), scales.end(), [](float scale) { return scale == std::floor(scale); });
  scales.insert(scales.begin(), 2, 1.0F);
  std::string y = x;
  if (whole || b.dims(x).slice(2).contains(-1)) {
    y = resize(b, x, {b.constant(Tensor::vector(scales))}, "nearest", "asymmetric");
    Type type = b.type(y);
    type.shape->front() = b.type(x).shape->front();
    b.declare(y, std::move(type));
    return op.out(op.to_own_order(y));
  }
  for (int64_t axis = 2; axis < b.rank(x); ++axis) {
    Dims picks(scaled_size(b.dim(x, axis), scales[axis]));
    for (int64_t i = 0; i < picks.rank(); ++i) {
      picks[i] = std::min(static_cast<int64_t>(static_cast<float>(i) / scales[axis]), b.dim(x, axis) - 1);
    }
    y = b.add("Gather", {y, b.ints(picks)}, {{"axis", axis}});
  }
  op.out(op.to_own_order(y));
}

// Given scales, ONNX would align the corners of an output whose size is not whole, so it is given sizes.
void upsample_bilinear(Op& op) {
  Builder& b = op.b;
  op.only<std::string>("order", "NCHW");
  const std::string x = image(op);
  const std::vector<float> scales = read_scales(op, {"height_scale", "width_scale"});
  Type type = b.type(x);
  Dims sizes;
  for (size_t i = 0; i < 2; ++i) {
    Dim& dim = (*type.shape)[2 + i];
    dim = {dim.size < 0 ? -1 : scaled_size(dim.size, scales[i]), ""};
    sizes.push_back(dim.size);
  }
  const std::string spatial =
      sizes.contains(-1)
          ? b.cast(b.add("Mul", {b.cast(b.sizes(x, 2, 4), DType::Float32), b.constant(Tensor::vector(scales))}),
                   DType::Int64)
          : b.ints(sizes);
  const std::string y =
      resize(b, x, {"", b.add("Concat", {b.sizes(x, 0, 2), spatial}, {{"axis", 0}})}, "linear", "align_corners");
  b.declare(y, std::move(type));
  op.out(y);
}

struct Regions {
  explicit Regions(Op& op)
      : height(op.get<int64_t>("pooled_h", 1)),
        width(op.get<int64_t>("pooled_w", 1)),
        scale(op.get<float>("spatial_scale", 1)) {
    if (height <= 0 || width <= 0 || checked_mul(height, width) > kLongestTable)
      fail("it cannot pool to {} by {}", height, width);
    expect_size("the rank of its regions", op.b.rank(op.in(1)), 2);
  }
  int64_t height, width;
  float scale;
};

std::vector<Attribute> align_attributes(int64_t height, int64_t width, int64_t samples, float scale) {
  return {{"output_height", height}, {"output_width", width}, {"sampling_ratio", samples}, {"spatial_scale", scale}};
}

// Before opset 16, RoiAlign neither shifts by half a pixel nor lets a box be smaller than one. So each cell, or each
// sample if their number is fixed, becomes a box of its own, centred such that widening it to one pixel does no harm.
std::string align_by_cells(Op& op, const std::string& x, const std::string& boxes, const std::string& batches,
                           const Regions& regions, int64_t samples) {
  Builder& b = op.b;
  const int64_t per_cell = std::max<int64_t>(samples, 1);
  const int64_t rows = checked_mul(regions.height, per_cell), columns = checked_mul(regions.width, per_cell);
  if (checked_mul(rows, columns) > kLongestTable || b.dim(x, 1) < 0) unsupported("aligned=1 needs opset 16 or later");
  std::vector<double> centres;
  for (int64_t i = 0; i < rows * columns; ++i) {
    for (const int64_t index : {i % columns, i / columns}) centres.push_back(static_cast<double>(index) + 0.5);
  }
  const auto table = [&](Shape shape, const std::vector<double>& values) {
    return b.constant(Tensor::vector(values).reshaped(std::move(shape)).cast(b.dtype(x)));
  };
  const std::string half = op.number(0.5, x);
  const std::string scaled = b.unsqueeze(b.add("Sub", {b.add("Mul", {boxes, op.number(regions.scale, x)}), half}), {1});
  const std::string origin = b.slice(scaled, 2, 0, 2), extent = b.add("Sub", {b.slice(scaled, 2, 2, 4), origin});
  const std::string cell =
      b.add("Div", {extent, table({2}, {static_cast<double>(columns), static_cast<double>(rows)})});
  const std::string centre = b.add("Add", {origin, b.add("Mul", {cell, table({rows * columns, 2}, centres)})});
  const std::string start = b.add("Sub", {centre, b.add("Mul", {b.add("Max", {cell, op.number(1, x)}), half})});
  const std::string cells = b.reshape(b.add("Concat", {start, b.add("Add", {start, cell})}, {{"axis", 2}}), {-1, 4});
  const std::string images = b.reshape(b.add("Tile", {b.unsqueeze(batches, {1}), b.ints({1, rows * columns})}), {-1});
  const std::string sampled = b.add("RoiAlign", {x, cells, images}, align_attributes(1, 1, samples > 0 ? 1 : 0, 1));
  const std::string y = b.transpose(b.reshape(sampled, {-1, rows, columns, b.dim(x, 1)}), {0, 3, 1, 2});
  return b.add("AveragePool", {y}, {{"kernel_shape", Dims(2, per_cell)}, {"strides", Dims(2, per_cell)}});
}

void roi_align(Op& op) {
  Builder& b = op.b;
  const std::string x = image(op), rois = op.in(1);
  const Regions regions(op);
  const int64_t samples = std::max<int64_t>(op.get<int64_t>("sampling_ratio", -1), 0);
  // Without a first column for the image, every box is in the first.
  const bool indexed = b.dim(rois, 1) != 4;
  if (indexed) expect_size("the width of its regions", b.dim(rois, 1), 5);
  const std::string boxes = indexed ? b.slice(rois, 1, 1, 5) : rois;
  const std::string batches = indexed ? b.cast(b.squeeze(b.slice(rois, 1, 0, 1), {1}), DType::Int64)
                                      : filled(b, b.sizes(rois, 0, 1), Tensor::scalar<int64_t>(0));
  std::vector<Attribute> attributes = align_attributes(regions.height, regions.width, samples, regions.scale);
  if (op.get<bool>("aligned", false)) {
    if (b.opset() < 16) return op.out(op.to_own_order(align_by_cells(op, x, boxes, batches, regions, samples)));
    attributes.emplace_back("coordinate_transformation_mode", std::string("half_pixel"));
  }
  op.out(op.to_own_order(b.add("RoiAlign", {x, boxes, batches}, attributes)));
}

void roi_pool(Op& op) {
  const Regions regions(op);
  op.ignore({"is_test", "sampling_ratio"});  // Detectron gives every such operator a sampling ratio.
  expect_size("the width of its regions", op.b.dim(op.in(1), 1), 5);
  op.out(op.to_own_order(
      op.b.add("MaxRoiPool", {image(op), op.in(1)},
               {{"pooled_shape", Dims{regions.height, regions.width}}, {"spatial_scale", regions.scale}})));
}

void channel_shuffle(Op& op) {
  Builder& b = op.b;
  op.ignore({"kernel"});  // It once shared its arguments with the convolutions, and so needed one.
  const std::string x = op.in(0);
  const int64_t axis = normalize_axis(op.channels_last() ? -1 : 1, b.rank(x));
  const int64_t channels = b.dim(x, axis), groups = op.get<int64_t>("group", 1);
  if (channels < 0 || channels > kLongestTable) unsupported("the number of channels must be known");
  if (groups <= 0 || channels % groups != 0) fail("{} channels do not make {} groups", channels, groups);
  Dims order(channels);
  for (int64_t i = 0; i < channels; ++i) order[i] = i % groups * (channels / groups) + i / groups;
  op.out(b.add("Gather", {x, b.ints(order)}, {{"axis", axis}}));
}

// With the batch and the channels swapped, these are ONNX's SpaceToDepth and DepthToSpace.
void space_and_batch(Op& op) {
  Builder& b = op.b;
  op.only<std::string>("order", "NCHW");
  const bool to_batch = op.node.op_type == "SpaceToBatch";
  const int64_t block = op.get<int64_t>("block_size", 2), pad = op.get<int64_t>("pad", 0);
  if (block <= 0 || block > INT16_MAX) op.refuse("block_size");
  if (pad < 0 || pad > INT32_MAX) op.refuse("pad");
  const int64_t top = op.get<int64_t>("pad_t", pad), by = to_batch ? 1 : -1;
  if (top < 0 || top > INT32_MAX) op.refuse("pad_t");
  const std::string pads = b.ints({0, 0, by * top, by * pad, 0, 0, by * pad, by * pad});
  std::string y = b.transpose(image(op), {1, 0, 2, 3});
  if (to_batch) y = b.add("Pad", {y, pads});
  y = b.add(to_batch ? "SpaceToDepth" : "DepthToSpace", {y}, {{"blocksize", block}});
  if (!to_batch) y = b.add("Pad", {y, pads});
  op.out(b.transpose(y, {1, 0, 2, 3}));
}

constexpr Mapping kImagesImports[] = {
    {"ResizeNearest",
     [](Op& op) {
       resize_nearest(op, read_scales(op, {"height_scale", "width_scale"}));
     }},
    {"ResizeNearest3D",
     [](Op& op) {
       resize_nearest(op, read_scales(op, {"temporal_scale", "height_scale", "width_scale"}));
     }},
    {"UpsampleNearest",
     [](Op& op) {
       const int64_t scale = op.get<int64_t>("scale", 2);
       if (scale < 1 || scale > kLongestTable) op.refuse("scale");
       op.only<std::string>("order", "NCHW");
       resize_nearest(op, std::vector<float>(2, static_cast<float>(scale)));
     }},
    {"UpsampleBilinear", upsample_bilinear},
    {"RoIAlign", roi_align},
    {"RoIPool", roi_pool},
    {"ChannelShuffle", channel_shuffle},
    {"SpaceToBatch", space_and_batch},
    {"BatchToSpace", space_and_batch},
};

}  // namespace

Mappings image_mappings() { return kImagesImports; }

}  // namespace lockstep::conversion::caffe2
