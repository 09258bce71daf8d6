// Det, by Gaussian elimination with partial pivoting.
#include <algorithm>
#include <cmath>

#include "ops/op.h"
#include "simd/normalize.h"

namespace lockstep {
namespace {

// Overwrites the matrix. subtract(pivot row, count, multiple, row) takes a multiple of one row from another.
template <class T, class Subtract>
double determinant(T* a, int64_t n, const Subtract& subtract) {
  if (std::any_of(a, a + n * n, [](T x) { return std::isnan(x); })) return NAN;
  // The exponent is kept apart, since a partial product may leave the range although the whole does not.
  double fraction = 1;
  int64_t exponent = 0;
  for (int64_t column = 0; column < n; ++column) {
    T* top = a + column * n + column;
    T* pivot = top;
    const int64_t left = n - column;
    for (int64_t i = 1; i < left; ++i) pivot = std::fabs(top[i * n]) > std::fabs(*pivot) ? top + i * n : pivot;
    if (*pivot == 0) return 0;
    if (pivot != top) std::swap_ranges(top, top + left, pivot);
    int more = 0;
    fraction = std::frexp(fraction * (pivot != top ? -*top : *top), &more);
    exponent += more;
    for (int64_t i = 1; i < left; ++i) subtract(top + 1, left - 1, top[i * n] / *top, top + i * n + 1);
  }
  return std::ldexp(fraction, static_cast<int>(std::clamp<int64_t>(exponent, -4096, 4096)));
}

struct Det {
  template <class T>
  static void run(Call& call) {
    const Shape& shape = call.shape(0);
    if (shape.rank() < 2 || shape.back() != shape[shape.size() - 2]) {
      fail("the input must hold square matrices, but has the shape {}", shape);
    }
    const int64_t n = shape.back(), size = checked_mul(n, n);
    const Shape batch = shape.slice(0, shape.size() - 2);
    Tensor matrices = call.writable_copy(0, dtype_of<T>());
    T* a = matrices.data<T>();
    T* y = call.output<T>(0, batch);
    const auto subtract = [](const T* top, int64_t count, T multiple, T* row) {
      simd::add_scaled(top, count, -multiple, row, row);
    };
    parallel_for(batch.product(), grain_for(size), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) y[i] = static_cast<T>(determinant(a + i * size, n, subtract));
    });
  }

  // Each matrix has witnesses of its own: one that is nearly singular says nothing about the others in the batch.
  static Rule error_rule(const Call& call, size_t /*output*/) {
    const int64_t n = call.shape(0).back();
    const auto finite = [&call, n](int64_t i) {
      const double* x = call.data<double>(0) + i * n * n;
      return std::all_of(x, x + n * n, [](double value) { return std::isfinite(value); });
    };
    return Rule::ulps(8)
        .plus([&call, n](int64_t i) {
          const double* x = call.data<double>(0) + i * n * n;
          double error = 0;
          for (const uint64_t dither : {1, 2, 3, 4}) {
            Witness w({.precision = call.type() == DType::Float64 ? DType::Float64 : DType::Float32, .dither = dither});
            std::vector<double> a(x, x + n * n);
            // Other methods round in other places, which comes to the same as rounding the elements.
            for (double& value : a) value = w.function(value);
            const double result =
                determinant(a.data(), n, [&w](const double* top, int64_t count, double multiple, double* row) {
                  multiple = w(multiple);
                  for (int64_t j = 0; j < count; ++j) row[j] = w(row[j] - w(multiple * top[j]));
                });
            error = std::max(error, std::fabs(result - call.result(0).data<double>()[i]));
          }
          return 8 * error;
        })
        .unless([finite](int64_t i, double got) {
          return finite(i) || std::isfinite(got)
                     ? Ruling::wrong()
                     : Ruling::unspecified("with an element that is not finite, the result depends on the method");
        });
  }
};

}  // namespace

void register_det(Registry& ops) { ops.add<Det, Floats>("Det"); }

}  // namespace lockstep
