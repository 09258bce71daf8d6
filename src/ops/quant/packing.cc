// Pack and Unpack: small codes in a stream of bits.
#include <algorithm>
#include <bit>
#include <vector>

#include "ops/op.h"

namespace lockstep {
namespace {

// Each `group` codes are the digits of a number in base `radix`, which takes `width` bits.
struct Code {
  explicit Code(const Node& node) : axis(node.attr<int64_t>("axis")) {
    if (node.has("bits") ? node.has("radix") || node.has("group_size")
                         : !node.has("radix") || !node.has("group_size")) {
      fail("give either bits, or both radix and group_size");
    }
    const auto bits = node.attr<int64_t>("bits", 1);
    if (bits < 1 || bits > 8) fail("bits must be from 1 to 8, not {}", bits);
    radix = node.attr<int64_t>("radix", int64_t{1} << bits);
    group = node.attr<int64_t>("group_size", 1);
    if (radix < 2 || radix > 256) fail("radix must be from 2 to 256, not {}", radix);
    if (group < 1) fail("group_size must be positive, not {}", group);
    for (int64_t i = 0; i < group; ++i) {
      if (__builtin_mul_overflow(numbers, radix, &numbers))
        fail("{} to the power of {} does not fit in int64", radix, group);
    }
    width = static_cast<int>(std::bit_width(static_cast<uint64_t>(numbers - 1)));
  }

  int64_t words_for(int64_t count, DType word) const {
    return ceil_div(checked_mul(ceil_div(count, group), width), info(word).bits);
  }

  int64_t axis;
  int64_t radix = 2;
  int64_t group = 1;
  int64_t numbers = 1;
  int width = 1;
};

void expect_word(DType type) {
  if (type != DType::UInt8 && type != DType::UInt32) fail("packed words must be uint8 or uint32, not {}", type);
}

// One row of words, whose bits are read or written from the lowest on. Words are little-endian.
template <class Byte>
class BitStream {
 public:
  BitStream(Byte* first, int64_t word_size, int64_t stride) : first_(first), word_size_(word_size), stride_(stride) {}

  // The words must be 0 beforehand.
  void write(uint64_t value, int bits) {
    in_pieces(bits, [&](Byte& byte, int shift, int done, int /*count*/) {
      byte |= static_cast<uint8_t>(value >> done << shift);
    });
  }
  uint64_t read(int bits) {
    uint64_t value = 0;
    in_pieces(bits, [&](Byte& byte, int shift, int done, int count) {
      value |= uint64_t{(byte >> shift) & ((1U << count) - 1)} << done;
    });
    return value;
  }

 private:
  template <class Visit>
  void in_pieces(int bits, const Visit& visit) {
    for (int done = 0; done < bits;) {
      const int64_t index = position_ / 8;
      const int64_t within = index & (word_size_ - 1);
      const auto shift = static_cast<int>(position_ % 8);
      const int count = std::min(8 - shift, bits - done);
      visit(first_[(index - within) * stride_ + within], shift, done, count);
      done += count;
      position_ += count;
    }
  }

  Byte* first_;
  int64_t word_size_, stride_;
  int64_t position_ = 0;
};

// Calls visit(first code, stream of words, stride) for each row along `axis`.
template <class CodeByte, class WordByte, class Visit>
void for_each_packed_row(const Tensor& codes, CodeByte* code_data, const Tensor& words, WordByte* word_data,
                         int64_t axis, const Visit& visit) {
  if (codes.size() == 0) return;
  const int64_t count = codes.dim(axis);
  const int64_t inner = codes.shape().product(axis + 1);
  const auto word_size = static_cast<int64_t>(size_of(words.dtype()));
  parallel_for(codes.size() / count, grain_for(8 * count), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const auto first = [&](int64_t length) { return row / inner * length * inner + row % inner; };
      visit(code_data + first(count),
            BitStream<WordByte>(word_data + first(words.dim(axis)) * word_size, word_size, inner), inner);
    }
  });
}

class Pack : public Lossless {
 public:
  explicit Pack(const Node& node) : code_(node), word_(node.attr<DType>("output_type")) { expect_word(word_); }

  void run(Call& call) const {
    const Tensor& x = call.input(0);
    const int64_t axis = normalize_axis(code_.axis, x.rank());
    const int64_t count = x.dim(axis);
    Shape shape = x.shape();
    shape[axis] = code_.words_for(count, word_);
    Tensor y = Tensor::zeros(word_, shape);
    for_each_packed_row(x, x.data<uint8_t>(), y, static_cast<uint8_t*>(y.raw()), axis,
                        [&](const uint8_t* codes, auto stream, int64_t stride) {
                          for (int64_t start = 0; start < count; start += code_.group) {
                            uint64_t number = 0;
                            for (int64_t i = std::min(count, start + code_.group); i-- > start;) {
                              if (codes[i * stride] >= code_.radix)
                                fail("the code {} is not below {}", codes[i * stride], code_.radix);
                              number = number * code_.radix + codes[i * stride];
                            }
                            stream.write(number, code_.width);
                          }
                        });
    call.set(0, std::move(y));
  }

 private:
  Code code_;
  DType word_;
};

class Unpack : public Lossless {
 public:
  explicit Unpack(const Node& node) : code_(node) {}

  void run(Call& call) const {
    const Tensor& x = call.input(0);
    expect_word(x.dtype());
    const int64_t axis = normalize_axis(code_.axis, x.rank());
    const auto count = call.input(1).item<int64_t>();
    if (count < 0) fail("count must not be negative, but is {}", count);
    const int64_t words = code_.words_for(count, x.dtype());
    if (x.dim(axis) != words)
      fail("{} codes take {} words, but axis {} of {} has {}", count, words, axis, x.shape(), x.dim(axis));
    Shape shape = x.shape();
    shape[axis] = count;
    Tensor y(DType::UInt8, shape);
    for_each_packed_row(y, y.data<uint8_t>(), x, static_cast<const uint8_t*>(x.raw()), axis,
                        [&](uint8_t* codes, auto stream, int64_t stride) {
                          for (int64_t start = 0; start < count; start += code_.group) {
                            auto number = static_cast<int64_t>(stream.read(code_.width));
                            if (number >= code_.numbers)
                              fail("the packed group {} is not below {}", number, code_.numbers);
                            for (int64_t i = start; i < std::min(count, start + code_.group);
                                 ++i, number /= code_.radix) {
                              codes[i * stride] = static_cast<uint8_t>(number % code_.radix);
                            }
                          }
                        });
    call.set(0, std::move(y));
  }

 private:
  Code code_;
};

}  // namespace

void register_packing(Registry& ops) {
  ops.add<Pack>("Pack");
  ops.add<Unpack>("Unpack");
}

}  // namespace lockstep
