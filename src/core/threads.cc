#include "core/threads.h"

#include <pthread.h>
#include <pthreadpool.h>
#include <sched.h>

#include <algorithm>
#include <exception>
#include <map>
#include <mutex>
#include <thread>

#include "core/error.h"
#include "core/shape.h"

namespace lockstep {
namespace {

constexpr int kMostThreads = 1024;
constexpr int64_t kRangesPerThread = 4;  // Enough for a thread that falls behind to be relieved.

struct Pool {
  pthreadpool_t threads = nullptr;
  std::mutex busy;
};

// One pool per thread count, shared by all callers and never destroyed.
struct Pools {
  std::mutex mutex;
  std::map<int, Pool> by_size;
};
Pools* pools = new Pools;

thread_local int current_threads = 1;
thread_local Pool* spinning = nullptr;  // The pool whose workers this thread has woken.

Pool& pool_of(int threads) {
  // A forked child has none of the parent's workers.
  static const int registered = pthread_atfork(nullptr, nullptr, [] {
    pools = new Pools;
    spinning = nullptr;
  });
  static_cast<void>(registered);
  const std::lock_guard lock(pools->mutex);
  Pool& pool = pools->by_size[threads];
  if (pool.threads == nullptr) pool.threads = pthreadpool_create(threads);
  return pool;
}

struct Job {
  FunctionRef<void(int64_t, int64_t)> body;
  std::mutex mutex;
  std::exception_ptr error;
};

void run_range(void* context, size_t begin, size_t count) {
  auto& job = *static_cast<Job*>(context);
  const int outer = std::exchange(current_threads, 1);
  try {
    job.body(static_cast<int64_t>(begin), static_cast<int64_t>(begin + count));
  } catch (...) {
    const std::lock_guard lock(job.mutex);
    if (!job.error) job.error = std::current_exception();
  }
  current_threads = outer;
}

// Workers spin between jobs, which would take cores from whatever the process does next.
void put_workers_to_sleep() {
  Pool* pool = std::exchange(spinning, nullptr);
  if (pool == nullptr) return;
  const std::unique_lock lock(pool->busy, std::try_to_lock);
  if (lock)
    pthreadpool_parallelize_1d(
        pool->threads, [](void*, size_t) {}, nullptr, 2, PTHREADPOOL_FLAG_YIELD_WORKERS);
}

}  // namespace

int available_cores() {
  static const int cores = [] {
#ifdef __linux__
    cpu_set_t set;
    if (sched_getaffinity(0, sizeof set, &set) == 0) return CPU_COUNT(&set);
#endif
    return static_cast<int>(std::max(1U, std::thread::hardware_concurrency()));
  }();
  return cores;
}

ThreadScope::ThreadScope(int threads) : outer_(current_threads) {
  if (threads < 0 || threads > kMostThreads) fail("threads must be from 0 to {}, not {}", kMostThreads, threads);
  current_threads = threads == 0 ? available_cores() : threads;
}

ThreadScope::~ThreadScope() {
  if (outer_ != current_threads) put_workers_to_sleep();
  current_threads = outer_;
}

int thread_count() { return current_threads; }

void detail::run_parallel(int64_t count, int64_t grain, FunctionRef<void(int64_t, int64_t)> body) {
  const int threads = current_threads;
  if (threads == 1) return body(0, count);
  Pool& pool = pool_of(threads);
  // When another caller has the pool, its cores are taken, and waiting would gain nothing.
  const std::unique_lock lock(pool.busy, std::try_to_lock);
  if (!lock || pool.threads == nullptr) return body(0, count);

  grain = std::max<int64_t>(grain, 1);
  const int64_t range = ceil_div(ceil_div(count, grain), threads * kRangesPerThread) * grain;
  Job job{body};
  spinning = &pool;
  pthreadpool_parallelize_1d_tile_1d(pool.threads, run_range, &job, count, range, 0);
  if (job.error) std::rethrow_exception(job.error);
}

}  // namespace lockstep
