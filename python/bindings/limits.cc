#include "core/limits.h"

#include "bindings.h"
#include "core/system.h"
#include "core/watchdog.h"
#include "simd/instruction_sets.h"

namespace lockstep::python {
namespace {

using namespace nb::literals;

// Calls visit(name, member) for each limit.
template <class Visitor>
void for_each_limit(Limits& limits, const Visitor& visit) {
  visit("max_depth", limits.max_depth);
  visit("max_call_depth", limits.max_call_depth);
  visit("max_nodes", limits.max_nodes);
  visit("max_tensor_size", limits.max_tensor_size);
  visit("max_memory", limits.max_memory);
  visit("max_expansion", limits.max_expansion);
  visit("max_trips", limits.max_trips);
  visit("max_time", limits.max_time);
}

nb::dict get(bool defaults) {
  Limits values = defaults ? Limits{} : limits();
  nb::dict result;
  for_each_limit(values, [&](const char* name, auto value) { result[name] = value; });
  return result;
}

void set(const nb::dict& given) {
  Limits values;
  for_each_limit(values, [&](const char* name, auto& value) {
    if (given.contains(name) && !nb::try_cast(given[name], value)) {
      fail("the limit {} cannot be {}", name, nb::repr(given[name]).c_str());
    }
  });
  set_limits(values);
}

nb::object watched(const nb::callable& work, std::string prefix, int code) {
  const Watchdog watchdog(std::move(prefix), code);
  return work();
}

}  // namespace

void bind_limits(nb::module_& m) {
  m.def("get_limits", get, nb::kw_only(), "defaults"_a = false,
        "The limits of this process, or the defaults, by name.");
  m.def("set_limits", set, "limits"_a, "Sets the limits by name. Those left out take their defaults.");
  m.def("machine_memory", os::machine_memory, "The bytes of this machine, or as many as its container allows.");
  m.def("compiled_instruction_sets", simd::compiled_instruction_sets, "Those of the kernels, the best first.");
  m.def("chosen_instruction_set", simd::chosen_instruction_set, "The one that runs on this processor.");
  m.def(
      "limit_instruction_set", [](const std::string& name) { simd::limit_instruction_set(name); }, "name"_a,
      "For benchmarks, before any model is loaded.");
  m.def("watched", watched, "work"_a, "prefix"_a, "code"_a,
        "Calls `work`, and ends the process with a message if the limits on time or memory cannot stop it.");
  m.def(
      "check_json_depth", [](const nb::bytes& text) { check_json_depth(view_of(text)); }, "text"_a);
  m.def(
      "out_of_memory", [](const std::string& what) { return to_text(limit_error(Limit::System, what).what()); },
      "what"_a, "The refusal for memory that the system denied, with its limit if it has one.");
}

}  // namespace lockstep::python
