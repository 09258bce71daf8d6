// MaxUnpool and Col2Im, which spread values out over an image.

#include <algorithm>
#include <unordered_map>

#include "ops/nn/products.h"
#include "ops/nn/window.h"
#include "simd/conv.h"

namespace lockstep {
namespace {

class MaxUnpool : public Moving {
 public:
  explicit MaxUnpool(const Node& node) : attributes_(node) {}

  template <class T>
  void run(Call& call) const {
    call.expect_shape(1, call.shape(0));
    const Shape shape = shape_of(call);
    const T* x = call.data<T>(0);
    T* y = call.output<T>(0, shape);
    const int64_t size = shape.product();
    std::fill_n(y, size, T{0});
    for (const int64_t index : call.input<int64_t>(1).span<int64_t>()) {
      if (index < 0 || index >= size) fail("the index {} is out of range for the output {}", index, shape);
      y[index] = *x++;
    }
  }

  static Rule error_rule(const Call& call, size_t /*output*/) {
    using Places = std::unordered_multimap<int64_t, int64_t>;
    return Rule::equal().unless([&call, places = std::make_shared<Places>()](int64_t element, double got) {
      for (auto i = static_cast<int64_t>(places->size()); i < call.input(1).size(); ++i) {
        places->emplace(call.data<int64_t>(1)[i], i);
      }
      const auto [first, last] = places->equal_range(element);
      return std::any_of(first, last, [&](const auto& place) { return Elements(call, 0)[place.second] == got; })
                 ? Ruling::unspecified("the specification does not say which of the values with one index is kept")
                 : Ruling::wrong();
    });
  }

 private:
  Shape shape_of(const Call& call) const {
    Shape shape = call.shape(0);
    if (shape.rank() < 3) fail("the input must have at least rank 3, but has the shape {}", shape);
    const Window window = attributes_.unsized(shape.slice(2), attributes_.kernel_shape);
    if (call.has_input(2)) {
      call.expect_size(2, shape.rank());
      return call.input(2).to_dims();
    }
    for (size_t i = 0; i < window.rank(); ++i) {
      shape[i + 2] =
          (window.input[i] - 1) * window.strides[i] + window.kernel[i] - window.pads_begin[i] - window.pads_end[i];
    }
    return shape;
  }

  WindowAttributes attributes_;
};

class Col2Im {
 public:
  explicit Col2Im(const Node& node) : attributes_(node) {}

  // Complex numbers are added as their parts are.
  static DType dispatch_type(const Call& call) {
    const DType type = call.input(0).declared();
    return type == DType::Complex64 ? DType::Float32 : type == DType::Complex128 ? DType::Float64 : type;
  }

  template <class T>
  void run(Call& call) const {
    Window window = window_of(call);
    const Tensor& input = call.input(0);
    const Shape shape = image_shape(input.dim(0), input.dim(1) / window.kernel.product(), window.input);
    if (is_complex(input.declared())) return add_complex(call, window, shape);
    using Sum = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;  // Integers wrap around.
    auto* y = reinterpret_cast<Sum*>(call.output<T>(0, shape));
    std::fill_n(y, shape.product(), Sum{0});
    simd::add_columns(window, shape.product(0, 2), reinterpret_cast<const Sum*>(call.data<T>(0)), y);
  }

  Rule error_rule(const Call& call, size_t /*output*/) const {
    if (!is_float(call.input(0).declared())) return Rule::equal();
    const auto list = [&call, window = window_of(call)](int64_t element, std::vector<double>& terms) {
      const int64_t plane = element / window.input.product();
      const Dims pixel = unravel(element % window.input.product(), window.input);
      const int64_t taps = window.kernel.product();
      const Elements columns(call, 0);
      Dims tap(window.rank());
      for (int64_t t = 0; t < taps; ++t, advance(tap, window.kernel)) {
        const int64_t block = window.reader(pixel, tap);
        if (block >= 0) terms.push_back(columns[(plane * taps + t) * call.shape(0)[2] + block]);
      }
    };
    return Rule::sum(list).with_magnitudes(multilinear(call, {0}));
  }

 private:
  Window window_of(const Call& call) const {
    call.expect_rank(0, 3);
    const Dims image = call.input(1).to_dims();
    if (image.empty()) fail("image_shape is empty");
    Window window = attributes_.over(image, call.input(2).to_dims());
    const Shape& x = call.shape(0);
    if (x[1] % window.kernel.product() != 0 || x[2] != window.output.product()) {
      fail("the input {} does not hold {} blocks of {}", x, window.output, window.kernel);
    }
    return window;
  }

  // The two parts become one more axis, over which the window has a single tap.
  static void add_complex(Call& call, Window& window, const Shape& shape) {
    window.input.push_back(2);
    window.output.push_back(2);
    for (Dims* ones : {&window.kernel, &window.strides, &window.dilations}) ones->push_back(1);
    for (Dims* zeros : {&window.pads_begin, &window.pads_end}) zeros->push_back(0);
    const Tensor& input = call.input(0);
    Tensor y = Tensor::zeros(input.dtype(), shape);
    if (input.dtype() == DType::Complex64) {
      simd::add_columns(window, shape.product(0, 2), static_cast<const float*>(input.raw()),
                        static_cast<float*>(y.raw()));
    } else {
      simd::add_columns(window, shape.product(0, 2), static_cast<const double*>(input.raw()),
                        static_cast<double*>(y.raw()));
    }
    call.set(0, std::move(y));
  }

  WindowAttributes attributes_;
};

}  // namespace

void register_unpool(Registry& ops) {
  ops.add<MaxUnpool, Floats>("MaxUnpool");
  ops.add<Col2Im, Numbers>("Col2Im");
}

}  // namespace lockstep
