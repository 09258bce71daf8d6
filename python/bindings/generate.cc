// Generated inputs, and a model's state.

#include "verify/generate.h"

#include <nanobind/stl/map.h>

#include "bindings.h"
#include "report.h"
#include "verify/inputs/expression.h"
#include "verify/inputs/sizes.h"

namespace lockstep::python {
namespace {

using namespace nb::literals;
using Shapes = std::map<std::string, std::vector<int64_t>>;
using Names = std::map<std::string, std::string>;

nb::dict choices_of(const Generated& set) {
  nb::dict choices;
  for (const auto& [name, choice] : set.choices) choices[to_text(name)] = to_text(choice);
  return choices;
}

nb::list to_list(const std::vector<Generated>& sets) {
  nb::list list;
  for (const Generated& set : sets) {
    list.append(nb::make_tuple(to_python(set.feeds), choices_of(set), to_texts(set.notes), to_text(set.purpose),
                               set.extreme, set.step < 0 ? nb::none() : nb::cast(set.step)));
  }
  return list;
}

nb::tuple plain(const Model& model, const nb::dict& given, const Shapes& shapes, uint64_t seed) {
  const Feeds feeds = to_feeds(given, model.graph);
  const Generated set = without_gil([&] {
    return generate_inputs(model, feeds, {shapes.begin(), shapes.end()}, seed);
  });
  return nb::make_tuple(to_python(set.feeds), choices_of(set), to_texts(set.notes));
}

// From a `lockstep._inputs.configs.DecoderConfig`, or None.
DecoderConfig to_config(nb::handle config) {
  if (config.is_none()) return {};
  const auto text = [&](const char* name) { return nb::cast<std::string>(config.attr(name)); };
  const auto size = [&](const char* name) { return nb::cast<int64_t>(config.attr(name)); };
  return {{text("tokens"), text("mask"), text("positions"), text("logits"), nb::cast<Names>(config.attr("states"))},
          size("window"),
          size("head_size")};
}

nb::tuple complete(const Model& model, const nb::dict& given, const Shapes& shapes, uint64_t seed, const Names& states,
                   nb::handle config) {
  const InputRequest request{.given = to_feeds(given, model.graph),
                             .shapes = {shapes.begin(), shapes.end()},
                             .seed = seed,
                             .states = states,
                             .config = to_config(config)};
  const Generated set = without_gil([&] { return generate_inputs(model, request); });
  return nb::make_tuple(to_python(set.feeds), choices_of(set), to_texts({set.derived.begin(), set.derived.end()}));
}

nb::tuple sets(const Model& model, const nb::dict& given, const Shapes& shapes, uint64_t seed, size_t count,
               bool thorough, std::optional<int64_t> steps, const Names& states, nb::handle config) {
  const InputRequest request{to_feeds(given, model.graph),
                             {shapes.begin(), shapes.end()},
                             seed,
                             count,
                             thorough,
                             steps,
                             states,
                             to_config(config)};
  const std::vector<Generated> made = without_gil([&] { return generate_sets(model, request); });
  return nb::make_tuple(to_list(made), made[0].twin ? nb::object(to_python(*made[0].twin)) : nb::none());
}

nb::tuple steps_after(const Model& model, const nb::dict& first, uint64_t seed, std::optional<int64_t> steps,
                      const Names& states, nb::handle config) {
  const Feeds feeds = to_feeds(first, model.graph);
  const InputRequest request{.seed = seed, .steps = steps, .states = states, .config = to_config(config)};
  std::vector<std::string> notes;
  const nb::list made = to_list(without_gil([&] { return generate_steps(model, feeds, request, notes); }));
  return nb::make_tuple(made, to_texts(notes));
}

nb::object handed_over(const Model& from, const nb::dict& given, const Model& to, nb::handle config) {
  const Feeds feeds = to_feeds(given, from.graph);
  const InputRequest request{.config = to_config(config)};
  return to_python(without_gil([&] { return hand_over(from, feeds, to, request); }));
}

nb::tuple states_of(const Model& model, const Names& named, nb::handle config) {
  const States states(model, named, to_config(config).names);
  nb::dict pairs;
  for (const StatePair& pair : states.pairs()) pairs[to_text(pair.input)] = to_text(pair.output);
  return nb::make_tuple(pairs, to_text(states.tokens()), to_text(states.logits()));
}

nb::list open_sizes(const Model& model) {
  nb::list list;
  for (const ValueInfo& input : model.graph.inputs) {
    for (size_t axis = 0; input.type.shape && axis < input.type.shape->size(); ++axis) {
      if ((*input.type.shape)[axis].size < 0)
        list.append(nb::make_tuple(to_text(input.name), axis, to_text(inputs::name_of_size(input, axis))));
    }
  }
  return list;
}

}  // namespace

void bind_generate(nb::module_& m) {
  m.def("generate_inputs", plain, "model"_a, "given"_a, "shapes"_a, "seed"_a,
        "One plain set: the feeds, how each was made, and notes.");
  m.def("complete_inputs", complete, "model"_a, "given"_a, nb::kw_only(), "shapes"_a, "seed"_a, "states"_a,
        "config"_a.none(),
        "One plain set around what is given: the feeds, how each was made, and those that follow from the others.");
  m.def("hand_over", handed_over, "model"_a, "feeds"_a, "to"_a, nb::kw_only(), "config"_a.none(),
        "The inputs of the next model of a pipeline that follow from the oracle's run of this one.");
  m.def("generate_sets", sets, "model"_a, nb::kw_only(), "given"_a, "shapes"_a, "seed"_a, "count"_a, "thorough"_a,
        "steps"_a.none(), "states"_a, "config"_a.none(),
        "For each set the feeds, how each was made, notes, its purpose, whether it is extreme, and its step. "
        "And the twin of the first.");
  m.def("generate_steps", steps_after, "model"_a, "feeds"_a, nb::kw_only(), "seed"_a, "steps"_a.none(), "states"_a,
        "config"_a.none(), "The sets that follow from feeding the model's state back, and notes.");
  m.def(
      "takes_padding", [](const Model& model) { return States(model).takes_padding(); }, "model"_a,
      "Whether texts of different lengths can share a batch.");
  m.def(
      "size_named",
      [](const std::string& text, const inputs::Assignment& sizes) { return inputs::size_named(text, sizes); },
      "text"_a, "sizes"_a, "The size that a symbol or an expression stands for, if those in it have sizes.");
  m.def("open_sizes", open_sizes, "model"_a, "Each open size of the inputs: the input, the axis and its name.");
  m.def("states_of", states_of, "model"_a, "named"_a, "config"_a.none() = nb::none(),
        "The output that feeds each state, the input of tokens, and the output of their scores.");
}

}  // namespace lockstep::python
