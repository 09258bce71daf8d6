#include "core/limits.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <forward_list>
#include <mutex>

#include "core/error.h"
#include "core/system.h"

namespace lockstep {
namespace {

constexpr int64_t kNever = INT64_MAX;
constexpr Limits kDefaults;

constinit std::atomic<const Limits*> current_limits = &kDefaults;
constinit std::atomic<int64_t> memory_held = 0;

// Each thread's deadline, where a watchdog can see it. A thread that ends leaves its slot to a later one, and no slot
// is ever freed, so the list needs no lock.
struct Slot {
  std::atomic<int64_t> deadline = kNever;
  std::atomic<bool> taken = true;
  Slot* next = nullptr;
};
constinit std::atomic<Slot*> slots = nullptr;
constinit thread_local int64_t own_deadline = kNever;

struct SlotLease {
  SlotLease() {
    // A forked child has none of its parent's other threads.
    [[maybe_unused]] static const bool registered = os::around_fork(nullptr, nullptr, [] {
      for (Slot* other = slots; other != nullptr; other = other->next) other->deadline = kNever;
    });
    for (slot = slots; slot != nullptr; slot = slot->next) {
      if (!slot->taken.exchange(true)) return;
    }
    slot = new Slot{.next = slots};
    while (!slots.compare_exchange_weak(slot->next, slot)) {
    }
  }
  SlotLease(const SlotLease&) = delete;
  SlotLease& operator=(const SlotLease&) = delete;
  ~SlotLease() { slot->taken = false; }

  Slot* slot;
};

void set_deadline(int64_t deadline) {
  thread_local const SlotLease lease;
  own_deadline = deadline;
  lease.slot->deadline.store(deadline, std::memory_order_relaxed);
}

std::string system_advice() {
  const std::optional<os::AddressLimit> limit = os::address_limit();
  if (!limit) return "";
  return fmt::format(", under the system's limit of {}; raise it with `ulimit -{}`",
                     format_bytes(static_cast<double>(limit->bytes)), limit->flag);
}

std::string advice(Limit limit) {
  const Limits& now = limits();
  const auto past = [](const auto& value, const char* flag) {
    return fmt::format(", past the limit of {}; raise it with --max-{}", value, flag);
  };
  switch (limit) {
    case Limit::Depth: return past(now.max_depth, "depth");
    case Limit::CallDepth: return past(now.max_call_depth, "call-depth");
    case Limit::Nodes: return past(now.max_nodes, "nodes");
    case Limit::TensorSize: return past(format_bytes(static_cast<double>(now.max_tensor_size)), "tensor-size");
    case Limit::Memory: return past(format_bytes(static_cast<double>(memory_limit())), "memory");
    case Limit::Expansion: return past(fmt::format("{} times the archive's size", now.max_expansion), "expansion");
    case Limit::Trips: return past(fmt::format("{} trips", now.max_trips), "trips");
    case Limit::Time: return past(fmt::format("{:g} s", now.max_time), "time");
    case Limit::System: break;
  }
  return system_advice();
}

}  // namespace

const Limits& limits() { return *current_limits.load(std::memory_order_acquire); }

void set_limits(const Limits& limits) {
  const auto expect = [](const char* name, int64_t value, int64_t least, int64_t most) {
    if (value < least || value > most) fail("the limit {} must be from {} to {}, not {}", name, least, most, value);
  };
  expect("max_depth", limits.max_depth, 1, kDeepestLimit);
  expect("max_call_depth", limits.max_call_depth, 1, kDeepestLimit);
  expect("max_nodes", limits.max_nodes, 1, INT32_MAX);
  expect("max_tensor_size", limits.max_tensor_size, 1, int64_t{1} << 60);
  expect("max_memory", limits.max_memory, 0, int64_t{1} << 60);
  expect("max_expansion", limits.max_expansion, 1, 1'000'000);
  expect("max_trips", limits.max_trips, 1, INT64_MAX);
  if (!(limits.max_time > 0)) fail("the limit max_time must be a positive number of seconds, not {}", limits.max_time);

  // Another thread may be reading the old ones, so every value that was ever set is kept.
  static std::mutex mutex;
  static auto* kept = new std::forward_list<Limits>;
  const std::lock_guard lock(mutex);
  const auto same = std::find(kept->begin(), kept->end(), limits);
  current_limits = same != kept->end() ? &*same : &kept->emplace_front(limits);
}

LimitError limit_error(Limit limit, std::string_view what) { return {limit, std::string(what) + advice(limit)}; }

void exceed(Limit limit, std::string_view what) { throw limit_error(limit, what); }

std::string format_bytes(double bytes) {
  constexpr const char* kUnits[] = {"bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  size_t unit = 0;
  for (; bytes >= 1024 && unit + 1 < std::size(kUnits); ++unit) bytes /= 1024;
  return fmt::format("{:.4g} {}", bytes, kUnits[unit]);
}

int64_t memory_limit() {
  static const int64_t usable = os::machine_memory() / 10 * 9;
  const int64_t stated = limits().max_memory;
  return stated > 0 ? stated : usable;
}

bool take_memory(size_t bytes) {
  const int64_t limit = memory_limit();
  if (bytes > static_cast<size_t>(limit)) return false;
  const auto more = static_cast<int64_t>(bytes);
  if (memory_held.fetch_add(more, std::memory_order_relaxed) + more <= limit) return true;
  return_memory(bytes);
  return false;
}

void return_memory(size_t bytes) { memory_held.fetch_sub(static_cast<int64_t>(bytes), std::memory_order_relaxed); }

void check_json_depth(std::string_view text) {
  const int64_t deepest = limits().max_depth;
  int64_t depth = 0;
  bool quoted = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') quoted = !quoted;
    if (quoted) {
      i += c == '\\' ? 1 : 0;
    } else if (c == ']' || c == '}') {
      --depth;
    } else if ((c == '[' || c == '{') && ++depth > deepest) {
      exceed(Limit::Depth, "its JSON nests too deeply");
    }
  }
}

int64_t coarse_milliseconds() { return os::milliseconds(); }

Timed::Timed() : outermost_(own_deadline == kNever) {
  constexpr double kLongest = 1e15;  // Milliseconds, so that infinity has a value.
  if (outermost_)
    set_deadline(coarse_milliseconds() + static_cast<int64_t>(std::min(limits().max_time * 1e3, kLongest)));
}

Timed::~Timed() {
  if (outermost_) set_deadline(kNever);
}

Deadline Deadline::current() { return Deadline(own_deadline); }

void Deadline::check() const {
  if (at_ != kNever && coarse_milliseconds() > at_) exceed(Limit::Time, "it runs too long");
}

void Deadline::pace(int64_t begin, int64_t end, int64_t grain, FunctionRef<void(int64_t, int64_t)> body) const {
  // A body may set itself up for each range, so the one grain that is timed first must be a small part of the whole.
  constexpr int64_t kFewestGrains = 64;
  constexpr double kPieceSeconds = 0.1;
  check();
  if (at_ == kNever || (end - begin) / kFewestGrains < grain) return body(begin, end);
  for (int64_t piece = grain;;) {
    const auto start = std::chrono::steady_clock::now();
    body(begin, begin + piece);
    begin += piece;
    const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
    const double affordable = static_cast<double>(piece) * kPieceSeconds / std::max(took.count(), 1e-9);
    check();
    if (affordable >= static_cast<double>(end - begin)) return body(begin, end);
    piece = std::max<int64_t>(static_cast<int64_t>(affordable) / grain, 1) * grain;
    if (piece >= end - begin) return body(begin, end);
  }
}

double seconds_overdue() {
  int64_t earliest = kNever;
  for (const Slot* slot = slots; slot != nullptr; slot = slot->next)
    earliest = std::min(earliest, slot->deadline.load());
  const int64_t now = coarse_milliseconds();
  return now > earliest ? static_cast<double>(now - earliest) / 1e3 : 0;
}

}  // namespace lockstep
