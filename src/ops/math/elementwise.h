// What the elementwise operators share: broadcasting, threading, and reading single elements for error rules.
#pragma once

#include <initializer_list>

#include "core/convert.h"
#include "ops/op.h"
#include "simd/binary.h"
#include "simd/vector_math.h"

namespace lockstep {

// The compute types of simd::binary_kernel.
using ArithmeticTypes = Types<float, double, int32_t, int64_t, uint64_t>;

// A tensor, read as if it had `shape`, which differs from its own by sizes of 1 at most.
struct Shaped {
  Shaped(const Tensor& tensor) : tensor(tensor), shape(tensor.shape()) {}  // NOLINT(*-explicit-*)
  Shaped(const Tensor& tensor, const Shape& shape) : tensor(tensor), shape(shape) {}
  const Tensor& tensor;
  const Shape& shape;
};

// Runs `kernel` on tiles that cover the dense output `out`, in parallel. Up to three inputs are broadcast to `shape`,
// which must be what broadcast_shapes makes of theirs. `cost` is that of an element, as for grain_for.
void for_each_tile(std::initializer_list<Shaped> inputs, const Shape& shape, void* out, size_t out_size, int64_t cost,
                   FunctionRef<void(const simd::Tile&)> kernel);

// How the second input of a binary operator lines up with the first. Up to opset 6 an attribute could name the axis.
class Alignment {
 public:
  Alignment() = default;
  explicit Alignment(const Node& node);
  // A vector of one value per channel goes along axis 1.
  static Alignment by_channel();

  // The second input's shape, such that numpy's broadcasting applies.
  Shape second_shape(const Call& call) const { return legacy_ ? padded(call.shape(0), call.shape(1)) : call.shape(1); }

  // Sets output 0, stored as Out, to `kernel` of the two inputs, stored as A and B. A bool output is declared so too.
  template <class A, class B = A, class Out = A>
  void run(Call& call, FunctionRef<void(const simd::Tile&)> kernel, int64_t cost = 1, bool swapped = false) const {
    const Tensor& a = call.input<A>(0);
    const Tensor& b = call.input<B>(1);
    const Shape b_shape = second_shape(call);
    const Shape shape = a.shape() == b_shape ? b_shape : broadcast_shapes(a.shape(), b_shape);
    Out* y = std::is_same_v<Out, bool> ? call.output<Out>(0, shape, DType::Bool) : call.output_in_place<Out>(0, shape);
    const Shaped operands[] = {a, {b, b_shape}};
    for_each_tile({operands[swapped], operands[!swapped]}, shape, y, sizeof(Out), cost, kernel);
  }

  // For error rules: the two values behind an element of the output.
  std::pair<long double, long double> operands(const Call& call, int64_t element) const;

 private:
  Shape padded(const Shape& a, const Shape& b) const;

  bool legacy_ = false;
  bool by_channel_ = false;
  int64_t axis_ = 0;
};

// About how many simple operations an element costs.
int64_t cost_of(simd::Function function);

// Sets output 0 to f of input 0. T is float or double.
template <class T>
void apply_to_input(Call& call, const simd::Unary& f) {
  const Tensor& input = call.input(0);
  T* y = call.output_in_place<T>(0, input.shape());
  parallel_for(input.size(), grain_for(cost_of(f.function)), [&](int64_t begin, int64_t end) {
    if (input.dtype() == dtype_of<T>()) return simd::apply(f, input.data<T>() + begin, y + begin, end - begin);
    convert(input.dtype(), input.view(begin, {end - begin}).raw(), dtype_of<T>(), y + begin, end - begin);
    simd::apply(f, y + begin, y + begin, end - begin);
  });
}

// The same with a function of one element.
template <class T, class F>
void map_input(Call& call, int64_t cost, const F& f) {
  const Tensor& input = call.input<T>(0);
  const T* x = input.data<T>();
  T* y = call.output_in_place<T>(0, input.shape());
  parallel_for(input.size(), grain_for(cost), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) y[i] = f(x[i]);
  });
}

// The row-major index in `from` of an element of its broadcast to `to`.
int64_t broadcast_index(int64_t element, const Shape& from, const Shape& to);
// One element of a tensor of numbers.
double element_at(const Tensor& tensor, int64_t index);
// The element of an input that is broadcast to an element of output 0.
double operand_at(const Call& call, size_t input, int64_t element);
// Whether an integer type holds a value.
bool in_range(DType type, long double value);

// The excuse of operators that compare: implementations of max(NaN, x) differ, and ONNX does not choose. Where an
// operand is NaN, the result may be NaN, another operand, or one of the constants that the operator's branches give.
Rule::Excuse nan_is_open(const Call& call, std::vector<double> constants = {});

}  // namespace lockstep
