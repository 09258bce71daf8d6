#include "convert/boxes.h"

#include <algorithm>
#include <cmath>

namespace lockstep::conversion {
namespace {

std::string with_number(Builder& b, std::string op, const std::string& x, double number) {
  return b.add(std::move(op), {x, b.scalar(number, b.dtype(x))});
}

std::string side_by_side(Builder& b, const std::string& x, const std::string& y) {
  return b.add("Concat", {x, y}, {{"axis", -1}});
}

// `value` at every position of the first two axes of `like`.
std::string filled(Builder& b, const std::string& like, float value) {
  const std::string y =
      b.add("ConstantOfShape", {b.sizes(like, 0, 2)}, {{"value", Tensor::vector(std::vector<float>{value})}});
  Type type = b.type(like);
  type.dtype = DType::Float32;
  type.shape->resize(2);
  b.declare(y, std::move(type));
  return y;
}

}  // namespace

CentredBoxes to_centres(Builder& b, const std::string& boxes, bool plus_one) {
  const std::string low = b.slice(boxes, -1, 0, 2);
  std::string size = b.add("Sub", {b.slice(boxes, -1, 2, 4), low});
  if (plus_one) size = with_number(b, "Add", size, 1);
  return {b.add("Add", {low, with_number(b, "Mul", size, 0.5)}), size};
}

std::string to_corners(Builder& b, const CentredBoxes& boxes, bool plus_one) {
  const std::string half = with_number(b, "Mul", boxes.size, 0.5);
  const std::string low = b.add("Sub", {boxes.centre, half}), high = b.add("Add", {boxes.centre, half});
  return side_by_side(b, low, plus_one ? with_number(b, "Sub", high, 1) : high);
}

CentredBoxes apply_deltas(Builder& b, const CentredBoxes& anchors, const std::string& deltas,
                          std::optional<double> largest_log) {
  const std::string shift = b.add("Mul", {b.slice(deltas, -1, 0, 2), anchors.size});
  std::string logs = b.slice(deltas, -1, 2, 4);
  if (largest_log) logs = with_number(b, "Min", logs, *largest_log);
  return {b.add("Add", {shift, anchors.centre}), b.add("Mul", {b.add("Exp", {logs}), anchors.size})};
}

std::string clip_boxes(Builder& b, const std::string& boxes, const std::string& limits) {
  return with_number(b, "Max", b.add("Min", {boxes, side_by_side(b, limits, limits)}), 0);
}

std::string cell_positions(Builder& b, const std::string& map, DType dtype) {
  const std::string count = b.reduce("ReduceProd", b.sizes(map, 2, 4), {0}, false), width = b.sizes(map, 3, 4);
  const std::string cells = b.unsqueeze(b.range(count), {1, 2});
  const std::string rows = b.add("Div", {cells, width}), columns = b.add("Sub", {cells, b.add("Mul", {rows, width})});
  return b.cast(side_by_side(b, columns, rows), dtype);
}

std::string spread_anchors(Builder& b, const std::string& anchors, const std::string& map, double stride) {
  const std::string shifts = with_number(b, "Mul", cell_positions(b, map, b.dtype(anchors)), stride);
  return b.reshape(b.add("Add", {side_by_side(b, shifts, shifts), anchors}), {-1, 4});
}

std::string best_first(Builder& b, const std::string& scores, int64_t most) {
  const int64_t rank = b.rank(scores);
  std::string count = b.sizes(scores, rank - 1, rank);
  if (most >= 0) count = b.add("Min", {count, b.ints({most})});
  const std::string positions = b.add_many("TopK", {scores, count}, 2)[1];
  Type type = b.type(scores);
  type.dtype = DType::Int64;
  if (most >= 0) type.shape->back() = {std::min(most, type.shape->back().size), ""};
  b.declare(positions, std::move(type));
  return positions;
}

std::string take_rows(Builder& b, const std::string& rows, const std::string& positions) {
  const std::string shape = b.add("Concat", {b.ints({1, 1}), b.sizes(rows, 2, 3)}, {{"axis", 0}});
  const std::string each = b.add("Expand", {b.unsqueeze(positions, {2}), shape});
  const std::string taken = b.add("GatherElements", {rows, each}, {{"axis", 1}});
  Type type = b.type(rows);
  (*type.shape)[1] = b.type(positions).shape->at(1);
  b.declare(taken, std::move(type));
  return taken;
}

std::string suppress(Builder& b, const std::string& boxes, const Suppression& how) {
  auto threshold = static_cast<float>(how.threshold);
  if (how.at_threshold) threshold = std::nextafter(threshold, -1.0F);
  if (!(threshold >= 0))
    unsupported("ONNX cannot suppress boxes that do not overlap, as a threshold of {} does", how.threshold);

  // ONNX would turn a reversed box round, so it is given no area.
  const std::string corners = b.cast(boxes, DType::Float32), low = b.slice(corners, 2, 0, 2);
  std::string high = b.slice(corners, 2, 2, 4);
  if (how.plus_one) high = with_number(b, "Add", high, 1);
  const std::string upright = side_by_side(b, low, b.add("Max", {low, high}));

  // ONNX leaves the order of equal scores open, so a box's score is its place from the end, and 0 if it takes no part.
  const std::string count = b.squeeze(b.sizes(boxes, 1, 2), {0}), zeros = filled(b, boxes, 0);
  const std::string places = b.cast(b.add("Sub", {count, b.range(count)}), DType::Float32);
  std::string scores =
      how.eligible.empty() ? b.add("Add", {zeros, places}) : b.add("Where", {how.eligible, places, zeros});
  scores = b.unsqueeze(scores, {1});
  if (!how.classes.empty()) {
    const std::string classes = b.cast(how.classes, DType::Int64);
    const std::string present = b.add("Unique", {b.reshape(classes, {-1})});
    b.declare(present, Type::tensor(DType::Int64, {-1}));
    const std::string member = b.add("Equal", {b.unsqueeze(classes, {1}), b.unsqueeze(present, {1})});
    scores = b.add("Where", {member, scores, b.scalar(0, DType::Float32)});
  }
  const auto number = [&b](float value) { return b.constant(Tensor::vector(std::vector<float>{value})); };
  const std::string most = how.most < 0 ? b.sizes(boxes, 1, 2) : b.ints({how.most});
  const std::string selected =
      b.add("NonMaxSuppression", {upright, scores, most, number(std::min(threshold, 1.0F)), number(0.5F)});

  const std::string positions = b.add("Gather", {selected, b.ints({0, 2})}, {{"axis", 1}});
  const std::string marks =
      b.add("ConstantOfShape", {b.sizes(selected, 0, 1)}, {{"value", Tensor::vector(std::vector<float>{1})}});
  return b.cast(b.add("ScatterND", {zeros, positions, marks}), DType::Bool);
}

}  // namespace lockstep::conversion
