// What quantising has done to a model, and what it would do to a part of it.

#include <nanobind/stl/map.h>
#include <nanobind/stl/set.h>

#include "engine/round_trips.h"
#include "model/node_names.h"
#include "report.h"
#include "verify/damage/agreement.h"
#include "verify/damage/survey.h"

namespace lockstep::python {
namespace {

using namespace nb::literals;

nb::list changed_nodes(const damage::MixedModel& model) {
  nb::list nodes;
  for (const damage::ChangedNode& node : model.changed())
    nodes.append(nb::make_tuple(node.index, node.quantized, node.has_weights, node.quantizers));
  return nodes;
}

nb::list quantizers_of(const damage::MixedModel& model) {
  nb::list quantizers;
  for (const damage::Quantizer& each : model.quantizers())
    quantizers.append(nb::make_tuple(to_text(each.tensor), to_text(name(each.kind))));
  return quantizers;
}

std::vector<double> in_decibels(const std::vector<damage::Energy>& energies) {
  std::vector<double> decibels;
  decibels.reserve(energies.size());
  for (const damage::Energy& energy : energies) decibels.push_back(energy.decibels());
  return decibels;
}

nb::list range_uses(const damage::Survey& survey) {
  nb::list uses;
  for (const damage::RangeUse& use : survey.ranges()) {
    nb::dict fields;
    fields["snr"] = use.energy().decibels();
    fields["typical_snr"] = use.typical_decibels();
    fields["bits"] = use.bits();
    fields["one_scale"] = use.has_one_scale();
    fields["low"] = use.low();
    fields["high"] = use.high();
    fields["least"] = use.least();
    fields["greatest"] = use.greatest();
    fields["clipped"] = use.clipped();
    fields["clipping_noise"] = use.clipping_noise();
    fields["used"] = use.used();
    fields["used_by_most"] = use.used_by_most();
    fields["spans_mask"] = use.spans_mask();
    const damage::RangeUse::Outlier outlier = use.outlier();
    fields["peak_channel"] = outlier.channel >= 0 ? nb::cast(outlier.channel) : nb::none();
    fields["peak_ratio"] = outlier.ratio;
    uses.append(fields);
  }
  return uses;
}

nb::dict agreement_fields(nb::handle original, nb::handle copy, bool scores) {
  const std::pair values{to_value(original), to_value(copy)};
  const damage::Agreement agreement =
      without_gil([&] { return damage::agreement_of(values.first, values.second, scores); });
  nb::dict fields;
  fields["cosine"] = agreement.cosine;
  fields["signal"] = agreement.energy.signal;
  fields["noise"] = agreement.energy.noise;
  fields["labels"] = agreement.labels;
  fields["changed"] = agreement.changed;
  fields["expected_changes"] = agreement.expected_changes;
  fields["divergence"] = agreement.divergence;
  return fields;
}

nb::tuple with_nodes_named_apart(Model model) {
  nb::list names;
  for (const auto& [key, name] : name_nodes_apart(model.graph))
    names.append(nb::make_tuple(to_text(key.first), to_text(key.second), to_text(name)));
  return nb::make_tuple(std::move(model), names);
}

}  // namespace

void bind_damage(nb::module_& m) {
  using damage::MixedModel;
  using damage::MixedRun;
  using damage::Survey;
  m.def("is_quantized", nb::overload_cast<const Model&>(damage::is_quantized), "model"_a);
  m.def("agreement_of", agreement_fields, "original"_a.none(), "copy"_a.none(), "scores"_a);
  m.def("with_nodes_named_apart", with_nodes_named_apart, "model"_a);
  m.def("without_round_trips", without_round_trips, "converted"_a, "original"_a);
  nb::class_<MixedModel>(m, "MixedModel")
      .def(
          "__init__",
          [](MixedModel* self, const Model& original, const Model& copy, const nb::dict& feeds,
             const damage::Renaming& interface, const std::set<std::string>& op_types) {
            const Feeds values = to_feeds(feeds, original.graph);
            without_gil([&] { new (self) MixedModel(original, copy, values, interface, op_types); });
          },
          "original"_a, "copy"_a, "feeds"_a, "interface"_a, "op_types"_a)
      .def("changed", changed_nodes)
      .def("ways_to_keep_in_float", &MixedModel::ways_to_keep_in_float, "changed"_a)
      .def("quantizers", quantizers_of)
      .def("paired", [](const MixedModel& model) { return to_texts(model.paired()); });
  nb::class_<MixedRun>(m, "MixedRun")
      .def(
          "__init__",
          [](MixedRun* self, const MixedModel& model, const nb::dict& feeds) {
            new (self) MixedRun(model, to_feeds(feeds, model.original().graph));
          },
          "model"_a, "feeds"_a, nb::keep_alive<1, 2>())
      .def(
          "run",
          [](MixedRun& run, const damage::Selection& selection, const std::vector<std::string>& names, bool keep) {
            return to_python(without_gil([&] { return run.run(selection, names, keep); }));
          },
          "selection"_a, "names"_a, nb::kw_only(), "keep"_a)
      .def_prop_ro("kept_bytes", &MixedRun::kept_bytes);
  nb::class_<Survey>(m, "Survey")
      .def(nb::init<const MixedModel&>(), "model"_a)
      .def("add", &Survey::add, "run"_a, nb::call_guard<nb::gil_scoped_release>())
      .def("tensors", [](const Survey& survey) { return in_decibels(survey.tensors()); })
      .def("alone", [](const Survey& survey) { return in_decibels(survey.alone()); })
      .def("ranges", range_uses);
}

}  // namespace lockstep::python
