// All that an operator family needs. docs/extending.md walks through an example.
//
// An operator is a class with
//   a constructor from a Node, unless it has no attributes;
//   void run(Call&) const, a template over the compute type if it is registered with a list of types;
//   Rule error_rule(const Call&, size_t output) const;
// and, where it needs them,
//   DType dispatch_type(const Call&) const, if its own type is not that of input 0;
//   static constexpr bool kRandom = true, if two runs may differ;
//   Role role(size_t output) const, if it does more than compute that output.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <type_traits>
#include <vector>

#include "core/error.h"
#include "core/threads.h"
#include "model/graph.h"
#include "ops/call.h"
#include "ops/rule.h"

namespace lockstep {

// What an operator does to the errors in its inputs, as far as the referee must know it.
enum class Role : uint8_t {
  Computes,
  Moves,         // Each element is a copy of an element of an input, or a constant: Reshape, Gather, Pad, MaxPool.
  PassesErrors,  // It moves no element further than its inputs have moved in sum: Add, Relu, Clip, AveragePool.
  Multiplies,    // A sum of products of inputs 0 and 1, plus input 2: MatMul, Gemm, Conv, ConvTranspose.
  Converts,      // The same numbers in another type: Cast.
  Quantizes,     // Its integers count steps of a grid: QuantizeLinear, QLinearConv.
  Dequantizes,   // It turns such steps back into numbers.
  ReadsShape,    // The values of its input do not matter: Shape, Size.
};

// An operator with its attributes settled. It has no state, so several threads may run it at once.
class Kernel {
 public:
  virtual ~Kernel() = default;
  virtual void run(Call& call) const = 0;
  // `call` is an exact call that has run, and `output` is a tensor.
  virtual Rule error_rule(const Call& call, size_t output) const = 0;
  virtual DType dispatch_type(const Call& call) const { return call.input(0).declared(); }
  virtual bool random() const { return false; }
  virtual Role role(size_t /*output*/) const { return Role::Computes; }
};

// The base of operators that never round.
struct Lossless {
  static Rule error_rule(const Call& /*call*/, size_t /*output*/) { return Rule::equal(); }
};

// The base of operators that only move or pick elements.
struct Moving : Lossless {
  static Role role(size_t /*output*/) { return Role::Moves; }
};

// The compute types that an operator is compiled for. A type that is not in the list runs in a wider one that is, and
// the result is rounded or wrapped back: float16 in float, any float in double when exact, int8 and bool in int64_t.
template <class... Ts>
struct Types {};
using Untyped = Types<>;
using Floats = Types<float, double>;
using Integers = Types<int64_t, uint64_t>;
using Numbers = Types<float, double, int64_t, uint64_t>;

namespace detail {

// `available` has a bit for each DType in the list.
DType compute_type(DType declared, bool exact, uint32_t available);

template <class Op, class List>
class KernelOf;

template <class Op, class... Ts>
class KernelOf<Op, Types<Ts...>> final : public Kernel {
 public:
  template <class... Args>
  explicit KernelOf(const Args&... args) : op_(args...) {}

  void run(Call& call) const override {
    if constexpr (sizeof...(Ts) == 0) {
      op_.run(call);
    } else {
      constexpr uint32_t kAvailable = ((1U << static_cast<int>(dtype_of<Ts>())) | ...);
      const DType type = compute_type(dispatch_type(call), call.exact(), kAvailable);
      static_cast<void>(((type == dtype_of<Ts>() && (op_.template run<Ts>(call), true)) || ...));
    }
  }
  // A rule's work is in its functions, so the code that makes it is not worth inlining.
  [[gnu::cold]] Rule error_rule(const Call& call, size_t output) const override { return op_.error_rule(call, output); }
  DType dispatch_type(const Call& call) const override {
    if constexpr (requires { op_.dispatch_type(call); }) {
      return op_.dispatch_type(call);
    } else {
      return Kernel::dispatch_type(call);
    }
  }
  bool random() const override {
    return requires { Op::kRandom; };
  }
  Role role([[maybe_unused]] size_t output) const override {
    if constexpr (requires { op_.role(output); }) {
      return op_.role(output);
    } else {
      return Role::Computes;
    }
  }

 private:
  Op op_;
};

}  // namespace detail

// The versions of an operator that one class serves, both ends included.
struct Versions {
  static constexpr int kNewest = 1 << 30;
  int first = 1;
  int last = kNewest;
};

inline constexpr const char* kMlDomain = "ai.onnx.ml";
inline constexpr const char* kMicrosoftDomain = "com.microsoft";
// The operators that only our own fusions make.
inline constexpr const char* kFusedDomain = "lockstep.fused";

// "Gemm", or {kMlDomain, "Scaler"}.
struct OpName {
  OpName(const char* type) : type(type) {}  // NOLINT(*-explicit-*)
  OpName(const char* domain, const char* type) : domain(domain), type(type) {}
  const char* domain = "";
  const char* type;
};

class Registry {
 public:
  using Factory = std::function<std::unique_ptr<Kernel>(const Node&)>;
  struct Entry {
    Versions versions;
    Factory make;
  };
  using Table = std::map<std::pair<std::string, std::string>, std::vector<Entry>>;  // By domain and type.

  // `args` go to the constructor after the node, so that one class can serve several operators.
  template <class Op, class List = Untyped, class... Args>
  void add(OpName name, Versions versions = {}, Args... args) {
    add_maker<Args...>(name, versions, make_kernel<Op, List, Args...>, args...);
  }
  void add_factory(OpName name, Versions versions, Factory make);

  // The kernel for a resolved node, or null if there is none. Throws on bad attributes.
  std::unique_ptr<Kernel> make(const Node& node) const;
  const Table& table() const { return table_; }

  // Every family in families.def.
  static const Registry& builtin();

 private:
  template <class Op, class List, class... Args>
  static Kernel* make_kernel([[maybe_unused]] const Node& node, const Args&... args) {
    if constexpr (std::is_constructible_v<Op, const Node&, const Args&...>) {
      return new detail::KernelOf<Op, List>(node, args...);
    } else {
      return new detail::KernelOf<Op, List>(args...);
    }
  }
  // Apart from add(), so that a std::function is compiled for each list of argument types, and not for each operator.
  template <class... Args>
  [[gnu::noinline]] void add_maker(OpName name, Versions versions, Kernel* (*maker)(const Node&, const Args&...),
                                   Args... args) {
    add_factory(name, versions, [=](const Node& node) { return std::unique_ptr<Kernel>(maker(node, args...)); });
  }

  Table table_;
};

}  // namespace lockstep
