#include "core/watchdog.h"

#include <chrono>
#include <cstdlib>

#include "core/limits.h"
#include "core/system.h"

namespace lockstep {
namespace {

void write_error(std::string_view text) { os::write_all(os::kStandardError, text); }

}  // namespace

Watchdog::Watchdog(std::string prefix, int code) : prefix_(std::move(prefix)), code_(code) {
  const std::optional<int64_t> at_start = os::resident_memory();
  if (!at_start) {
    write_error(
        "warning: --max-memory holds for tensors alone, since the system does not tell how much memory a "
        "process has; is /proc mounted?\n");
  }
  try {
    thread_ = std::thread([this, at_start] { watch(at_start.value_or(0)); });
  } catch (const std::system_error&) {
    write_error(
        "warning: --max-memory holds for tensors alone, and --max-time cannot stop every kernel, since the "
        "system starts no thread to watch them\n");
  }
}

Watchdog::~Watchdog() {
  {
    const std::lock_guard lock(mutex_);
    stopped_ = true;
  }
  woken_.notify_all();
  if (thread_.joinable()) thread_.join();
}

void Watchdog::watch(int64_t at_start) {
  constexpr auto kInterval = std::chrono::milliseconds(50);
  // The checks that throw get the first chance, since they can name the node.
  constexpr double kGraceSeconds = 1;
  constexpr int64_t kGraceBytes = int64_t{256} << 20;

  std::unique_lock lock(mutex_);
  while (!woken_.wait_for(lock, kInterval, [this] { return stopped_; })) {
    const bool late = seconds_overdue() > kGraceSeconds;
    if (!late && os::resident_memory().value_or(0) - at_start - kGraceBytes <= memory_limit()) continue;
    if (os::is_terminal(os::kStandardError))
      write_error("\r\x1b[2K\x1b[?25h");  // Clears a progress bar, and shows the cursor again.
    write_error(prefix_);
    try {
      write_error((late ? limit_error(Limit::Time, "one step of the model runs too long")
                        : limit_error(Limit::Memory, "the model takes too much memory"))
                      .what());
    } catch (const std::bad_alloc&) {
      write_error("out of memory");
    }
    write_error("\n");
    std::_Exit(code_);
  }
}

}  // namespace lockstep
