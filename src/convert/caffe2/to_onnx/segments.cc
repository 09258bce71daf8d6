// Sums and means over segments of rows, as embedding bags use them.

#include "convert/caffe2/to_onnx/op.h"

namespace lockstep::conversion::caffe2 {
namespace {

std::string positions(Builder& b, const std::string& count) {
  return b.add("Range", {b.scalar(0, DType::Int64), b.squeeze(count, {0}), b.scalar(1, DType::Int64)});
}

std::string running_sum(Builder& b, const std::string& x) { return b.add("CumSum", {x, b.scalar(0, DType::Int64)}); }

// A vector with a value for each row of x, shaped to broadcast.
std::string along_rows(Builder& b, const std::string& vector, const std::string& x) {
  return b.unsqueeze(vector, axes_from(1, b.rank(x)));
}

// Adds each row to the segment that its id names. `count` is a vector that holds the number of segments.
std::string segment_sum(Builder& b, const std::string& rows, const std::string& ids, const std::string& count) {
  const std::string shape = b.add("Concat", {count, b.sizes(rows, 1, b.rank(rows))}, {{"axis", 0}});
  std::string sums;
  if (b.opset() >= 16) {
    const std::string zeros = filled(b, shape, Tensor::zeros(b.dtype(rows), {}));
    const std::string targets = b.add("Expand", {along_rows(b, ids, rows), b.add("Shape", {rows})});
    sums = b.add("ScatterElements", {zeros, targets, rows}, {{"reduction", std::string("add")}});
  } else {
    // Scattering cannot add yet, so multiply by a matrix of zeros and ones.
    const std::string member = b.add("Equal", {b.unsqueeze(positions(b, count), {1}), ids});
    sums = b.add("Reshape", {b.add("MatMul", {b.cast(member, b.dtype(rows)), b.flatten(rows, 1)}), shape});
  }
  Type type = b.type(rows);
  type.shape->front() = {b.known(count) != nullptr ? b.known(count)->item<int64_t>() : -1, ""};
  b.declare(sums, std::move(type));
  return sums;
}

std::string ones_like(Builder& b, const std::string& vector) {
  return filled(b, b.sizes(vector, 0, 1), Tensor::scalar<int64_t>(1));
}

// A row's segment is the number of segments that have ended before it. `total` holds the number of rows.
std::string ids_from_lengths(Builder& b, const std::string& lengths, const std::string& total) {
  const std::string ends = running_sum(b, lengths);
  const std::string ended = segment_sum(b, ones_like(b, lengths), ends, b.add("Add", {total, b.ints({1})}));
  return b.slice(running_sum(b, ended), 0, 0, -1);
}

std::string index_vector(Op& op, size_t input) {
  expect_size(fmt::format("the rank of '{}'", input < op.inputs() ? op.node.inputs[input] : ""),
              op.b.rank(op.in(input)), 1);
  if (!is_integer(op.b.dtype(op.in(input)))) fail("'{}' must hold integers", op.node.inputs[input]);
  return op.b.cast(op.in(input), DType::Int64);
}

// The name says it all: [Sparse] (Lengths | SortedSegment | UnsortedSegment) [Weighted] (Sum | Mean). The inputs are
// the data, the weights if any, the indices if sparse, and the lengths or the ids.
void reduce_segments(Op& op) {
  Builder& b = op.b;
  const std::string& name = op.node.op_type;
  const auto says = [&](const char* word) { return name.find(word) != std::string::npos; };
  op.ignore({"grad_on_weights"});
  size_t next = says("Weighted") ? 2 : 1;
  if (b.rank(op.in(0)) == 0) fail("its data is a scalar");
  std::string rows = says("Sparse") ? b.add("Gather", {op.in(0), index_vector(op, next++)}) : op.in(0);
  if (b.dtype(rows) == DType::Float16) rows = b.cast(rows, DType::Float32);
  if (says("Weighted")) rows = b.add("Mul", {rows, along_rows(b, op.channel_input(1, b.dim(rows, 0)), rows)});

  std::string ids = index_vector(op, next), lengths, count;
  if (says("Lengths")) {
    lengths = ids;
    count = b.sizes(lengths, 0, 1);
    ids = ids_from_lengths(b, lengths, b.sizes(rows, 0, 1));
  } else {
    expect_size("the number of segment ids", b.dim(ids, 0), b.dim(rows, 0));
    const int64_t given = says("Unsorted") ? op.get<int64_t>("num_segments", -1) : -1;
    count = given >= 0 ? b.ints({given}) : b.add("Add", {b.reduce("ReduceMax", ids, {0}, true), b.ints({1})});
    lengths = segment_sum(b, ones_like(b, ids), ids, count);
  }
  const std::string sums = segment_sum(b, rows, ids, count);
  if (!says("Mean")) return op.out(sums);
  const std::string divisor = b.cast(b.add("Max", {lengths, b.ints({1})}), b.dtype(sums));  // An empty one gives zeros.
  op.out(b.add("Div", {sums, along_rows(b, divisor, sums)}));
}

std::string ids_of_all_rows(Op& op, const std::string& lengths) {
  return ids_from_lengths(op.b, lengths, op.b.reduce("ReduceSum", lengths, {0}, true));
}

std::string starts_of(Builder& b, const std::string& lengths) {
  return b.add("Sub", {running_sum(b, lengths), lengths});
}

void lengths_to_ranges(Op& op) {
  Builder& b = op.b;
  const std::string lengths = index_vector(op, 0);
  const Names columns{b.unsqueeze(starts_of(b, lengths), {1}), b.unsqueeze(lengths, {1})};
  op.out(b.cast(b.add("Concat", columns, {{"axis", 1}}), DType::Int32));
}

void lengths_range_fill(Op& op) {
  Builder& b = op.b;
  const std::string lengths = index_vector(op, 0), ids = ids_of_all_rows(op, lengths);
  const std::string starts = b.add("Gather", {starts_of(b, lengths), ids});
  op.out(b.cast(b.add("Sub", {positions(b, b.sizes(ids, 0, 1)), starts}), DType::Int32));
}

constexpr Mapping kSegmentsImports[] = {
    {"SparseLengthsSum", reduce_segments},
    {"SparseLengthsMean", reduce_segments},
    {"SparseLengthsWeightedSum", reduce_segments},
    {"LengthsSum", reduce_segments},
    {"LengthsMean", reduce_segments},
    {"LengthsWeightedSum", reduce_segments},
    {"SortedSegmentSum", reduce_segments},
    {"SortedSegmentMean", reduce_segments},
    {"SortedSegmentWeightedSum", reduce_segments},
    {"SortedSegmentRangeSum", reduce_segments},
    {"SortedSegmentRangeMean", reduce_segments},
    {"UnsortedSegmentSum", reduce_segments},
    {"UnsortedSegmentMean", reduce_segments},
    {"UnsortedSegmentWeightedSum", reduce_segments},
    {"SparseSortedSegmentSum", reduce_segments},
    {"SparseSortedSegmentMean", reduce_segments},
    {"SparseSortedSegmentWeightedSum", reduce_segments},
    {"SparseUnsortedSegmentSum", reduce_segments},
    {"SparseUnsortedSegmentMean", reduce_segments},
    {"SparseUnsortedSegmentWeightedSum", reduce_segments},
    {"LengthsToSegmentIds", [](Op& op) { op.out(op.b.cast(ids_of_all_rows(op, index_vector(op, 0)), DType::Int32)); }},
    {"LengthsTile",
     [](Op& op) {
       op.out(op.b.add("Gather", {op.in(0), ids_of_all_rows(op, index_vector(op, 1))}));
     }},
    {"LengthsToRanges", lengths_to_ranges},
    {"LengthsRangeFill", lengths_range_fill},
};

}  // namespace

Mappings segment_mappings() { return kSegmentsImports; }

}  // namespace lockstep::conversion::caffe2
