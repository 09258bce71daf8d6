#include "bindings.h"
#include "core/limits.h"

namespace lockstep::python {
namespace {

PyObject* error_type = nullptr;
PyObject* unsupported_type = nullptr;
PyObject* limit_type = nullptr;

void translate(const std::exception_ptr& error, void* /*payload*/) {
  try {
    std::rethrow_exception(error);
  } catch (const Unsupported& e) {
    PyErr_SetObject(unsupported_type, to_text(e.what()).ptr());
  } catch (const Error& e) {
    PyErr_SetObject(error_type, to_text(e.what()).ptr());
  } catch (const LimitError& e) {
    PyErr_SetObject(limit_type, to_text(e.what()).ptr());
  } catch (const std::bad_alloc&) {
    PyErr_SetObject(limit_type, to_text(limit_error(Limit::System, "out of memory").what()).ptr());
  }
}

void check_signals() {
  const nb::gil_scoped_acquire acquired;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

void bind_all(nb::module_& m) {
  const nb::module_ errors = nb::module_::import_("lockstep.errors");
  error_type = nb::object(errors.attr("LockstepError")).release().ptr();
  unsupported_type = nb::object(errors.attr("UnsupportedError")).release().ptr();
  limit_type = nb::object(errors.attr("LimitError")).release().ptr();
  nb::register_exception_translator(translate);
  nb::set_leak_warnings(false);
  set_interrupt_check(check_signals);
#define LOCKSTEP_PART(name) bind_##name(m);
#include "parts.def"
#undef LOCKSTEP_PART
}

}  // namespace
}  // namespace lockstep::python

NB_MODULE(_core, m) { lockstep::python::bind_all(m); }  // NOLINT
