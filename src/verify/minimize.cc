#include "verify/minimize.h"

#include <set>

namespace lockstep {

NodeSet minimize(NodeSet items, FunctionRef<bool(const NodeSet&)> fails) {
  return minimize(std::move(items), fails, [] { return false; });
}

NodeSet minimize(NodeSet items, FunctionRef<bool(const NodeSet&)> fails, FunctionRef<bool()> gives_up) {
  std::set<NodeSet> passed;
  const auto adopt = [&](NodeSet candidate) {
    if (candidate.empty() || candidate.size() == items.size() || passed.contains(candidate)) return false;
    if (!fails(candidate)) {
      passed.insert(std::move(candidate));
      return false;
    }
    items = std::move(candidate);
    return true;
  };
  const auto keep = [&](int64_t first, int64_t last) { return adopt({items.begin() + first, items.begin() + last}); };

  for (bool halved = true; halved && items.size() > 2;) {
    const auto count = std::ssize(items);
    halved = keep(0, count / 2) || keep(count / 2, count) || keep(count / 4, count - count / 4);
  }
  for (int64_t run = std::max<int64_t>(std::ssize(items) / 2, 1);;) {
    bool dropped = false;
    for (int64_t end = std::ssize(items); end > 0; end -= run) {
      if (gives_up()) return items;
      NodeSet rest = items;
      rest.erase(rest.begin() + std::max<int64_t>(end - run, 0), rest.begin() + end);
      dropped |= adopt(std::move(rest));
    }
    if (run == 1 && !dropped) return items;
    run = std::max<int64_t>(std::min(run, std::ssize(items)) / 2, 1);
  }
}

}  // namespace lockstep
