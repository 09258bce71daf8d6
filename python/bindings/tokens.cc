// The tokens of a decoder's copy.

#include "verify/tokens.h"

#include <nanobind/stl/map.h>

#include "report.h"

namespace lockstep::python {
namespace {

using namespace nb::literals;

nb::list compare(const Model& original, const nb::dict& feeds, const StateNames& states, nb::handle got,
                 nb::handle right, const Model& coarser, const nb::dict& coarser_feeds, const std::string& logits,
                 const std::string& beyond) {
  const Case first{original, to_feeds(feeds, original.graph)};
  const Case second{coarser, to_feeds(coarser_feeds, coarser.graph)};
  const std::pair values{to_value(got), to_value(right)};
  return to_python(without_gil([&] {
    return compare_tokens(first, states, values.first, values.second, second, logits, token_outcome_named(beyond));
  }));
}

}  // namespace

void bind_tokens(nb::module_& m) {
  m.def("compare_tokens", compare, "original"_a, "feeds"_a, nb::kw_only(), "states"_a, "got"_a.none(), "right"_a.none(),
        "coarser"_a, "coarser_feeds"_a, "logits"_a, "beyond"_a,
        "Each row's next token by a copy's logits and by the original's, with the bounds of the coarser model.");
}

}  // namespace lockstep::python
