#include "verify/inputs/extremes.h"

#include "verify/compare.h"

namespace lockstep::inputs {
namespace {

constexpr double kCeiling = 1e18;  // Its square is a float32.
constexpr int64_t kLongestShapeLike = 8;

bool has_type(const Value& value, bool (*test)(DType)) {
  bool found = false;
  for_each_tensor(value, [&](const Tensor& tensor) { found |= tensor.size() > 0 && test(tensor.declared()); });
  return found;
}

bool is_free(const Hints& hints, const Value& value) {
  return !hints.is_mask && !hints.table_rows && !hints.is_lengths &&
         (has_type(value, is_float) || has_type(value, is_integer));
}

}  // namespace

std::set<std::string> structural_inputs(Maker& maker, const Made& usual) {
  constexpr int kMostProbes = 16;
  std::set<std::string> structural;
  int probes = 0;
  for (const auto& [name, hints] : maker.hints()) {
    const Value& value = usual.set.feeds.at(name);
    if (maker.states().find(name) != nullptr) structural.insert(name);
    if (structural.contains(name) || !is_free(hints, value) ||
        (has_type(value, is_float) && count_elements(value) > kLongestShapeLike))
      continue;
    Recipe probe = usual.recipe;
    probe.changes[name] = has_type(value, is_float) ? Recipe::Change{-2.5, 1} : Recipe::Change{1, 3};
    // The columns of a table may be hundreds of inputs, and are floats that steer nothing.
    const bool steers = ++probes > kMostProbes ? !has_type(value, is_float) : [&] {
      const Made made = maker.attempt(probe);
      return !made.ran() || made.rehearsal.course != usual.rehearsal.course;
    }();
    if (steers || (hints.compared_to && count_elements(value) == 1)) structural.insert(name);
  }
  return structural;
}

std::optional<Made> with_extremes(Maker& maker, const Made& usual, Style::Range range, bool widest) {
  bool floats = false, integers = false, halves = false;
  for (const auto& [name, hints] : maker.hints()) {
    const Value& value = usual.set.feeds.at(name);
    if (!is_free(hints, value) || usual.recipe.ordinary.contains(name)) continue;
    floats |= has_type(value, is_float);
    integers |= has_type(value, is_integer);
    halves |= has_type(value, [](DType type) { return is_float(type) && highest(type) < kCeiling; });
  }

  const Ceiling ceiling{usual.rehearsal, kCeiling};
  std::optional<Made> best;
  Recipe recipe = usual.recipe;
  recipe.style.range = range;
  // Each size with both signs and zeros, and then within the domains of a root and of a logarithm or a divisor.
  const auto descend = [&](double Style::*size, bool Style::*negative, const std::vector<double>& sizes) {
    for (const auto& [signs, zeros] : {std::pair(true, true), {true, false}, {false, true}, {false, false}}) {
      if (!zeros && !recipe.style.zeros && signs) continue;
      for (const double value : sizes) {
        Recipe tried = recipe;
        tried.style.*size = value;
        tried.style.*negative = signs;
        tried.style.zeros &= zeros;
        Made made = maker.attempt(tried, &ceiling);
        if (!made.ran()) continue;
        recipe = tried;
        best = std::move(made);
        return;
      }
    }
  };
  const bool tiny = range == Style::Range::Tiny;
  // Past what float64, float32, int16 and a byte hold.
  const std::vector<double> wholes{widest ? 0x1p60 : 0x1p40, 0x1p30, 0x1p27, 0x1p16, 0x1p13, 300};
  if (integers) descend(&Style::integers, &Style::negative_integers, tiny ? std::vector{2.0} : wholes);
  // A kernel may square its input, in the input's own type.
  std::vector<double> sizes{100, 30, 10, 3};
  if (!halves) sizes.insert(sizes.begin(), 1000);
  if (!halves && widest) sizes.insert(sizes.begin(), {1e8, 1e5});
  if (floats) descend(&Style::floats, &Style::negative_floats, tiny ? std::vector{1.0} : sizes);
  if (!best && !floats && !integers) best = maker.attempt(recipe, &ceiling);  // Only indices can change.
  if (!best || !best->ran() || best->set.choices == usual.set.choices) return std::nullopt;
  best->set.extreme = true;
  return best;
}

}  // namespace lockstep::inputs
