#include "report.h"

#include <nanobind/stl/pair.h>

namespace lockstep::python {
namespace {

using Fields = std::initializer_list<std::pair<const char*, nb::object>>;

nb::dict record(Fields fields) {
  nb::dict dict;
  for (const auto& [key, value] : fields) dict[key] = value;
  return dict;
}

nb::object text_or_none(std::string_view text) { return text.empty() ? nb::none() : nb::object(to_text(text)); }

template <class T, class Convert>
nb::list each(const std::vector<T>& items, const Convert& convert) {
  nb::list list;
  for (const T& item : items) list.append(convert(item));
  return list;
}

nb::list pairs(const std::vector<std::pair<std::string, std::string>>& items) {
  return each(items, [](const auto& item) { return nb::make_tuple(to_text(item.first), to_text(item.second)); });
}

nb::dict convert(const Account& account) {
  return record({{"within", nb::cast(account.within)},
                 {"explained", nb::cast(account.explained)},
                 {"open", nb::cast(account.open)},
                 {"wrong", nb::cast(account.wrong)},
                 {"unjudged", nb::cast(account.unjudged)}});
}

nb::dict convert(const Unjudged& entry) {
  return record({{"kind", text_or_none(name(entry.kind))},
                 {"reason", to_text(entry.reason)},
                 {"nodes", to_texts(entry.nodes)},
                 {"tensor", text_or_none(entry.tensor)},
                 {"elements", nb::cast(entry.elements)}});
}

nb::dict convert(const Judgement& j) {
  nb::object worst = nb::none();
  if (j.worst) {
    worst = record({{"index", nb::cast(j.worst->position.to_vector())},
                    {"got", to_text(j.worst->got)},
                    {"right", to_text(j.worst->right)},
                    {"error", nb::cast(j.worst->error)},
                    {"bound", nb::cast(j.worst->bound)}});
  }
  nb::list map;
  for (auto row = j.map.cells.begin(); row != j.map.cells.end(); row += j.map.columns)
    map.append(std::vector<float>(row, row + j.map.columns));
  return record({{"tensor", text_or_none(j.tensor)},
                 {"shape", nb::cast(j.shape.to_vector())},
                 {"out", nb::cast(j.out)},
                 {"elements", convert(j.account)},
                 {"got_form", text_or_none(j.got_form)},
                 {"right_form", text_or_none(j.right_form)},
                 {"worst", worst},
                 {"bits", nb::cast(j.bits)},
                 {"error_map", map}});
}

nb::dict convert(const NodeInfo& node) {
  return record({{"name", to_text(node.name)},
                 {"path", to_text(node.path + node.name)},
                 {"op_type", to_text(node.op_type)},
                 {"domain", to_text(node.domain)},
                 {"version", nb::cast(node.version)},
                 {"attributes", nb::dict().type()(pairs(node.attributes))},
                 {"inputs", pairs(node.inputs)},
                 {"outputs", pairs(node.outputs)}});
}

nb::dict convert(const Reproducer& r, bool optimize) {
  return record({{"model", nb::cast(r.reduced.model)},
                 {"inputs", python::to_python(r.reduced.feeds)},
                 {"outputs", python::to_python(r.right_outputs)},
                 {"earlier", each(r.earlier,
                                  [](const auto& run) {
                                    return nb::make_tuple(python::to_python(run.first), python::to_python(run.second));
                                  })},
                 {"tolerances", nb::cast(r.tolerances)},
                 {"optimize", nb::cast(optimize)},
                 {"confirmed", nb::cast(r.confirmed)},
                 {"original_values", to_texts(r.original_values)},
                 {"reason", text_or_none(r.judgement.reason)},
                 {"evidence", convert(r.judgement)}});
}

nb::dict convert(const Finding& f) {
  constexpr std::string_view kBlames[] = {"", "kernel", "optimizer"};
  return record({{"verdict", to_text(name(f.judgement.verdict))},
                 {"cause", text_or_none(kBlames[static_cast<size_t>(f.blame)])},
                 {"kind", text_or_none(name(f.judgement.kind))},
                 {"reason", text_or_none(f.judgement.reason)},
                 {"details", each(f.nodes, [](const NodeInfo& node) { return convert(node); })},
                 {"evidence", convert(f.judgement)},
                 {"failure", text_or_none(f.failure)},
                 {"level", text_or_none(f.level)},
                 {"rewrites", to_texts(f.rewrites)},
                 {"earlier_data_sets", nb::cast(f.earlier_sets)},
                 {"reproducer", f.reproducer ? nb::object(convert(*f.reproducer, f.needs_optimizer)) : nb::none()}});
}

nb::dict convert(const NodeResult& node) {
  return record({{"name", to_text(node.name)},
                 {"path", to_text(node.path + node.name)},
                 {"op_type", to_text(node.op_type)},
                 {"verdict", to_text(name(node.verdict))},
                 {"ratio", nb::cast(node.ratio)}});
}

nb::dict convert(const OutputResult& output) {
  return record({{"name", to_text(output.name)},
                 {"type", to_text(output.type)},
                 {"judged", nb::cast(output.judged)},
                 {"verdict", to_text(name(output.verdict))},
                 {"elements", convert(output.account)},
                 {"resolution", nb::cast(output.resolution)},
                 {"error", nb::cast(output.error)},
                 {"tolerance", nb::cast(output.tolerance)},
                 {"drifts", nb::cast(output.drifts)}});
}

}  // namespace

nb::list to_texts(const std::vector<std::string>& texts) { return each(texts, to_text); }

nb::list to_python(const std::vector<TokenChoice>& choices) {
  return each(choices, [](const TokenChoice& choice) {
    return record({{"row", nb::cast(choice.row)},
                   {"position", nb::cast(choice.position)},
                   {"right", nb::cast(choice.right)},
                   {"got", nb::cast(choice.got)},
                   {"outcome", to_text(name(choice.outcome))},
                   {"margin", nb::cast(choice.margin)},
                   {"bound", nb::cast(choice.bound)},
                   {"right_probability", nb::cast(choice.right_probability)},
                   {"got_probability", nb::cast(choice.got_probability)},
                   {"divergence", nb::cast(choice.divergence)}});
  });
}

nb::dict to_python(const Report& report) {
  const auto converted = [](const auto& item) { return convert(item); };
  nb::dict clamps;
  for (const auto& [clamp, acted] : report.clamps) clamps[to_text(clamp)] = acted;
  nb::object workaround = nb::none();
  if (report.workaround)
    workaround = record(
        {{"level", text_or_none(report.workaround->level)}, {"disabled", to_texts(report.workaround->disabled)}});
  return record({{"findings", each(report.findings, converted)},
                 {"nodes", each(report.nodes, converted)},
                 {"outputs", each(report.outputs, converted)},
                 {"unjudged", each(report.unjudged, converted)},
                 {"edges", to_texts(report.edges)},
                 {"screened", nb::cast(report.screened)},
                 {"notes", to_texts(report.notes)},
                 {"unreached", to_texts(report.unreached)},
                 {"reached", to_texts(report.reached)},
                 {"clamps", clamps},
                 {"amplifier", text_or_none(report.amplifier)},
                 {"amplification", nb::cast(report.amplification)},
                 {"workaround", workaround},
                 {"tokens", to_python(report.tokens)}});
}

}  // namespace lockstep::python
