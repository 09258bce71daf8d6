#include "ops/image/image_decoder.h"

#include <gtest/gtest.h>

#include "op_case.h"

namespace lockstep::testing {
namespace {

// A format of one pixel: a byte that says whether it is lossy, then red, green and blue.
DecodedImage one_pixel(std::span<const uint8_t> encoded, bool grayscale) {
  if (encoded.size() != 4) return {};
  const int64_t channels = grayscale ? 1 : 3;
  return {.pixels = Tensor::of<uint8_t>({1, 1, channels}, encoded.subspan(1, channels)), .lossy = encoded[0] != 0};
}

TEST(ImageDecoder, NeedsADecoder) {
  expect_cases("ImageDecoder", 20, {{"none set", "", {"uint8[1] 0"}, {}, "no image decoder is set"}});
}

TEST(ImageDecoder, UsesTheProgramsDecoder) {
  const DecodeImage before = set_image_decoder(one_pixel);
  const char* const lossless = "uint8[4] 0 10 20 30";
  const char* const lossy = "uint8[4] 1 10 20 30";
  expect_cases("ImageDecoder", 20,
               {{"RGB", "", {lossless}, {"uint8[1,1,3] 10 20 30"}},
                {"BGR", R"(pixel_format="BGR")", {lossless}, {"uint8[1,1,3] 30 20 10"}},
                {"gray", R"(pixel_format="Grayscale")", {lossless}, {"uint8[1,1,1] 10"}},
                {"no image", "", {"uint8[0]"}, {"uint8[0,0,3]"}}});
  EXPECT_EQ(verdict_on("ImageDecoder", 20, {"", "", {lossless}, {"uint8[1,1,3] 11 20 30"}}), "wrong");
  EXPECT_EQ(verdict_on("ImageDecoder", 20, {"", "", {lossy}, {"uint8[1,1,3] 11 18 30"}}), "ok");
  EXPECT_EQ(verdict_on("ImageDecoder", 20, {"", "", {lossy}, {"uint8[1,1,3] 30 20 10"}}), "wrong");
  set_image_decoder(before);
}

}  // namespace
}  // namespace lockstep::testing
