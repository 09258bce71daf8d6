// Run-time dispatch for a kernel that is a template over float and double, which HWY_EXPORT alone cannot name.
#pragma once

#include <type_traits>

// Within HWY_NAMESPACE, after the template `kernel`.
#define LOCKSTEP_BOTH_TYPES(kernel)               \
  constexpr auto& kernel##_float = kernel<float>; \
  constexpr auto& kernel##_double = kernel<double>

// Under HWY_ONCE.
#define LOCKSTEP_EXPORT_BOTH(kernel) \
  HWY_EXPORT(kernel##_float);        \
  HWY_EXPORT(kernel##_double)

// The body of a function template over T.
#define LOCKSTEP_DISPATCH(kernel, ...)                         \
  if constexpr (std::is_same_v<T, float>) {                    \
    return HWY_DYNAMIC_DISPATCH(kernel##_float)(__VA_ARGS__);  \
  } else {                                                     \
    return HWY_DYNAMIC_DISPATCH(kernel##_double)(__VA_ARGS__); \
  }
