// GridSample, and AffineGrid, which makes its grids.

#include <algorithm>
#include <cmath>

#include "ops/image/sampling_rule.h"
#include "ops/op.h"
#include "ops/tensor/arguments.h"

namespace lockstep {
namespace {

enum class Mode : uint8_t { Linear, Nearest, Cubic };
enum class Padding : uint8_t { Zeros, Border, Reflection };

// Samples images at the positions in a grid.
struct GridSampler {
  Mode mode;
  Padding padding;
  bool align_corners;
  // Whether padding applies to a position that lies outside the image, and not only to the taps around it. This matters
  // for the ties of Nearest and for Cubic at a border.
  bool pads_position;
  double unit = 0;  // The unit roundoff of a runtime's coordinates.

  double coordinate_of(double position, int64_t size) const {
    return (position * static_cast<double>(align_corners ? size - 1 : size) + static_cast<double>(size - 1)) / 2;
  }

  // How far rounding may move the coordinate for a value of the grid: a sum, a product and a difference round, and as
  // many steps again when it is reflected.
  double error(double position, int64_t size) const {
    const double reach = (std::fabs(position) + 1) * static_cast<double>(size) / 2;
    if (unit <= 0x1p-24 && is_short_binary(position) && reach < 0x1p13) return 0;
    return (padding == Padding::Reflection ? 8 : 4) * unit * reach;
  }

  // Reflects until the coordinate lies between the image's edges.
  double reflected(double coordinate, int64_t size) const {
    const double low = align_corners ? 0 : -0.5;
    const double length = static_cast<double>(size - 1) - 2 * low;
    if (length == 0) return 0;
    const double phase = std::fmod(std::fabs(coordinate - low), 2 * length);
    return low + (phase > length ? 2 * length - phase : phase);
  }

  // Replaces `taps` by those along one axis.
  void taps_along(double position, int64_t size, Weights weights, double shift, Taps& taps) const {
    const auto last = static_cast<double>(size - 1);
    const double margin = align_corners ? 0 : 0.5;
    double coordinate = coordinate_of(position, size);
    if (shift != 0) coordinate += shift * error(position, size);
    taps.clear();
    if (std::isnan(coordinate)) return;
    if (pads_position && (coordinate < -margin || coordinate > last + margin)) {
      if (padding == Padding::Border) coordinate = std::clamp(coordinate, 0.0, last);
      if (padding == Padding::Reflection && std::isfinite(coordinate)) coordinate = reflected(coordinate, size);
    }
    coordinate = std::clamp(coordinate, -0x1p52, 0x1p52);
    if (mode == Mode::Nearest) {
      taps.push_back({static_cast<int64_t>(std::nearbyint(coordinate)), 1});
    } else {
      Filter{.cubic = mode == Mode::Cubic}.taps_at(coordinate, weights, taps);
    }
    if (taps.front().index >= 0 && taps.back().index < size) return;
    if (padding == Padding::Zeros)
      std::erase_if(taps, [size](const Tap& tap) { return tap.index < 0 || tap.index >= size; });
    for (Tap& tap : taps) {
      if (padding == Padding::Reflection)
        tap.index = static_cast<int64_t>(reflected(static_cast<double>(tap.index), size));
      tap.index = std::clamp<int64_t>(tap.index, 0, size - 1);
    }
  }

  // Replaces `taps` by those of one position of the grid. They index one plane of `image`.
  void taps_at(const double* position, const Shape& image, const Perturbation& change, Taps& taps, Taps& along) const {
    const int64_t rank = image.rank() - 2;
    taps.assign(1, {0, 1});
    for (int64_t k = 0; k < rank; ++k) {
      taps_along(position[rank - 1 - k], image[2 + k], change.weights, change.shift(k), along);
      extend_taps(taps, along, image[2 + k]);
    }
  }

  // The same taps, found several times faster, for the usual position: strictly between four pixels of a plain image.
  bool add_bilinear_taps(const double* position, int64_t height, int64_t width, TapTable& table) const {
    const double x = coordinate_of(position[0], width);
    const double y = coordinate_of(position[1], height);
    if (!(x > 0 && x < static_cast<double>(width - 1) && y > 0 && y < static_cast<double>(height - 1))) return false;
    const auto column = static_cast<int64_t>(x);
    const auto row = static_cast<int64_t>(y);
    const double right = x - static_cast<double>(column);
    const double down = y - static_cast<double>(row);
    if (right == 0 || down == 0) return false;
    const int64_t first = row * width + column;
    const Tap taps[] = {{first, (1 - down) * (1 - right)},
                        {first + 1, (1 - down) * right},
                        {first + width, down * (1 - right)},
                        {first + width + 1, down * right}};
    table.add(taps);
    return true;
  }

  // `x` must be stored as float32 or float64, unless the mode is Nearest.
  Tensor sample(const Tensor& x, const Tensor& grid, const Shape& shape, const Perturbation& change) const {
    Tensor y = x.like(shape);
    if (y.size() == 0) return y;
    const int64_t channels = shape[1];
    const int64_t positions = shape.product(2);
    const int64_t plane = x.shape().product(2);
    if (plane == 0) fail("the shape {} has no elements to sample", x.shape());
    const int64_t rank = x.rank() - 2;
    const bool is_bilinear =
        mode == Mode::Linear && rank == 2 && change.weights == Weights::Signed && change.shifts.empty();
    // The taps of a block of positions serve every channel, and stay in the cache meanwhile.
    constexpr int64_t kBlock = 512;
    const int64_t blocks = ceil_div(positions, kBlock);
    const int64_t grain = grain_for(std::min(kBlock, positions) * (channels + 16));
    parallel_for(shape[0] * blocks, grain, [&](int64_t begin, int64_t end) {
      TapTable table;
      Taps taps, along;
      std::vector<int64_t> picks;
      for (int64_t block = begin; block < end; ++block) {
        const int64_t n = block / blocks;
        const int64_t first = block % blocks * kBlock;
        const int64_t count = std::min(kBlock, positions - first);
        table.clear();
        picks.clear();
        const double* position = grid.data<double>() + (n * positions + first) * rank;
        for (int64_t i = 0; i < count; ++i, position += rank) {
          if (is_bilinear && add_bilinear_taps(position, x.shape()[2], x.shape()[3], table)) continue;
          taps_at(position, x.shape(), change, taps, along);
          if (mode == Mode::Nearest) {
            picks.push_back(taps.empty() ? -1 : taps[0].index);
          } else {
            table.add(taps);
          }
        }
        if (mode != Mode::Nearest) table.finish(x.dtype());
        for (int64_t c = n * channels; c < (n + 1) * channels; ++c) {
          const void* from = static_cast<const char*>(x.raw()) + c * plane * size_of(x.dtype());
          void* to = static_cast<char*>(y.raw()) + (c * positions + first) * size_of(x.dtype());
          if (mode == Mode::Nearest) {
            pick(x.dtype(), from, picks, to);
          } else {
            table.apply(from, 1, 0, count, to);
          }
        }
      }
    });
    return y;
  }

  // A negative index gives zero.
  static void pick(DType dtype, const void* from, const std::vector<int64_t>& picks, void* to) {
    visit_by_size(dtype, [&]<class T>(const T& zero) {
      auto* out = static_cast<T*>(to);
      for (const int64_t index : picks) *out++ = index < 0 ? zero : static_cast<const T*>(from)[index];
    });
  }
};

class GridSample {
 public:
  explicit GridSample(const Node& node) {
    // Opset 20 renamed the modes. Converted models often keep the old names.
    sampler_.mode = static_cast<Mode>(
        node.choice_index("mode", {"linear", "nearest", "cubic", "bilinear", "nearest", "bicubic"}) % 3);
    sampler_.padding = node.choice<Padding>("padding_mode", {"zeros", "border", "reflection"});
    sampler_.align_corners = node.attr<bool>("align_corners");
    sampler_.pads_position = sampler_.mode != Mode::Cubic || sampler_.padding != Padding::Border;  // As in PyTorch.
  }

  void run(Call& call) const {
    const Shape shape = output_shape(call);
    const auto sample = [&](const Tensor& x) { return sampler_.sample(x, call.input<double>(1), shape, {}); };
    call.set(0, sampler_.mode == Mode::Nearest
                    ? sample(call.input(0))
                    : interpolate_as_floats(call.input(0), call.exact(), ToInteger::Truncate, sample));
  }

  Rule error_rule(const Call& call, size_t /*output*/) const {
    const Shape shape = output_shape(call);
    const int64_t rank = shape.rank() - 2;
    std::vector<SamplingReading> readings;
    const auto add = [&](const GridSampler& sampler, Ruling ruling) {
      readings.push_back({.sample =
                              [=, &call](const Tensor& x, const Perturbation& change) {
                                return sampler.sample(x, call.input<double>(1), shape, change);
                              },
                          .shape = shape,
                          .sources = static_cast<size_t>(rank),
                          .picks = sampler.mode == Mode::Nearest,
                          .terms = std::pow(sampler.mode == Mode::Cubic ? 4 : 2, rank),
                          .filter = {.cubic = sampler.mode == Mode::Cubic},
                          .ruling = std::move(ruling)});
    };
    const DType grid_type = call.input(1).declared();
    GridSampler sampler = sampler_;
    sampler.unit =
        unit_roundoff(grid_type == DType::Float64 && call.type() == DType::Float64 ? grid_type : DType::Float32);
    add(sampler, Ruling::ok());
    if (sampler.mode == Mode::Cubic ? sampler.padding == Padding::Border
                                    : sampler.mode == Mode::Nearest && sampler.padding == Padding::Reflection) {
      GridSampler other = sampler;
      other.pads_position = !other.pads_position;
      add(other, Ruling::unspecified("the specification does not say whether a position or its neighbours are padded"));
    }
    if (unit_roundoff(grid_type) > sampler.unit) {
      GridSampler coarse = sampler;
      coarse.unit = unit_roundoff(grid_type);
      add(coarse, Ruling::imprecise(fmt::format("coordinates computed in {}", grid_type)));
    }
    return sampling_rule(call, std::move(readings), ToInteger::Truncate).unless([=, &call](int64_t i, double /*got*/) {
      const int64_t positions = shape.product(2);
      const double* position = call.data<double>(1) + (i / (shape[1] * positions) * positions + i % positions) * rank;
      for (int64_t k = 0; k < rank; ++k) {
        const bool is_lost =
            sampler.padding == Padding::Reflection && sampler.error(position[k], call.shape(0)[rank + 1 - k]) > 0.25;
        if (!std::isfinite(position[k]) || is_lost)
          return Ruling::unspecified("the position is not finite, or too far out to name a pixel");
      }
      return Ruling::wrong();
    });
  }

 private:
  static Shape output_shape(const Call& call) {
    const Shape& image = call.shape(0);
    const Shape& grid = call.shape(1);
    if (image.rank() < 3 || grid.rank() != image.rank() || grid[0] != image[0] || grid.back() != image.rank() - 2) {
      fail("a grid of the shape {} does not fit images of the shape {}", grid, image);
    }
    constexpr int64_t kMostAxes = 8;  // The taps of one position grow as a power of this.
    if (grid.back() > kMostAxes) unsupported("images have {} axes, and the limit is {}", grid.back(), kMostAxes);
    Shape shape = image.slice(0, 2);
    shape.append(grid.slice(1, grid.size() - 1));
    return shape;
  }

  GridSampler sampler_{};
};

class AffineGrid {
 public:
  explicit AffineGrid(const Node& node) : align_corners_(node.attr<bool>("align_corners")) {}

  template <class T>
  void run(Call& call) const {
    const Dims size = list_input(call, 1);
    const int64_t rank = size.rank() - 2;
    if (rank != 2 && rank != 3) fail("the size {} must be that of images or of volumes", size);
    call.expect_shape(0, {size[0], rank, rank + 1});
    Shape shape = size;
    shape.erase(1);
    shape.push_back(rank);
    T* y = call.output<T>(0, shape);
    if (shape.product() == 0) return;

    const auto* theta = call.data<double>(0);
    const Shape lines = shape.slice(0, rank);
    const int64_t width = shape[rank];
    std::vector<double> xs(width);
    for (int64_t i = 0; i < width; ++i) xs[i] = position(i, width);
    parallel_for(lines.product(), grain_for(width * rank), [&](int64_t begin, int64_t end) {
      Dims at = unravel(begin, lines);
      for (int64_t line = begin; line < end; ++line, advance(at, lines)) {
        for (int64_t k = 0; k < rank; ++k) {
          const double* row = theta + (at[0] * rank + k) * (rank + 1);
          double base = row[rank];
          for (int64_t j = 1; j < rank; ++j) base += row[j] * position(at[rank - j], shape[rank - j]);
          for (int64_t i = 0; i < width; ++i) y[(line * width + i) * rank + k] = static_cast<T>(row[0] * xs[i] + base);
        }
      }
    });
  }

  Rule error_rule(const Call& call, size_t /*output*/) const {
    const Shape shape = call.result(0).shape();
    const int64_t rank = shape.back();
    const auto row_of = [=, &call](const Dims& at) {
      return call.data<double>(0) + (at[0] * rank + at.back()) * (rank + 1);
    };
    return Rule::sum([=, this](int64_t element, std::vector<double>& terms) {
             const Dims at = unravel(element, shape);
             for (int64_t j = 0; j < rank; ++j)
               terms.push_back(row_of(at)[j] * position(at[rank - j], shape[rank - j]));
             terms.push_back(row_of(at)[rank]);
           })
        // A position is -1 plus a multiple of the step, so its error is absolute. The function body computes it in
        // float32 whatever the type, as a Range, which may add up the steps and round each time.
        .plus([=, &call](int64_t element) {
          const Dims at = unravel(element, shape);
          double bound = 0;
          for (int64_t j = 0; j < rank; ++j) {
            const double error =
                unit_roundoff(DType::Float32) * static_cast<double>(4 + at[rank - j]) + unit_roundoff(call.type());
            bound += std::fabs(row_of(at)[j]) * error;
          }
          return bound;
        })
        // The one pixel of an axis lies somewhere between its corners, unless the step's 0 / 0 is passed on.
        .unless([=, this, &call](int64_t element, double got) {
          if (!align_corners_ || !shape.slice(1, rank + 1).contains(1)) return Ruling::wrong();
          const double* row = row_of(unravel(element, shape));
          double reach = 0;
          double magnitude = std::fabs(row[rank]);
          for (int64_t j = 0; j < rank; ++j) {
            reach += shape[rank - j] == 1 ? std::fabs(row[j]) : 0;
            magnitude += std::fabs(row[j]) * static_cast<double>(shape[rank - j]);
          }
          const double right = call.result(0).data<double>()[element];
          const double rounding = 8 * std::max(unit_roundoff(call.type()), unit_roundoff(DType::Float32)) * magnitude;
          return !(std::fabs(got - right) > reach + rounding)
                     ? Ruling::unspecified("the one pixel of an axis cannot lie at both of its corners")
                     : Ruling::wrong();
        });
  }

 private:
  double position(int64_t i, int64_t size) const {
    if (size == 1) return 0;
    return static_cast<double>(2 * i + 1 - size) / static_cast<double>(align_corners_ ? size - 1 : size);
  }

  bool align_corners_;
};

}  // namespace

void register_grid(Registry& ops) {
  ops.add<GridSample>("GridSample");
  ops.add<AffineGrid, Floats>("AffineGrid");
}

}  // namespace lockstep
