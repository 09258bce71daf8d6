#include "verify/inputs/branches.h"

#include <algorithm>

#include "verify/compare.h"

namespace lockstep::inputs {
namespace {

constexpr double kLargestNumber = 1e9;  // A larger constant stands for infinity.
constexpr double kLongestAxis = 4096;   // Attention takes the square of it.

// Changes to what the condition is computed from, aimed with the constants on the way.
std::vector<Recipe> candidates(const Maker& maker, const Made& base, const Sources& sources) {
  std::vector<double> numbers = sources.numbers;
  std::erase_if(numbers, [](double number) { return !(std::fabs(number) <= kLargestNumber); });
  std::vector<Recipe> all;
  for (const std::string& name : sources.values) {
    if (!maker.hints().contains(name)) continue;
    const auto add = [&](double scale, double shift) { all.emplace_back(base.recipe).changes[name] = {scale, shift}; };
    const Value& value = base.set.feeds.at(name);
    const bool flag = value.is_tensor() && value.tensor().declared() == DType::Bool;
    const bool lone = count_elements(value) == 1;
    // The other of two sampling rates is most often the half.
    for (const double number : flag ? std::vector<double>() : numbers) {
      const double reach = std::max(4.0, std::fabs(number));
      for (const double shift : {number, std::floor(number / 2), number + 1, number - 1}) add(0, shift);
      for (const double shift : {number + reach, number - reach}) add(lone ? 0 : 1, shift);
    }
    for (const double shift : {0, 1}) add(0, shift);
    if (flag) continue;
    for (const double shift : {4, -4}) add(1, shift);
    for (const double scale : {-1.0, 100.0, 0.01}) add(scale, 0);
  }
  for (const Symbol& symbol : maker.sizes().symbols()) {
    const auto is_read = [&](const std::string& name) { return sources.shapes.contains(name); };
    if (std::none_of(symbol.inputs.begin(), symbol.inputs.end(), is_read)) continue;
    std::set<int64_t> sizes{base.recipe.sizes.at(symbol.name) + 1};
    for (const double number : numbers) {
      if (number >= 1 && number <= kLongestAxis)
        sizes.insert({static_cast<int64_t>(number), static_cast<int64_t>(number) + 1});
    }
    for (const int64_t size : sizes) all.emplace_back(base.recipe).sizes[symbol.name] = size;
  }
  return all;
}

}  // namespace

std::vector<Made> reach_branches(Maker& maker, const std::vector<Made>& others, size_t most) {
  int tries = maker.is_costly() ? 24 : 400;
  int solves = maker.is_costly() ? 1 : 6;  // Each may be hundreds of short tries.
  std::set<std::pair<size_t, bool>> taken;
  for (const Made& made : others) taken.insert(made.rehearsal.taken.begin(), made.rehearsal.taken.end());
  std::set<size_t> sought;
  std::vector<Made> found;
  const auto seek = [&](const Made& base, const Node& node, std::pair<size_t, bool> branch) -> std::optional<Made> {
    for (const Recipe& recipe : candidates(maker, base, maker.readers().sources_of(node.inputs[0]))) {
      if (--tries < 0) break;
      std::optional<Made> made = maker.attempt(recipe);
      if (!made->rehearsal.taken.contains(branch)) continue;
      // The other branch may want other sizes. One that the sizes choose may be there only to refuse them.
      if (!made->ran() && recipe.sizes == base.recipe.sizes && --solves >= 0) made = maker.solved(recipe);
      if (made && made->ran() && made->rehearsal.taken.contains(branch)) return made;
    }
    return std::nullopt;
  };
  for (size_t k = 0; k < others.size() + found.size(); ++k) {
    const Made base = k < others.size() ? others[k] : found[k - others.size()];
    for (const auto& [id, side] : base.rehearsal.taken) {
      if (found.size() >= most || taken.contains({id, !side}) || !sought.insert(id).second) continue;
      const Node& node = *base.rehearsal.conditions.at(id);
      std::optional<Made> made = seek(base, node, {id, !side});
      if (!made) continue;
      taken.insert(made->rehearsal.taken.begin(), made->rehearsal.taken.end());
      made->set.purpose = fmt::format("the other branch of {}", describe(node));
      made->set.extreme = base.set.extreme || !made->recipe.changes.empty();
      found.push_back(std::move(*made));
    }
  }
  return found;
}

}  // namespace lockstep::inputs
