#include "convert/caffe2/to_onnx/suppression.h"

#include <cmath>
#include <numbers>

#include "convert/boxes.h"
#include "convert/caffe2/to_onnx/formula.h"

namespace lockstep::conversion::caffe2 {
namespace {

using Decay = SuppressionRule::Decay;

Term area(const Term& boxes, const BoxFormat& format) {
  const Term size =
      format.rotated ? boxes.columns(2, 4) : Term(boxes.b, to_centres(boxes.b, boxes, format.plus_one).size);
  return size.column(0) * size.column(1);
}

Term upright_intersection(const Term& a, const Term& c, bool plus_one) {
  const Term size = min(a.columns(2, 4), c.columns(2, 4)) - max(a.columns(0, 2), c.columns(0, 2));
  const Term shared = max(plus_one ? size + 1 : size, size.number(0));
  return shared.column(0) * shared.column(1);
}

Term clamp(const Term& x, const Term& limit) { return max(min(x, limit), -limit); }

// The mean of clamp(x, limit) as x goes from one end to the other. It weighs the parts that are below, within and above
// the limits by their lengths, which keeps its digits where the ends are close.
Term mean_of_clamp(const Term& from, const Term& to, const Term& limit) {
  const Term low = min(from, to), high = max(from, to), first = clamp(low, limit), last = clamp(high, limit);
  const Term below = min(high, -limit) - min(low, -limit), above = max(high, limit) - max(low, limit);
  const Term within = last - first, length = below + within + above;
  return where(length > 0, (limit * (above - below) + within * (first + last) * 0.5) / length, first);
}

// In the frame of `a`, that box is |x| <= w, |y| <= h. By Green's theorem the area of `c` within it is the integral of
// clamp(x, w) d clamp(y, h) round the edges of `c`, so no polygon has to be built.
Term rotated_intersection(const Term& a, const Term& c) {
  Builder& b = a.b;
  const auto table = [&](const std::vector<float>& values) { return Term(b, b.constant(Tensor::vector(values))); };
  const Term tilt = a.column(4) * (std::numbers::pi / 180),
             turn = (c.column(4) - a.column(4)) * (std::numbers::pi / 180);
  const Term dx = c.column(0) - a.column(0), dy = c.column(1) - a.column(1);

  // The corners of `c`, with the first again at the end. y points down.
  const Term along = c.column(2) * table({-0.5, 0.5, 0.5, -0.5, -0.5});
  const Term across = c.column(3) * table({-0.5, -0.5, 0.5, 0.5, -0.5});
  const Term cos_tilt = tilt.apply("Cos"), sin_tilt = tilt.apply("Sin");
  const Term cos_turn = turn.apply("Cos"), sin_turn = turn.apply("Sin");
  const Term x = dx * cos_tilt - dy * sin_tilt + along * cos_turn + across * sin_turn;
  const Term y = dx * sin_tilt + dy * cos_tilt - along * sin_turn + across * cos_turn;

  // Each edge, cut to |y| <= h.
  const Term x0 = x.columns(0, 4), y0 = y.columns(0, 4), run = x.columns(1, 5) - x0, rise = y.columns(1, 5) - y0;
  const Term cut = clamp(y, a.column(3) * 0.5), from = cut.columns(0, 4), to = cut.columns(1, 5), height = to - from;
  const Term divisor = where(height.apply("Abs") > 0, rise, rise.number(1));
  const Term mean =
      mean_of_clamp(x0 + run * ((from - y0) / divisor), x0 + run * ((to - y0) / divisor), a.column(2) * 0.5);
  const Term shared = Term(b, b.reduce("ReduceSum", mean * height, {2}, true)).apply("Abs");

  // For boxes that are apart the four terms cancel but for a few roundings, which a threshold of 0 must not see.
  constexpr double kResidue = 0x1p-20;
  return where(a.column(2) * a.column(3) * kResidue < shared, shared, shared.number(0));
}

// The intersection over the union of [groups, 1, width] with [groups, count, width]. It is NaN for two empty boxes.
Term overlap(const Term& a, const Term& c, const BoxFormat& format) {
  const Term shared = format.rotated ? rotated_intersection(a, c) : upright_intersection(a, c, format.plus_one);
  return {a.b, a.b.squeeze(shared / (area(a, format) + area(c, format) - shared), {2})};
}

Term any(const Term& flags) {
  return Term(flags.b, flags.b.reduce("ReduceMax", flags.cast(DType::Float32), {0, 1}, false)) > 0;
}

// What ONNX has no operator for. On each trip of a Loop, the best box that is pending in each group stays, and acts on
// the others. Returns the scores and which boxes stay.
Names suppress_in_turn(const Term& boxes, const Term& given_scores, const Term& eligible, const SuppressionRule& rule) {
  Builder& b = boxes.b;
  const std::string count = b.squeeze(b.sizes(boxes, 1, 2), {0});
  const Term positions(b, b.range(count));
  const Term none = eligible.apply("Xor", eligible);
  const Names initial{given_scores, eligible, none};
  Names inputs{rule.most < 0 ? count : b.scalar(static_cast<double>(rule.most), DType::Int64), any(eligible)};

  b.begin_graph();
  Names taken{b.placeholder(Type::tensor(DType::Int64, {})), b.placeholder(Type::tensor(DType::Bool, {}))};
  for (const std::string& value : initial) {
    inputs.push_back(value);
    taken.push_back(b.placeholder(b.type(value)));
  }
  const Term scores(b, taken[2]), pending(b, taken[3]), stays(b, taken[4]);
  const Term best(b, b.add("ArgMax", {where(pending, scores, scores.number(-INFINITY))}, {{"axis", 1}}));
  const Term picked = pending && positions.equals(best), others = pending && !picked;
  const Term iou = overlap({b, take_rows(b, boxes, best)}, boxes, rule.format);
  const Term decayed = rule.decay == Decay::Hard ? scores
                       : rule.decay == Decay::Linear
                           ? where(iou > rule.threshold, scores * (iou.number(1) - iou), scores)
                           : scores * (iou * iou / -rule.sigma).apply("Exp");
  const Term left = others && (rule.decay == Decay::Hard ? iou <= rule.threshold : decayed >= rule.least_score);
  const Graph body = b.end_graph(taken, {any(left), where(left, decayed, scores), left, stays || picked});

  const Names results = b.add_many("Loop", inputs, initial.size(), {{"body", body}});
  for (size_t i = 0; i < results.size(); ++i) b.declare(results[i], b.type(initial[i]));
  return {results[0], results[2]};
}

// To Caffe2 the overlap of two empty boxes is 0 / 0, which suppresses, and to ONNX it is 0. So they all become one box
// that lies outside any image.
std::string merge_empty_boxes(const Term& boxes, const BoxFormat& format) {
  constexpr float kFar = -(1 << 20);
  const Term outside(boxes.b, boxes.b.constant(Tensor::of<float>({4}, {kFar, kFar, kFar + 1, kFar + 1})));
  const Term areas = area(boxes, format);
  return where(areas.equals(areas.number(0)), outside, boxes);
}

}  // namespace

Ranking rank_and_suppress(Builder& b, const std::string& boxes, const std::string& scores, const std::string& eligible,
                          const SuppressionRule& rule) {
  const auto in_order = [&](const std::string& x, const std::string& positions) {
    return b.add("GatherElements", {x, positions}, {{"axis", 1}});
  };
  if (rule.format.rotated || rule.decay != Decay::Hard) {
    const Names results = suppress_in_turn({b, boxes}, {b, scores}, {b, eligible}, rule);
    const std::string positions = best_first(b, results[0]);
    return {positions, in_order(results[0], positions), in_order(results[1], positions)};
  }
  const std::string positions = best_first(b, scores);
  const Suppression how{.threshold = rule.threshold,
                        .plus_one = rule.format.plus_one,
                        .most = rule.most,
                        .eligible = in_order(eligible, positions)};
  const std::string ranked = merge_empty_boxes({b, take_rows(b, boxes, positions)}, rule.format);
  return {positions, in_order(scores, positions), suppress(b, ranked, how)};
}

std::string box_areas(Builder& b, const std::string& boxes, const BoxFormat& format) {
  return area({b, boxes}, format);
}

}  // namespace lockstep::conversion::caffe2
