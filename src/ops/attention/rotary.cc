// RotaryEmbedding, the standard's and com.microsoft's. They differ in how they give the positions.
#include "ops/attention/heads.h"
#include "ops/op.h"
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
    return Rule::sum([x, turn = rotation_of(call, x, DType::Float64)](int64_t element, std::vector<double>& terms) {
      const double* own = x.tensor.data<double>() + element;
      const int64_t j = element % x.depth(), half = turn.half();
      if (j >= 2 * half) return terms.push_back(*own);
      const int64_t b = element / x.layout.strides[0], token = element / x.token_stride() % x.tokens();
      const int64_t angle = (b * x.tokens() + token) * half + (turn.interleaved ? j / 2 : j % half);
      const int64_t apart = turn.interleaved ? 1 : half;
      const bool first = turn.interleaved ? j % 2 == 0 : j < half;
      terms.push_back(turn.cos.data<double>()[angle] * *own);
      terms.push_back(turn.sin.data<double>()[angle] * (first ? -own[apart] : own[-apart]));
    });
  }

 private:
  size_t cos_input() const { return standard_ ? 1 : 2; }

  Heads heads_of(const Call& call, const Tensor& x) const {
    if (standard_ || heads_ != 0 || x.rank() != 3) return Heads::of_either(x, heads_);
    const int64_t half = call.input(cos_input()).dim(-1);  // Without num_heads, a whole head is turned.
    return Heads::split(x, half > 0 ? x.dim(2) / 2 / half : 0);
  }

  Rotation rotation_of(const Call& call, const Heads& x, DType dtype) const {
    const int64_t turned = turned_ != 0 ? turned_ : x.depth(), half = call.input(cos_input()).dim(-1);
    if (turned % 2 != 0 || turned / 2 != half)
      fail("{} elements are to be turned, but the caches hold {} pairs", turned, half);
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
    return Rotation::at(call, cos_input(), positions, interleaved_, dtype);
  }

  bool standard_;
  bool interleaved_;
  int64_t heads_;
  int64_t turned_;
};

}  // namespace
}  // namespace attention

void register_rotary(Registry& ops) {
  ops.add<attention::RotaryEmbedding, Floats>("RotaryEmbedding");
  ops.add<attention::RotaryEmbedding, Floats>({kMicrosoftDomain, "RotaryEmbedding"});
}

}  // namespace lockstep
