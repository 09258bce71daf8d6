#include "core/watchdog.h"

#include <fcntl.h>
#include <unistd.h>

#include <chrono>
#include <cstdlib>

#include "core/limits.h"

namespace lockstep {
namespace {

// What the process holds in memory, less its mapped files, which the system can drop. 0 where that cannot be told.
int64_t resident_bytes() {
  char text[128] = {};
  const int descriptor = open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return 0;
  const ssize_t count = read(descriptor, text, sizeof text - 1);
  close(descriptor);
  int64_t pages[3] = {};  // Mapped, resident, and resident from files.
  char* rest = text;
  for (int64_t& field : pages) field = std::strtoll(rest, &rest, 10);
  return count > 0 ? (pages[1] - pages[2]) * getpagesize() : 0;
}

void write_error(std::string_view text) { [[maybe_unused]] const auto count = write(2, text.data(), text.size()); }

}  // namespace

Watchdog::Watchdog(std::string prefix, int code) : prefix_(std::move(prefix)), code_(code) {
  try {
    thread_ = std::thread([this] { watch(); });
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the limits' own checks still hold.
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

void Watchdog::watch() {
  constexpr auto kInterval = std::chrono::milliseconds(50);
  // The checks that throw get the first chance, since they can name the node.
  constexpr double kGraceSeconds = 1;
  constexpr int64_t kGraceBytes = int64_t{256} << 20;

  const int64_t at_start = resident_bytes();
  std::unique_lock lock(mutex_);
  while (!woken_.wait_for(lock, kInterval, [this] { return stopped_; })) {
    const bool late = seconds_overdue() > kGraceSeconds;
    if (!late && resident_bytes() - at_start - kGraceBytes <= memory_limit()) continue;
    if (isatty(2) != 0) write_error("\r\x1b[2K\x1b[?25h");  // Clears a progress bar, and shows the cursor again.
    write_error(prefix_);
    try {
      write_error((late ? limit_error(Limit::Time, "one step of the model runs too long")
                        : limit_error(Limit::Memory, "the model takes too much memory"))
                      .what());
    } catch (const std::bad_alloc&) {
      write_error("out of memory");
    }
    write_error("\n");
    _exit(code_);
  }
}

}  // namespace lockstep
