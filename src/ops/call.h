#pragma once

#include <atomic>
#include <forward_list>
#include <memory>
#include <mutex>
#include <span>
#include <string_view>
#include <vector>

#include "core/function_ref.h"
#include "core/value.h"

namespace lockstep {

class Kernel;

// What a node keeps from one run to the next, such as packed weights. Safe to use from several threads.
class NodeCache {
 public:
  // `kind` tells apart the things that are made from one input.
  std::shared_ptr<const void> get(size_t input, const void* kind, FunctionRef<std::shared_ptr<const void>()> make);
  // Whether this has been called before.
  bool revisited() { return visited_.exchange(true); }

 private:
  struct Entry {
    size_t input;
    const void* kind;
    std::shared_ptr<const void> made;
  };
  std::recursive_mutex mutex_;
  std::vector<Entry> entries_;
  std::atomic<bool> visited_ = false;
};

// Runs the graphs in a node's attributes.
class Subgraphs {
 public:
  // Takes the values out of `inputs`, and resizes `outputs`.
  virtual void run(std::string_view attribute, std::span<Value> inputs, std::vector<Value>& outputs) = 0;

 protected:
  ~Subgraphs() = default;
};

// One run of one node: its inputs, and the place for its outputs.
//
// Inputs come as they are stored, which need not be their declared type (see Tensor). A kernel that computes asks for
// them in its compute type, with input<T> or data<T>. A kernel that only moves data passes on whatever it is given.
class Call {
 public:
  // Filled in by whoever runs the kernel.
  struct Setup {
    std::span<Value* const> inputs;   // Null where omitted.
    std::span<Value* const> outputs;  // Likewise.
    bool exact = false;
    uint64_t constant = 0;  // A bit for each input that is the same in every run.
    uint64_t dying = 0;     // A bit for each input that nothing reads after this node.
    NodeCache* cache = nullptr;
    Subgraphs* subgraphs = nullptr;
  };
  Call(const Kernel& kernel, const Setup& setup) : kernel_(kernel), setup_(setup) {}

  // Runs the kernel. Then rounds each output to its declared type, except for the floats of an exact run.
  void run();

  bool exact() const { return setup_.exact; }
  // The node's own type: the declared type of the input that the kernel is dispatched on.
  DType type() const;

  // Inputs. Asking for one that is missing throws.
  size_t input_count() const { return setup_.inputs.size(); }
  bool has_input(size_t i) const {
    return i < input_count() && setup_.inputs[i] != nullptr && !setup_.inputs[i]->is_none();
  }
  // Any kind of value; None if the input is omitted.
  const Value& value(size_t i) const;
  const Tensor& input(size_t i) const {
    if (!has_input(i)) missing_input(i);
    return setup_.inputs[i]->tensor();
  }
  const Shape& shape(size_t i) const { return input(i).shape(); }
  // Stored as `dtype`, converted if need be. The result lives as long as the call. Not for use inside parallel_for.
  const Tensor& input(size_t i, DType dtype) const {
    const Tensor& tensor = input(i);
    return tensor.dtype() == dtype ? tensor : converted(i, dtype);
  }
  template <class T>
  const Tensor& input(size_t i) const {
    return input(i, dtype_of<T>());
  }
  template <class T>
  const T* data(size_t i) const {
    return static_cast<const T*>(input<T>(i).raw());
  }
  // Null if the input is omitted. Throws unless it has `size` elements.
  template <class T>
  const T* optional_data(size_t i, int64_t size) const {
    if (!has_input(i)) return nullptr;
    expect_size(i, size);
    return data<T>(i);
  }
  // An input of one element, or `fallback` if it is omitted.
  template <class T>
  T item(size_t i, T fallback) const {
    return has_input(i) ? input(i).item<T>() : fallback;
  }
  // The stored type that holds these inputs without loss, for a kernel that mixes their elements. Omitted ones are
  // passed over. Throws unless their declared types agree.
  DType common_dtype(std::initializer_list<size_t> inputs) const;
  DType common_dtype() const;
  void expect_rank(size_t i, int64_t rank) const;
  void expect_size(size_t i, int64_t size) const;
  void expect_shape(size_t i, const Shape& shape) const;

  // Outputs. A kernel may always write an optional one; `wants` lets it save the work.
  size_t output_count() const { return setup_.outputs.size(); }
  bool wants(size_t i) const { return i < output_count() && setup_.outputs[i] != nullptr; }
  // A new, uninitialised output that is stored as T, and declared as the node's own type or as `declared`.
  template <class T>
  T* output(size_t i, Shape shape) {
    return output<T>(i, std::move(shape), type());
  }
  template <class T>
  T* output(size_t i, Shape shape, DType declared) {
    return static_cast<T*>(new_output(i, dtype_of<T>(), std::move(shape), declared));
  }
  // The same, but it takes over the memory of a dying input of that shape if there is one. So read each element before
  // writing it.
  template <class T>
  T* output_in_place(size_t i, const Shape& shape) {
    return static_cast<T*>(reused_output(i, dtype_of<T>(), shape));
  }
  // A tensor with the input's elements, stored as `dtype`, that the kernel may change: the input itself if it is dying.
  Tensor writable_copy(size_t i, DType dtype);
  void set(size_t i, Value value) {
    if (wants(i)) *setup_.outputs[i] = std::move(value);
  }

  // For error rules: an output that the oracle has computed.
  const Tensor& result(size_t i) const;
  // The same node's outputs for other inputs, in either precision.
  std::vector<Value> rerun(std::vector<Value> inputs, bool exact) const;

  // Whether what is made from an input will be kept for later runs.
  bool caches(size_t i) const { return setup_.cache != nullptr && i < 64 && ((setup_.constant >> i) & 1) != 0; }
  // make(), computed once per node if `caches(i)`. It must depend on that input and the attributes alone, and on other
  // inputs only where they cache too.
  template <class Made, class Make>
  std::shared_ptr<const Made> cached(size_t i, const Make& make) const {
    static const char kind = 0;
    const auto shared = [&] { return std::shared_ptr<const void>(std::make_shared<const Made>(make())); };
    return std::static_pointer_cast<const Made>(caches(i) ? setup_.cache->get(i, &kind, shared) : shared());
  }

  // For what is worth keeping only in a model that is run again: whether an earlier run asked this. It needs a cache.
  bool runs_again() const { return setup_.cache->revisited(); }

  // Runs the graph in an attribute. It takes the values out of `inputs`.
  void run_graph(std::string_view attribute, std::span<Value> inputs, std::vector<Value>& outputs) const;

 private:
  [[noreturn]] static void missing_input(size_t i);
  const Tensor& converted(size_t i, DType dtype) const;
  bool reusable(size_t i, DType dtype) const;
  DType widest(DType so_far, DType& declared, size_t i) const;
  void* new_output(size_t i, DType dtype, Shape shape, DType declared);
  void* reused_output(size_t i, DType dtype, const Shape& shape);

  const Kernel& kernel_;
  Setup setup_;
  mutable std::forward_list<std::pair<size_t, Tensor>> converted_;
  std::forward_list<Tensor> unwanted_;
};

}  // namespace lockstep
