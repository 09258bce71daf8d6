#include "verify/sweep.h"

#include <algorithm>
#include <set>

#include "verify/compare.h"

namespace lockstep {
namespace {

constexpr size_t kMostSuspects = 16;  // In each run. One flipped step can make many.

// The largest difference against the largest value, in units of the type's roundoff.
double departure(const Value& got, const Value& plain) {
  if (identical(got, plain)) return 0;
  if (!plain.is_tensor() || mismatch_in_form(got, plain) || !is_float(plain.tensor().declared())) return kInfinity;
  const Comparison values(got.tensor(), plain.tensor());
  double error = 0;
  double size = smallest_normal(values.type());
  for (int64_t i = 0; i < values.size(); ++i) {
    error = std::max(error, values.error(i));
    if (std::isfinite(values.right(i))) size = std::max(size, std::fabs(values.right(i)));
  }
  return error / size / unit_roundoff(values.type());
}

// Each node has the other colour than its first reader.
std::vector<bool> two_colours(const Slicer& slicer) {
  std::vector<bool> colours(slicer.size());
  for (size_t i = slicer.size(); i-- > 0;) {
    const Node& node = slicer.node(i);
    if (node.has_output(0) && !slicer.readers(node.outputs[0]).empty())
      colours[i] = !colours[slicer.readers(node.outputs[0])[0]];
  }
  return colours;
}

}  // namespace

std::vector<NodeSet> sweep_for_fusions(Runtime& runtime, const Slicer& slicer, const NodeSet& nodes,
                                       const Feeds& plain) {
  const std::vector<bool> colours = two_colours(slicer);
  const Case closed = cut_case(slicer, nodes, Slicer::Expose::Boundary, plain);
  std::set<std::string> always;
  for (const ValueInfo& output : closed.model.graph.outputs) always.insert(output.name);

  std::vector<NodeSet> suspects;
  for (const bool colour : {false, true}) {
    Case open = cut_case(slicer, nodes, Slicer::Expose::All, plain);
    std::vector<ValueInfo>& outputs = open.model.graph.outputs;
    std::erase_if(outputs, [&](const ValueInfo& output) {
      return !always.contains(output.name) &&
             (colours[*slicer.producer(output.name)] != colour || slicer.is_constant(output.name));
    });
    Feeds shown;
    try {
      std::vector<Value> got = open.run(runtime, {});
      for (size_t k = 0; k < got.size(); ++k) shown[outputs[k].name] = std::move(got[k]);
    } catch (const RuntimeFailure&) {
      continue;  // The user's model exposes none of this, so the refusal is no finding.
    }

    // A difference counts where it arises, not where it is only passed on.
    std::unordered_map<std::string, double> departures;
    const size_t limit = suspects.size() + kMostSuspects;
    for (const size_t i : nodes) {
      double inherited = 0;
      std::set<size_t> group{i};
      for (const std::string& name : slicer.reads(i)) {
        inherited = std::max(inherited, departures[name]);
        const auto from = slicer.producer(name);
        if (from && !shown.contains(name) && std::binary_search(nodes.begin(), nodes.end(), *from)) group.insert(*from);
      }
      bool parts = false;
      for (const std::string& name : slicer.node(i).outputs) {
        if (name.empty()) continue;
        const double own = departures[name] =
            shown.contains(name) ? departure(shown.at(name), plain.at(name)) : inherited;
        parts |= own > 8 * std::max(inherited, 4.0);
      }
      if (parts && suspects.size() < limit) suspects.emplace_back(group.begin(), group.end());
    }
  }
  return suspects;
}

}  // namespace lockstep
