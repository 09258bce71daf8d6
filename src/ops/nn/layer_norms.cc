// The normalisations over the last axes: LayerNormalization and RMSNormalization, and ONNX Runtime's variants, which
// add a residual or look up embeddings first.
#include "ops/nn/standardize.h"
#include "ops/op.h"
#include "ops/tensor/strided.h"

namespace lockstep {
namespace {

// A scale or a shift, broadcast no further than to whole rows.
template <class T>
class RowWeights {
 public:
  // The rows span the axes of input 0 from `axis` on.
  RowWeights(const Call& call, size_t input, int64_t axis) {
    if (!call.has_input(input)) return;
    const Shape& full = call.shape(0);
    const Tensor& given = call.input<T>(input);
    const Shape row = full.slice(axis);
    const int64_t leading = std::max<int64_t>(given.rank() - row.rank(), 0);
    if (given.shape() == row || (given.rank() == 1 && given.size() == row.product())) {
      data_ = given.data<T>();  // The standard's function body flattens them, so a flat vector fits as well.
      return;
    }
    if (given.rank() <= full.rank() && given.shape().product(0, leading) == 1) {
      expanded_ = broadcast_to(given.reshaped(given.shape().slice(leading)), row);
    } else {
      expanded_ = broadcast_to(given, full);
      stride_ = row.product();
    }
    data_ = expanded_.template data<T>();
  }

  // Null if the input is omitted.
  const T* row(int64_t index) const { return data_ + index * stride_; }

 private:
  Tensor expanded_;
  const T* data_ = nullptr;
  int64_t stride_ = 0;
};

Rule::PerElement row_weights(const Call& call, size_t input, int64_t axis) {
  if (!call.has_input(input)) return nullptr;
  return [weights = RowWeights<double>(call, input, axis), length = call.shape(0).product(axis)](int64_t element) {
    return weights.row(element / length)[element % length];
  };
}

// The optional outputs that hold one statistic of each row.
template <class T>
class Statistics {
 public:
  static constexpr size_t kNone = ~size_t{0};

  Statistics(Call& call, int64_t axis, DType type, size_t mean_output, size_t inverse_output) {
    if (!call.wants(mean_output) && !call.wants(inverse_output)) return;
    Shape shape = call.shape(0).slice(0, axis);
    shape.resize(call.input(0).rank(), 1);
    mean_ = call.output<T>(mean_output, shape, type);
    inverse_ = call.output<T>(inverse_output, shape, type);
  }

  bool wanted() const { return mean_ != nullptr; }
  void record(int64_t row, const Formula& formula, const simd::Moments<T>& moments) const {
    if (!wanted()) return;
    mean_[row] = moments.mean;
    inverse_[row] = formula.inverse_deviation(moments.variance);
  }

 private:
  T* mean_ = nullptr;
  T* inverse_ = nullptr;
};

class LayerNormalization {
 public:
  LayerNormalization(const Node& node, bool centred)
      : formula_{.epsilon = node.attr<float>("epsilon", 1e-5F),
                 .centred = centred,
                 .stash = node.attr<DType>("stash_type", DType::Float32)},
        axis_(node.attr<int64_t>("axis", -1)) {
    if (!is_float(formula_.stash)) fail("stash_type must be a float type, not {}", formula_.stash);
  }

  // The input and the scale may differ in type, and the output then has the scale's.
  static DType dispatch_type(const Call& call) {
    return call.input(call.input(1).declared() == DType::Float64 ? 1 : 0).declared();
  }

  template <class T>
  void run(Call& call) const {
    const int64_t axis = normalize_axis(axis_, call.input(0).rank());
    const Lines lines = Lines::from(call.shape(0), axis);
    const DType type = call.input(1).declared();
    if (!is_float(type)) fail("the scale must be of a float type, not {}", type);
    const RowWeights<T> scale(call, 1, axis), shift(call, 2, axis);
    const T* x = call.data<T>(0);
    T* y = type == call.type() ? call.output_in_place<T>(0, call.shape(0)) : call.output<T>(0, call.shape(0), type);
    const Statistics<T> statistics(call, axis, formula_.stash, formula_.centred ? 1 : Statistics<T>::kNone,
                                   formula_.centred ? 2 : 1);
    if (lines.length == 0 && !statistics.wanted()) return;
    parallel_for(lines.outer, grain_for(2 * lines.length), [&](int64_t begin, int64_t end) {
      for (int64_t row = begin, at = begin * lines.length; row < end; ++row, at += lines.length) {
        statistics.record(row, formula_, formula_.apply(x + at, lines.length, scale.row(row), shift.row(row), y + at));
      }
    });
  }

  Rule error_rule(const Call& call, size_t output) const {
    const int64_t axis = normalize_axis(axis_, call.input(0).rank());
    Standardized norm(call, formula_, Groups(Lines::from(call.shape(0), axis)));
    if (norm.groups.size() == 0) return Rule::unspecified("the statistics of no values are undefined");
    if (output > 0) return output == 1 && formula_.centred ? norm.mean_rule() : norm.inverse_deviation_rule();
    norm.type = call.input(1).declared();
    norm.scale = row_weights(call, 1, axis);
    norm.shift = row_weights(call, 2, axis);
    return norm.rule();
  }

 private:
  Formula formula_;
  int64_t axis_;
};

// The element of a vector that every row shares.
Rule::PerElement shared_weights(const Call& call, size_t input) {
  if (!call.has_input(input)) return nullptr;
  return [&call, input](int64_t element) { return call.data<double>(input)[element % call.input(input).size()]; };
}

// The normalisation of a sum.
Standardized of_sum(const Call& call, const Formula& formula, const Lines& lines, const Rule::Terms& terms) {
  Standardized norm(call, formula, Groups(lines));
  norm.value = sum_as_stored(terms, norm.type);
  return norm;
}

class SkipLayerNormalization {
 public:
  SkipLayerNormalization(const Node& node, bool centred)
      : formula_{.epsilon = node.attr<float>("epsilon", 1e-12F), .centred = centred, .stash = DType::Float64},
        shift_input_(centred ? 3 : kAbsent),
        bias_input_(centred ? 4 : 3) {}

  template <class T>
  void run(Call& call) const {
    const Shape& shape = call.shape(0);
    const Lines lines = Lines::along(shape, -1);
    const int64_t width = lines.length, size = call.input(0).size(), skip_size = call.input(1).size();
    if (call.shape(1) != shape && !repeats_over_batch(call.shape(1), shape)) {
      fail("the skip {} does not match the input {}", call.shape(1), shape);
    }
    if (shape.rank() < 2) fail("the input must have at least two axes, but has the shape {}", shape);
    for (const size_t vector : {size_t{2}, shift_input_, bias_input_}) {
      if (call.has_input(vector)) call.expect_shape(vector, {width});
    }
    const T* x = call.data<T>(0);
    const T* skip = call.data<T>(1);
    const T* scale = call.data<T>(2);
    const T* shift = call.optional_data<T>(shift_input_, width);
    const T* bias = call.optional_data<T>(bias_input_, width);
    T* y = call.output_in_place<T>(0, shape);
    T* sum = call.wants(3) ? call.output<T>(3, shape) : y;
    const Statistics<T> statistics(call, shape.rank() - 1, DType::Float32, 1, 2);
    if (size == 0 && !statistics.wanted()) return;
    parallel_for(lines.outer, grain_for(3 * width), [&](int64_t begin, int64_t end) {
      for (int64_t row = begin, at = begin * width; row < end; ++row, at += width) {
        simd::add_scaled(skip + (skip_size == size ? at : at % skip_size), width, T{1}, x + at, sum + at);
        if (bias != nullptr) simd::add_scaled(bias, width, T{1}, sum + at, sum + at);
        statistics.record(row, formula_, formula_.apply(sum + at, width, scale, shift, y + at));
      }
    });
  }

  Rule error_rule(const Call& call, size_t output) const {
    const auto terms = [&call, bias = shared_weights(call, bias_input_)](int64_t element, std::vector<double>& out) {
      out.insert(out.end(), {call.data<double>(0)[element], call.data<double>(1)[element % call.input(1).size()]});
      if (bias) out.push_back(bias(element));
    };
    if (output == 3) return Rule::sum(terms);
    Standardized norm = of_sum(call, formula_, Lines::along(call.shape(0), -1), terms);
    if (norm.groups.size() == 0) return Rule::unspecified("the statistics of no values are undefined");
    if (output == 2) return norm.inverse_deviation_rule();
    if (output == 1) return formula_.centred ? norm.mean_rule() : Rule::unspecified("this operator takes no mean");
    norm.scale = shared_weights(call, 2);
    norm.shift = shared_weights(call, shift_input_);
    return norm.rule();
  }

 private:
  static constexpr size_t kAbsent = ~size_t{0};

  static bool repeats_over_batch(const Shape& skip, const Shape& input) {
    if (input.rank() != 3) return false;
    return skip == input.slice(1) || skip == Shape{1, input[1], input[2]};
  }

  Formula formula_;
  size_t shift_input_;
  size_t bias_input_;
};

class EmbedLayerNormalization {
 public:
  explicit EmbedLayerNormalization(const Node& node)
      : formula_{.epsilon = node.attr<float>("epsilon", 1e-12F), .stash = DType::Float64} {}

  static DType dispatch_type(const Call& call) { return call.input(kWords).declared(); }

  template <class T>
  void run(Call& call) const {
    const int64_t width = checked_width(call);
    const int64_t tokens = call.input(kIds).size();
    const Shape shape{call.shape(kIds)[0], call.shape(kIds)[1], width};
    T* y = call.output<T>(0, shape);
    T* sum = call.wants(2) ? call.output<T>(2, shape) : y;
    const T* scale = call.data<T>(kScale);
    const T* shift = call.data<T>(kShift);
    if (width > 0) std::fill_n(sum, tokens * width, T{0});
    for (const Input table : {kWords, kPositions, kSegments}) {
      if (!call.has_input(table)) continue;
      // Only the rows in use are widened, since a vocabulary is large.
      const Tensor rows = take_along(call.input(table), 0, rows_of(call, table)).template as<T>();
      simd::add_scaled(rows.data<T>(), rows.size(), T{1}, sum, sum);
    }
    parallel_for(tokens, grain_for(2 * width), [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row)
        formula_.apply(sum + row * width, width, scale, shift, y + row * width);
    });
    count_words(call);
  }

  Rule error_rule(const Call& call, size_t output) const {
    if (output == 1) return word_count_rule(call);
    const auto looked_up = std::make_shared<std::vector<Tensor>>();
    const auto terms = [&call, looked_up](int64_t element, std::vector<double>& out) {
      if (looked_up->empty()) {
        for (const Input table : {kWords, kPositions, kSegments}) {
          if (!call.has_input(table)) continue;
          looked_up->push_back(take_along(call.input(table), 0, rows_of(call, table)).as<double>());
        }
      }
      for (const Tensor& rows : *looked_up) out.push_back(rows.data<double>()[element]);
    };
    if (output == 2) return Rule::sum(terms);
    Standardized norm = of_sum(call, formula_, Lines::along(call.result(0).shape(), -1), terms);
    norm.scale = shared_weights(call, kScale);
    norm.shift = shared_weights(call, kShift);
    return norm.rule();
  }

 private:
  enum Input : size_t { kIds, kSegmentIds, kWords, kPositions, kSegments, kScale, kShift, kMask, kPositionIds };

  static int64_t checked_width(const Call& call) {
    for (const Input matrix : {kIds, kWords, kPositions}) call.expect_rank(matrix, 2);
    const Shape& ids = call.shape(kIds);
    const int64_t width = call.shape(kWords)[1];
    call.expect_shape(kPositions, {call.shape(kPositions)[0], width});
    if (call.has_input(kSegments) || call.has_input(kSegmentIds)) {
      call.expect_shape(kSegmentIds, ids);
      call.expect_shape(kSegments, {call.input(kSegments).dim(0), width});
    }
    if (call.has_input(kMask)) call.expect_shape(kMask, ids);
    if (call.has_input(kPositionIds) && call.shape(kPositionIds) != ids) call.expect_shape(kPositionIds, {1, ids[1]});
    call.expect_size(kScale, width);
    call.expect_size(kShift, width);
    return width;
  }

  // The row of a table that each token takes.
  static std::vector<int64_t> rows_of(const Call& call, Input table) {
    const Input source = table == kWords ? kIds : table == kSegments ? kSegmentIds : kPositionIds;
    const int64_t* given = call.has_input(source) ? call.data<int64_t>(source) : nullptr;
    const int64_t period = given != nullptr ? call.input(source).size() : call.shape(kIds)[1];
    const int64_t count = call.shape(table)[0];
    std::vector<int64_t> rows(call.input(kIds).size());
    for (int64_t token = 0; token < std::ssize(rows); ++token) {
      const int64_t row = rows[token] = given != nullptr ? given[token % period] : token % period;
      if (row < 0 || row >= count) fail("input {} has {} rows, but row {} is asked for", size_t{table}, count, row);
    }
    return rows;
  }

  static void count_words(Call& call) {
    if (!call.wants(1)) return;
    const int64_t batch = call.shape(kIds)[0], length = call.shape(kIds)[1];
    auto* counts = call.output<int64_t>(1, {batch}, DType::Int32);
    std::fill_n(counts, batch, 0);
    if (!call.has_input(kMask)) return;
    const int64_t* mask = call.data<int64_t>(kMask);
    for (int64_t b = 0; b < batch; ++b, mask += length) counts[b] = length - std::count(mask, mask + length, 0);
  }

  static Rule word_count_rule(const Call& call) {
    if (!call.has_input(kMask)) return Rule::unspecified("without a mask the mask index is not defined");
    return Rule::equal().unless([&call](int64_t b, double /*got*/) {
      const int64_t length = call.shape(kMask)[1];
      const int64_t* mask = call.data<int64_t>(kMask) + b * length;
      const int64_t* padding = std::find_if(mask, mask + length, [](int64_t flag) { return flag != 1; });
      return std::count(padding, mask + length, 0) == mask + length - padding
                 ? Ruling::wrong()
                 : Ruling::unspecified("the mask index is defined only for a mask of ones followed by zeros");
    });
  }

  Formula formula_;
};

}  // namespace

void register_layer_norms(Registry& ops) {
  // Below opset 17 this is ONNX Runtime's operator of the same name and meaning.
  ops.add<LayerNormalization, Floats>("LayerNormalization", {}, true);
  ops.add<LayerNormalization, Floats>("RMSNormalization", {}, false);
  ops.add<LayerNormalization, Floats>("SimplifiedLayerNormalization", {}, false);
  ops.add<SkipLayerNormalization, Floats>({kMicrosoftDomain, "SkipLayerNormalization"}, {}, true);
  ops.add<SkipLayerNormalization, Floats>({kMicrosoftDomain, "SkipSimplifiedLayerNormalization"}, {}, false);
  ops.add<EmbedLayerNormalization, Floats>({kMicrosoftDomain, "EmbedLayerNormalization"});
}

}  // namespace lockstep
