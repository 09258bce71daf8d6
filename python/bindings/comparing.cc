// What `lockstep diff` and `lockstep precision` need of the engine, and tolerances that the user has fixed.

#include <nanobind/stl/set.h>

#include "bindings.h"
#include "engine/narrow_simulator.h"
#include "verify/compare.h"
#include "verify/minimize.h"
#include "verify/oracle.h"
#include "verify/tolerance.h"

namespace lockstep::python {
namespace {

using namespace nb::literals;

// A feed takes the place of the initializer of its name.
Case case_for(const Model& model, const nb::dict& feeds) {
  Case result{model, to_feeds(feeds, model.graph)};
  std::erase_if(result.model.graph.initializers,
                [&](const Initializer& weight) { return result.feeds.contains(weight.name); });
  return result;
}

nb::tuple watch_exact(const Model& model, const nb::dict& feeds, nb::handle watch) {
  const Case given = case_for(model, feeds);
  const auto show = [&](Visit& visit) {
    if (watch.is_none()) return;
    for (size_t i = 0; visit.parent() == nullptr && i < visit.outputs().size(); ++i) {
      const Value* value = visit.outputs()[i];
      if (value == nullptr) continue;
      std::string_view type;
      for_each_tensor(*value, [&](const Tensor& tensor) { type = name(tensor.declared()); });
      const nb::gil_scoped_acquire acquired;
      watch(to_text(visit.node().outputs[i]), to_python(*value), to_text(type));
    }
  };
  const auto oracle = without_gil([&] { return std::make_unique<Oracle>(given, OracleOptions{.watch = show}); });
  nb::list outputs;
  nb::list refusals;
  nb::list unrepeatable;
  for (const Value& output : oracle->outputs()) outputs.append(to_python(output.narrowed()));
  for (const auto& [index, refusal] : oracle->refusals())
    refusals.append(nb::make_tuple(index, to_text(refusal.message), refusal.unsupported));
  for (const auto& [index, why] : oracle->unrepeatable())
    unrepeatable.append(nb::make_tuple(index, to_text(name(why.kind))));
  return nb::make_tuple(outputs, refusals, unrepeatable);
}

void watch_noise(const Model& model, const nb::dict& feeds, const std::vector<std::string>& names, int runs,
                 nb::handle watch) {
  Case given = case_for(model, feeds);
  given.model.graph.outputs.clear();
  for (const std::string& name : names) given.model.graph.outputs.push_back({name});
  const auto oracle = without_gil([&] { return std::make_unique<Oracle>(given, OracleOptions{}); });
  for (int run = 0; run < runs; ++run) {
    auto values = without_gil([&] { return oracle->noisy_run(Oracle::Pass::Smooth, run); });
    for (size_t i = 0; values && i < names.size(); ++i) watch(to_text(names[i]), to_python(std::move((*values)[i])));
  }
}

nb::dict within(nb::handle got, nb::handle right, double rtol, double atol, double share, bool any_float_type) {
  const std::pair values{to_value(got), to_value(right)};
  const Difference difference = without_gil([&] {
    return judge_within(values.first, values.second, {rtol, atol, share, any_float_type});
  });
  const Judgement& judgement = difference.judgement;
  const auto& worst = judgement.worst;
  nb::dict fields;
  fields["verdict"] = to_text(name(judgement.verdict));
  fields["forms"] = judgement.kind == Reason::Form
                        ? nb::object(nb::make_tuple(to_text(judgement.got_form), to_text(judgement.right_form)))
                        : nb::none();
  fields["shape"] = judgement.shape.to_vector();
  fields["out"] = judgement.out;
  fields["worst"] = worst ? nb::object(nb::make_tuple(worst->position.to_vector(), to_text(worst->got),
                                                      to_text(worst->right), worst->error, worst->bound))
                          : nb::none();
  fields["within"] = judgement.account.within;
  fields["wrong"] = judgement.account.wrong;
  fields["differing"] = difference.differing;
  fields["error"] = difference.error;
  fields["relative"] = difference.relative;
  fields["relative_rms"] = difference.relative_rms;
  fields["resolution"] = difference.resolution;
  return fields;
}

nb::list simulate(const NarrowSimulator& simulator, const nb::dict& feeds, std::vector<bool> nodes,
                  std::set<std::string> weights, bool casts) {
  const Feeds values = to_feeds(feeds, simulator.model().graph);
  return to_python(without_gil([&] { return simulator.run(values, {std::move(nodes), std::move(weights), casts}); }));
}

void watch_each(const NarrowSimulator& simulator, const nb::dict& feeds, nb::handle watch) {
  const Feeds values = to_feeds(feeds, simulator.model().graph);
  const nb::gil_scoped_release released;
  simulator.watch_each(values, [&](size_t index, std::vector<Value> wide, std::vector<Value> narrow) {
    const nb::gil_scoped_acquire acquired;
    watch(index, to_python(std::move(wide)), to_python(std::move(narrow)));
  });
}

NodeSet minimize_while(NodeSet items, nb::handle holds, size_t most_tries) {
  size_t tries = 0;
  const auto test = [&](const NodeSet& kept) {
    ++tries;
    return static_cast<bool>(nb::bool_(holds(kept)));
  };
  return minimize(std::move(items), test, [&] { return tries >= most_tries; });
}

}  // namespace

void bind_comparing(nb::module_& m) {
  m.def("watch_exact", watch_exact, "model"_a, "feeds"_a, "watch"_a.none());
  m.def("watch_noise", watch_noise, "model"_a, "feeds"_a, "names"_a, "runs"_a, "watch"_a);
  m.def("judge_within", within, "got"_a.none(), "right"_a.none(), nb::kw_only(), "rtol"_a = 0.0, "atol"_a = 0.0,
        "share"_a = 0.0, "any_float_type"_a = false);
  m.def("minimize", minimize_while, "items"_a, "holds"_a, "most_tries"_a);
  nb::class_<NarrowSimulator>(m, "NarrowSimulator")
      .def(
          "__init__",
          [](NarrowSimulator* self, Model model, const std::string& type) {
            new (self) NarrowSimulator(std::move(model), dtype_from_name(type));
          },
          "model"_a, "type"_a)
      .def("run", simulate, "feeds"_a, "kept"_a, "kept_weights"_a, "casts"_a)
      .def("watch_each", watch_each, "feeds"_a, "watch"_a);
}

}  // namespace lockstep::python
