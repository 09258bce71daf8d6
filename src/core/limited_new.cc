// Holds the scratch memory of kernels, such as a std::vector that an attribute sizes, to the limits on tensors.
//
// A program opts in by linking with --wrap for both symbols, as cmake/Flags.cmake does. That redirects only the calls
// in its own objects, where a replaced operator new would reach into every library of the process.

#include <fmt/format.h>

#include "core/limits.h"

namespace lockstep {
namespace {

size_t checked(size_t bytes) {
  constexpr size_t kAlwaysAllowed = size_t{16} << 20;  // A small limit on tensors is not meant for a model's nodes.
  if (bytes <= kAlwaysAllowed) return bytes;
  const bool too_large = bytes > static_cast<size_t>(limits().max_tensor_size);
  if (!too_large && take_memory(bytes)) {
    return_memory(bytes);  // Its end is not seen here, so it cannot be counted.
    return bytes;
  }
  exceed(too_large ? Limit::TensorSize : Limit::Memory,
         fmt::format("it needs {} of working memory", format_bytes(static_cast<double>(bytes))));
}

}  // namespace
}  // namespace lockstep

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): the linker chooses these names.
extern "C" {
void* __real__Znwm(size_t bytes);
void* __real__Znam(size_t bytes);
void* __wrap__Znwm(size_t bytes) { return __real__Znwm(lockstep::checked(bytes)); }
void* __wrap__Znam(size_t bytes) { return __real__Znam(lockstep::checked(bytes)); }
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
