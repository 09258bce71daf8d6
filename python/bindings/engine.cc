#include "bindings.h"
#include "engine/evaluator.h"

namespace lockstep::python {

using namespace nb::literals;

void bind_engine(nb::module_& m) {
  nb::class_<Evaluator>(m, "Engine", "Runs a model, natively or exactly.")
      .def(
          "__init__",
          [](Evaluator* self, const Model& model, bool exact, int threads, bool optimize) {
            without_gil(
                [&] { new (self) Evaluator(model, {.exact = exact, .threads = threads, .optimize = optimize}); });
          },
          "model"_a, nb::kw_only(), "exact"_a = false, "threads"_a = 0, "optimize"_a = true)
      .def(
          "run",
          [](const Evaluator& self, const nb::dict& feeds, const std::vector<std::string>& names, bool narrow) {
            const Feeds values = to_feeds(feeds, self.model().graph);
            std::vector<Value> outputs = without_gil([&] { return self.run(values, names); });
            for (Value& output : outputs) {
              if (narrow) output = output.narrowed();
            }
            return to_python(std::move(outputs));
          },
          "feeds"_a, "names"_a = std::vector<std::string>{}, nb::kw_only(), "narrow"_a = false,
          "The named values, or the outputs. Exact floats come as float64, unless `narrow` rounds them to their type.");
}

}  // namespace lockstep::python
