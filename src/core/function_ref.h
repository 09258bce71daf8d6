#pragma once

#include <type_traits>
#include <utility>

namespace lockstep {

template <class Signature>
class FunctionRef;

// A callable that is borrowed for the length of a call. Unlike std::function it never allocates.
template <class Result, class... Args>
class FunctionRef<Result(Args...)> {
 public:
  template <class F, class = std::enable_if_t<std::is_invocable_r_v<Result, const F&, Args...>>>
  FunctionRef(const F& f)  // NOLINT(*-explicit-*)
      : callable_(&f), call_([](const void* callable, Args... args) -> Result {
          return (*static_cast<const F*>(callable))(std::forward<Args>(args)...);
        }) {}

  Result operator()(Args... args) const { return call_(callable_, std::forward<Args>(args)...); }

 private:
  const void* callable_;
  Result (*call_)(const void*, Args...);
};

}  // namespace lockstep
