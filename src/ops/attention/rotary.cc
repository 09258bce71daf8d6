// RotaryEmbedding, the standard's and com.microsoft's. They differ in how they give the positions. MRotaryEmbedding
// has three for each token: in time, height and width.
#include "ops/attention/heads.h"
#include "ops/op.h"
#include "ops/readings.h"
#include "ops/tensor/arguments.h"

namespace lockstep {
namespace attention {
namespace {

class RotaryEmbedding {
 public:
  explicit RotaryEmbedding(const Node& node)
      : standard_(node.domain.empty()),
        interleaved_(node.attr<bool>("interleaved", false)),
        heads_(node.attr<int64_t>("num_heads", 0)),
        turned_(node.attr<int64_t>("rotary_embedding_dim", 0)) {
    if (node.attr<bool>("is_packed_batching", false)) unsupported("is_packed_batching is not supported");
    if (node.attr<float>("scale", 1) != 1) unsupported("a scale other than 1 is not supported");
    if (node.op_type != "MRotaryEmbedding") return;
    sections_ = node.attr<Dims>("mrope_section");
    if (sections_.size() != 3) fail("mrope_section must have three sizes, not {}", sections_);
    sections_alternate_ = node.attr<bool>("mrope_layout", false);
  }

  template <class T>
  void run(Call& call) const {
    Heads x = heads_of(call, call.writable_copy(0, dtype_of<T>()));
    if (x.tensor.size() > 0) rotation_of(call, x, dtype_of<T>()).template apply<T>(x);
    call.set(0, std::move(x.tensor));
  }

  Rule error_rule(const Call& call, size_t /*output*/) const {
    const Heads x = heads_of(call, call.input<double>(0));
    if (x.tensor.size() == 0) return Rule::equal();
    Rule rule = Rule::sum(terms_of(x, rotation_of(call, x, DType::Float64)));
    if (!sections_.empty() || turned_ == 0 || turned_ / 2 == call.input(cos_input()).dim(-1)) return rule;
    const auto packed = [this, &call, x](Witness& w, std::span<double> out) {
      const Rule::Terms list = terms_of(x, rotation_of(call, x, DType::Float64, true));
      std::vector<double> terms;
      for (int64_t i = 0; i < std::ssize(out); ++i, terms.clear()) {
        list(i, terms);
        out[i] = w.sum(terms);
      }
    };
    return std::move(rule).unless(other_reading(
        call.result(0), packed,
        "the documentation does not say how caches are read that are wider than the turned part, and their rows are "
        "taken to be only as long as that"));
  }

 private:
  static Rule::Terms terms_of(const Heads& x, const Rotation& turn) {
    return [x, turn](int64_t element, std::vector<double>& terms) {
      const double* own = x.tensor.data<double>() + element;
      const int64_t j = element % x.depth(), half = turn.half();
      if (j >= 2 * half) return terms.push_back(*own);
      const int64_t b = element / x.layout.strides[0], token = element / x.token_stride() % x.tokens();
      const int64_t angle = (b * x.tokens() + token) * half + (turn.interleaved ? j / 2 : j % half);
      const int64_t apart = turn.interleaved ? 1 : half;
      const bool first = turn.interleaved ? j % 2 == 0 : j < half;
      terms.push_back(turn.cos.data<double>()[angle] * *own);
      terms.push_back(turn.sin.data<double>()[angle] * (first ? -own[apart] : own[-apart]));
    };
  }

  size_t cos_input() const { return standard_ ? 1 : 2; }

  Heads heads_of(const Call& call, const Tensor& x) const {
    if (standard_ || heads_ != 0 || x.rank() != 3) return Heads::of_either(x, heads_);
    const int64_t half = call.input(cos_input()).dim(-1);  // Without num_heads, a whole head is turned.
    return Heads::split(x, half > 0 ? x.dim(2) / 2 / half : 0);
  }

  // With `packed`, the rows of the caches are taken to be as long as the turned part, whatever their shape says.
  Rotation rotation_of(const Call& call, const Heads& x, DType dtype, bool packed = false) const {
    const int64_t turned = turned_ != 0 ? turned_ : x.depth(), half = turned / 2,
                  held = call.input(cos_input()).dim(-1);
    // com.microsoft's caches may be as wide as a whole head needs, though only a part of it is turned.
    if (turned % 2 != 0 || (half != held && (standard_ || half < 0 || half > held || held != x.depth() / 2)))
      fail("{} elements are to be turned, but the caches hold {} pairs", turned, held);
    if (!sections_.empty()) return in_sections(call, x, half, dtype);
    const Shape tokens{x.batch(), x.tokens()};
    if (standard_ && !call.has_input(3)) {
      const auto rows = [&](size_t input) {
        return broadcast_to(call.input(input, dtype), {x.batch(), x.tokens(), half}).reshaped({tokens.product(), half});
      };
      return {rows(1), rows(2), interleaved_};
    }
    const Tensor& given = integer_input(call, standard_ ? 3 : 1);
    const Tensor spread = broadcast_to(given, tokens);
    std::vector<int64_t> positions(spread.data<int64_t>(), spread.data<int64_t>() + spread.size());
    for (int64_t i = 0; i < std::ssize(positions); ++i) {
      if (standard_) {
        positions[i] = normalize_index(positions[i], call.input(1).dim(0));
      } else if (given.rank() < 2 && given.size() == 1) {  // The first token's, from which the others count on.
        positions[i] = checked_add(positions[i], i % x.tokens());
      }
    }
    if (packed) {
      const auto rows = [&](size_t input) {
        return take_along(call.input(input).view(0, {call.shape(input)[0], half}), 0, positions).stored_as(dtype);
      };
      return {rows(cos_input()), rows(cos_input() + 1), interleaved_};
    }
    const Rotation whole = Rotation::at(call, cos_input(), positions, interleaved_, dtype);
    return {slice_along(whole.cos, 1, 0, half), slice_along(whole.sin, 1, 0, half), interleaved_};
  }

  // Each pair takes its angle from one of the token's three positions.
  Rotation in_sections(const Call& call, const Heads& x, int64_t half, DType dtype) const {
    check_split(sections_, half);
    call.expect_shape(1, {3, x.batch(), x.tokens()});
    const std::span<const int64_t> given = integer_input(call, 1).span<int64_t>();
    const Rotation all = Rotation::at(call, cos_input(), {given.begin(), given.end()}, interleaved_, dtype);
    const int64_t tokens = x.batch() * x.tokens();
    std::vector<int64_t> places;
    for (int64_t token = 0; token < tokens; ++token) {
      for (int64_t j = 0; j < half; ++j) places.push_back((section_of(j) * tokens + token) * all.half() + j);
    }
    const auto picked = [&](const Tensor& t) {
      return take_along(t.reshaped({t.size()}), 0, places).reshaped({tokens, half});
    };
    return {picked(all.cos), picked(all.sin), interleaved_};
  }

  int64_t section_of(int64_t pair) const {
    if (sections_alternate_) return pair / 3 < sections_[pair % 3] ? pair % 3 : 0;
    return pair < sections_[0] ? 0 : pair < sections_[0] + sections_[1] ? 1 : 2;
  }

  bool standard_;
  bool interleaved_;
  int64_t heads_;
  int64_t turned_;
  Dims sections_;  // Empty but for MRotaryEmbedding.
  bool sections_alternate_ = false;
};

}  // namespace
}  // namespace attention

void register_rotary(Registry& ops) {
  ops.add<attention::RotaryEmbedding, Floats>("RotaryEmbedding");
  ops.add<attention::RotaryEmbedding, Floats>({kMicrosoftDomain, "RotaryEmbedding"});
  ops.add<attention::RotaryEmbedding, Floats>({kMicrosoftDomain, "MRotaryEmbedding"});
}

}  // namespace lockstep
