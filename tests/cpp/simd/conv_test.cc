#include "simd/conv.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "simd/channels_last.h"
#include "simd/product_checks.h"

namespace lockstep::simd {
namespace {

using namespace lockstep::testing;

Window with_outputs(Window window) {
  for (size_t i = 0; i < window.rank(); ++i) {
    const int64_t extent = (window.kernel[i] - 1) * window.dilations[i] + 1;
    window.input[i] = std::max(window.input[i], extent - window.pads_begin[i] - window.pads_end[i]);
    window.output.push_back((window.input[i] + window.pads_begin[i] + window.pads_end[i] - extent) / window.strides[i] +
                            1);
  }
  return window;
}

Window random_window(Random& random) {
  Window window;
  const int64_t rank = 1 + random.below(3);
  for (int64_t i = 0; i < rank; ++i) {
    window.input.push_back(1 + random.below(i + 1 < rank ? 4 : 80 / (rank * rank)));
    window.kernel.push_back(1 + random.below(3));
    window.strides.push_back(1 + random.below(5) / 2);
    window.dilations.push_back(1 + random.below(4) / 3 * (1 + random.below(2)));
    window.pads_begin.push_back(random.below(5) / 2);
    window.pads_end.push_back(random.below(5) / 2);
  }
  return with_outputs(window);
}

Window three_by_three(int64_t height, int64_t width, int64_t pad) {
  return with_outputs({{height, width}, {}, {3, 3}, {1, 1}, {1, 1}, {pad, pad}, {pad, 1}});
}

// Calls visit(output, tap, input) for every tap that is no padding.
template <class Visit>
void for_each_tap(const Window& window, const Visit& visit) {
  for (int64_t o = 0; o < window.output.product(); ++o) {
    for (int64_t t = 0; t < window.kernel.product(); ++t) {
      const int64_t source = window.source(unravel(o, window.output), unravel(t, window.kernel));
      if (source >= 0) visit(o, t, source);
    }
  }
}

std::vector<float> channels_last(const std::vector<float>& values, int64_t batch, int64_t channels) {
  std::vector<float> moved(values.size());
  const int64_t pixels = std::ssize(values) / batch / channels;
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    moved[(i / pixels / channels * pixels + i % pixels) * channels + i / pixels % channels] = values[i];
  }
  return moved;
}

struct Problem {
  Problem(const ConvSizes& sizes, const Window& window, Random& random,
          std::vector<float> (*draw)(Random&, int64_t) = small_integers<float>)
      : sizes(sizes),
        window(window),
        taps(window.kernel.product()),
        inputs(window.input.product()),
        outputs(window.output.product()),
        x(draw(random, sizes.batch * sizes.groups * sizes.channels * inputs)),
        w(draw(random, sizes.groups * sizes.filters * sizes.channels * taps)),
        bias(draw(random, sizes.groups * sizes.filters)),
        residual(draw(random, sizes.batch * sizes.groups * sizes.filters * outputs)),
        activation(random.below(2) == 0 ? Unary{Function::Relu} : Unary{Function::Abs}) {}

  // Calls visit(y, w, x) with the indices of each product.
  template <class Visit>
  void for_each_product(const Visit& visit) const {
    for_each_tap(window, [&](int64_t o, int64_t t, int64_t source) {
      for (int64_t plane = 0; plane < sizes.batch * sizes.groups * sizes.filters; ++plane) {
        const int64_t filter = plane % (sizes.groups * sizes.filters);
        for (int64_t c = 0; c < sizes.channels; ++c) {
          visit(plane * outputs + o, (filter * sizes.channels + c) * taps + t,
                (plane / sizes.filters * sizes.channels + c) * inputs + source);
        }
      }
    });
  }

  std::vector<float> expected() const {
    std::vector<float> y = residual;
    for_each_product([&](int64_t out, int64_t weight, int64_t in) { y[out] += w[weight] * x[in]; });
    for (size_t i = 0; i < y.size(); ++i) {
      const float sum = y[i] + bias[i / outputs % bias.size()];
      y[i] = activation.function == Function::Relu ? std::max(sum, 0.0F) : std::fabs(sum);
    }
    return y;
  }
  std::vector<float> expected_last() const { return channels_last(expected(), sizes.batch, std::ssize(bias)); }

  template <class T>
  std::vector<float> planar(bool narrow = false) const {
    const std::vector<T> image(x.begin(), x.end()), shift(bias.begin(), bias.end()),
        added(residual.begin(), residual.end());
    std::vector<T> y(residual.size());
    convolve<T>(sizes, window, narrow ? Matrix<T>(x.data(), inputs) : Matrix<T>(image.data(), inputs),
                {w.data(), sizes.channels * taps}, {shift.data(), added.data(), activation}, y.data());
    return {y.begin(), y.end()};
  }

  template <class Filters>
  std::vector<float> last(const Filters& filters) const {
    const std::vector<float> image = channels_last(x, sizes.batch, sizes.groups * sizes.channels);
    const std::vector<float> added = channels_last(residual, sizes.batch, std::ssize(bias));
    std::vector<float> y(residual.size());
    filters.convolve(sizes, window, image.data(), {bias.data(), added.data(), activation}, y.data());
    return y;
  }

  ConvSizes sizes;
  Window window;
  int64_t taps, inputs, outputs;
  std::vector<float> x, w, bias, residual;
  Unary activation;
};

TEST(SimdConv, MatchesAPlainLoopInBothLayouts) {
  for (int seed = 0; seed < 120; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const ConvSizes sizes = {1 + random.below(2), 1 + random.below(2), 1 + random.below(seed % 10 == 0 ? 150 : 5),
                             1 + random.below(seed % 4 == 1 ? 20 : 6)};
    const Problem p(sizes, random_window(random), random);
    const std::vector<float> expected = p.expected();
    expect_on_every_target(expected, [&] { return p.planar<float>(); });
    expect_on_every_target(expected, [&] { return p.planar<double>(seed % 2 == 0); });
    expect_on_every_target(p.expected_last(), [&] { return p.last(DenseFilters(sizes, p.taps, p.w.data())); });
  }
}

TEST(SimdConv, HalfAPanelOfFiltersMatchesAPlainLoop) {
  for (const int64_t filters : {2, 4, 8, 16}) {
    Random random(filters);
    const ConvSizes sizes = {1, 1, filters == 8 ? 3 : 50, filters};
    const Problem p(sizes, three_by_three(17, 15, 1), random);
    expect_on_every_target(p.expected_last(), [&] { return p.last(DenseFilters(sizes, p.taps, p.w.data())); });
  }
}

TEST(SimdConv, LargeImagesMatchAPlainLoopInBands) {
  const std::pair<ConvSizes, Window> problems[] = {
      {{2, 1, 24, 5}, {{230, 100}, {}, {3, 1}, {2, 3}, {2, 1}, {3, 0}, {2, 1}}},
      {{1, 2, 4, 1}, {{140001}, {}, {2}, {1}, {3}, {2}, {1}}},
  };
  for (const auto& [sizes, window] : problems) {
    Random random(0);
    const Problem p(sizes, with_outputs(window), random);
    const std::vector<float> expected = p.expected();
    for (const int threads : {1, 2}) {
      const ThreadScope scope(threads);
      EXPECT_TRUE(p.planar<float>() == expected);
      EXPECT_TRUE(p.planar<double>(true) == expected);
    }
  }
}

TEST(SimdConv, DepthwiseMatchesAPlainLoop) {
  for (int seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const ConvSizes sizes = {1 + random.below(2), 1 + random.below(36), 1, 1};
    // The usual widths have kernels of their own.
    const Window usual =
        with_outputs({{3, 23}, {}, {2, 3 + 2 * (seed % 3)}, {1, 1 + seed % 2}, {1, 1}, {1, 2}, {0, 2}});
    const Problem p(sizes, seed < 18 ? usual : random_window(random), random);
    expect_on_every_target(p.expected(), [&] { return p.planar<float>(); });
    expect_on_every_target(p.expected_last(), [&] { return p.last(DepthwiseFilters(sizes, p.taps, p.w.data())); });
  }
}

TEST(SimdConv, NarrowGroupsMatchAPlainLoop) {
  for (int seed = 0; seed < 30; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const int64_t width = 2 << seed % 3;
    const ConvSizes sizes = {1 + random.below(2), 2 + random.below(11), width, width};
    const Problem p(sizes, random_window(random), random);
    expect_on_every_target(p.expected_last(), [&] {
      return DepthwiseFilters::fit(sizes) ? p.last(DepthwiseFilters(sizes, p.taps, p.w.data()))
                                          : p.last(DenseFilters(sizes, p.taps, p.w.data()));
    });
  }
}

TEST(SimdConv, WinogradMatchesAPlainLoop) {
  for (int seed = 0; seed < 16; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const ConvSizes sizes = {1 + random.below(2), 1, 1 + random.below(20), 1 + random.below(20)};
    const Problem p(sizes, three_by_three(1 + random.below(20), 1 + random.below(20), random.below(3)), random);
    expect_on_every_target(p.expected_last(), [&] { return p.last(WinogradFilters(sizes, p.w.data())); });
  }
}

TEST(SimdConv, WinogradOwnsUpToInfinity) {
  Random random(0);
  const ConvSizes sizes = {1, 1, 9, 9};
  Problem p(sizes, three_by_three(4, 4, 1), random);
  std::vector<float> y(p.residual.size());
  const auto finite = [&] {
    return std::vector<bool>{WinogradFilters(sizes, p.w.data()).convolve(sizes, p.window, p.x.data(), {}, y.data())};
  };
  expect_on_every_target(std::vector<bool>{true}, finite);
  p.x.back() = std::numeric_limits<float>::infinity();
  expect_on_every_target(std::vector<bool>{false}, finite);
}

// The convolution's y is its x, and the convolution's x its y.
std::vector<float> transposed(const Problem& p) {
  std::vector<float> y(p.x.size());
  convolve_transposed<float>({p.sizes.batch, p.sizes.groups, p.sizes.filters, p.sizes.channels}, p.window,
                             p.residual.data(), {p.w.data(), p.sizes.channels * p.taps}, nullptr, y.data());
  return y;
}

TEST(SimdConv, TransposedIsTheAdjoint) {
  for (int seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const ConvSizes sizes = {1 + random.below(2), 1 + random.below(2), 1 + random.below(seed % 4 == 0 ? 40 : 4),
                             1 + random.below(5)};
    const Problem p(sizes, random_window(random), random);
    std::vector<float> expected(p.x.size());
    p.for_each_product([&](int64_t out, int64_t weight, int64_t in) { expected[in] += p.w[weight] * p.residual[out]; });
    expect_on_every_target(expected, [&] { return transposed(p); });
  }
}

TEST(SimdConv, SameBitsAtAnyThreadCount) {
  Random random(0);
  const Window window = three_by_three(26, 26, 1);
  for (const ConvSizes& sizes : {ConvSizes{1, 1, 48, 40}, ConvSizes{2, 1, 24, 3}, ConvSizes{1, 1, 72, 72}}) {
    const Problem p(sizes, window, random, normal_floats);
    expect_same_bits_at_any_thread_count([&] { return p.planar<float>(); });
    expect_same_bits_at_any_thread_count([&] { return p.last(DenseFilters(sizes, 9, p.w.data())); });
    expect_same_bits_at_any_thread_count([&] { return p.last(WinogradFilters(sizes, p.w.data())); });
    expect_same_bits_at_any_thread_count([&] { return transposed(p); });
  }
  const Problem p({1, 50, 1, 1}, window, random, normal_floats);
  expect_same_bits_at_any_thread_count([&] { return p.planar<float>(); });
  expect_same_bits_at_any_thread_count([&] { return p.last(DepthwiseFilters(p.sizes, 9, p.w.data())); });
}

TEST(SimdPool, MatchesAPlainLoopInBothLayouts) {
  for (int seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const int64_t batch = 1 + random.below(2), channels = 1 + random.below(20);
    const Problem p({batch, channels, 1, 1}, random_window(random), random);
    const std::vector<float> scales = small_integers<float>(random, p.outputs);
    std::vector<float> largest(p.residual.size(), -INFINITY), sums(p.residual.size());
    p.for_each_product([&](int64_t out, int64_t, int64_t in) {
      largest[out] = std::max(largest[out], p.x[in]);
      sums[out] += p.x[in] * scales[out % p.outputs];
    });
    std::vector<float> y(sums.size());
    const std::vector<float> moved = channels_last(p.x, batch, channels);
    expect_on_every_target(largest, [&] { return max_pool(p.window, batch * channels, p.x.data(), y.data()), y; });
    expect_on_every_target(
        sums, [&] { return sum_pool(p.window, batch * channels, p.x.data(), scales.data(), y.data()), y; });
    expect_on_every_target(channels_last(largest, batch, channels), [&] {
      return max_pool_channels_last(p.window, batch, channels, moved.data(), y.data()), y;
    });
    expect_on_every_target(channels_last(sums, batch, channels), [&] {
      return sum_pool_channels_last(p.window, batch, channels, moved.data(), scales.data(), y.data()), y;
    });
  }
}

}  // namespace
}  // namespace lockstep::simd
