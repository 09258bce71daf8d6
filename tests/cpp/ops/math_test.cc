#include <gtest/gtest.h>

#include "op_case.h"
#include "ops/math/elementwise.h"

namespace lockstep::testing {
namespace {

// The verdict on a runtime that gives `output`.
std::string verdict(const char* op, int opset, const char* attributes, std::initializer_list<const char*> inputs,
                    const char* output) {
  return verdict_on(op, opset, {"", attributes, inputs, {output}});
}

TEST(Broadcasting, TilesCoverEveryElementOnce) {
  const ThreadScope threads(3);
  const std::pair<Shape, Shape> pairs[] = {{{5, 1, 7}, {3, 1}},
                                           {{2, 3, 1, 5}, {2, 1, 4, 5}},
                                           {{11}, {}},
                                           {{1, 13}, {4, 1}},
                                           {{2, 1, 2, 1, 2, 1, 3}, {2, 1, 2, 1, 2, 1}},
                                           {{3, 0}, {1}}};
  for (const auto& [left, right] : pairs) {
    for (const int64_t cost : {1, 5000, 100000}) {  // The dearer ones cut rows apart between threads.
      Tensor a(DType::Int64, left), b(DType::Int64, right), y(DType::Int64, broadcast_shapes(left, right));
      for (int64_t i = 0; i < a.size(); ++i) a.data<int64_t>()[i] = 1000 * i;
      for (int64_t i = 0; i < b.size(); ++i) b.data<int64_t>()[i] = i;
      for_each_tile({a, b}, y.shape(), y.raw(), 8, cost, simd::binary_kernel<int64_t>(simd::Binary::Add));
      for (int64_t i = 0; i < y.size(); ++i) {
        const Dims at = unravel(i, y.shape());
        ASSERT_EQ(y.data<int64_t>()[i],
                  1000 * dot(at, broadcast_strides(left, y.shape())) + dot(at, broadcast_strides(right, y.shape())));
        ASSERT_EQ(broadcast_index(i, right, y.shape()), y.data<int64_t>()[i] % 1000);
      }
    }
  }
}

TEST(Arithmetic, Cases) {
  expect_cases("Add", 14,
               {{"both broadcast", "", {"float32[2,1] 1 2", "float32[3] 10 20 30"}, {"float32[2,3] 11 21 31 12 22 32"}},
                {"scalars", "", {"float64[] 1", "float64[] 2"}, {"float64[] 3"}},
                {"empty", "", {"float32[0,3]", "float32[3] 1"}, {"float32[0,3]"}},
                {"float16 overflows", "", {"float16[1] 60000", "float16[1] 60000"}, {"float16[1] inf"}},
                {"beyond 2^53", "", {"int64[1] 9007199254740993", "int64[] 2"}, {"int64[1] 9007199254740995"}},
                {"wraps", "", {"int8[1] 127", "int8[1] 1"}, {"int8[1] -128"}},
                {"shapes differ", "", {"float32[2] 1", "float32[3] 1"}, {}, "broadcast"},
                {"types differ", "", {"float32[1] 1", "int32[1] 1"}, {}, "input 1 is int32"},
                {"one input", "", {"float32[1] 1"}, {}, "input 1 is missing"}});
  expect_cases(
      "Sub", 6,
      {{"along an axis", "broadcast=1, axis=0", {"float32[2,2] 1 2 3 4", "float32[2] 1 3"}, {"float32[2,2] 0 1 0 1"}},
       {"along the last", "broadcast=1", {"float32[2,2] 1 2 3 4", "float32[2] 1 3"}, {"float32[2,2] 0 -1 2 1"}},
       {"past the end", "broadcast=1, axis=1", {"float32[2,2] 1", "float32[2,2] 1"}, {}, "does not fit"}});
  expect_cases("Mul", 14, {{"uint32", "", {"uint32[1] 65536", "uint32[1] 65535"}, {"uint32[1] 4294901760"}}});
  expect_cases(
      "Div", 14,
      {{"truncates", "", {"int32[3] -11 11 5", "int32[3] 3 -3 0"}, {"int32[3] -3 -3 0"}},
       {"the one overflow", "", {"int64[] -9223372036854775808", "int64[] -1"}, {"int64[] -9223372036854775808"}},
       {"uint64", "", {"uint64[] 5", "uint64[] 18446744073709551615"}, {"uint64[] 0"}},
       {"by zero", "", {"float32[3] 1 -1 0", "float32[] 0"}, {"float32[3] inf -inf nan"}}});
  expect_cases("PRelu", 16, {{"integers", "", {"int32[2] -2 3", "int32[] 4"}, {"int32[2] -8 3"}}});
  expect_cases("PRelu", 6,
               {{"by channel", "", {"float32[1,2,3] -1", "float32[2] 2 3"}, {"float32[1,2,3] -2 -2 -2 -3 -3 -3"}}});
  expect_cases("Max", 13,
               {{"one input", "", {"float32[2] 1 2"}, {"float32[2] 1 2"}},
                {"three that grow", "", {"int8[] 1", "int8[2] 0 2", "int8[2,1] -1 3"}, {"int8[2,2] 1 2 3 3"}},
                {"NaN on either side", "", {"float32[2] nan 1", "float32[2] 1 nan"}, {"float32[2] nan nan"}}});
  expect_cases(
      "Min", 13,
      {{"beyond 2^53", "", {"int64[] 9007199254740993", "int64[] 9007199254740995"}, {"int64[] 9007199254740993"}}});
  expect_cases(
      "Sum", 13,
      {{"four", "", {"float16[9] random", "float16[9] random", "float16[] 1", "float16[9] random"}, {"float16[9]"}}});
  expect_cases("Mean", 13,
               {{"three", "", {"float32[2] 1 2", "float32[] 3", "float32[2] 2 4"}, {"float32[2] 2 3"}},
                {"one", "", {"bfloat16[1] 3"}, {"bfloat16[1] 3"}}});
  expect_cases(
      "Mod", 28,
      {{"sign of the divisor", "", {"int32[4] -4 4 5 -2147483648", "int32[4] 3 -3 0 -1"}, {"int32[4] 2 -2 0 0"}},
       {"sign of the dividend", "fmod=1", {"int64[2] -4 9007199254740993", "int64[2] 3 2"}, {"int64[2] -1 1"}},
       {"floats", "", {"float32[5] -4.5 3 -3 inf 1", "float32[5] 2 inf inf 1 0"}, {"float32[5] 1.5 3 inf nan nan"}},
       {"bad fmod", "fmod=2", {"int32[] 1", "int32[] 1"}, {}, "fmod"}});
  expect_cases(
      "Pow", 15,
      {{"square", "", {"float32[2] -3 0.5", "int64[] 2"}, {"float32[2] 9 0.25"}},
       {"root", "", {"float32[3] 4 -inf -1", "float32[] 0.5"}, {"float32[3] 2 inf nan"}},
       {"the exponent adds an axis", "", {"float32[1] 2", "float32[1,1] 3"}, {"float32[1,1] 8"}},
       {"odd beyond 2^53", "", {"float64[] -1", "int64[] 9007199254740993"}, {"float64[] -1"}},
       {"integers are exact", "", {"int64[3] 3 -1 2", "int32[3] 39 -3 -1"}, {"int64[3] 4052555153018976267 -1 0"}},
       {"integer base", "", {"int32[3] 2 9 -1", "float32[3] 10 0.5 0.5"}, {"int32[3] 1024 3 0"}},
       {"any exponent", "", {"float16[9] 1.5", "float64[9] random"}, {"float16[9]"}}});
}

TEST(Arithmetic, Verdicts) {
  EXPECT_EQ(verdict("Add", 14, "", {"float32[] 1", "float32[] 2"}, "float32[] 3.003"), "wrong");
  EXPECT_EQ(verdict("Add", 14, "", {"int8[] 127", "int8[] 1"}, "int8[] 127"), "unspecified");
  EXPECT_EQ(verdict("Add", 14, "", {"int64[] 9007199254740993", "int64[] 0"}, "int64[] 9007199254740992"), "wrong");
  EXPECT_EQ(verdict("Div", 14, "", {"int32[] 1", "int32[] 0"}, "int32[] -1"), "unspecified");
  EXPECT_EQ(verdict("Div", 14, "", {"int32[] -11", "int32[] 3"}, "int32[] -4"), "wrong");
  EXPECT_EQ(verdict("PRelu", 16, "", {"float32[] 1", "float32[] inf"}, "float32[] nan"), "wrong");
  EXPECT_EQ(verdict("Max", 13, "", {"float32[] nan", "float32[] 2"}, "float32[] 2"), "unspecified");
  EXPECT_EQ(verdict("Mod", 28, "", {"float32[] 1", "float32[] 0.1"}, "float32[] 0"), "ok");
  EXPECT_EQ(verdict("Mod", 28, "", {"float32[] -1", "float32[] 3"}, "float32[] -1"), "wrong");
  EXPECT_EQ(verdict("Pow", 15, "", {"int64[] 3", "int64[] 39"}, "int64[] 4052555153018976256"), "wrong");
  EXPECT_EQ(verdict("Pow", 15, "", {"int32[] 2", "float32[] 0.9"}, "int32[] 2"), "unspecified");
}

TEST(Unary, Cases) {
  expect_cases("Abs", 13,
               {{"integers",
                 "",
                 {"int64[2] -9007199254740993 -9223372036854775808"},
                 {"int64[2] 9007199254740993 -9223372036854775808"}},
                {"unsigned", "", {"uint64[] 18446744073709551615"}, {"uint64[] 18446744073709551615"}}});
  expect_cases("Neg", 13, {{"int8", "", {"int8[2] 3 -128"}, {"int8[2] -3 -128"}}});
  expect_cases("Sign", 13,
               {{"floats", "", {"float16[3] -6e-8 0 inf"}, {"float16[3] -1 0 1"}},
                {"integers", "", {"int16[3] -5 0 7"}, {"int16[3] -1 0 1"}}});
  expect_cases("Round", 22, {{"ties to even", "", {"float32[4] 0.5 1.5 -4.5 0.49999997"}, {"float32[4] 0 2 -4 0"}}});
  expect_cases("Log", 13,
               {{"edges", "", {"float32[3] 0 -1 inf"}, {"float32[3] -inf nan inf"}},
                {"empty", "", {"float64[0]"}, {"float64[0]"}},
                {"integers", "", {"int32[1] 1"}, {}, "does not take int32"}});
  expect_cases("Expm1", 29, {{"tiny", "", {"float32[2] 1e-8 -inf"}, {"float32[2] 1e-8 -1"}}});
  expect_cases("Log1p", 29, {{"tiny", "", {"float32[3] 1e-8 -1 -2"}, {"float32[3] 1e-8 -inf nan"}}});
  expect_cases("Erf", 9, {{"integers", "", {"int32[3] 0 1 -9"}, {"int32[3] 0 0 -1"}}});
  expect_cases("Acosh", 22, {{"outside", "", {"float64[2] 1 0"}, {"float64[2] 0 nan"}}});
  expect_cases("IsNaN", 20, {{"float8", "", {"float8_e4m3fnuz[2] nan 0"}, {"bool[2] true false"}}});
  expect_cases("IsInf", 20,
               {{"one side", "detect_negative=0", {"float16[3] inf -inf nan"}, {"bool[3] true false false"}}});

  EXPECT_EQ(verdict("Expm1", 29, "", {"float32[2] 1e-8 0.7"}, "float32[2] 0 1.0137527"), "imprecise");
  EXPECT_EQ(verdict("Sin", 22, "", {"float32[] 3.14159274"}, "float32[] 0"), "ok");
  EXPECT_EQ(verdict("Sin", 22, "", {"float32[2] 1e-8 0.7"}, "float32[2] 0 0.6442177"), "imprecise");
  EXPECT_EQ(verdict("Sin", 22, "", {"float32[2] 2e-5 0.7"}, "float32[2] 0 0.6442177"), "wrong");
  EXPECT_EQ(verdict("Round", 22, "", {"float32[] 2.5"}, "float32[] 3"), "wrong");
}

TEST(Activations, Cases) {
  expect_cases("Relu", 14, {{"integers", "", {"int8[2] -3 4"}, {"int8[2] 0 4"}}});
  expect_cases("Sigmoid", 13,
               {{"far out", "", {"float32[3] -1000 0 inf"}, {"float32[3] 0 0.5 1"}},
                {"integers", "", {"int32[] 1"}, {}, "does not take"}});
  expect_cases("Softplus", 22, {{"does not overflow", "", {"float32[2] 1000 -inf"}, {"float32[2] 1000 0"}}});
  expect_cases("Celu", 28,
               {{"negative alpha", "alpha=-1.0", {"float32[2] -1 2"}, {"float32[2] -1.7182818 2"}},
                {"alpha 0", "alpha=0.0", {"float32[] 1"}, {}, "alpha"}});
  expect_cases("ThresholdedRelu", 22, {{"at alpha", "", {"float32[3] 1 1.5 nan"}, {"float32[3] 0 1.5 0"}}});
  expect_cases("HardSwish", 22, {{"pieces", "", {"float32[3] -4 1.5 4"}, {"float32[3] 0 1.125 4"}}});
  expect_cases("Gelu", 20,
               {{"exact", "", {"float64[2] 1 -10"}, {"float64[2] 0.8413447460685429 -7.619853024160526e-23"}},
                {"tanh", "approximate=\"tanh\"", {"float32[] 1"}, {"float32[] 0.841192"}},
                {"neither", "approximate=\"x\"", {"float32[] 1"}, {}, "approximate"}});
  expect_cases("SwiGLU", 28,
               {{"many", "alpha=2.0", {"float32[3000] random", "float32[3000] random"}, {"float32[3000]"}},
                {"no broadcasting", "", {"float32[2] 1", "float32[1] 1"}, {}, "shape"}});
  expect_cases("GeGLU", 29, {{"one", "", {"float32[] 1", "float32[] -2"}, {"float32[] -1.6826895"}}});
  expect_cases("com.microsoft.BiasGelu", 1,
               {{"rows", "", {"float32[2,1] 0 -1", "float32[1] 1"}, {"float32[2,1] 0.84134475 0"}},
                {"short bias", "", {"float32[2,3] 1", "float32[2] 1"}, {}, "shape"}});
  expect_cases("com.microsoft.FastGelu", 1, {{"no bias", "", {"float32[] 1"}, {"float32[] 0.841192"}}});
  expect_cases("com.microsoft.QuickGelu", 1, {{"default alpha", "", {"float32[] 1"}, {"float32[] 0.8457958"}}});
  expect_cases("Clip", 13,
               {{"min above max", "", {"float32[2] 0 9", "float32[] 5", "float32[] 2"}, {"float32[2] 2 2"}},
                {"beyond 2^53",
                 "",
                 {"int64[2] 9007199254740995 1", "", "int64[] 9007199254740993"},
                 {"int64[2] 9007199254740993 1"}},
                {"no bounds", "", {"float16[2] inf -1"}, {"float16[2] 65504 -1"}},
                {"many bounds", "", {"float32[2] 1", "float32[2] 1"}, {}, "expected 1 element"}});
  expect_cases("Clip", 6, {{"attributes", "min=0.1", {"float16[2] 0 3"}, {"float16[2] 0.1 3"}}});
  expect_cases("Shrink", 9,
               {{"floats", "bias=1.0, lambd=1.5", {"float32[3] -2 1.5 3"}, {"float32[3] -1 0 2"}},
                {"beyond 2^53", "bias=2.0", {"int64[] 9007199254740995"}, {"int64[] 9007199254740993"}},
                {"beyond 2^24", "", {"int32[] 2147483647"}, {"int32[] 2147483647"}},
                {"beyond float32", "", {"float64[] 1e40"}, {"float64[] 1e40"}}});
}

TEST(Activations, Verdicts) {
  EXPECT_EQ(verdict("Gelu", 20, "", {"float32[2] 1 -2"}, "float32[2] 0.841192 -0.04540231"), "imprecise");
  EXPECT_EQ(verdict("Gelu", 20, "", {"float32[] 1"}, "float32[] 0.8421861"), "wrong");
  EXPECT_EQ(verdict("Gelu", 20, "", {"float32[] -inf"}, "float32[] 0"), "unspecified");
  // Subtracting the bias cancels, and leaves the rounding of the input to float32.
  EXPECT_EQ(verdict("Shrink", 9, "bias=1.0", {"float64[] 1.001"}, "float64[] 0.0010000467300415039"), "imprecise");
  EXPECT_EQ(verdict("Shrink", 9, "bias=1.0", {"float64[] 1.001"}, "float64[] 0.001001"), "wrong");
  EXPECT_EQ(verdict("Sigmoid", 13, "", {"float32[] -17"}, "float32[] 0"), "ok");
  EXPECT_EQ(verdict("Softplus", 22, "", {"float32[] 100"}, "float32[] inf"), "wrong");
  EXPECT_EQ(verdict("Relu", 14, "", {"float32[] nan"}, "float32[] 0"), "unspecified");
  EXPECT_EQ(verdict("ThresholdedRelu", 22, "alpha=0.3", {"float16[] 0.3"}, "float16[] 0"), "ok");
  EXPECT_EQ(verdict("ThresholdedRelu", 22, "alpha=0.3", {"float32[] 0.3"}, "float32[] 0.3"), "wrong");
  EXPECT_EQ(verdict("Clip", 13, "", {"float32[] inf", "float32[] 0"}, "float32[] inf"), "ok");
  EXPECT_EQ(verdict("Clip", 13, "", {"float32[] 7", "float32[] 0", "float32[] 6"}, "float32[] 7"), "wrong");
}

TEST(Logic, Cases) {
  expect_cases("Equal", 19,
               {{"strings", "", {"string[2] a|b", "string[] b"}, {"bool[2] false true"}},
                {"beyond 2^53", "", {"int64[] 9007199254740993", "int64[] 9007199254740992"}, {"bool[] false"}},
                {"NaN and zeros", "", {"float32[2] nan 0", "float32[2] nan -0"}, {"bool[2] false true"}}});
  expect_cases("Greater", 1,
               {{"along an axis",
                 "broadcast=1, axis=0",
                 {"float32[2,2] 1 2 3 4", "float32[2] 1 4"},
                 {"bool[2,2] false true false false"}}});
  expect_cases("GreaterOrEqual", 16,
               {{"NaN", "", {"float16[3] nan 1 0", "float16[] 1"}, {"bool[3] false true false"}}});
  expect_cases("Less", 13, {{"uint64", "", {"uint64[] 1", "uint64[] 18446744073709551615"}, {"bool[] true"}}});
  expect_cases("Xor", 7,
               {{"table", "", {"bool[2,1] false true", "bool[2] false true"}, {"bool[2,2] false true true false"}},
                {"numbers", "", {"int8[] 1", "int8[] 1"}, {}, "does not take int8"}});
  expect_cases("Not", 1, {{"both", "", {"bool[2] false true"}, {"bool[2] true false"}}});
  expect_cases("BitwiseNot", 18, {{"uint16", "", {"uint16[2] 0 5"}, {"uint16[2] 65535 65530"}}});
  expect_cases("BitwiseAnd", 18, {{"negative", "", {"int64[] -2", "int64[2] 7 -1"}, {"int64[2] 6 -2"}}});
  expect_cases("BitShift", 28,
               {{"right", "direction=\"RIGHT\"", {"int8[4] -8 -8 8 -8", "int8[4] 1 8 8 -1"}, {"int8[4] -4 -1 0 -1"}},
                {"left", "direction=\"LEFT\"", {"int64[2] 1 1", "int64[2] 63 64"}, {"int64[2] -9223372036854775808 0"}},
                {"no direction", "", {"uint8[] 1", "uint8[] 1"}, {}, "direction"}});
  expect_cases(
      "Where", 16,
      {{"all broadcast", "", {"bool[2,1] true false", "float16[2] 1 2", "float16[] nan"}, {"float16[2,2] 1 2 nan nan"}},
       {"strings", "", {"bool[2] true false", "string[] a", "string[2] b|c"}, {"string[2] a|c"}},
       {"no truth", "", {"int8[] 1", "int8[] 1", "int8[] 1"}, {}, "must be bool"}});

  EXPECT_EQ(verdict("BitShift", 11, "direction=\"LEFT\"", {"uint32[] 1", "uint32[] 32"}, "uint32[] 1"), "unspecified");
  EXPECT_EQ(verdict("BitShift", 28, "direction=\"LEFT\"", {"uint32[] 1", "uint32[] 32"}, "uint32[] 1"), "wrong");
}

TEST(Cast, Cases) {
  expect_cases("Cast", 25,
               {{"truncates", "to=6", {"float32[3] 1.9 -1.9 nan"}, {"int32[3] 1 -1 0"}},
                {"wraps", "to=3", {"int16[] 200"}, {"int8[] -56"}},
                {"to bool", "to=9", {"float32[3] -0 nan 1e-40"}, {"bool[3] false true true"}},
                {"rounds once", "to=10", {"float64[2] 1.0004882812500002 1e5"}, {"float16[2] 1.001 inf"}},
                {"saturates", "to=18", {"float32[3] 1000 -inf nan"}, {"float8_e4m3fnuz[3] 240 -240 nan"}},
                {"does not saturate", "to=17, saturate=0", {"float32[2] 464 465"}, {"float8_e4m3fn[2] 448 nan"}},
                {"exponents up", "to=24", {"float32[3] 2 2.1 inf"}, {"float8_e8m0fnu[3] 2 4 1.7014118e38"}},
                {"exponents to nearest",
                 "to=24, round_mode=\"nearest\", saturate=0",
                 {"float32[3] 2.9 3 0"},
                 {"float8_e8m0fnu[3] 2 4 nan"}},
                {"from text", "to=1", {"string[5] +INF|-inf|NaN| 1e-5|1e999"}, {"float32[5] inf -inf nan 1e-5 inf"}},
                {"from long text", "to=7", {"string[2] 9007199254740993|-100.5"}, {"int64[2] 9007199254740993 -100"}},
                {"to text", "to=8", {"float32[3] 0.1 -inf nan"}, {"string[3] 0.1|-INF|NaN"}},
                {"no number", "to=1", {"string[] one"}, {}, "not a number"},
                {"no type", "to=99", {"float32[] 1"}, {}, "no element type"}});
  expect_cases("Cast", 19,
               {{"infinity had no place", "to=18", {"float32[2] inf 1000"}, {"float8_e4m3fnuz[2] nan 240"}}});
  expect_cases("Cast", 1, {{"the type by name", "to=\"INT64\"", {"float32[] 2.5"}, {"int64[] 2"}}});
  expect_cases("CastLike", 25, {{"like an empty one", "", {"int64[] 3", "bfloat16[0]"}, {"bfloat16[] 3"}}});
  expect_cases("BitCast", 26,
               {{"float32", "to=6", {"float32[] 1"}, {"int32[] 1065353216"}},
                {"nibbles", "to=21", {"int4[2] -1 3"}, {"uint4[2] 15 3"}},
                {"float4", "to=23", {"int4[] -1"}, {"float4_e2m1fn[] -6"}},
                {"widths differ", "to=7", {"float32[] 1"}, {}, "cannot read"}});
}

TEST(Cast, Verdicts) {
  EXPECT_EQ(verdict("Cast", 25, "to=10", {"float64[] 1.0004882812500002"}, "float16[] 1"), "ok");
  EXPECT_EQ(verdict("Cast", 25, "to=10", {"float32[] 1.0002"}, "float16[] 1.001"), "wrong");
  EXPECT_EQ(verdict("Cast", 25, "to=16", {"float32[3] 1.007 1.999 -3.9"}, "bfloat16[3] 1 1.9921875 -3.890625"),
            "imprecise");
  EXPECT_EQ(verdict("Cast", 25, "to=6", {"float32[] 1.9"}, "int32[] 2"), "wrong");
  EXPECT_EQ(verdict("Cast", 25, "to=2", {"float32[] 300"}, "uint8[] 255"), "unspecified");
  EXPECT_EQ(verdict("Cast", 25, "to=22", {"float32[2] 1.75 7.75"}, "int4[2] 2 -8"), "unspecified");
  EXPECT_EQ(verdict("Cast", 25, "to=3", {"int16[] 200"}, "int8[] 127"), "wrong");
  EXPECT_EQ(verdict("Cast", 25, "to=8", {"float32[] 0.1"}, "string[] 1.0000000149e-01"), "ok");
  EXPECT_EQ(verdict("Cast", 25, "to=8", {"float64[] 0.123456789012"}, "string[] 0.12345679"), "unspecified");
  EXPECT_EQ(verdict("Cast", 25, "to=8", {"float32[] 0.1"}, "string[] 0.2"), "wrong");
}

}  // namespace
}  // namespace lockstep::testing
