// ONNX Runtime's GatherBlockQuantized: a Gather from a table that is quantised in blocks.
#include <algorithm>

#include "ops/math/elementwise.h"
#include "ops/quant/stored_weights.h"
#include "ops/tensor/arguments.h"

namespace lockstep {
namespace {

enum GatherInput : size_t { kData, kIndices, kScales, kZeros };

class Table {
 public:
  Table(const Call& call, int64_t axis, int64_t block, int64_t bits)
      : shape(call.shape(kData)), data_(call.input(kData)), scales_(call.input(kScales)) {
    const DType type = data_.declared();
    if (type == DType::UInt8) {
      if (bits != 2 && bits != 4 && bits != 8) fail("bits must be 2, 4 or 8, not {}", bits);
      if (bits < 8 && axis != shape.rank() - 1) fail("packed bytes must be quantised along their last axis");
      bits_ = static_cast<int>(bits);
      shape.back() = checked_mul(shape.back(), 8 / bits);
    } else if (type != DType::Int4 && type != DType::UInt4 && !(is_float(type) && size_of(type) == 1)) {
      fail("the data must be of uint8, int4, uint4, float8 or float4, not {}", type);
    }
    if (block != 0 || !is_float(type)) check_block_size(block);
    length_ = shape[axis];
    inner_ = shape.product(axis + 1);
    block_ = block != 0 ? block : std::max<int64_t>(length_, 1);
    block_shape_ = shape;
    blocks_ = block_shape_[axis] = ceil_div(length_, block_);
    if (is_float(type)) {
      call.expect_rank(kScales, shape.rank());
      broadcast_strides(scales_.shape(), block_shape_);
      if (call.has_input(kZeros)) fail("data of {} takes no zero points", type);
      return;
    }
    call.expect_shape(kScales, block_shape_);
    if (!call.has_input(kZeros)) return;
    zeros_ = call.input(kZeros);
    if (zeros_.declared() != type) fail("the zero points are {}, but the data is {}", zeros_.declared(), type);
    Shape zero_shape = block_shape_;
    if (bits_ != 0) zero_shape.back() = ceil_div(zero_shape.back() * bits_, 8);
    call.expect_shape(kZeros, zero_shape);
  }

  // `count` elements, from the row-major index `first` on.
  template <class T>
  void read(int64_t first, int64_t count, T* out) const {
    int64_t last_block = -1;
    T scale = 0, zero = 0;
    for (int64_t i = first; i < first + count; ++i) {
      const int64_t line = i / inner_;
      const int64_t block = (line / length_ * blocks_ + line % length_ / block_) * inner_ + i % inner_;
      if (block != last_block) {
        scale = static_cast<T>(element_at(scales_, broadcast_index(block, scales_.shape(), block_shape_)));
        zero = static_cast<T>(zero_of(block));
        last_block = block;
      }
      const double code = bits_ != 0 ? packed_code(data_.data<uint8_t>(), bits_, i) : element_at(data_, i);
      *out++ = (static_cast<T>(code) - zero) * scale;
    }
  }

  Shape shape;  // Once it is unpacked.

 private:
  double zero_of(int64_t block) const {
    if (!zeros_) return bits_ != 0 ? 1 << (bits_ - 1) : 0;
    if (bits_ == 0) return element_at(zeros_, block);
    const int64_t row = block_shape_.back();
    return packed_code(zeros_.data<uint8_t>() + block / row * zeros_.dim(-1), bits_, block % row);
  }

  Tensor data_, scales_, zeros_;
  int bits_ = 0;  // Of the codes in bytes; 0 for any other type.
  Shape block_shape_;
  int64_t length_, inner_, block_, blocks_;
};

class GatherBlockQuantized {
 public:
  explicit GatherBlockQuantized(const Node& node)
      : gather_axis_(node.attr<int64_t>("gather_axis", 0)),
        quantize_axis_(node.attr<int64_t>("quantize_axis", 1)),
        block_(node.attr<int64_t>("block_size", 128)),
        bits_(node.attr<int64_t>("bits", 4)) {}

  static DType dispatch_type(const Call& call) { return call.input(kScales).declared(); }

  template <class T>
  void run(Call& call) const {
    const int64_t rank = call.input(kData).rank(), axis = normalize_axis(gather_axis_, rank);
    const Table table(call, normalize_axis(quantize_axis_, rank), block_, bits_);
    const Tensor& indices = integer_input(call, kIndices);
    Shape shape = table.shape.slice(0, axis);
    shape.append(indices.shape());
    shape.append(table.shape.slice(axis + 1));
    T* y = call.output<T>(0, shape);
    if (shape.product() == 0) return;
    const int64_t size = table.shape[axis], inner = table.shape.product(axis + 1);
    parallel_for(shape.product() / inner, grain_for(8 * inner), [&](int64_t begin, int64_t end) {
      for (int64_t slice = begin; slice < end; ++slice) {
        const int64_t index = indices.data<int64_t>()[slice % indices.size()];
        if (index < -size || index >= size) {
          std::fill_n(y + slice * inner, inner, T{0});
        } else {
          table.read((slice / indices.size() * size + normalize_index(index, size)) * inner, inner, y + slice * inner);
        }
      }
    });
  }

  static Rule error_rule(const Call& /*call*/, size_t /*output*/) { return Rule::ulps(); }

 private:
  int64_t gather_axis_, quantize_axis_, block_, bits_;
};

}  // namespace

void register_gather_blocks(Registry& ops) {
  ops.add<GatherBlockQuantized, Floats>({kMicrosoftDomain, "GatherBlockQuantized"});
}

}  // namespace lockstep
