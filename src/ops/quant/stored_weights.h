// Weights that are stored in few bits, and are widened only a few columns at a time.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "ops/op.h"

namespace lockstep {

// A matrix [K, N], whose columns are read into `stride` elements each.
class StoredWeights {
 public:
  StoredWeights(int64_t k, int64_t n, int64_t stride) : k(k), n(n), stride(stride) {}
  virtual ~StoredWeights() = default;

  // Writes the columns [first, first + count) to the start of `out`, which is of float32 or float64.
  virtual void read(int64_t first, int64_t count, Tensor& out) const = 0;

  std::vector<double> column(int64_t j) const;
  // y = A W + bias, for an A of m rows. `bias` may be null. A `power` of 1 or 2 takes |W| or its squares for W.
  template <class T>
  void multiply(int64_t m, const T* a, const T* bias, T* y, int power = 0) const;
  // The product with every factor replaced by its absolute value, or its square. `bias` may be no tensor.
  Tensor magnitudes(const Tensor& a, const Tensor& bias, int power) const;

  const int64_t k, n, stride;

 private:
  // y = A W, if there is a faster way than reading the columns. Both are of `type`.
  virtual bool try_product(DType /*type*/, int64_t /*m*/, const void* /*a*/, void* /*y*/) const { return false; }
};

// The rule for output 0 as the product of input 0 with such weights, plus a bias if the call has that input.
Rule stored_product_rule(const Call& call, std::function<std::shared_ptr<const StoredWeights>()> weights,
                         size_t bias_input);

// Throws unless it is a power of two from 16 on.
void check_block_size(int64_t block);

// Code `index` of those that are packed from the low end of each byte on.
inline int packed_code(const uint8_t* codes, int bits, int64_t index) {
  const uint8_t* first = codes + (index * bits >> 3);
  const auto shift = static_cast<int>(index * bits & 7);
  return ((shift + bits > 8 ? first[0] | first[1] << 8 : first[0]) >> shift) & ((1 << bits) - 1);
}

// (code - zero) * scale, with a scale and a zero point for each block of a column. Each column fills whole blocks.
class BlockWeights final : public StoredWeights {
 public:
  struct Format {
    int64_t k, n, block;
    int bits;

    int64_t blocks() const { return ceil_div(k, block); }
    int64_t padded_k() const { return blocks() * block; }
  };

  // The caller has checked the sizes. `zeros` may be no tensor, or floats, or bytes in which each column's are packed
  // like the codes. `groups`, unless null, has the block of each row.
  BlockWeights(const Format& format, const uint8_t* codes, Tensor scales, Tensor zeros,
               const int32_t* groups = nullptr);

  void read(int64_t first, int64_t count, Tensor& out) const override;

 private:
  bool try_product(DType type, int64_t m, const void* a, void* y) const override;
  template <class T, class Use>
  void with_nibbles(int64_t first, int64_t count, const Use& use) const;
  template <class T>
  void multiply_nibbles(int64_t m, const T* a, T* y) const;
  template <class T>
  void multiply_row(const T* a, T* y) const;
  template <class T>
  void widen(int64_t first, int64_t count, T* out) const;
  Tensor zeros_of(int64_t first, int64_t count) const;

  Format format_;
  const uint8_t* codes_;
  Tensor scales_, zeros_;
  const int32_t* groups_;
};

}  // namespace lockstep
