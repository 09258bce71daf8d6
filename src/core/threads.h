// Data parallelism. Results must not depend on the thread count, so split work only between output elements.
#pragma once

#include <cstdint>

#include "core/function_ref.h"

namespace lockstep {

// The cores that this process may use.
int available_cores();

// While it lives, parallel_for on this thread uses `threads` threads; 0 means every core. Outside any scope it uses
// one.
class ThreadScope {
 public:
  explicit ThreadScope(int threads);
  ThreadScope(const ThreadScope&) = delete;
  ThreadScope& operator=(const ThreadScope&) = delete;
  ~ThreadScope();

 private:
  int outer_;
};

// The threads that parallel_for would use here: 1 inside another parallel_for.
int thread_count();

namespace detail {
void run_parallel(int64_t count, int64_t grain, FunctionRef<void(int64_t, int64_t)> body);
}

// Calls body(begin, end) on ranges that together cover [0, count). Each range begins at a multiple of `grain`, the
// fewest items that are worth a thread. An exception from the body reaches the caller.
template <class Body>
void parallel_for(int64_t count, int64_t grain, const Body& body) {
  if (count > grain) {
    detail::run_parallel(count, grain, body);
  } else if (count > 0) {
    body(int64_t{0}, count);
  }
}

// The grain for items that each cost about `cost` simple operations. Handing work over takes a microsecond or two.
constexpr int64_t grain_for(int64_t cost) {
  constexpr int64_t kWorthAThread = 16384;
  return cost >= kWorthAThread ? 1 : kWorthAThread / (cost > 0 ? cost : 1);
}

}  // namespace lockstep
