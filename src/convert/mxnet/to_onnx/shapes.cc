// Operators that rearrange, join, repeat or make tensors.

#include <cmath>

#include "convert/mxnet/to_onnx/import.h"

namespace lockstep::conversion::mxnet {
namespace {

// A size of a reshaped tensor: a number, the product of some of the input's axes over a divisor, or whatever is left.
struct Size {
  int64_t number = -1;
  int64_t first = 0, last = 0, divisor = 1;

  bool is_rest() const { return number < 0 && first == last; }
};

// Where sizes are unknown, ONNX's own 0 and -1 serve if they can, and otherwise the shape is computed.
std::string reshape_to(Import& c, const std::string& x, const std::vector<Size>& sizes) {
  Type type = Type::tensor(c.b.dtype(x), Dims(sizes.size(), -1));
  Dims codes, unexplained = c.b.dims(x);
  int64_t given = 1, rests = 0;
  for (const Size& size : sizes) {
    Dim& dim = (*type.shape)[codes.size()];
    if (size.first < size.last) {
      const int64_t product = c.b.product(x, size.first, size.last);
      if (product > 0 && product % size.divisor != 0) fail("{} cannot be split by {}", product, size.divisor);
      if (size.last - size.first == 1 && size.divisor == 1) dim = (*c.b.type(x).shape)[size.first];
      if (product >= 0) dim.size = product / size.divisor;
      if (product < 0) {
        // These axes are on both sides, and cancel.
        std::fill(unexplained.begin() + size.first, unexplained.begin() + size.last, 1);
        unexplained.push_back(size.divisor);
      }
    } else {
      dim.size = size.number;
    }
    rests += size.is_rest() ? 1 : 0;
    given = checked_mul(given, dim.size < 0 ? 1 : dim.size);
    const bool in_place = size.first == codes.rank() && size.last == size.first + 1 && size.divisor == 1;
    codes.push_back(dim.size < 0 && in_place ? 0 : dim.size);
  }
  if (rests > 1) fail("only one size can be inferred");
  if (!unexplained.contains(-1)) {
    const int64_t total = unexplained.product();
    if (rests == 0 ? total != given : given == 0 || total % given != 0) {
      fail("{} cannot be reshaped to {}", describe(c.b.type(x)), codes);
    }
    for (size_t i = 0; i < sizes.size(); ++i) {
      if (sizes[i].is_rest()) (*type.shape)[i].size = total / given;
    }
  }
  Dims settled = codes;
  for (size_t i = 0; i < sizes.size(); ++i) settled[i] = codes[i] < 0 ? (*type.shape)[i].size : codes[i];
  std::string shape;
  if (std::count(settled.begin(), settled.end(), -1) <= 1) {
    shape = c.b.ints(std::count(codes.begin(), codes.end(), -1) <= 1 ? codes : settled);
  } else {
    Names parts;
    for (size_t i = 0; i < sizes.size(); ++i) {
      const Size& size = sizes[i];
      const bool computed = codes[i] < 0 && !size.is_rest();
      std::string part = computed ? c.b.sizes(x, size.first, size.last) : c.b.ints({codes[i]});
      if (computed && size.last - size.first > 1) part = c.b.reduce("ReduceProd", part, {0}, true);
      parts.push_back(computed && size.divisor > 1 ? c.op("Div", part, c.b.ints({size.divisor})) : part);
    }
    shape = c.b.add("Concat", parts, {{"axis", 0}});
  }
  const std::string y = c.op("Reshape", x, shape);
  c.b.declare(y, std::move(type));
  return y;
}

// The special values of a shape, which Reshape and NumPy mode's reshape number differently.
struct Codes {
  int64_t copy, copy_rest, merge, split, drop;
};
constexpr int64_t kNoCode = INT64_MIN;

std::vector<Size> decode(Import& c, Dims shape, const Codes& codes) {
  const bool reverse = c.settings.flag("reverse");
  if (reverse) std::reverse(shape.begin(), shape.end());
  const int64_t rank = c.rank();
  int64_t next = 0;
  const auto take = [&](int64_t count, int64_t divisor) {
    next += count;
    if (next > rank) fail("the shape needs more axes than {} has", describe(c.b.type(c.in())));
    return Size{-1, reverse ? rank - next : next - count, reverse ? rank - next + count : next, divisor};
  };
  std::vector<Size> sizes;
  for (size_t i = 0; i < shape.size(); ++i) {
    const int64_t code = shape[i];
    if (code == codes.copy || code == codes.merge) {
      sizes.push_back(take(code == codes.copy ? 1 : 2, 1));
    } else if (code == codes.copy_rest) {
      while (next < rank) sizes.push_back(take(1, 1));
    } else if (code == codes.drop) {
      if (c.b.dim(c.in(), take(1, 1).first) > 1) fail("only an axis of size 1 can be dropped");
    } else if (code == codes.split) {
      if (i + 2 >= shape.size()) fail("{} must be followed by two sizes", code);
      const int64_t outer = shape[++i], inner = shape[++i], larger = std::max(outer, inner);
      if (larger < 1 || std::min(outer, inner) < -1) fail("an axis cannot be split into {} and {}", outer, inner);
      const Size rest = take(1, larger);
      for (const int64_t size : {outer, inner}) sizes.push_back(size < 0 ? rest : Size{size});
    } else if (code >= -1) {
      sizes.push_back({code});
      ++next;
    } else {
      fail("a shape cannot hold {}", code);
    }
  }
  if (reverse) std::reverse(sizes.begin(), sizes.end());
  return sizes;
}

Outputs reshape(Import& c) {
  Dims shape = c.settings.tuple("shape"), target = c.settings.tuple("target_shape");
  const bool keep_first = c.settings.flag("keep_highest");
  if (shape.empty()) {
    if (target.empty()) fail("the attribute 'shape' is missing");
    std::replace(target.begin(), target.end(), 0, -1);
    if (keep_first) target[0] = 0;
    shape = target;
  }
  return reshape_to(c, c.in(), decode(c, shape, {0, -2, -3, -4, kNoCode}));
}

Outputs numpy_reshape(Import& c) {
  c.settings.choice("order", {"C"});
  const Codes codes =
      c.variant == "codes" ? Codes{-2, -4, -5, -6, -3} : Codes{kNoCode, kNoCode, kNoCode, kNoCode, kNoCode};
  return reshape_to(c, c.in(), decode(c, c.settings.tuple("newshape"), codes));
}

Outputs reshape_like(Import& c) {
  const auto bound = [&](const char* name, size_t input, bool end) {
    const int64_t rank = c.b.rank(c.in(input)), value = c.settings.integer(name, end ? rank : 0);
    return value == rank ? rank : normalize_axis(value, rank);
  };
  const int64_t first = bound("lhs_begin", 0, false), last = bound("lhs_end", 0, true);
  const int64_t from = bound("rhs_begin", 1, false), to = bound("rhs_end", 1, true);
  if (first > last || from > to) fail("a range of axes ends before it begins");
  const int64_t replaced = c.b.product(c.in(0), first, last), inserted = c.b.product(c.in(1), from, to);
  if (replaced >= 0 && inserted >= 0 && replaced != inserted) fail("{} elements cannot become {}", replaced, inserted);
  Dims shape = c.b.dims(c.in(0)).slice(0, first);
  shape.append(c.b.dims(c.in(1)).slice(from, to));
  shape.append(c.b.dims(c.in(0)).slice(last));
  const Names parts{c.b.sizes(c.in(), 0, first), c.b.sizes(c.in(1), from, to), c.b.sizes(c.in(), last, c.rank())};
  const std::string y = c.op("Reshape", c.in(), c.b.add("Concat", parts, {{"axis", 0}}));
  c.b.declare(y, Type::tensor(c.dtype(), shape));
  return y;
}

Outputs flatten(Import& c) { return c.b.flatten(c.in(), 1); }

Outputs transpose(Import& c) {
  Dims order = c.settings.tuple("axes");
  if (order.empty()) {
    order = axes_from(0, c.rank());
    std::reverse(order.begin(), order.end());
  }
  return c.b.transpose(c.in(), order);
}

Outputs swap_axes(Import& c) {
  Dims order = axes_from(0, c.rank());
  std::swap(order[c.axis("dim1", 0)], order[c.axis("dim2", 0)]);
  return c.b.transpose(c.in(), order);
}

Outputs expand_dims(Import& c) {
  return c.b.unsqueeze(c.in(), {normalize_axis(c.settings.integer("axis"), c.rank() + 1)});
}

Outputs squeeze(Import& c) {
  Dims axes = normalize_axes(c.settings.tuple("axis"), c.rank());
  if (!c.settings.has("axis")) {
    for (int64_t axis = 0; axis < c.rank(); ++axis) {
      if (c.b.dim(c.in(), axis) < 0)
        unsupported("without an axis, it needs every size of {}", describe(c.b.type(c.in())));
      if (c.b.dim(c.in(), axis) == 1) axes.push_back(axis);
    }
  }
  return c.b.squeeze(c.in(), axes);
}

Outputs concat(Import& c) {
  // NumPy mode's operator has had both names for its axis.
  const char* name = c.is_numpy() && !c.settings.has("dim") ? "axis" : "dim";
  if (c.source.node.attr<std::string>(name, "") == "None") c.settings.refuse(name);
  return c.b.add("Concat", c.inputs, {{"axis", c.axis(name, c.is_numpy() ? 0 : 1)}});
}

Outputs stack(Import& c) {
  const int64_t axis = normalize_axis(c.settings.integer("axis", 0), c.rank() + 1);
  Names parts;
  for (const std::string& x : c.inputs) parts.push_back(c.b.unsqueeze(x, {axis}));
  return c.b.add("Concat", parts, {{"axis", axis}});
}

Outputs split(Import& c) {
  constexpr int64_t kMostOutputs = 4096;
  const int64_t axis = c.axis("axis", 1), size = c.b.dim(c.in(), axis);
  const int64_t count = c.variant == "v2" ? c.settings.integer("sections", 0) : c.settings.integer("num_outputs");
  Dims starts = c.variant == "v2" ? c.settings.tuple("indices") : Dims();
  Names parts;
  if (count == 0 && !starts.empty()) {
    starts.push_back(INT64_MAX);
    for (size_t i = 1; i < starts.size(); ++i) parts.push_back(c.b.slice(c.in(), axis, starts[i - 1], starts[i]));
  } else {
    if (count < 1 || count > kMostOutputs || (size >= 0 && size % count != 0)) {
      fail("a size of {} cannot be split into {} parts", size, count);
    }
    parts = c.b.add_many("Split", {c.in()}, count, {{"axis", axis}});
  }
  if (c.settings.flag("squeeze_axis")) {
    for (std::string& part : parts) part = c.b.squeeze(part, {axis});
  }
  return parts;
}

Outputs tile(Import& c) {
  Dims repeats = c.settings.tuple("reps");
  if (std::any_of(repeats.begin(), repeats.end(), [](int64_t count) { return count < 0; })) c.settings.refuse("reps");
  while (repeats.rank() < c.rank()) repeats.insert(0, 1);
  const std::string x = c.b.unsqueeze(c.in(), axes_from(0, repeats.rank() - c.rank()));
  return c.op("Tile", x, c.b.ints(repeats));
}

Outputs repeat(Import& c) {
  const bool flat = !c.settings.has("axis");
  const int64_t axis = flat ? 0 : c.axis("axis");
  const std::string x = c.b.unsqueeze(flat ? c.b.reshape(c.in(), {-1}) : c.in(), {axis + 1});
  Dims repeats(c.b.rank(x), 1);
  repeats[axis + 1] = c.settings.integer("repeats");
  if (repeats[axis + 1] < 1) c.settings.refuse("repeats");
  std::vector<Size> sizes;
  for (int64_t i = 0; i < repeats.rank(); i = sizes.back().last) sizes.push_back({-1, i, i + (i == axis ? 2 : 1)});
  return reshape_to(c, c.op("Tile", x, c.b.ints(repeats)), sizes);
}

Outputs broadcast_to(Import& c) {
  Dims shape = c.settings.tuple("shape");
  for (int64_t& size : shape) size = std::max<int64_t>(size, 1);  // 0 keeps a size, as 1 does in ONNX.
  return c.op("Expand", c.in(), c.b.ints(shape));
}

Outputs broadcast_axis(Import& c) {
  const Dims axes = normalize_axes(c.settings.tuple("axis"), c.rank()), sizes = c.settings.tuple("size");
  if (axes.size() != sizes.size()) fail("there are {} axes but {} sizes", axes.size(), sizes.size());
  Dims shape(c.rank(), 1);
  for (size_t i = 0; i < axes.size(); ++i) shape[axes[i]] = std::max<int64_t>(sizes[i], 1);
  return c.op("Expand", c.in(), c.b.ints(shape));
}

Outputs broadcast_like(Import& c) {
  const std::string& like = c.in(1);
  Dims own = normalize_axes(c.settings.tuple("lhs_axes"), c.rank()), other = c.settings.tuple("rhs_axes");
  if (own.empty() && other.empty()) own = other = axes_from(0, c.rank());
  if (own.size() != other.size()) fail("lhs_axes and rhs_axes differ in length");
  Type type = c.b.type(c.in());
  Names parts(c.rank(), c.b.ints({1}));
  for (size_t i = 0; i < own.size(); ++i) {
    const int64_t axis = normalize_axis(other[i], c.b.rank(like));
    parts[own[i]] = c.b.sizes(like, axis, axis + 1);
    (*type.shape)[own[i]] = (*c.b.type(like).shape)[axis];
  }
  const std::string y = c.op("Expand", c.in(), c.b.add("Concat", parts, {{"axis", 0}}));
  c.b.declare(y, std::move(type));
  return y;
}

Outputs pad(Import& c) {
  const Dims widths = c.settings.tuple("pad_width");
  if (widths.rank() != 2 * c.rank()) fail("pad_width={} does not suit {}", widths, describe(c.b.type(c.in())));
  Dims pads(widths.size());
  for (int64_t i = 0; i < widths.rank(); ++i) pads[i / 2 + i % 2 * c.rank()] = widths[i];
  const std::string mode(c.settings.choice("mode", {"constant", "edge", "reflect"}));
  return c.b.add("Pad", {c.in(), c.b.ints(pads), c.scalar(c.settings.number("constant_value", 0))}, {{"mode", mode}});
}

Outputs move_blocks(Import& c) {
  const int64_t block = c.settings.integer("block_size");
  const Dims shape = c.b.dims(c.shaped(0, {-1, -1, -1, -1}));
  const auto divides = [](int64_t size, int64_t by) { return size < 0 || size % by == 0; };
  if (block < 1 || !(c.variant == "DepthToSpace" ? divides(shape[1], block * block)
                                                 : divides(shape[2], block) && divides(shape[3], block))) {
    fail("block_size={} does not suit {}", block, describe(c.b.type(c.in())));
  }
  return c.b.add(std::string(c.variant), {c.in()}, {{"blocksize", block}});
}

std::string filled(Import& c, const std::string& shape, double value, DType dtype) {
  return c.b.add("ConstantOfShape", {shape}, {{"value", Tensor::of<double>({1}, {value}).cast(dtype)}});
}

Outputs fill(Import& c) {
  Dims shape = c.settings.tuple("shape");
  // MXNet infers an unknown size, such as the batch of an RNN's first state, from the readers. Here they broadcast it.
  for (int64_t& size : shape) size = size < 0 || (size == 0 && !c.symbol.numpy_shapes) ? 1 : size;
  const double value = c.variant == "value" ? c.settings.number("value") : c.variant == "1" ? 1 : 0;
  return filled(c, c.b.ints(shape), value, c.settings.dtype("dtype", DType::Float32));
}

Outputs fill_like(Import& c) {
  const double value = c.variant == "value" ? c.settings.number("fill_value") : c.variant == "1" ? 1 : 0;
  const DType dtype = c.settings.dtype("dtype", c.dtype());
  const std::string y = filled(c, c.b.sizes(c.in(), 0, c.rank()), value, dtype);
  c.b.declare(y, Type{.kind = Type::Kind::Tensor, .dtype = dtype, .shape = c.b.type(c.in()).shape});
  return y;
}

// start + step * (position / repeat).
std::string progression(Import& c, std::string positions, double start, DType dtype) {
  const int64_t repeats = c.settings.integer("repeat", 1);
  if (repeats < 1) c.settings.refuse("repeat");
  if (repeats > 1) positions = c.op("Div", positions, static_cast<double>(repeats));
  const std::string steps = c.op("Mul", c.b.cast(positions, dtype), c.settings.number("step", 1));
  return c.op("Add", steps, start);
}

Outputs arange(Import& c) {
  if (c.settings.flag("infer_range")) c.settings.refuse("infer_range");
  const double first = c.settings.number("start", 0);
  const double start = c.settings.has("stop") ? first : 0, stop = c.settings.number("stop", first);
  const double count =
      std::ceil((stop - start) / c.settings.number("step", 1)) * static_cast<double>(c.settings.integer("repeat", 1));
  if (!(count >= 0 && count <= INT32_MAX)) fail("the range has {} elements", count);
  const auto number = [&](double value) { return c.b.scalar(value, DType::Int64); };
  const std::string positions = c.b.add("Range", {number(0), number(count), number(1)});
  return progression(c, positions, start, c.settings.dtype("dtype", DType::Float32));
}

Outputs arange_like(Import& c) {
  const bool whole = !c.settings.has("axis");
  const std::string positions = whole ? c.b.reshape_like(c.positions(c.b.reshape(c.in(), {-1}), 0), c.in())
                                      : c.b.reshape(c.positions(c.in(), c.axis("axis")), {-1});
  return progression(c, positions, c.settings.number("start", 0), c.dtype());
}

Outputs shape_array(Import& c) { return c.op("Shape", c.in()); }
Outputs size_array(Import& c) { return c.b.unsqueeze(c.op("Size", c.in()), {0}); }

constexpr size_t kAny = ImportMapping::kAny;

constexpr ImportMapping kShapesImports[] = {
    {"Reshape reshape", reshape},
    {"_np_reshape _npi_reshape", numpy_reshape},
    {"_npx_reshape", numpy_reshape, 1, "codes"},
    {"reshape_like _npx_reshape_like", reshape_like, 2},
    {"Flatten flatten _npx_batch_flatten", flatten},
    {"transpose _np_transpose _npi_transpose", transpose},
    {"SwapAxis swapaxes _npi_swapaxes", swap_axes},
    {"expand_dims _npi_expand_dims", expand_dims},
    {"squeeze _np_squeeze _npi_squeeze", squeeze},
    {"Concat concat _npi_concatenate _rnn_param_concat", concat, kAny},
    {"stack _npi_stack", stack, kAny},
    {"SliceChannel split", split},
    {"_split_v2 _npi_split", split, 1, "v2"},
    {"tile _npi_tile", tile},
    {"repeat _np_repeat", repeat},
    {"broadcast_to _np_broadcast_to _npi_broadcast_to", broadcast_to},
    {"broadcast_axis broadcast_axes", broadcast_axis},
    {"broadcast_like", broadcast_like, 2},
    {"Pad pad", pad},
    {"depth_to_space", move_blocks, 1, "DepthToSpace"},
    {"space_to_depth", move_blocks, 1, "SpaceToDepth"},
    {"_zeros _npi_zeros", fill, 0, "0"},
    {"_ones _npi_ones", fill, 0, "1"},
    {"_full _npi_full", fill, 0, "value"},
    {"zeros_like _np_zeros_like", fill_like, 1, "0"},
    {"ones_like _np_ones_like", fill_like, 1, "1"},
    {"_npi_full_like", fill_like, 1, "value"},
    {"_arange _npi_arange", arange, 0},
    {"_contrib_arange_like _npx_arange_like", arange_like},
    {"shape_array _npx_shape_array", shape_array},
    {"size_array", size_array},
};

}  // namespace

std::span<const ImportMapping> shape_imports() { return kShapesImports; }

}  // namespace lockstep::conversion::mxnet
