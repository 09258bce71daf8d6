// com.microsoft's GroupNorm and SkipGroupNorm, which most often have their channels last, and may end in a SiLU.
#include "ops/math/activations.h"
#include "ops/nn/products.h"
#include "ops/nn/standardize.h"
#include "ops/quant/quantization.h"

namespace lockstep {
namespace {

class GroupNorm {
 public:
  explicit GroupNorm(const Node& node)
      : formula_{.epsilon = node.attr<float>("epsilon", 1e-5F)},
        groups_(node.attr<int64_t>("groups")),
        last_(node.attr<bool>("channels_last", true)) {
    if (groups_ <= 0) fail("groups must be positive, not {}", groups_);
    if (node.attr<bool>("activation")) f_ = {simd::Function::Swish, 1};
  }

  template <class T>
  void run(Call& call) const {
    const Layout layout = layout_of(call);
    Tensor sum = call.input<T>(kX);
    for (const Tensor& addend : addends(call)) sum = combine(simd::Binary::Add, sum, addend);
    call.set(1, sum.declared_as(call.type()));
    const T *x = sum.data<T>(), *scale = call.data<T>(kScale), *shift = call.data<T>(kShift);
    T* y = call.output<T>(0, call.shape(kX));
    if (sum.size() == 0) return;
    const Lines& planes = layout.planes;
    parallel_for(planes.count() / layout.share, grain_for(4 * layout.group_size()), [&](int64_t begin, int64_t end) {
      std::vector<T> values(layout.group_size());
      for (int64_t group = begin; group < end; ++group) {
        const int64_t first = group * layout.group_size();
        for (size_t i = 0; i < values.size(); ++i) values[i] = x[layout.place(first + i)];
        const simd::Moments<T> moments = simd::moments(values.data(), std::ssize(values), true);
        const T factor = formula_.inverse_deviation(moments.variance);
        for (int64_t at = 0; at < std::ssize(values); at += planes.length) {
          const int64_t c = layout.channel(first + at);
          simd::rescale(&values[at], planes.length, moments.mean, factor * scale[c], shift[c], &values[at]);
        }
        simd::apply(f_, values.data(), values.data(), std::ssize(values));
        for (size_t i = 0; i < values.size(); ++i) y[layout.place(first + i)] = values[i];
      }
    });
  }

  Rule error_rule(const Call& call, size_t output) const {
    if (call.input(kX).size() == 0) return Rule::equal();
    const auto terms = [&call, added = addends(call)](int64_t i, std::vector<double>& out) {
      out.push_back(element_at(call.input(kX), i));
      for (const Tensor& t : added) out.push_back(element_at(t, broadcast_index(i, t.shape(), call.shape(kX))));
    };
    if (output == 1) return Rule::sum(terms);

    // The plain normalisation, with its elements numbered as if the channels came first.
    const Layout layout = layout_of(call);
    const int64_t pixels = layout.planes.length;
    Standardized norm(call, formula_, Groups(Lines{layout.planes.count() / layout.share, layout.group_size(), 1}));
    norm.value = sum_as_stored([=](int64_t i, std::vector<double>& out) { terms(layout.place(i), out); }, norm.type);
    norm.scale = [&call, layout](int64_t i) { return call.data<double>(kScale)[layout.channel(i)]; };
    norm.shift = [&call, layout](int64_t i) { return call.data<double>(kShift)[layout.channel(i)]; };
    const Rule plain = norm.rule();
    const auto witness = [=, this](int64_t plane, Witness& w, std::span<double> out) {
      std::vector<double> group(layout.group_size());
      plain.row_witness(plane / layout.share, w, group);
      for (int64_t j = 0; j < pixels; ++j) out[j] = witness_activation(f_, group[plane % layout.share * pixels + j], w);
    };
    const Rule::Rows rows = layout.planes.rows();
    return Rule::by_rows(rows, witness).plus([=](int64_t i) {
      return plain.extra(rows.row_of(i) * pixels + i / rows.inner % pixels);
    });
  }

 private:
  enum Input : size_t { kX, kScale, kShift, kSkip, kBias };

  struct Layout {
    Lines planes;  // One for each channel of each image.
    int64_t channels;
    int64_t share;  // The channels of a group.

    int64_t group_size() const { return share * planes.length; }
    // Of an element that is numbered as if the channels came first.
    int64_t place(int64_t i) const { return planes.rows().element(i / planes.length, i % planes.length); }
    int64_t channel(int64_t i) const { return i / planes.length % channels; }
  };

  Layout layout_of(const Call& call) const {
    call.expect_rank(kX, 4);
    const Shape& x = call.shape(kX);
    const int64_t channels = x[last_ ? 3 : 1], pixels = last_ ? x.product(1, 3) : x.product(2);
    if (channels % groups_ != 0) fail("{} channels do not divide into {} groups", channels, groups_);
    for (const Input vector : {kScale, kShift}) call.expect_shape(vector, {channels});
    return {last_ ? Lines{x[0], pixels, channels} : Lines{x.product(0, 2), pixels, 1}, channels, channels / groups_};
  }

  // In shapes that broadcast to the input's.
  std::vector<Tensor> addends(const Call& call) const {
    if (!call.has_input(kSkip)) return {};
    expect_own_type(call, {kSkip, kBias});
    const Shape& x = call.shape(kX);
    const int64_t channels = x[last_ ? 3 : 1];
    const auto per_channel = [&](Input input, int64_t images) {
      call.expect_size(input, images * channels);
      return call.input(input).reshaped(last_ ? Shape{images, 1, 1, channels} : Shape{images, channels, 1, 1});
    };
    const Tensor skip = call.shape(kSkip) == x ? call.input(kSkip) : per_channel(kSkip, x[0]);
    if (!call.has_input(kBias)) return {skip};
    return {skip, per_channel(kBias, 1)};
  }

  Formula formula_;
  int64_t groups_;
  bool last_;
  simd::Unary f_;
};

}  // namespace

void register_group_norm(Registry& ops) {
  ops.add<GroupNorm, Floats>({kMicrosoftDomain, "GroupNorm"});
  ops.add<GroupNorm, Floats>({kMicrosoftDomain, "SkipGroupNorm"});
}

}  // namespace lockstep
