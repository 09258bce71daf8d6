// The library holds no image codecs. A program that runs ImageDecoder supplies them; the Python package uses Pillow.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "core/tensor.h"

namespace lockstep {

struct DecodedImage {
  // uint8 [height, width, 3] in RGB order, or [height, width, 1]. No tensor if the bytes cannot be decoded.
  Tensor pixels;
  // Whether the format lets decoders round differently, as JPEG does.
  bool lossy = false;
  // If the specification does not settle this image's pixels, a clause that says why.
  std::string left_open;
};

// May be called from several threads at once.
using DecodeImage = DecodedImage (*)(std::span<const uint8_t> encoded, bool grayscale);

// Returns the decoder that was set before. With none, ImageDecoder throws Unsupported.
DecodeImage set_image_decoder(DecodeImage decode);

}  // namespace lockstep
