#include "verify/anonymized.h"

#include <algorithm>
#include <set>

#include "model/anonymize.h"
#include "verify/literals.h"

namespace lockstep {

Case anonymized(Case given, std::vector<std::string>& labels) {
  const std::set<std::string> wanted(labels.begin(), labels.end());
  std::vector<bool> listed;
  edit_literals(given, [&](const Literal& literal, Tensor&) { listed.push_back(wanted.contains(literal.label)); });

  const auto renamed = anonymize(given.model);
  Feeds feeds;
  for (auto& [name, value] : given.feeds) feeds[renamed.at(name)] = std::move(value);
  given.feeds = std::move(feeds);

  labels.clear();
  size_t number = 0;
  edit_literals(given, [&](const Literal& literal, Tensor&) {
    if (listed.at(number++) && std::find(labels.begin(), labels.end(), literal.label) == labels.end())
      labels.push_back(literal.label);
  });
  return given;
}

}  // namespace lockstep
