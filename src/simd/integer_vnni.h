// integer_gemm_of_bytes with AVX-512 VNNI, which adds four byte products to 32 bits at once, and does not saturate.
#pragma once

#include <cstdint>

#include "simd/integer_gemm.h"

namespace lockstep::simd {

// Returns false, with C untouched, if this machine lacks the instruction, or the product is too thin to gain from it.
bool try_integer_gemm_vnni(int64_t m, const ByteRows& a, const PackedBytes& b, const IntegerTerms& terms, int32_t* c,
                           int64_t c_stride);

}  // namespace lockstep::simd
