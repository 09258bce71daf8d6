// Anchors, the decoding of boxes, and their suppression.
//
// MXNet's results have a fixed number of rows, with -1 or repetitions where boxes are lacking. So the whole batch is
// handled at once, and only what lies inside suppress() has a size that depends on the data.

#include <cmath>
#include <limits>

#include "convert/boxes.h"
#include "convert/mxnet/to_onnx/import.h"

namespace lockstep::conversion::mxnet {
namespace {

using Numbers = std::vector<double>;

std::string table(Import& c, const Numbers& values, Shape shape, DType dtype) {
  return c.b.constant(Tensor::vector(values).reshaped(std::move(shape)).cast(dtype));
}

// A tuple of numbers that has as many entries as its default.
Numbers fixed_tuple(Import& c, std::string_view name, const Numbers& fallback) {
  Numbers values = c.settings.numbers(name, fallback);
  if (values.size() != fallback.size()) fail("'{}' needs {} entries, not {}", name, fallback.size(), values.size());
  return values;
}

Numbers positive_tuple(Import& c, std::string_view name, const Numbers& fallback) {
  Numbers values = c.settings.numbers(name, fallback);
  if (values.empty() || !std::all_of(values.begin(), values.end(), [](double value) { return value > 0; })) {
    fail("'{}' must hold positive numbers", name);
  }
  return values;
}

void require_floats(Import& c) {
  if (!is_float(c.dtype())) fail("it takes floats, not {}", c.dtype());
}

bool is_centred(Import& c, std::string_view name) { return c.settings.choice(name, {"corner", "center"}) == "center"; }

std::string joined_parts(Import& c, const Names& parts, int64_t axis = -1) {
  return c.b.add("Concat", parts, {{"axis", axis}});
}

std::string column(Import& c, const std::string& rows, int64_t index) {
  return c.b.add("Gather", {rows, c.b.constant(Tensor::scalar(index))}, {{"axis", -1}});
}

CentredBoxes halves(Import& c, const std::string& boxes) {
  return {c.b.slice(boxes, -1, 0, 2), c.b.slice(boxes, -1, 2, 4)};
}

std::string clipped_to_unit(Import& c, const std::string& x) {
  return c.b.add("Clip", {x, c.b.scalar(0, c.b.dtype(x)), c.b.scalar(1, c.b.dtype(x))});
}

// Rows of [images, count, width], with -1 in those that are not kept.
std::string blanked(Import& c, const std::string& rows, const std::string& kept) {
  return c.b.add("Where", {c.b.unsqueeze(kept, {2}), rows, c.scalar(-1)});
}

// The positions of the kept rows, in their order, and then those of the others.
std::string kept_first(Import& c, const std::string& kept) { return best_first(c.b, c.b.cast(kept, DType::Float32)); }

Outputs box_decode(Import& c) {
  require_floats(c);
  const std::string& deltas = c.shaped(0, {-1, -1, 4});
  const std::string& anchors = c.shaped(1, {1, c.b.dim(deltas, 1), 4});
  Numbers deviations;
  for (const char* name : {"std0", "std1", "std2", "std3"}) deviations.push_back(c.settings.number(name, 1));
  const double clip = c.settings.number("clip", -1);
  const bool centred = c.settings.choice("format", {"center", "corner"}) == "center";
  const CentredBoxes from = centred ? halves(c, anchors) : to_centres(c.b, anchors);
  const std::string scaled = c.op("Mul", deltas, table(c, deviations, {4}, c.dtype()));
  return to_corners(c.b, apply_deltas(c.b, from, scaled, clip > 0 ? std::optional(clip) : std::nullopt));
}

// Each box of the first input against each of the second.
Outputs box_iou(Import& c) {
  require_floats(c);
  const bool centred = is_centred(c, "format");
  const auto corners = [&](size_t i) {
    if (c.b.dim(c.in(i), -1) != 4) fail("{} holds no boxes", describe(c.b.type(c.in(i))));
    return centred ? to_corners(c.b, halves(c, c.in(i))) : c.in(i);
  };
  const auto area = [&](const std::string& low, const std::string& high) {
    return c.b.reduce("ReduceProd", c.op("Max", c.op("Sub", high, low), 0.0), {-1}, false);
  };
  const std::string first = corners(0), y = corners(1);
  const std::string x = c.b.unsqueeze(first, axes_from(c.rank() - 1, c.rank() + c.b.rank(y) - 2));
  const auto [x_low, x_high] = halves(c, x);
  const auto [y_low, y_high] = halves(c, y);
  const std::string low = c.op("Max", x_low, y_low), common = area(low, c.op("Min", x_high, y_high));
  const std::string x_area = area(x_low, x_high),
                    either = c.op("Sub", c.op("Add", x_area, area(y_low, y_high)), common);
  const std::string overlaps = c.op("Greater", common, 0.0);
  return c.op("Div", common, c.b.add("Where", {overlaps, either, c.scalar(1)}));
}

// The rows with their boxes in the other format. MXNet takes any box that starts with a negative number for a blank.
std::string reformatted(Import& c, const std::string& rows, int64_t start, bool to_centre) {
  const std::string boxes = c.b.slice(rows, 2, start, start + 4);
  std::string changed;
  if (to_centre) {
    const auto [centre, size] = to_centres(c.b, boxes);
    changed = joined_parts(c, {centre, size});
  } else {
    changed = to_corners(c.b, halves(c, boxes));
  }
  const std::string blank = c.op("Less", c.b.slice(boxes, 2, 0, 1), 0.0);
  Names parts{c.b.add("Where", {blank, boxes, changed})};
  if (start > 0) parts.insert(parts.begin(), c.b.slice(rows, 2, 0, start));
  if (start + 4 < c.b.dim(rows, 2)) parts.push_back(c.b.slice(rows, 2, start + 4, INT64_MAX));
  return joined_parts(c, parts);
}

// The input as [images, count, width].
std::string as_batch(Import& c) {
  const int64_t rank = c.rank();
  if (rank <= 3) return c.b.unsqueeze(c.in(), axes_from(0, 3 - rank));
  const std::string rows =
      c.op("Reshape", c.in(), joined_parts(c, {c.b.ints({-1}), c.b.sizes(c.in(), rank - 2, rank)}));
  const Dims shape{c.b.product(c.in(), 0, rank - 2), c.b.dim(c.in(), -2), c.b.dim(c.in(), -1)};
  c.b.declare(rows, Type::tensor(c.dtype(), shape));
  return rows;
}

// The result has the rows that stay, best first, and then rows of -1.
Outputs box_nms(Import& c) {
  require_floats(c);
  const int64_t start = c.settings.integer("coord_start", 2), score = c.settings.integer("score_index", 1);
  const int64_t id = c.settings.integer("id_index", -1), background = c.settings.integer("background_id", -1);
  const int64_t most = c.settings.integer("topk", -1);
  const double least = c.settings.number("valid_thresh", 0), threshold = c.settings.number("overlap_thresh", 0.5);
  const bool across_classes = c.settings.flag("force_suppress") || id < 0;
  const bool takes_centres = is_centred(c, "in_format"), gives_centres = is_centred(c, "out_format");
  if (c.rank() < 2) fail("{} holds no rows of boxes", describe(c.b.type(c.in())));
  const int64_t width = c.b.dim(c.in(), -1);
  if (width < 0) unsupported("it needs the last size of {}", describe(c.b.type(c.in())));
  const auto is_free = [&](int64_t index) { return index < width && (index < start || index >= start + 4); };
  if (start < 0 || start + 4 > width || score < 0 || !is_free(score) || !is_free(id) || id == score) {
    fail("coord_start={}, score_index={} and id_index={} do not suit rows of {}", start, score, id, width);
  }
  if (most == 0) return c.in();

  const auto is_valid = [&](const std::string& rows) {
    const std::string scores_enough = c.op("Greater", column(c, rows, score), least);
    if (id < 0) return scores_enough;
    return c.op("And", scores_enough, c.op("Not", c.op("Equal", column(c, rows, id), static_cast<double>(background))));
  };
  const std::string all = as_batch(c), lowest = c.scalar(-std::numeric_limits<double>::infinity());
  const std::string scores = c.b.add("Where", {is_valid(all), column(c, all, score), lowest});
  const std::string best = take_rows(c.b, all, best_first(c.b, scores, most));
  std::string kept = is_valid(best);
  if (threshold < 1) {
    std::string boxes = c.b.slice(best, 2, start, start + 4);
    if (takes_centres) boxes = to_corners(c.b, halves(c, boxes));
    const std::string classes = across_classes ? "" : column(c, best, id);
    kept = suppress(c.b, boxes, {.threshold = threshold, .eligible = kept, .classes = classes});
  }
  const std::string order = kept_first(c, kept);
  std::string y = take_rows(c.b, blanked(c, best, kept), order);
  if (takes_centres != gives_centres) y = reformatted(c, y, start, gives_centres);
  if (most > 0 && (c.b.dim(all, 1) < 0 || c.b.dim(all, 1) > most)) {
    const std::string count = c.b.sizes(all, 1, 2), lacking = c.op("Sub", count, c.b.sizes(y, 1, 2));
    y = c.b.add("Pad", {y, joined_parts(c, {c.b.ints({0, 0, 0, 0}), lacking, c.b.ints({0})}), c.scalar(-1)});
  }
  if (c.rank() != 3) return c.b.reshape_like(y, c.in());
  c.b.declare(y, Type(c.b.type(c.in())));
  return y;
}

// Each cell has a box of every size at the first ratio, and then one of the first size at every other ratio.
Outputs multibox_prior(Import& c) {
  const std::string& map = c.shaped(0, {-1, -1, -1, -1});
  const Numbers sizes = positive_tuple(c, "sizes", {1}), ratios = positive_tuple(c, "ratios", {1});
  const Numbers steps = fixed_tuple(c, "steps", {-1, -1}), offsets = fixed_tuple(c, "offsets", {0.5, 0.5});
  if (steps[0] * steps[1] < 0) fail("either both steps must be given, or neither");
  Numbers extents;
  const auto add_box = [&](double size, double ratio) {
    extents.insert(extents.end(), {size * std::sqrt(ratio), size / std::sqrt(ratio)});
  };
  for (const double size : sizes) add_box(size, ratios[0]);
  for (size_t i = 1; i < ratios.size(); ++i) add_box(sizes[0], ratios[i]);

  // MXNet computes in float32 for any type. Its tuples have y first.
  constexpr DType kFloat = DType::Float32;
  const std::string height = c.b.cast(c.b.sizes(map, 2, 3), kFloat), width = c.b.cast(c.b.sizes(map, 3, 4), kFloat);
  const std::string cells = joined_parts(c, {width, height});
  const std::string step =
      steps[0] > 0 && steps[1] > 0 ? table(c, {steps[1], steps[0]}, {2}, kFloat) : c.op("Reciprocal", cells);
  const std::string offset = table(c, {offsets[1], offsets[0]}, {2}, kFloat);
  const std::string centres = c.op("Mul", c.op("Add", cell_positions(c.b, map, kFloat), offset), step);
  // Sizes are shares of the height.
  const std::string aspect = c.op("Div", height, cells);
  const std::string size = c.op("Mul", table(c, extents, {std::ssize(extents) / 2, 2}, kFloat), aspect);
  const std::string boxes = c.b.reshape(to_corners(c.b, {centres, size}), {1, -1, 4});
  return c.b.cast(c.settings.flag("clip") ? clipped_to_unit(c, boxes) : boxes, c.dtype());
}

// A row is a class, a score and a box. One that is suppressed, or beyond nms_topk, keeps all but its class.
Outputs multibox_detection(Import& c) {
  require_floats(c);
  c.settings.ignore({"background_id"});  // MXNet takes class 0 whatever this says.
  const std::string& probabilities = c.shaped(0, {-1, -1, -1});
  const int64_t count = c.b.dim(probabilities, 2), most = c.settings.integer("nms_topk", -1);
  const double threshold = c.settings.number("nms_threshold", 0.5);
  const bool across_classes = c.settings.flag("force_suppress");
  if (c.b.dim(probabilities, 1) == 1) fail("it has no class but the background");
  const std::string& offsets = c.shaped(1, {c.b.dim(probabilities, 0), count < 0 ? -1 : checked_mul(count, 4)});
  const std::string variances = table(c, fixed_tuple(c, "variances", {0.1, 0.1, 0.2, 0.2}), {4}, c.dtype());
  const std::string deltas = c.op("Mul", c.b.reshape(offsets, {0, -1, 4}), variances);
  std::string boxes = to_corners(c.b, apply_deltas(c.b, to_centres(c.b, c.shaped(2, {1, count, 4})), deltas));
  if (c.settings.flag("clip", true)) boxes = clipped_to_unit(c, boxes);

  const std::string objects = c.b.transpose(c.b.slice(probabilities, 1, 1, INT64_MAX), {0, 2, 1});
  const std::string ids = c.b.cast(c.b.add("ArgMax", {objects}, {{"axis", 2}}), c.dtype());
  const std::string all = joined_parts(c, {ids, c.b.reduce("ReduceMax", objects, {2}, true), boxes});
  // The search for the best class starts from a score of -1.
  const double least = c.settings.number("threshold", 0.01F);
  const std::string valid = c.op(least > -1 ? "GreaterOrEqual" : "Greater", column(c, all, 1), std::max(least, -1.0));
  const std::string rows = blanked(c, all, valid), in_order = take_rows(c.b, rows, kept_first(c, valid));
  if (threshold <= 0 || threshold > 1) return in_order;

  const std::string best = take_rows(c.b, rows, best_first(c.b, column(c, rows, 1), most > 0 ? most : -1));
  const std::string classes = column(c, best, 0);
  const std::string kept = suppress(c.b, c.b.slice(best, 2, 2, 6),
                                    {.threshold = threshold,
                                     .at_threshold = true,
                                     .eligible = c.op("GreaterOrEqual", classes, 0.0),
                                     .classes = across_classes ? "" : classes});
  std::string y = joined_parts(c, {blanked(c, c.b.slice(best, 2, 0, 1), kept), c.b.slice(best, 2, 1, 6)});
  if (most > 0 && (count < 0 || count > most)) {
    const std::string rest = c.b.slice(c.b.slice(in_order, 1, most, INT64_MAX), 2, 1, 6);
    y = joined_parts(c, {y, c.b.add("Pad", {rest, c.b.ints({0, 0, 1, 0, 0, 0}), c.scalar(-1)})}, 1);
  }
  c.b.declare(y, Type(c.b.type(all)));
  return y;
}

// Faster R-CNN's anchors around the first cell: each ratio at each scale, with whole sides before the scaling.
std::string proposal_anchors(Import& c, int64_t stride) {
  const Numbers scales = positive_tuple(c, "scales", {4, 8, 16, 32}), ratios = positive_tuple(c, "ratios", {0.5, 1, 2});
  const auto side = static_cast<float>(stride);
  const double centre = (side - 1) / 2;
  Numbers corners;
  for (const double ratio : ratios) {
    const auto narrow = static_cast<float>(ratio);
    const float width = std::round(std::sqrt(std::floor(side * side / narrow))), height = std::round(width * narrow);
    for (const double scale : scales) {
      const double x = (width * scale - 1) / 2, y = (height * scale - 1) / 2;
      corners.insert(corners.end(), {centre - x, centre - y, centre + x, centre + y});
    }
  }
  return table(c, corners, {std::ssize(corners) / 4, 4}, c.dtype());
}

// Every anchor's score and box, as [images, count, 5]. One that is too small, or lies in the padding, scores -1.
std::string proposal_candidates(Import& c) {
  const int64_t stride = c.settings.integer("feature_stride", 16);
  if (stride < 1) c.settings.refuse("feature_stride");
  const std::string first = proposal_anchors(c, stride);
  const int64_t count = c.b.dim(first, 0);
  const std::string& map = c.shaped(0, {-1, 2 * count, -1, -1});
  Dims shape = c.b.dims(map);
  shape[1] = 4 * count;
  const auto by_cell = [&](const std::string& x, int64_t width) {
    return c.b.reshape(c.b.transpose(x, {0, 2, 3, 1}), {0, -1, width});
  };
  const std::string deltas = by_cell(c.shaped(1, shape), 4);
  const std::string anchors = spread_anchors(c.b, first, map, static_cast<double>(stride));
  // An image's row is its height, its width and its scale.
  const std::string info = c.b.unsqueeze(c.shaped(2, {shape[0], 3}), {1});
  const std::string extent = c.b.add("Gather", {info, c.b.ints({1, 0})}, {{"axis", 2}});
  std::string boxes = c.settings.flag("iou_loss")
                          ? c.op("Add", anchors, deltas)
                          : to_corners(c.b, apply_deltas(c.b, to_centres(c.b, anchors, true), deltas), true);
  boxes = clip_boxes(c.b, boxes, c.op("Sub", extent, 1.0));

  const std::string cells = c.b.squeeze(cell_positions(c.b, map, c.dtype()), {1});
  const std::string room = c.op("Sub", c.op("Floor", c.op("Div", extent, static_cast<double>(stride))), cells);
  const std::string inside = c.op("Greater", c.b.reduce("ReduceMin", room, {2}, true), 0.0);
  std::string scores = by_cell(c.b.slice(map, 1, count, 2 * count), count);
  scores = c.b.reshape(c.b.add("Where", {inside, scores, c.scalar(-1)}), {0, -1, 1});

  const auto least_size = static_cast<double>(c.settings.integer("rpn_min_size", 16));
  const std::string least = c.op("Mul", c.b.slice(info, 2, 2, 3), least_size);
  const std::string small = c.op("Less", c.b.reduce("ReduceMin", to_centres(c.b, boxes, true).size, {2}, true), least);
  const std::string grown = c.op("Add", boxes, c.op("Mul", least, table(c, {-0.5, -0.5, 0.5, 0.5}, {4}, c.dtype())));
  return joined_parts(c, {c.b.add("Where", {small, c.scalar(-1), scores}), c.b.add("Where", {small, grown, boxes})});
}

// Each image gives rpn_post_nms_top_n rows, and repeats those that stay if they are fewer.
Outputs proposal(Import& c) {
  require_floats(c);
  const int64_t before = c.settings.integer("rpn_pre_nms_top_n", 6000);
  const int64_t after = c.settings.integer("rpn_post_nms_top_n", 300);
  if (after < 1) c.settings.refuse("rpn_post_nms_top_n");
  const std::string all = proposal_candidates(c);
  if (c.variant == "one image" && c.b.dim(c.in(), 0) > 1) fail("it takes one image, where MultiProposal takes several");
  const std::string best = take_rows(c.b, all, best_first(c.b, column(c, all, 0), before > 0 ? before : -1));
  const std::string kept =
      suppress(c.b, c.b.slice(best, 2, 1, 5),
               {.threshold = c.settings.number("threshold", 0.7), .plus_one = true, .most = after});
  const std::string found = c.b.reduce("ReduceSum", c.b.cast(kept, DType::Int64), {1}, true);
  const std::string turns = c.op("Mod", c.b.range(c.b.constant(Tensor::scalar(after))), found);
  const std::string chosen = c.b.add("GatherElements", {kept_first(c, kept), turns}, {{"axis", 1}});
  const std::string rows = take_rows(c.b, best, chosen);

  const std::string images = c.op("Expand", c.b.cast(c.positions(rows, 0), c.dtype()), c.b.ints({1, after, 1}));
  Names outputs{c.b.reshape(joined_parts(c, {images, c.b.slice(rows, 2, 1, 5)}), {-1, 5})};
  if (c.settings.flag("output_score")) outputs.push_back(c.b.reshape(column(c, rows, 0), {-1, 1}));
  return outputs;
}

constexpr ImportMapping kDetectorsImports[] = {
    {"_contrib_box_decode", box_decode, 2},
    {"_contrib_box_iou", box_iou, 2},
    {"_contrib_box_nms _contrib_box_non_maximum_suppression", box_nms},
    {"_contrib_MultiBoxPrior _npx_multibox_prior", multibox_prior},
    {"_contrib_MultiBoxDetection _npx_multibox_detection", multibox_detection, 3},
    {"_contrib_Proposal", proposal, 3, "one image"},
    {"_contrib_MultiProposal", proposal, 3},
};

}  // namespace

std::span<const ImportMapping> detector_imports() { return kDetectorsImports; }

}  // namespace lockstep::conversion::mxnet
