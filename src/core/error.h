// The errors that Lockstep throws. A message names the thing at fault and the cause.
#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <string>
#include <string_view>

namespace lockstep {

// A bad file, model, input or argument.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A model that may well be valid, but needs something that Lockstep lacks.
class Unsupported : public Error {
 public:
  using Error::Error;
};

namespace detail {
[[noreturn]] void throw_error(fmt::string_view format, fmt::format_args args);
[[noreturn]] void throw_unsupported(fmt::string_view format, fmt::format_args args);
}  // namespace detail

// Throws Error. A kernel gives only the cause: the engine adds the node.
template <class... Args>
[[noreturn]] void fail(fmt::string_view format, const Args&... args) {
  detail::throw_error(format, fmt::make_format_args(args...));
}

template <class... Args>
[[noreturn]] void unsupported(fmt::string_view format, const Args&... args) {
  detail::throw_unsupported(format, fmt::make_format_args(args...));
}

// Rethrows the exception being handled with "context: " before its message, keeping its kind. A failed allocation
// becomes an Error; any other exception passes unchanged.
[[noreturn]] void rethrow_with_context(std::string_view context);

}  // namespace lockstep
