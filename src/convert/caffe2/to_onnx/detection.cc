// Detectron's operators: proposals, their refinement and suppression, and their levels in a feature pyramid.
//
// A row of `im_info` is an image's height, its width, and the scale by which it was resized. A row of regions is a box,
// after the number of its image.

#include <cmath>
#include <numbers>

#include "convert/boxes.h"
#include "convert/caffe2/to_onnx/formula.h"
#include "convert/caffe2/to_onnx/op.h"
#include "convert/caffe2/to_onnx/suppression.h"

namespace lockstep::conversion::caffe2 {
namespace {

// Detectron lets no box grow by more than from 16 pixels to 1000.
constexpr double kLargestGrowth = 1000.0 / 16;
// Far more than any pyramid has, and few enough that each level's scale fits a float.
constexpr int64_t kMostLevels = 64;

// A float input of that rank. A `width` is the size of its last axis.
Term input(Op& op, size_t i, int64_t rank, int64_t width = -1) {
  const std::string x = op.in(i);
  const std::string& blob = op.node.inputs[i];
  if (op.b.dtype(x) != DType::Float32) fail("its input '{}' must be float32, but is {}", blob, op.b.dtype(x));
  expect_size(fmt::format("the rank of '{}'", blob), op.b.rank(x), rank);
  expect_size(fmt::format("the width of '{}'", blob), op.b.dim(x, -1), width);
  return {op.b, x};
}

int64_t known_width(Op& op, size_t i, const std::string& x) {
  if (op.b.dim(x, 1) <= 0) unsupported("the width of '{}' must be known, and not 0", op.node.inputs[i]);
  return op.b.dim(x, 1);
}

// A count that is not positive means no limit, which is -1 here.
int64_t limit(Op& op, std::string_view name, int64_t fallback) {
  const int64_t count = op.get<int64_t>(name, fallback);
  if (count > INT32_MAX) op.refuse(name);
  return count > 0 ? count : -1;
}

BoxFormat box_format(Op& op, bool rotated) { return {rotated, op.get<bool>("legacy_plus_one", true)}; }

Term as_column(const Term& x) { return {x.b, x.b.unsqueeze(x, {1})}; }
Term count_rows(const Term& x) { return {x.b, x.b.squeeze(x.b.sizes(x, 0, 1), {0})}; }
Term row_numbers(const Term& x) { return {x.b, x.b.range(count_rows(x))}; }
Term rows(const std::string& x, const Term& positions) {
  return {positions.b, positions.b.add("Gather", {x, positions})};
}

// How many are true in each row.
Term count_true(const Term& flags) {
  return {flags.b, flags.b.reduce("ReduceSum", flags.cast(DType::Float32), {1}, false)};
}

// One more row at the end. TopK and ArgMax need something to choose from.
Term with_spare_row(const Term& x, double value) {
  Dims pads(2 * x.b.rank(x), 0);
  pads[x.b.rank(x)] = 1;
  return {x.b, x.b.add("Pad", {x, x.b.ints(pads), x.number(value)})};
}

// The width and the height in `im_info`.
Term image_size(const Term& info) { return info.column(1).beside(info.column(0)); }

// Turns boxes and their deltas into boxes within an image.
class Decoder {
 public:
  Decoder(Op& op, bool rotated)
      : format(box_format(op, rotated)),
        wraps_(op.get<bool>("angle_bound_on", true)),
        least_angle_(op.get<int64_t>("angle_bound_lo", -90)),
        largest_angle_(op.get<int64_t>("angle_bound_hi", 90)),
        largest_tilt_(op.get<float>("clip_angle_thresh", 1)) {
    op.ignore({"correct_transform_coords"});  // Caffe2 no longer reads it, and acts as if it were set.
    if (rotated && wraps_ && !(period() > 0 && std::fmod(period(), 180) == 0)) {
      fail("its angles from {} to {} must span a multiple of 180 degrees", least_angle_, largest_angle_);
    }
  }

  // `size` is in whole pixels.
  Term operator()(const Term& boxes, const Term& deltas, const Term& size) const {
    Builder& b = boxes.b;
    const CentredBoxes given =
        format.rotated ? CentredBoxes{boxes.columns(0, 2), boxes.columns(2, 4)} : to_centres(b, boxes, format.plus_one);
    const CentredBoxes moved = apply_deltas(b, given, deltas, std::log(kLargestGrowth));
    const double extra = format.plus_one ? 1 : 0;
    if (!format.rotated) return {b, clip_boxes(b, to_corners(b, moved, format.plus_one), size - extra)};

    // Only a box that is nearly upright is clipped.
    const Term centre(b, moved.centre), extent(b, moved.size), half = (extent - extra) * 0.5;
    const Term corners(b, clip_boxes(b, (centre - half).beside(centre + half), size - extra));
    const Term low = corners.columns(0, 2), high = corners.columns(2, 4);
    const Term angle = wrap(boxes.column(4) + deltas.column(4) * (180 / std::numbers::pi));
    const Term clipped = ((low + high) * 0.5).beside(high - low + extra);
    return where(angle.apply("Abs") <= largest_tilt_, clipped, centre.beside(extent)).beside(angle);
  }

  BoxFormat format;

 private:
  double period() const { return static_cast<double>(largest_angle_) - static_cast<double>(least_angle_); }

  // By one period at most.
  Term wrap(const Term& angle) const {
    if (!wraps_) return angle;
    const Term lowered = where(angle > static_cast<double>(largest_angle_), angle - period(), angle);
    return where(angle < static_cast<double>(least_angle_), angle + period(), lowered);
  }

  bool wraps_;
  int64_t least_angle_, largest_angle_;
  float largest_tilt_;
};

// The anchors at each cell of a map, as [height * width * anchors, box].
std::string all_anchors(const Term& anchors, const Term& map, float stride, bool rotated) {
  Builder& b = anchors.b;
  if (!rotated) return spread_anchors(b, anchors, map, stride);
  const Term shifts = Term(b, cell_positions(b, map, DType::Float32)) * stride;
  return b.reshape(b.add("Add", {b.add("Pad", {shifts, b.ints({0, 0, 0, 0, 0, 3})}), anchors}), {-1, 5});
}

// Whether each of [images, count, box] is large enough, and has its centre in the image.
Term is_usable(const Term& boxes, const Term& info, float least_size, const BoxFormat& format) {
  Builder& b = boxes.b;
  const CentredBoxes parts =
      format.rotated ? CentredBoxes{boxes.columns(0, 2), boxes.columns(2, 4)} : to_centres(b, boxes, format.plus_one);
  const Term fits = Term(b, parts.size) >= info.column(2) * least_size && Term(b, parts.centre) < image_size(info);
  return {b, b.squeeze(fits.column(0) && fits.column(1), {2})};
}

void generate_proposals(Op& op) {
  Builder& b = op.b;
  const Term map = input(op, 0, 4), delta_map = input(op, 1, 4), anchors = input(op, 3, 2);
  const Term info(b, b.unsqueeze(input(op, 2, 2, 3), {1}));
  const Decoder decode(op, known_width(op, 3, anchors) == 5);
  const int64_t width = decode.format.width();
  expect_size("the width of its anchors", b.dim(anchors, 1), width);
  expect_size("the number of anchors", b.dim(anchors, 0), b.dim(map, 1));
  expect_size("the number of rows of image info", b.dim(info, 0), b.dim(map, 0));
  for (const int64_t axis : {0, 1, 2, 3}) {
    const int64_t size = b.dim(map, axis);
    expect_size(fmt::format("the size of its deltas along axis {}", axis), b.dim(delta_map, axis),
                axis == 1 && size >= 0 ? checked_mul(size, width) : size);
  }
  const float scale = op.get<float>("spatial_scale", 1.0F / 16);
  if (!(scale > 0)) op.refuse("spatial_scale");
  op.ignore({"nms_thres"});  // Detectron's converter misspells it so, and Caffe2 then uses the default.

  const std::string scores = b.reshape(move_channels_last(b, map), {0, -1});
  const std::string deltas = b.reshape(move_channels_last(b, delta_map), {0, -1, width});
  const Term best(b, best_first(b, scores, limit(op, "pre_nms_topN", 6000)));
  const Term boxes = decode(rows(all_anchors(anchors, map, 1 / scale, decode.format.rotated), best),
                            {b, take_rows(b, deltas, best)}, image_size(info).apply("Floor"));
  const Ranking ranking = rank_and_suppress(b, boxes, b.add("GatherElements", {scores, best}, {{"axis", 1}}),
                                            is_usable(boxes, info, op.get<float>("min_size", 16), decode.format),
                                            {.format = decode.format,
                                             .threshold = op.get<float>("nms_thresh", 0.7F),
                                             .most = limit(op, "post_nms_topN", 300)});

  const Term kept(b, b.transpose(b.add("NonZero", {ranking.stays}), {1, 0}));  // An image and a place in each row.
  const Term kept_boxes(b, b.add("GatherND", {take_rows(b, boxes, ranking.positions), kept}));
  const std::string regions = kept.column(0).cast(DType::Float32).beside(kept_boxes);
  b.declare(regions, Type::tensor(DType::Float32, {-1, 1 + width}));
  op.out(0, regions);
  op.out(1, b.add("GatherND", {ranking.scores, kept}));
}

void bbox_transform(Op& op) {
  Builder& b = op.b;
  const Decoder decode(op, op.get<bool>("rotated", false));
  const int64_t width = decode.format.width();
  const Term regions = input(op, 0, 2), deltas = input(op, 1, 2), info = input(op, 2, 2, 3);
  const bool numbered = known_width(op, 0, regions) != width;
  if (numbered) expect_size("the width of its regions", b.dim(regions, 1), 1 + width);
  if (!numbered) expect_size("the number of images, which its regions do not name,", b.dim(info, 0), 1);
  expect_size("the number of rows of its deltas", b.dim(deltas, 0), b.dim(regions, 0));
  const int64_t classes = known_width(op, 1, deltas) / width;
  if (classes * width != b.dim(deltas, 1)) fail("its {} deltas do not make boxes of {}", b.dim(deltas, 1), width);
  std::vector<float> weights = op.get<std::vector<float>>("weights", {1, 1, 1, 1});
  expect_size("the number of weights", std::ssize(weights), 4);
  weights.resize(width, 1);

  // Caffe2 counts the regions of each image, and takes them to come in that order.
  const bool single = !numbered || b.dim(info, 0) == 1;
  const auto count_regions = [&]() -> Term {
    if (single) return {b, b.cast(b.sizes(regions, 0, 1), DType::Float32)};
    return count_true(as_column(row_numbers(info)).equals({b, b.squeeze(regions.column(0).cast(DType::Int64), {1})}));
  };
  const Term counts = count_regions();
  const auto info_by_region = [&] {
    const Term ends = counts.cast(DType::Int64).apply("CumSum", {b, b.scalar(0, DType::Int64)});
    return rows(info, count_true(as_column(row_numbers(regions)) >= ends).cast(DType::Int64));
  };
  const Term own_info = as_column(single ? info : info_by_region()), scale = own_info.column(2);

  // The deltas apply to the image as it was before it was resized. An angle is not scaled.
  const Term factors =
      decode.format.rotated
          ? where({b, b.constant(Tensor::of<bool>({5}, {true, true, true, true, false}))}, scale, scale.number(1))
          : scale;
  const Term boxes =
      decode(as_column(numbered ? regions.columns(1, 1 + width) : regions) / factors,
             Term(b, b.reshape(deltas, {-1, classes, width})) / Term(b, b.constant(Tensor::vector(weights))),
             (image_size(own_info) / scale + 0.5).apply("Floor"));
  const std::string y = b.reshape(op.get<bool>("apply_scale", true) ? boxes * factors : boxes, {-1, classes * width});
  b.declare(y, b.type(deltas));
  op.out(y);
  if (op.wants(1)) op.out(1, counts);
}

// BoxWithNMSLimit.
class Detector {
 public:
  explicit Detector(Op& op)
      : rule_{.format = box_format(op, op.get<bool>("rotated", false)),
              .threshold = op.get<float>("nms", 0.3F),
              .most = limit(op, "detections_per_im", 100),
              .sigma = op.get<float>("soft_nms_sigma", 0.5F),
              .least_score = op.get<float>("soft_nms_min_score_thres", 0.001F)},
        score_threshold_(op.get<float>("score_thresh", 0.05F)),
        shared_boxes_(op.get<bool>("cls_agnostic_bbox_reg", false)),
        background_first_(op.get<bool>("input_boxes_include_bg_cls", true)),
        first_class_(op.get<bool>("output_classes_include_bg_cls", true) ? 1 : 0) {
    using enum SuppressionRule::Decay;
    const bool gaussian = op.choice("soft_nms_method", {"linear", "gaussian"}) == 1;
    if (op.get<bool>("soft_nms_enabled", false)) rule_.decay = gaussian ? Gaussian : Linear;
  }

  // Of a row of boxes, if there are so many classes with the background.
  int64_t width(int64_t classes) const {
    return checked_mul(rule_.format.width(), shared_boxes_ ? 1 : background_first_ ? classes : classes - 1);
  }

  // The operator's six outputs, which go by image, by class and then by score. `counts` has the rows of each image.
  Names operator()(const Term& all_scores, const Term& all_boxes, const Term& counts) const {
    Builder& b = all_scores.b;
    // Each class of each image is a group, but for the background. Where that has no boxes, its score comes last.
    const int64_t classes = b.dim(all_scores, 1) - 1, first = background_first_ ? 1 : 0, box = rule_.format.width();
    const Term own = rows_by_image(counts, count_rows(all_scores));
    const auto by_group = [&](const std::string& x) {
      Dims perm = axes_from(0, b.rank(x) + 1);
      std::swap(perm[1], perm[2]);
      return Term(b, b.flatten(b.transpose(rows(x, own), perm), 2));
    };
    const Term scores = by_group(with_spare_row(all_scores.columns(first, first + classes), -INFINITY));
    std::string boxes = b.reshape(with_spare_row(all_boxes, 0), {-1, b.dim(all_boxes, 1) / box, box});
    boxes = shared_boxes_ ? b.add("Tile", {boxes, b.ints({1, classes, 1})}) : b.slice(boxes, 1, first, first + classes);
    boxes = b.reshape(by_group(boxes), {0, -1, box});

    const Ranking ranking = rank_and_suppress(b, boxes, scores, scores > score_threshold_, rule_);
    const Term stays = best_of_each_image({b, ranking.scores}, {b, ranking.stays}, counts);
    const Term kept(b, b.transpose(stays.apply("NonZero"), {1, 0}));  // A group and a place in each row.
    const auto pick = [&](const std::string& x) { return Term(b, b.add("GatherND", {x, kept})); };
    const Term kept_boxes = pick(take_rows(b, boxes, ranking.positions)), groups(b, b.squeeze(kept.column(0), {1}));
    b.declare(kept_boxes, Type::tensor(DType::Float32, {-1, box}));
    const std::string by_class = b.reshape(count_true(stays), {-1, classes});
    return {pick(ranking.scores),
            kept_boxes,
            groups.apply("Mod", groups.number(static_cast<double>(classes))).cast(DType::Float32) + first_class_,
            b.reduce("ReduceSum", by_class, {1}, false),
            pick(ranking.positions).cast(DType::Int32),
            b.cast(b.add("Pad", {by_class, b.ints({0, 1, 0, 0})}), DType::Int32)};
  }

 private:
  // The numbers of each image's rows, filled up with `spare` to one more than the most that any has.
  static Term rows_by_image(const Term& counts, const Term& spare) {
    Builder& b = counts.b;
    const Term places(b, b.range(Term(b, b.reduce("ReduceMax", counts, {0}, false)) + 1));
    const Term starts = counts.apply("CumSum", counts.number(0)) - counts;
    return where(places < as_column(counts), as_column(starts) + places, spare);
  }

  // Holds all classes of an image together to the limit.
  Term best_of_each_image(const Term& scores, const Term& stays, const Term& counts) const {
    if (rule_.most < 0) return stays;
    Builder& b = scores.b;
    const Term shape = Term(b, b.sizes(counts, 0, 1)).beside({b, b.ints({-1})});
    const Term by_image = where(stays, scores, scores.number(-INFINITY)).apply("Reshape", shape);
    const Term best(b, best_first(b, by_image, rule_.most));
    const auto like = [&b](const Term& x, float value) { return filled(b, b.sizes(x, 0, 2), Tensor::scalar(value)); };
    const std::string marks = b.add("ScatterElements", {like(by_image, 0), best, like(best, 1)}, {{"axis", 1}});
    return stays && Term(b, b.reshape_like(marks, scores)) > 0;
  }

  SuppressionRule rule_;
  float score_threshold_;
  bool shared_boxes_, background_first_;
  double first_class_;
};

// A matrix, which may also come from a convolution as [rows, columns, 1, 1].
Term matrix_input(Op& op, size_t i) {
  if (op.b.rank(op.in(i)) != 4) return input(op, i, 2);
  return {op.b, op.b.squeeze(input(op, i, 4, 1), {2, 3})};
}

void box_with_nms_limit(Op& op) {
  Builder& b = op.b;
  const Detector detect(op);
  const Term scores = matrix_input(op, 0), boxes = matrix_input(op, 1);
  if (known_width(op, 0, scores) < 2) fail("its scores have no class but the background");
  expect_size("the width of its boxes", known_width(op, 1, boxes), detect.width(b.dim(scores, 1)));
  expect_size("the number of rows of its boxes", b.dim(boxes, 0), b.dim(scores, 0));
  const Term counts = op.inputs() > 2 ? input(op, 2, 1).cast(DType::Int64) : Term(b, b.sizes(scores, 0, 1));
  const Names results = detect(scores, boxes, counts);
  for (size_t i = 0; i < std::min(results.size(), op.outputs()); ++i) op.out(i, results[i]);
}

struct Levels {
  Levels(Op& op, const std::string& prefix, int64_t usual_last)
      : first(op.get<int64_t>(prefix + "_min_level", 2)), last(op.get<int64_t>(prefix + "_max_level", usual_last)) {
    if (first < 0 || last < first || last > kMostLevels) fail("it cannot have levels from {} to {}", first, last);
  }
  size_t count() const { return last - first + 1; }
  int64_t first, last;
};

// The best proposals of all levels and all images. The inputs are each level's regions, and then each level's scores.
Term collect(Op& op) {
  Builder& b = op.b;
  const size_t count = Levels(op, "rpn", 6).count();
  if (op.inputs() != 2 * count) fail("it has {} inputs, but its {} levels need {}", op.inputs(), count, 2 * count);
  Names regions, scores;
  for (size_t i = 0; i < count; ++i) {
    regions.push_back(input(op, i, 2, 5));
    scores.push_back(op.channel_input(count + i, b.dim(regions.back(), 0)));
  }
  const Term all(b, b.add("Concat", scores, {{"axis", 0}}));
  const std::string best = best_first(b, with_spare_row(all, -INFINITY), limit(op, "rpn_post_nms_topN", 2000));
  return rows(b.add("Concat", regions, {{"axis", 0}}), {b, b.add("Slice", {best, b.ints({0}), b.sizes(all, 0, 1)})});
}

// Gives each level's regions, from the output `first` on, and then the positions that restore their order. A region is
// at the level floor(canonical level + log2(sqrt(area) / canonical scale)) (Lin et al., Feature Pyramid Networks,
// 2017).
void distribute(Op& op, const Term& regions, size_t first) {
  Builder& b = op.b;
  const Levels levels(op, "roi", 5);
  const size_t needed = first + levels.count() + 1;
  if (op.outputs() != needed)
    fail("it has {} outputs, but its {} levels need {}", op.outputs(), levels.count(), needed);
  const auto scale = static_cast<double>(op.get<int64_t>("roi_canonical_scale", 224));
  const auto canonical = static_cast<double>(op.get<int64_t>("roi_canonical_level", 4));
  if (scale <= 0) op.refuse("roi_canonical_scale");
  constexpr double kNudge = 1e-6;  // Caffe2's, which puts a region of just a level's size in that level.
  const Term areas(b, box_areas(b, regions.columns(1, 5), box_format(op, false)));
  const Term ratio = areas.apply("Sqrt") / scale + kNudge;
  std::vector<float> starts{INFINITY};  // Never reached, so that a pyramid of one level has a list too.
  for (int64_t level = levels.first + 1; level <= levels.last; ++level) {
    starts.push_back(static_cast<float>(std::exp2(static_cast<double>(level) - canonical)));
  }
  const Term above_first = count_true(ratio >= Term(b, b.constant(Tensor::vector(starts))));
  Names members;
  for (size_t i = 0; i < levels.count(); ++i) {
    const Term positions = positions_of(above_first.equals(above_first.number(static_cast<double>(i))));
    op.out(first + i, rows(regions, positions));
    members.push_back(positions);
  }
  const Term order(b, b.add("Concat", members, {{"axis", 0}}));
  op.out(needed - 1, b.cast(b.add("ScatterElements", {order, order, row_numbers(order)}), DType::Int32));
}

void collect_and_distribute(Op& op) {
  const Term regions = collect(op);
  op.out(regions);
  distribute(op, regions, 1);
}

constexpr Mapping kDetectionImports[] = {
    {"GenerateProposals", generate_proposals},
    {"GenerateProposalsCPP", generate_proposals},
    {"BBoxTransform", bbox_transform},
    {"BoxWithNMSLimit", box_with_nms_limit},
    {"CollectRpnProposals",
     [](Op& op) {
       op.ignore({"legacy_plus_one"});
       op.out(collect(op));
     }},
    {"DistributeFpnProposals", [](Op& op) { distribute(op, input(op, 0, 2, 5), 0); }},
    {"CollectAndDistributeFpnRpnProposals", collect_and_distribute},
};

}  // namespace

Mappings detection_mappings() { return kDetectionImports; }

}  // namespace lockstep::conversion::caffe2
