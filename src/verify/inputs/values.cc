#include "verify/inputs/values.h"

#include <algorithm>

#include "core/limits.h"

namespace lockstep::inputs {
namespace {

// One damaged size in a model's declared input would otherwise take minutes and most of the machine: each try draws two
// sets in float64, casts them and runs the model on both.
void check_generated_size(const Shape& shape) {
  constexpr int64_t kAlwaysAllowed = int64_t{1} << 25;
  const int64_t most = std::max(limits().max_tensor_size / 64, kAlwaysAllowed);
  if (shape.product() <= most) return;
  exceed(Limit::TensorSize, fmt::format("an input of the shape {} has more than {} elements to generate", shape, most));
}

struct Filling {
  const char* description;
  bool normal;
  double low, high;
  int64_t integers;  // How many values an integer takes when nothing else limits it.
};
constexpr Filling kFillings[Style::kFillings] = {
    {"normal, with mean 0 and deviation 1", true, 0, 1, 100},
    {"uniform from 0 to 1", false, 0, 1, 2},
    {"uniform from 1 to 2", false, 1, 2, 8},
    {"normal, with mean 0 and deviation 0.05", true, 0, 0.05, 1},
    {"uniform from 0 to 255", false, 0, 255, 256},
};

// A normal number in float16, whose square lies below the usual epsilons of a norm.
constexpr double kTiny = 0x1p-10;

class Filler {
 public:
  Filler(DType dtype, const Shape& shape, const Style& style, Random& random)
      : dtype_(dtype),
        values_(DType::Float64, shape),
        style_(style),
        filling_(kFillings[style.filling]),
        random_(random) {}

  Filled mask() {
    const int64_t length = values_.rank() > 0 ? values_.dim(-1) : 1;
    const int64_t rows = values_.rank() > 1 ? values_.dim(0) : 1;
    const Padding padding = length < 2 && style_.padding != Padding::All ? Padding::None : style_.padding;
    constexpr const char* kHow[] = {"a mask of ones",
                                    "a mask, padded on the right",
                                    "a mask, padded on the left",
                                    "a mask, with rows padded on the right and on the left",
                                    "a mask of zeros",
                                    "a mask, padded on the right but for its first row"};
    return each(
        kHow[static_cast<size_t>(padding == Padding::ByTurns && rows == 1 ? Padding::Right : padding)], [&](int64_t i) {
          const int64_t row = i / (values_.size() / rows);
          const bool right = padding == Padding::Right || (padding == Padding::Shorter && row > 0) ||
                             (padding == Padding::ByTurns && row % 3 == 0);
          const bool left =
              (padding == Padding::Left && (row > 0 || rows == 1)) || (padding == Padding::ByTurns && row % 3 == 1);
          const int64_t pads = std::min(length - 1, (length + 2) / 3 + row % 3);
          const bool padded = (right && i % length >= length - pads) || (left && i % length < pads);
          return padded || padding == Padding::All ? 0.0 : 1.0;
        });
  }

  Filled floats() {
    using Range = Style::Range;
    if (style_.range == Range::Ordinary || style_.floats == 0) {
      return each(filling_.description, [&](int64_t) {
        return filling_.normal ? filling_.high * random_.normal() : random_.uniform(filling_.low, filling_.high);
      });
    }
    const char* signs = style_.negative_floats ? "of both signs" : "positive";
    const char* zeros = style_.zeros ? "zeros and ties" : "ties";
    // Whole rows of one sign find a maximum that starts from 0, and whole rows of zeros a division by their norm.
    const auto large = [&](int64_t part) {
      const double size = std::round(2 * std::pow(style_.floats, random_.uniform())) / 2;
      return style_.negative_floats && (part == 1 || (part == 0 && random_.below(2) == 0)) ? -size : size;
    };
    const auto tiny = [&](bool last) {
      const int64_t steps = style_.zeros ? (last ? 0 : random_.below(4)) : 1 + random_.below(3);
      return kTiny * static_cast<double>(style_.negative_floats && random_.below(2) == 0 ? -steps : steps);
    };
    if (style_.range == Range::Large)
      return each(fmt::format("{}, up to {:g}", signs, style_.floats), [&](int64_t i) { return large(band(i)); });
    if (style_.range == Range::Tiny)
      return each(fmt::format("tiny, {}, with {}", signs, zeros), [&](int64_t i) { return tiny(band(i) == 2); });
    return each(fmt::format("{}, in part up to {:g} and in part tiny, with {}", signs, style_.floats, zeros),
                [&](int64_t i) { return band(i) == 0 ? large(0) : tiny(band(i) == 2); });
  }

  Filled indices(int64_t rows) {
    const int64_t count = within_type(rows, 0);
    if (style_.range == Style::Range::Tiny) {
      return each(fmt::format("the indices 0 and {}", count - 1),
                  [&](int64_t) { return static_cast<double>(random_.below(2) * (count - 1)); });
    }
    // Faults lie at a table's ends, which a draw from many rows would miss.
    const int64_t last = values_.size() > 2 ? random_.below(values_.size()) : -1;
    const int64_t first = last >= 0 ? (last + 1) % values_.size() : -1;
    return each(fmt::format("indices from 0 to {}", count - 1), [&](int64_t i) {
      return static_cast<double>(i == last ? count - 1 : i == first ? 0 : random_.below(count));
    });
  }

  Filled lengths(int64_t longest) {
    const int64_t count = within_type(longest, 1);
    return each(fmt::format("lengths of up to {}", count), [&](int64_t i) {
      const bool whole = style_.padding == Padding::None || (i == 0 && values_.size() > 1);
      return static_cast<double>(whole ? count : 1 + random_.below(std::max<int64_t>(count - 1, 1)));
    });
  }

  Filled constant(double value, std::string how) {
    return each(std::move(how), [&](int64_t) { return value; });
  }

  Filled integers(bool divide) {
    if (style_.range != Style::Range::Ordinary && style_.integers > 0 && dtype_ != DType::Bool) {
      const double most = std::min(style_.integers, std::floor(highest(dtype_) / (size_of(dtype_) == 1 ? 1 : 2)));
      const bool negative = style_.negative_integers && lowest(dtype_) < 0;
      const double least = style_.zeros && !divide ? 0 : 1;
      return each(fmt::format("integers from {} to {}", negative ? -most : least, most), [&](int64_t i) {
        const double drawn = i % 2 == 0 ? most * random_.uniform() : std::pow(most + 1, random_.uniform()) - 1;
        const bool zero_row = style_.range == Style::Range::Tiny && band(i) == 2;
        return std::max(least, zero_row ? 0 : std::round(drawn)) * (negative && random_.below(2) == 0 ? -1 : 1);
      });
    }
    // A lone integer is likely a count or a length, which should be small but not 0.
    const bool lone = values_.size() == 1 && dtype_ != DType::Bool;
    const int64_t first = divide || (lone && filling_.integers > 1) ? 1 : 0;
    const bool bytes = size_of(dtype_) == 1 && filling_.normal;
    const int64_t count = within_type(lone    ? std::min<int64_t>(filling_.integers, 4)
                                      : bytes ? 256
                                              : filling_.integers,
                                      first);
    return each(fmt::format("integers from {} to {}", first, first + count - 1),
                [&](int64_t) { return static_cast<double>(first + random_.below(count)); });
  }

 private:
  Filled each(std::string how, FunctionRef<double(int64_t)> draw) {
    for (int64_t i = 0; i < values_.size(); ++i) values_.data<double>()[i] = draw(i);
    return {values_.cast(dtype_), std::move(how)};
  }

  int64_t within_type(int64_t count, int64_t first) const {
    return std::clamp<int64_t>(count, 1, static_cast<int64_t>(std::min(highest(dtype_), 1e15)) + 1 - first);
  }

  // Which third an element lies in: of an image's height, or else along the first axis that has several entries.
  int64_t band(int64_t i) const {
    const Shape& shape = values_.shape();
    size_t axis = shape.size() == 4 && shape[2] > 2 ? 2 : 0;
    while (axis < shape.size() && shape[axis] < 2) ++axis;
    return axis < shape.size() ? i / shape.product(axis + 1) % shape[axis] * 3 / shape[axis] : 0;
  }

  DType dtype_;
  Tensor values_;
  const Style& style_;
  const Filling& filling_;
  Random& random_;
};

}  // namespace

Filled fill(DType dtype, const Shape& shape, const Hints& hints, const Style& style, int64_t longest, Random& random) {
  check_generated_size(shape);
  if (dtype == DType::String) {
    constexpr const char* kWords[] = {"a", "b", "c", "the cat", "Lockstep 1"};
    Tensor words(dtype, shape);
    for (std::string& word : words.span<std::string>()) word = kWords[random.below(std::size(kWords))];
    return {words, "a few short words"};
  }
  Filler filler(dtype, shape, style, random);
  if (hints.is_mask) return filler.mask();
  if (hints.table_rows) return filler.indices(*hints.table_rows);
  if (is_float(dtype)) return filler.floats();
  if (hints.compared_to && shape.product() == 1)
    return filler.constant(*hints.compared_to, fmt::format("{}, which the model tests for", *hints.compared_to));
  return hints.is_lengths && longest > 0 && style.filling == 0 ? filler.lengths(longest)
                                                               : filler.integers(hints.divides);
}

}  // namespace lockstep::inputs
