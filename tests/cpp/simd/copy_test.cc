#include "simd/copy.h"

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <cstring>
#include <vector>

#include "core/random.h"

namespace lockstep::simd {
namespace {

std::vector<uint8_t> random_bytes(size_t count) {
  Random random(count);
  std::vector<uint8_t> bytes(count);
  for (uint8_t& byte : bytes) byte = static_cast<uint8_t>(random.bits());
  return bytes;
}

// The buffers are no larger than the block, so that a sanitizer sees any access past it.
void expect_copies(int64_t size, Steps in, Steps out, int64_t rows, int64_t columns) {
  const int64_t span = (columns - 1) * std::abs(in.column);
  const int64_t origin = in.column < 0 ? span : 0;
  const std::vector<uint8_t> from = random_bytes(((rows - 1) * in.row + span + 1) * size);
  const std::vector<uint8_t> blank(((rows - 1) * out.row + (columns - 1) * out.column + 1) * size, 0xAB);
  std::vector<uint8_t> expected = blank;
  for (int64_t r = 0; r < rows; ++r) {
    for (int64_t c = 0; c < columns; ++c) {
      std::memcpy(&expected[(r * out.row + c * out.column) * size], &from[(origin + r * in.row + c * in.column) * size],
                  size);
    }
  }
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    std::vector<uint8_t> to = blank;
    copy_block(size, &from[origin * size], in, to.data(), out, rows, columns);
    EXPECT_TRUE(to == expected) << rows << " by " << columns << " elements of " << size << " bytes, with the steps "
                                << in.row << " and " << in.column << ", on " << hwy::TargetName(target);
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST(Copy, BlocksMatchAPlainLoop) {
  for (const int64_t size : {1, 2, 4, 8, 16}) {
    for (const int64_t rows : {1, 3, 16, 35}) {
      for (const int64_t columns : {1, 2, 3, 4, 7, 32, 71}) {
        for (const int64_t step : {-2, -1, 0, 1, 2, 3})
          expect_copies(size, {3 * columns, step}, {columns + 1, 1}, rows, columns);
        expect_copies(size, {1, rows + 4}, {columns, 1}, rows, columns);
        expect_copies(size, {1, rows}, {columns + 2, 1}, rows, columns);
        expect_copies(size, {1, 0}, {columns, 1}, rows, columns);
        expect_copies(size, {columns, 1}, {2 * columns, 2}, rows, columns);
      }
    }
  }
}

TEST(Copy, GatherMatchesAPlainLoop) {
  const std::vector<int64_t> indices = {4, 0, 0, 3, 1, 4};
  for (size_t bytes = 1; bytes <= 70; ++bytes) {
    const std::vector<uint8_t> from = random_bytes(5 * bytes);
    std::vector<uint8_t> expected;
    for (const int64_t row : indices) expected.insert(expected.end(), &from[row * bytes], &from[row * bytes] + bytes);
    for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
      hwy::SetSupportedTargetsForTest(target);
      std::vector<uint8_t> to(expected.size());
      gather_rows(bytes, from.data(), indices.data(), std::ssize(indices), to.data());
      EXPECT_EQ(to, expected) << bytes << " bytes on " << hwy::TargetName(target);
    }
    hwy::SetSupportedTargetsForTest(0);
  }
}

}  // namespace
}  // namespace lockstep::simd
