#pragma once

#include "bindings.h"
#include "verify/report.h"

namespace lockstep::python {

// As plain dicts and lists, whose keys are the fields of the classes in lockstep._report.results.
nb::dict to_python(const Report& report);
nb::list to_python(const std::vector<TokenChoice>& choices);
nb::list to_texts(const std::vector<std::string>& texts);

}  // namespace lockstep::python
