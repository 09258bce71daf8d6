// Slicing, looking up and sorting.

#include <utility>

#include "convert/mxnet/to_onnx/import.h"

namespace lockstep::conversion::mxnet {
namespace {

Outputs slice(Import& c) {
  const Settings::Bounds begin = c.settings.bounds("begin"), end = c.settings.bounds("end");
  const bool one_axis = c.variant == "axis";
  const Settings::Bounds step = one_axis ? Settings::Bounds() : c.settings.bounds("step");
  const size_t count = one_axis ? 1 : begin.size();
  if (end.size() > count || step.size() > count || std::cmp_greater(count, c.rank())) {
    fail("begin, end and step do not suit each other, or {}", describe(c.b.type(c.in())));
  }
  const auto entry = [](const Settings::Bounds& list, size_t i) { return i < list.size() ? list[i] : std::nullopt; };
  Dims starts, ends, axes, steps;
  for (size_t i = 0; i < count; ++i) {
    const int64_t axis = one_axis ? c.axis("axis") : static_cast<int64_t>(i), stride = entry(step, i).value_or(1);
    if (stride == 0 || stride < -INT32_MAX || stride > INT32_MAX) c.settings.refuse("step");
    if (entry(begin, i).value_or(0) == 0 && !entry(end, i) && stride == 1) continue;
    starts.push_back(entry(begin, i).value_or(stride > 0 ? 0 : -1));
    ends.push_back(entry(end, i).value_or(stride > 0 ? INT64_MAX : INT64_MIN));
    axes.push_back(axis);
    steps.push_back(stride);
  }
  if (axes.empty()) return c.in();
  return c.b.add("Slice", {c.in(), c.b.ints(starts), c.b.ints(ends), c.b.ints(axes), c.b.ints(steps)});
}

Outputs slice_like(Import& c) {
  Dims axes = c.settings.tuple("axes");
  if (axes.empty()) axes = axes_from(0, c.rank());
  std::string y = c.in();
  for (const int64_t axis : normalize_axes(axes, c.rank())) {
    const int64_t size = c.b.dim(c.in(1), axis), own = c.b.dim(y, axis);
    if (own >= 0 && size > own) fail("a size of {} cannot be cut to {}", own, size);
    Type type = c.b.type(y);
    (*type.shape)[axis] = (*c.b.type(c.in(1)).shape)[axis];
    y = c.b.add("Slice", {y, c.b.ints({0}), c.b.sizes(c.in(1), axis, axis + 1), c.b.ints({axis})});
    c.b.declare(y, std::move(type));
  }
  return y;
}

Outputs reverse(Import& c) {
  const Dims axes =
      c.settings.has("axis") ? normalize_axes(c.settings.tuple("axis"), c.rank()) : axes_from(0, c.rank());
  const std::string backwards = c.b.ints(Dims(axes.size(), -1));
  const std::string y =
      c.b.add("Slice", {c.in(), backwards, c.b.ints(Dims(axes.size(), INT64_MIN)), c.b.ints(axes), backwards});
  c.b.declare(y, Type(c.b.type(c.in())));
  return y;
}

// MXNet's indices may be floats, and those that are out of range are clipped or wrapped.
std::string indices_into(Import& c, const std::string& indices, const std::string& x, int64_t axis,
                         std::string_view mode) {
  const std::string whole = c.b.cast(indices, DType::Int64);
  if (mode == "raise") return whole;
  const int64_t known = c.b.dim(x, axis);
  if (known == 0) fail("there is nothing to take from {}", describe(c.b.type(x)));
  const auto size_less = [&](int64_t less) {
    if (known > 0) return c.b.constant(Tensor::scalar(known - less));
    return c.op("Sub", c.b.squeeze(c.b.sizes(x, axis, axis + 1), {0}), static_cast<double>(less));
  };
  if (mode == "wrap") return c.op("Mod", whole, size_less(0));
  return c.b.add("Clip", {whole, c.b.scalar(0, DType::Int64), size_less(1)});
}

Outputs embedding(Import& c) {
  c.settings.ignore({"dtype", "sparse_grad", "deterministic"});
  const std::string& table = c.shaped(1, {c.settings.integer("input_dim"), c.settings.integer("output_dim")});
  return c.op("Gather", table, indices_into(c, c.in(), table, 0, "clip"));
}

Outputs take(Import& c) {
  const int64_t axis = c.axis("axis", 0);
  const std::string indices =
      indices_into(c, c.in(1), c.in(), axis, c.settings.choice("mode", {"clip", "wrap", "raise"}));
  return c.b.add("Gather", {c.in(), indices}, {{"axis", axis}});
}

Outputs pick(Import& c) {
  const int64_t axis = c.axis("axis", -1);
  std::string indices = indices_into(c, c.in(1), c.in(), axis, c.settings.choice("mode", {"clip", "wrap"}));
  if (c.b.rank(indices) < c.rank()) indices = c.b.unsqueeze(indices, {axis});
  const std::string y = c.b.add("GatherElements", {c.in(), indices}, {{"axis", axis}});
  return c.settings.flag("keepdims") ? y : c.b.squeeze(y, {axis});
}

// The coordinates lie along the first axis of the indices, where ONNX has them along the last.
Outputs gather_nd(Import& c) {
  Dims order = axes_from(1, c.b.rank(c.in(1)));
  order.push_back(0);
  return c.op("GatherND", c.in(), c.b.transpose(c.b.cast(c.in(1), DType::Int64), order));
}

// ONNX's OneHot would count a negative index from the end.
Outputs one_hot(Import& c) {
  const DType dtype = c.settings.dtype("dtype", DType::Float32);
  const auto number = [&](int64_t value) { return c.b.constant(Tensor::scalar(value)); };
  const std::string classes = c.b.add("Range", {number(0), number(c.settings.integer("depth")), number(1)});
  const std::string hot = c.op("Equal", c.b.unsqueeze(c.b.cast(c.in(), DType::Int64), {c.rank()}), classes);
  return c.b.add("Where", {hot, c.b.scalar(c.settings.number("on_value", 1), dtype),
                           c.b.scalar(c.settings.number("off_value", 0), dtype)});
}

// Sorting is the top k of all the elements along the axis.
Outputs top_k(Import& c) {
  const bool sorts = !c.variant.empty(), flat = c.source.node.attr<std::string>("axis", "") == "None";
  const std::string x = flat ? c.b.reshape(c.in(), {-1}) : c.in();
  const int64_t axis = normalize_axis(c.settings.integer("axis", -1), c.b.rank(x));
  const int64_t k = sorts ? 0 : c.settings.integer("k", 1);
  const auto result = sorts ? c.variant : c.settings.choice("ret_typ", {"indices", "value", "both"});
  const DType index_type = c.settings.dtype("dtype", DType::Float32);
  Names outputs = c.b.add_many("TopK", {x, k > 0 ? c.b.ints({k}) : c.b.sizes(x, axis, axis + 1)}, 2,
                               {{"axis", axis}, {"largest", c.settings.flag("is_ascend", sorts) ? 0 : 1}});
  if (k <= 0) {
    c.b.declare(outputs[0], Type(c.b.type(x)));
    c.b.declare(outputs[1], Type{.kind = Type::Kind::Tensor, .dtype = DType::Int64, .shape = c.b.type(x).shape});
  }
  if (result == "value") return outputs[0];
  outputs[1] = c.b.cast(outputs[1], index_type);
  return result == "both" ? Outputs(outputs) : Outputs(outputs[1]);
}

constexpr ImportMapping kIndexingImports[] = {
    {"slice crop _npx_slice _npi_slice", slice},
    {"slice_axis", slice, 1, "axis"},
    {"slice_like", slice_like, 2},
    {"reverse flip _npi_flip", reverse},
    {"Embedding _contrib_SparseEmbedding _npx_embedding", embedding, 2, "", ImportMapping::kWeights},
    {"take _npi_take", take, 2},
    {"pick batch_take _npx_pick", pick, 2},
    {"gather_nd _npx_gather_nd _npi_gather_nd", gather_nd, 2},
    {"one_hot _npx_one_hot", one_hot},
    {"topk _npx_topk", top_k},
    {"sort _npi_sort", top_k, 1, "value"},
    {"argsort _npi_argsort", top_k, 1, "indices"},
};

}  // namespace

std::span<const ImportMapping> index_imports() { return kIndexingImports; }

}  // namespace lockstep::conversion::mxnet
