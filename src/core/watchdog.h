// The last resort for a program of its own: it ends the process where a limit cannot stop the work by an exception.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <string>
#include <thread>

namespace lockstep {

// While it lives, the process exits with `code` if a run outlasts max_time by a second, as one long loop in a kernel
// can, or if it holds more than max_memory, in tensors or otherwise. It first writes `prefix` and the refusal to
// stderr. Output files are renamed into place once whole, so none is left half-written. Where the system keeps it from
// doing either, it writes a warning as it starts.
class Watchdog {
 public:
  Watchdog(std::string prefix, int code);
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;
  ~Watchdog();

 private:
  void watch(int64_t at_start);

  std::string prefix_;
  int code_;
  std::mutex mutex_;
  std::condition_variable woken_;
  bool stopped_ = false;
  std::thread thread_;
};

}  // namespace lockstep
