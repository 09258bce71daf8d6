#include "ops/tensor/strided.h"

#include <gtest/gtest.h>

#include <numeric>

#include "core/threads.h"

namespace lockstep {
namespace {

Tensor counting(const Shape& shape) {
  Tensor x(DType::Int32, shape);
  std::iota(x.data<int32_t>(), x.data<int32_t>() + x.size(), 0);
  return x;
}

TEST(Strided, TransposesAcrossTilesAndThreads) {
  const ThreadScope threads(3);
  for (const Shape& shape : {Shape{2, 131, 301}, Shape{3, 2, 9001}, Shape{70, 65, 17}}) {
    const Tensor x = counting(shape);
    const Dims strides = strides_of(shape);
    Dims perm = {0, 1, 2};
    do {
      const Tensor y = transposed(x, perm);
      const int32_t* got = y.data<int32_t>();
      const int64_t rows = y.dim(1), columns = y.dim(2), a = strides[perm[0]], b = strides[perm[1]],
                    c = strides[perm[2]];
      int64_t wrong = 0;
      for (int64_t i = 0, n = y.size(); i < n; ++i)
        wrong += got[i] != i / columns / rows * a + i / columns % rows * b + i % columns * c;
      EXPECT_EQ(wrong, 0) << to_string(shape) << " by " << to_string(perm);
    } while (std::next_permutation(perm.begin(), perm.end()));
  }
}

TEST(Strided, ThreadsMayStartInsideARunOfIndices) {
  const ThreadScope threads(3);
  const std::vector<int64_t> indices = {6, 0, 3, 3, 1};
  const Tensor y = take_along(counting({4001, 7, 3}), 1, indices);
  int64_t wrong = 0;
  for (int64_t i = 0; i < y.size(); ++i) wrong += y.data<int32_t>()[i] != i / 15 * 21 + indices[i / 3 % 5] * 3 + i % 3;
  EXPECT_EQ(wrong, 0);
}

TEST(Strided, ElementsThatAreInOrderAreShared) {
  const Tensor x = counting({4, 1, 3});
  EXPECT_EQ(transposed(x, {1, 0, 2}).raw(), x.raw());
  EXPECT_EQ(broadcast_to(x, {1, 4, 1, 3}).raw(), x.raw());
  EXPECT_EQ(slice_along(x, 0, 1, 2).raw(), x.data<int32_t>() + 3);
}

TEST(Strided, ConcatenationWidensToTheWidestStorage) {
  const Tensor parts[] = {Tensor::of<float>({1}, {1}), Tensor::of<double>({1}, {0.1}).declared_as(DType::Float32)};
  const Tensor y = concatenated(
      2, [&](size_t i) -> const Tensor& { return parts[i]; }, 0);
  EXPECT_EQ(y.declared(), DType::Float32);
  EXPECT_TRUE(identical(y, Tensor::of<double>({2}, {1, 0.1})));
}

}  // namespace
}  // namespace lockstep
