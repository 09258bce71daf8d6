// What a model may ask of Lockstep, and the checks that hold it to that.
#pragma once

#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

#include "core/function_ref.h"

namespace lockstep {

// Each is the flag of its name, and each default lies above what real models need.
struct Limits {
  // Graphs within graphs, and types or values within their like.
  int64_t max_depth = 64;
  // Functions that call functions.
  int64_t max_call_depth = 100;
  // With every call of a function expanded.
  int64_t max_nodes = 2'000'000;
  // The bytes of one tensor as it is stored, and so 8 for each float of an exact run.
  int64_t max_tensor_size = int64_t{16} << 30;
  // The bytes of all tensors at once. 0 means nine tenths of the machine's memory, or of its container's.
  int64_t max_memory = 0;
  // How many times its own size a zip may unpack to.
  int64_t max_expansion = 100;
  // Of one Loop or Scan, each time that it runs.
  int64_t max_trips = 10'000'000;
  // Seconds for planning a model, and for each run of it.
  double max_time = 600;

  bool operator==(const Limits&) const = default;
};

// No limit on depth may be raised past this, since each level takes some KiB of the stack.
inline constexpr int64_t kDeepestLimit = 500;

// The limits of this process. Setting them is safe at any time, and throws Error on one that is out of range.
const Limits& limits();
void set_limits(const Limits& limits);

// `System` is memory that the operating system refused, as under `ulimit -v`.
enum class Limit : uint8_t { Depth, CallDepth, Nodes, TensorSize, Memory, Expansion, Trips, Time, System };

// A limit was passed. This is no Error, because whoever handles those goes on without the node or the candidate that
// failed, and might then blame a runtime for what is only our own limit.
class LimitError : public std::runtime_error {
 public:
  LimitError(Limit limit, const std::string& message) : std::runtime_error(message), limit_(limit) {}
  Limit limit() const { return limit_; }

 private:
  Limit limit_;
};

// "<what>, past the limit of 64; raise it with --max-depth".
LimitError limit_error(Limit limit, std::string_view what);
[[noreturn]] void exceed(Limit limit, std::string_view what);

// "1.5 GiB".
std::string format_bytes(double bytes);
// What max_memory comes to on this machine.
int64_t memory_limit();

// Counts the bytes that tensors hold. take_memory() takes nothing, and returns false, where they would pass the limit.
bool take_memory(size_t bytes);
void return_memory(size_t bytes);

// Throws if the text's brackets nest too deeply, those in double quotes aside. It takes no stack, as a parser would.
void check_json_depth(std::string_view text);

// While the outermost one on a thread lives, max_time counts down for that thread.
class Timed {
 public:
  Timed();
  Timed(const Timed&) = delete;
  Timed& operator=(const Timed&) = delete;
  ~Timed();

 private:
  bool outermost_;
};

// When this thread's time is up. It can be handed to the threads that work for this one.
class Deadline {
 public:
  static Deadline current();
  // Throws once it has passed. It costs a few nanoseconds.
  void check() const;
  // Calls body(first, last) on ranges that cover [begin, end), and checks between them. Each is a multiple of `grain`
  // long, but for the last. Short work is not split, and other work into pieces of about a tenth of a second.
  void pace(int64_t begin, int64_t end, int64_t grain, FunctionRef<void(int64_t, int64_t)> body) const;

 private:
  explicit Deadline(int64_t at) : at_(at) {}
  int64_t at_;
};

// The seconds by which the latest of all threads has passed its deadline, or 0.
double seconds_overdue();

// A monotonic clock that ticks every few milliseconds, and is cheap to read.
int64_t coarse_milliseconds();

}  // namespace lockstep
