// What the stages of one check share.
#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <set>

#include "verify/oracle.h"
#include "verify/report.h"

namespace lockstep {

// The time that screens and searches may take, all together.
class Budget {
 public:
  // The clock runs while one of these lives.
  class Use {
   public:
    explicit Use(Budget& budget) : budget_(budget) {
      if (budget_.users_++ == 0) budget_.since_ = Clock::now();
    }
    Use(const Use&) = delete;
    Use& operator=(const Use&) = delete;
    ~Use() {
      budget_.used_ = budget_.used();
      budget_.since_ = Clock::now();
      --budget_.users_;
    }

   private:
    Budget& budget_;
  };

  void allow(double seconds) { allowed_ = seconds; }
  double allowed() const { return allowed_; }
  bool spent() const { return used() >= allowed_; }

 private:
  using Clock = std::chrono::steady_clock;
  double used() const {
    return used_ + (users_ > 0 ? std::chrono::duration<double>(Clock::now() - since_).count() : 0);
  }

  double allowed_ = 0, used_ = 0;
  int users_ = 0;
  Clock::time_point since_;
};

struct Context {
  Runtime* runtime = nullptr;
  // In place of a runtime: its value for every tensor of the main graph.
  const Feeds* recorded = nullptr;
  bool whole_model_ran = true;
  bool thorough = false;
  bool generated = false;
  size_t window_bytes = 0;
  std::function<void(std::string_view stage, size_t done, size_t total)> progress;
  // Is shown the runtime's outputs of each node of the main graph.
  std::function<void(const Node&, const std::vector<Value>&)> watch;

  Report report;
  Cleared cleared;
  Budget budget;
  bool cut_short = false;                       // The budget ran out before a screen or a search was done.
  bool unscreened = false;                      // The runtime refused some of the screen.
  std::map<std::string, size_t> result_places;  // Where each node is in report.nodes, by its path without iterations.
  std::set<std::string> reached, unreached;
  std::map<std::string, std::vector<std::string>> overflows;  // For each type, the nodes whose results it cannot hold.

  void tell(std::string_view stage, size_t done = 0, size_t total = 0) const {
    if (progress) progress(stage, done, total);
  }
};

}  // namespace lockstep
