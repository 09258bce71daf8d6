#include "core/threads.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

#include "core/error.h"
#include "core/limits.h"
#include "core/shape.h"
#include "core/system.h"

namespace lockstep {
namespace {

constexpr int kMostThreads = 1024;
constexpr int64_t kRangesPerThread = 4;  // Enough for a thread that falls behind to be relieved.

thread_local int current_threads = 1;

// Waits for a condition. The gap between two nodes is short, so it spins for a while before it sleeps.
class Signal {
 public:
  template <class Ready>
  void wait(const Ready& ready) {
    constexpr auto kSpin = std::chrono::microseconds(200);  // Waking a thread takes some tens.
    const auto start = std::chrono::steady_clock::now();
    for (int turn = 1; !ready(); ++turn) {
#if defined(__x86_64__) || defined(__i386__)
      __builtin_ia32_pause();
#endif
      if (turn % 64 != 0 || std::chrono::steady_clock::now() - start < kSpin) continue;
      std::unique_lock lock(mutex_);
      ++sleepers_;
      woken_.wait(lock, ready);
      --sleepers_;
      return;
    }
  }

  void notify() {
    if (sleepers_ == 0) return;
    const std::lock_guard lock(mutex_);
    woken_.notify_all();
  }

 private:
  std::mutex mutex_;
  std::condition_variable woken_;
  std::atomic<int> sleepers_ = 0;
};

// The caller works too, and waits only for ranges that a worker has begun, never for a worker to turn up. A referee
// shares the machine with the runtime that it judges, and a pool that meets at a barrier crawls there.
class Pool {
 public:
  explicit Pool(int threads) : shares_(threads) {
    try {
      for (int i = 1; i < threads; ++i) std::thread([this, i] { serve(i); }).detach();
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the other threads take over those shares.
    }
  }

  void run(int64_t count, int64_t range, FunctionRef<void(int64_t, int64_t)> body) {
    // When another caller has the pool, its cores are taken, and waiting would gain nothing.
    const std::unique_lock lock(busy_, std::try_to_lock);
    if (!lock) return body(0, count);
    const int64_t ranges = ceil_div(count, range);
    const auto threads = std::ssize(shares_);
    for (int64_t i = 0; i < threads; ++i) {
      shares_[i].next.store(i * ranges / threads, std::memory_order_relaxed);
      shares_[i].end = (i + 1) * ranges / threads;
    }
    Job job{body, count, range};
    job_ = &job;
    ++epoch_;
    posted_.notify();
    work(job, 0);
    job_ = nullptr;
    finished_.wait([this] { return active_ == 0; });
    if (job.error) std::rethrow_exception(job.error);
  }

 private:
  struct Job {
    FunctionRef<void(int64_t, int64_t)> body;
    int64_t count, range;
    std::atomic<bool> failed = false;
    std::exception_ptr error;
  };
  // A thread takes its own ranges first, so that from one node to the next it finds its data in its own cache.
  struct alignas(64) Share {
    std::atomic<int64_t> next = 0;
    int64_t end = 0;
  };

  [[noreturn]] void serve(int thread) {
    for (uint64_t seen = 0;;) {
      posted_.wait([&] { return epoch_ != seen; });
      seen = epoch_;
      ++active_;
      if (Job* job = job_) work(*job, thread);
      if (--active_ == 0) finished_.notify();
    }
  }

  void work(Job& job, int thread) {
    const int outer = std::exchange(current_threads, 1);
    try {
      for (size_t offset = 0; offset < shares_.size(); ++offset) {
        Share& share = shares_[(thread + offset) % shares_.size()];
        for (int64_t i = 0; (i = share.next.fetch_add(1, std::memory_order_relaxed)) < share.end;) {
          job.body(i * job.range, std::min(job.count, (i + 1) * job.range));
        }
      }
    } catch (...) {
      if (!job.failed.exchange(true)) job.error = std::current_exception();
    }
    current_threads = outer;
  }

  std::mutex busy_;
  std::vector<Share> shares_;
  std::atomic<Job*> job_ = nullptr;
  std::atomic<uint64_t> epoch_ = 0;
  std::atomic<int> active_ = 0;
  Signal posted_, finished_;
};

// One pool per thread count, shared by all callers and never destroyed.
struct Pools {
  std::mutex mutex;
  std::map<int, Pool> by_size;
};
Pools* pools = new Pools;

Pool& pool_of(int threads) {
  // A forked child has none of the parent's workers.
  [[maybe_unused]] static const bool registered = os::around_fork(nullptr, nullptr, [] { pools = new Pools; });
  const std::lock_guard lock(pools->mutex);
  return pools->by_size.try_emplace(threads, threads).first->second;
}

}  // namespace

int available_cores() {
  static const int cores = os::cores();
  return cores;
}

ThreadScope::ThreadScope(int threads) : outer_(current_threads) {
  if (threads < 0 || threads > kMostThreads) fail("threads must be from 0 to {}, not {}", kMostThreads, threads);
  current_threads = threads == 0 ? available_cores() : threads;
}

ThreadScope::~ThreadScope() { current_threads = outer_; }

int thread_count() { return current_threads; }

void detail::run_parallel(int64_t count, int64_t grain, FunctionRef<void(int64_t, int64_t)> body) {
  const int threads = current_threads;
  grain = std::max<int64_t>(grain, 1);
  const Deadline deadline = Deadline::current();
  const auto paced = [&](int64_t begin, int64_t end) { deadline.pace(begin, end, grain, body); };
  if (threads == 1) return paced(0, count);
  pool_of(threads).run(count, ceil_div(ceil_div(count, grain), threads * kRangesPerThread) * grain, paced);
}

}  // namespace lockstep
