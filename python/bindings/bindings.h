// What the binding files share.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "engine/program.h"
#include "model/graph.h"

namespace lockstep::python {

namespace nb = nanobind;

// Tensors are numpy arrays, sequences lists, maps dicts, and an empty optional is None.
//
// An array is borrowed, not copied. `type` settles what Python leaves open, such as the element type of a list of
// numbers; it never changes an array's own.
Value to_value(nb::handle object, const Type& type = {});
// The array takes over the tensor's memory if nobody else holds it, and otherwise copies it. A float that is held more
// widely than declared stays so.
nb::object to_python(Value value);

// Whether it is an array whose elements can never change, since they lie in a bytes object.
bool is_frozen(nb::handle object);

// Converts each value by the type of the graph's input of that name.
Feeds to_feeds(const nb::dict& feeds, const Graph& graph);
nb::dict to_python(const Feeds& feeds);
// The same with no copies, so its arrays may be read-only.
nb::dict lent_to_python(const Feeds& feeds);
nb::list to_python(std::vector<Value> values);

// Text from a model need not be UTF-8.
nb::str to_text(std::string_view text);
inline std::string_view view_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }
inline nb::bytes to_bytes(std::string_view bytes) { return nb::bytes(bytes.data(), bytes.size()); }

// Holds a Python object for C++ code that may drop it without the GIL.
std::shared_ptr<nb::object> share(nb::handle object);

// Calls `work` with the GIL released.
template <class Work>
auto without_gil(const Work& work) {
  const nb::gil_scoped_release released;
  return work();
}

// Each part of the module, in the order of parts.def.
#define LOCKSTEP_PART(name) void bind_##name(nb::module_& m);
#include "parts.def"
#undef LOCKSTEP_PART

}  // namespace lockstep::python
