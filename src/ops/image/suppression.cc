// NonMaxSuppression.

#include <algorithm>
#include <cmath>
#include <limits>

#include "ops/op.h"

namespace lockstep {
namespace {

struct Box {
  double low[2], high[2];

  // The intersection over the union, with every side of the intersection longer by `slack` and those of the boxes
  // shorter.
  double overlap(const Box& other, double slack = 0) const {
    double common = 1, area = 1, other_area = 1;
    for (int k = 0; k < 2; ++k) {
      const double side = std::min(high[k], other.high[k]) - std::max(low[k], other.low[k]) + slack;
      if (!(side > 0)) return 0;
      common *= side;
      area *= std::max(high[k] - low[k] - slack, 0.0);
      other_area *= std::max(other.high[k] - other.low[k] - slack, 0.0);
    }
    return common / std::max(area + other_area - common, common);
  }
};

// The inputs of one call. A group is one class of one image.
class Detections {
 public:
  Detections(const Call& call, bool centred) : centred_(centred) {
    call.expect_rank(1, 3);
    const Shape& shape = call.shape(1);
    call.expect_shape(0, {shape[0], shape[2], 4});
    classes = shape[1];
    count = shape[2];
    groups = count == 0 ? 0 : shape[0] * classes;
    // Some exporters write an omitted input as an empty tensor.
    const auto given = [&call](size_t i) { return call.has_input(i) && call.input(i).size() > 0; };
    most = given(2) ? std::max<int64_t>(call.input(2).item<int64_t>(), 0) : 0;
    iou_threshold = given(3) ? call.input(3).item<float>() : 0;
    if (!(iou_threshold >= 0 && iou_threshold <= 1))
      fail("the iou_threshold {} is out of the range [0, 1]", iou_threshold);
    score_threshold = given(4) ? call.input(4).item<float>() : std::numeric_limits<double>::quiet_NaN();
    // Either type is read as it is stored, since most scores are looked at just once.
    const auto stored = [&call](size_t i) {
      return call.input(i).dtype() == DType::Float64 ? call.input(i) : call.input<float>(i);
    };
    boxes_ = stored(0);
    scores_ = stored(1);
  }

  double score(int64_t group, int64_t i) const { return read(scores_, group * count + i); }

  Box box(int64_t group, int64_t i) const {
    Box box{};
    for (int k = 0; k < 2; ++k) {
      const double a = read(boxes_, (group / classes * count + i) * 4 + k);
      const double b = read(boxes_, (group / classes * count + i) * 4 + k + 2);
      box.low[k] = centred_ ? a - std::fabs(b) / 2 : std::min(a, b);
      box.high[k] = centred_ ? a + std::fabs(b) / 2 : std::max(a, b);
    }
    return box;
  }

  // Whether a box has a size that is negative or not finite, so that its overlaps could be anything.
  bool is_malformed(int64_t group, int64_t i) const {
    for (int k = 0; k < 4; ++k) {
      const double value = read(boxes_, (group / classes * count + i) * 4 + k);
      if (!std::isfinite(value) || (centred_ && k >= 2 && value < 0)) return true;
    }
    return false;
  }

  // The boxes that are kept, best first. Of equal scores the earlier box wins.
  std::vector<int64_t> select(int64_t group) const {
    std::vector<std::pair<double, int64_t>> heap;
    for (int64_t i = 0; i < count && most > 0; ++i) {
      const double value = score(group, i);
      if (!std::isnan(value) && !(value <= score_threshold)) heap.emplace_back(value, -i);
    }
    std::make_heap(heap.begin(), heap.end());
    std::vector<int64_t> chosen;
    std::vector<Box> kept;
    for (; !heap.empty() && std::ssize(chosen) < most; heap.pop_back()) {
      std::pop_heap(heap.begin(), heap.end());
      const Box candidate = box(group, -heap.back().second);
      // The threshold is a float32, and an overlap that rounds to it counts as equal.
      const auto suppresses = [&](const Box& other) {
        return static_cast<float>(candidate.overlap(other)) > iou_threshold;
      };
      if (std::any_of(kept.begin(), kept.end(), suppresses)) continue;
      chosen.push_back(-heap.back().second);
      kept.push_back(candidate);
    }
    return chosen;
  }

  // The largest overlap that float32 may find if `direction` is 1, and the smallest if it is -1.
  double extreme_overlap(const Box& a, const Box& b, double direction) const {
    double largest = 0;
    bool on_a_lattice = true;
    for (const double x : {a.low[0], a.low[1], a.high[0], a.high[1], b.low[0], b.low[1], b.high[0], b.high[1]}) {
      largest = std::max(largest, std::fabs(x));
      on_a_lattice &= std::fabs(x) <= 512 && std::floor(2 * x) == 2 * x;
    }
    // On this lattice every area is exact, and so is a quotient that float32 can hold.
    const double overlap = a.overlap(b);
    if (on_a_lattice && static_cast<float>(overlap) == overlap) return overlap;
    // Corners that are computed from a centre round at their own size. After that come some sixteen roundings, counting
    // double those of the union, which subtracts.
    const double u = unit_roundoff(DType::Float32);
    return a.overlap(b, centred_ ? direction * 2 * u * largest : 0) * (1 + direction * 16 * u);
  }

  int64_t classes, count, groups, most;
  double iou_threshold;
  double score_threshold;  // NaN if there is none.

 private:
  static double read(const Tensor& tensor, int64_t i) {
    return tensor.dtype() == DType::Float64 ? tensor.data<double>()[i] : tensor.data<float>()[i];
  }

  bool centred_;
  Tensor boxes_, scores_;
};

// Whether some order of the equal scores, and some rounding of the overlaps, chooses just these boxes.
Ruling judge_group(const Detections& all, int64_t group, const std::vector<int64_t>& chosen) {
  if (std::ssize(chosen) > all.most)
    return Ruling::wrong("more boxes are selected than max_output_boxes_per_class allows");
  Ruling ruling = Ruling::ok();
  // A score of NaN may put the group's boxes in any order. A malformed box may or may not overlap any other.
  bool unordered = false;
  for (int64_t i = 0; i < all.count; ++i) unordered |= std::isnan(all.score(group, i));
  const auto malformed = [&](int64_t i) { return all.is_malformed(group, i); };
  bool is_open = unordered;
  std::vector<bool> is_chosen(all.count);
  std::vector<Box> kept;
  double lowest_score = std::numeric_limits<double>::infinity();
  for (const int64_t i : chosen) {
    if (is_chosen[i]) return Ruling::wrong(fmt::format("box {} is selected twice", i));
    is_chosen[i] = true;
    const double score = all.score(group, i);
    if (score < all.score_threshold)
      return Ruling::wrong(fmt::format("box {} is selected with a score below the threshold", i));
    if (score == all.score_threshold)
      ruling = Ruling::unspecified("the specification does not say whether a score at the threshold passes");
    if (score > lowest_score)
      ruling = Ruling::unspecified("the specification does not give the order of the selected boxes");
    lowest_score = std::min(lowest_score, score);
    const Box box = all.box(group, i);
    is_open |= malformed(i);
    for (size_t k = 0; k < kept.size() && !malformed(i); ++k) {
      if (!malformed(chosen[k]) && all.extreme_overlap(box, kept[k], -1) > all.iou_threshold)
        return Ruling::wrong(fmt::format("box {} overlaps a better one, but is selected", i));
    }
    kept.push_back(box);
  }
  for (int64_t i = 0; i < all.count; ++i) {
    const double score = all.score(group, i);
    const bool no_room = std::ssize(chosen) == all.most && (unordered || score <= lowest_score);
    if (is_chosen[i] || std::isnan(score) || score <= all.score_threshold || no_room) continue;
    is_open |= malformed(i);
    const Box box = all.box(group, i);
    bool suppressed = malformed(i);
    for (size_t k = 0; k < kept.size() && !suppressed; ++k) {
      suppressed = (unordered || all.score(group, chosen[k]) >= score) &&
                   (malformed(chosen[k]) || all.extreme_overlap(box, kept[k], 1) > all.iou_threshold);
    }
    if (!suppressed) return Ruling::wrong(fmt::format("box {} is left out, though nothing suppresses it", i));
  }
  return is_open ? Ruling::unspecified("a score is NaN, or a box has a size that is negative or not finite") : ruling;
}

Ruling judge_selection(const Detections& all, const Tensor& got) {
  if (got.dtype() != DType::Int64 || got.rank() != 2 || got.dim(1) != 3) return Ruling::wrong();
  Ruling worst = Ruling::ok();
  std::vector<std::vector<int64_t>> chosen(all.groups);
  for (int64_t i = 0, previous = 0; i < got.dim(0); ++i) {
    const int64_t* row = got.data<int64_t>() + 3 * i;
    if (std::min({row[0], row[1], row[2]}) < 0 || row[1] >= all.classes || row[2] >= all.count ||
        row[0] >= all.groups / all.classes) {
      return Ruling::wrong(fmt::format("row {} names no box", i));
    }
    const int64_t group = row[0] * all.classes + row[1];
    if (group < previous)
      worst = Ruling::unspecified("the specification does not give the order of the selected boxes");
    chosen[group].push_back(row[2]);
    previous = group;
  }
  for (int64_t group = 0; group < all.groups && worst.kind != Ruling::Kind::Wrong; ++group) {
    Ruling ruling = judge_group(all, group, chosen[group]);
    if (ruling.kind > worst.kind) worst = std::move(ruling);
  }
  return worst;
}

class NonMaxSuppression {
 public:
  explicit NonMaxSuppression(const Node& node) : centred_(node.attr<bool>("center_point_box")) {}

  void run(Call& call) const {
    const Detections all(call, centred_);
    std::vector<std::vector<int64_t>> chosen(all.groups);
    parallel_for(all.groups, grain_for(8 * all.count), [&](int64_t begin, int64_t end) {
      for (int64_t group = begin; group < end; ++group) chosen[group] = all.select(group);
    });
    int64_t total = 0;
    for (const auto& boxes : chosen) total += std::ssize(boxes);
    int64_t* y = call.output<int64_t>(0, {total, 3}, DType::Int64);
    for (int64_t group = 0; group < all.groups; ++group) {
      for (const int64_t i : chosen[group]) {
        for (const int64_t value : {group / all.classes, group % all.classes, i}) *y++ = value;
      }
    }
  }

  Rule error_rule(const Call& call, size_t /*output*/) const {
    return Rule::custom(
        [&call, centred = centred_](const Tensor& got) { return judge_selection(Detections(call, centred), got); });
  }

 private:
  bool centred_;
};

}  // namespace

void register_suppression(Registry& ops) { ops.add<NonMaxSuppression>("NonMaxSuppression"); }

}  // namespace lockstep
