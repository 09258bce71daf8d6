#include <gtest/gtest.h>

#include "op_case.h"

namespace lockstep::testing {
namespace {

TEST(StringConcat, Cases) {
  expect_cases("StringConcat", 20,
               {{"broadcast", "", {"string[2,1] a|b", "string[2] x|"}, {"string[2,2] ax|a|bx|b"}},
                {"scalars", "", {"string[] a", "string[] b"}, {"string[] ab"}},
                {"empty", "", {"string[0]", "string[] b"}, {"string[0]"}},
                {"numbers", "", {"int64[] 1", "string[] b"}, {}, "int64"}});
}

TEST(StringSplit, Cases) {
  expect_cases("StringSplit", 20,
               {{"delimiters are not grouped",
                 R"(delimiter="--")",
                 {"string[2] a----b--|c"},
                 {"string[2,4] a||b||c|||", "int64[2] 4 1"}},
                {"whitespace is", "", {"string[2]  a \t b\n|  "}, {"string[2,2] a|b||", "int64[2] 2 0"}},
                {"at most once", "maxsplit=1", {"string[] a  b c"}, {"string[2] a|b c", "int64[] 2"}},
                {"never", R"(delimiter=",", maxsplit=0)", {"string[1] a,b"}, {"string[1,1] a,b", "int64[1] 1"}},
                {"empty", "", {"string[0]"}, {"string[0,0]", "int64[0]"}}});
  EXPECT_EQ(verdict_on("StringSplit", 20, {"", "maxsplit=0", {"string[1] a "}, {"string[1,1] a "}}), "unspecified");
  EXPECT_EQ(verdict_on("StringSplit", 20, {"", "", {"string[1] a\tb"}, {"string[1,1] a\tb"}}), "wrong");
}

TEST(StringNormalizer, Cases) {
  const char* const upper = R"(case_change_action="UPPER")";
  expect_cases("StringNormalizer", 10,
               {{"beyond ASCII", upper, {"string[2] école|привет"}, {"string[2] ÉCOLE|ПРИВЕТ"}},
                {"stop words in any case", R"(stopwords=["THE"])", {"string[1,3] The|Cat|the"}, {"string[1,1] Cat"}},
                {"in one case",
                 R"(stopwords=["the"], is_case_sensitive=1, case_change_action="LOWER")",
                 {"string[2] The|the"},
                 {"string[1] the"}},
                {"all dropped", R"(stopwords=["a"])", {"string[2] a|a"}, {"string[1] "}},
                {"not UTF-8", upper, {"string[1] \xff"}, {}, "not valid UTF-8"},
                {"two rows", "", {"string[2,1] a|b"}, {}, "[C] or [1,C]"}});
  EXPECT_EQ(verdict_on("StringNormalizer", 10, {"", upper, {"string[1] maß"}, {"string[1] MASS"}}), "unspecified");
  EXPECT_EQ(verdict_on("StringNormalizer", 10, {"", upper, {"string[1] été"}, {"string[1] éTé"}}), "wrong");
}

TEST(RegexFullMatch, Cases) {
  expect_cases("RegexFullMatch", 20,
               {{"the whole string", R"(pattern="a.c")", {"string[3] abc|abcd|aéc"}, {"bool[3] true false true"}},
                {"bad syntax", R"(pattern="[a")", {"string[1] a"}, {}, "not valid RE2 syntax"}});
}

#define POOL "pool_int64s=[1,2,1,2,1,3], ngram_counts=[0,2], ngram_indexes=[3,2,1,0], weights=[0.5,1.0,2.0,4.0], "
#define UP_TO_TWO "min_gram_length=1, max_gram_length=2, "

TEST(TfIdfVectorizer, Cases) {
  const char* const x = "int32[5] 1 2 3 1 2";
  expect_cases(
      "TfIdfVectorizer", 9,
      {{"counts", POOL UP_TO_TWO R"(max_skip_count=0, mode="TF")", {x}, {"float32[4] 0 2 2 2"}},
       {"skips leave single items alone",
        POOL UP_TO_TWO R"(max_skip_count=9223372036854775807, mode="TF")",
        {x},
        {"float32[4] 1 3 2 2"}},
       {"weights go by the pool's order",
        POOL UP_TO_TWO R"(max_skip_count=1, mode="TFIDF")",
        {x},
        {"float32[4] 4 4 2 1"}},
       {"presence",
        POOL R"(min_gram_length=2, max_gram_length=2, max_skip_count=0, mode="IDF")",
        {x},
        {"float32[4] 0 2 0 0"}},
       {"no n-gram spans two rows",
        POOL UP_TO_TWO R"(max_skip_count=0, mode="TF")",
        {"int64[2,1] 1 2"},
        {"float32[2,4] 0 0 0 1 0 0 1 0"}},
       {"empty rows", POOL UP_TO_TWO R"(max_skip_count=0, mode="TF")", {"int64[2,0]"}, {"float32[2,4] 0"}},
       {"strings",
        UP_TO_TWO R"(max_skip_count=0, mode="TF", pool_strings=["a","b"], ngram_counts=[0,0], ngram_indexes=[0])",
        {"string[3] a|b|c"},
        {"float32[1] 1"}},
       {"half a pair",
        UP_TO_TWO R"(max_skip_count=0, mode="TF", pool_int64s=[1], ngram_counts=[0,0], ngram_indexes=[0])",
        {x},
        {},
        "ngram_counts puts the 2-grams"}});
}

}  // namespace
}  // namespace lockstep::testing
