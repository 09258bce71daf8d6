// StringConcat, StringSplit, StringNormalizer and RegexFullMatch.

#include <re2/re2.h>
#include <utf8proc.h>

#include <algorithm>
#include <limits>
#include <set>
#include <unordered_set>

#include "ops/op.h"

namespace lockstep {
namespace {

// Returns false if the text is not UTF-8.
bool for_each_character(std::string_view text, FunctionRef<void(int32_t)> visit) {
  while (!text.empty()) {
    int32_t character = 0;
    const auto used = utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), &character);
    if (used <= 0) return false;
    visit(character);
    text.remove_prefix(used);
  }
  return true;
}

bool any_character(std::string_view text, bool (*test)(int32_t)) {
  bool found = false;
  for_each_character(text, [&](int32_t character) { found = found || test(character); });
  return found;
}

struct StringConcat : Lossless {
  static void run(Call& call) {
    const Shape shape = broadcast_shapes(call.shape(0), call.shape(1));
    const auto* a = call.input(0).data<std::string>();
    const auto* b = call.input(1).data<std::string>();
    const Dims a_strides = broadcast_strides(call.shape(0), shape);
    const Dims b_strides = broadcast_strides(call.shape(1), shape);
    Tensor result(DType::String, shape);
    Dims position(shape.size());
    for (std::string& joined : result.span<std::string>()) {
      joined = a[dot(position, a_strides)] + b[dot(position, b_strides)];
      advance(position, shape);
    }
    call.set(0, std::move(result));
  }
};

class StringSplit {
 public:
  explicit StringSplit(const Node& node)
      : delimiter_(node.attr<std::string>("delimiter", "")), most_splits_(node.attr<int64_t>("maxsplit", -1)) {}

  void run(Call& call) const {
    const auto texts = call.input(0).span<std::string>();
    auto* counts = call.output<int64_t>(1, call.shape(0), DType::Int64);
    std::vector<std::string_view> pieces;
    int64_t most = 0;
    for (size_t i = 0; i < texts.size(); ++i) {
      counts[i] = split(texts[i], pieces);
      most = std::max(most, counts[i]);
    }
    Shape shape = call.shape(0);
    shape.push_back(most);
    auto* out = call.output<std::string>(0, shape);
    auto next = pieces.begin();
    for (size_t i = 0; i < texts.size(); next += counts[i++]) std::copy_n(next, counts[i], out + i * most);
  }

  Rule error_rule(const Call& call, size_t output) const {
    if (output == 0) return Rule::custom([this, &call](const Tensor& got) { return judge_pieces(call.input(0), got); });
    return Rule::equal().unless([this, &call](int64_t i, double got) {
      const std::string& text = call.input(0).data<std::string>()[i];
      const char* reason = left_open(text);
      const bool possible = got >= 0 && got <= static_cast<double>(text.size());
      return reason != nullptr && possible ? Ruling::unspecified(reason) : Ruling::wrong();
    });
  }

 private:
  static constexpr std::string_view kSpaces = " \t\n\v\f\r";

  // A text whose split is open must still be cut into parts of itself, in their order.
  Ruling judge_pieces(const Tensor& texts, const Tensor& got) const {
    if (got.dtype() != DType::String || got.rank() != texts.rank() + 1 ||
        got.shape().slice(0, texts.rank()) != texts.shape()) {
      return Ruling::wrong();
    }
    Ruling ruling = Ruling::wrong();
    const auto width = static_cast<size_t>(got.dim(-1));
    for (int64_t i = 0; i < texts.size(); ++i) {
      const std::string& text = texts.data<std::string>()[i];
      const auto row = got.span<std::string>().subspan(i * width, width);
      std::vector<std::string_view> pieces;
      split(text, pieces);
      if (const char* reason = left_open(text)) {
        size_t at = 0;
        for (const std::string& piece : row) {
          at = text.find(piece, at);
          if (at == std::string::npos) return Ruling::wrong();
          at += piece.size();
        }
        ruling = Ruling::unspecified(reason);
        continue;
      }
      pieces.resize(std::max(pieces.size(), width));
      if (!std::equal(pieces.begin(), pieces.end(), row.begin(), row.end())) return Ruling::wrong();
    }
    return ruling;
  }

  static std::string_view trimmed(std::string_view text) {
    text.remove_prefix(std::min(text.find_first_not_of(kSpaces), text.size()));
    return text.substr(0, text.find_last_not_of(kSpaces) + 1);
  }

  // Appends the pieces, and returns their count.
  int64_t split(std::string_view text, std::vector<std::string_view>& pieces) const {
    const bool by_spaces = delimiter_.empty();
    if (by_spaces) text = trimmed(text);
    if (by_spaces && text.empty()) return 0;
    int64_t splits = 0;
    for (; splits != most_splits_; ++splits) {
      const size_t at = by_spaces ? text.find_first_of(kSpaces) : text.find(delimiter_);
      if (at == std::string_view::npos) break;
      pieces.push_back(text.substr(0, at));
      text = by_spaces ? trimmed(text.substr(at)) : text.substr(at + delimiter_.size());
    }
    pieces.push_back(text);
    return splits + 1;
  }

  const char* left_open(std::string_view text) const {
    if (!delimiter_.empty())
      return text.empty() ? "whether an empty string has one piece or none is left open" : nullptr;
    const auto other_space = [](int32_t c) {
      const auto category = utf8proc_category(c);
      const bool separator = category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP;
      return (separator && c != ' ') || (c >= 0x1c && c <= 0x1f) || c == 0x85;
    };
    if (any_character(text, other_space)) return "which of Unicode's spaces count as whitespace is left open";
    std::vector<std::string_view> pieces;
    const bool cut_short = most_splits_ >= 0 && split(text, pieces) > most_splits_;
    if (cut_short && kSpaces.find(text.back()) != std::string_view::npos) {
      return "whether the unsplit rest keeps its trailing whitespace is left open";
    }
    return nullptr;
  }

  std::string delimiter_;
  int64_t most_splits_;  // Negative for no limit.
};

// Case changes one character at a time, by Unicode's simple mappings, and so does not depend on the machine's
// locales.
class StringNormalizer {
 public:
  explicit StringNormalizer(const Node& node)
      : change_(node.choice<LetterCase>("case_change_action", {"NONE", "LOWER", "UPPER"})),
        comparison_(node.attr<bool>("is_case_sensitive") ? LetterCase::Kept : LetterCase::Lower),
        locale_(node.attr<std::string>("locale", "")) {
    for (const std::string& word : node.attr<std::vector<std::string>>("stopwords", {})) {
      stop_words_.insert(in_case(word, comparison_));
    }
  }

  void run(Call& call) const {
    const Tensor& x = call.input(0);
    if (x.rank() != 1 && (x.rank() != 2 || x.dim(0) != 1)) fail("the input must be [C] or [1,C], but is {}", x.shape());
    std::vector<std::string> kept;
    for (const std::string& word : x.span<std::string>()) {
      if (stop_words_.empty() || !stop_words_.contains(in_case(word, comparison_)))
        kept.push_back(in_case(word, change_));
    }
    if (kept.empty()) kept.emplace_back();
    Shape shape = x.shape();
    shape.back() = std::ssize(kept);
    std::move(kept.begin(), kept.end(), call.output<std::string>(0, shape));
  }

  Rule error_rule(const Call& call, size_t /*output*/) const {
    return Rule::custom([this, &call](const Tensor& got) {
      const auto words = call.input(0).span<std::string>();
      if (words.empty() && got.size() == 0) return Ruling::unspecified("the result for no words at all is left open");
      if (change_ == LetterCase::Kept && (comparison_ == LetterCase::Kept || stop_words_.empty()))
        return Ruling::wrong();
      if (got.dtype() != DType::String || got.rank() != call.input(0).rank() || got.size() != got.dim(-1))
        return Ruling::wrong();
      return could_give(words, got.span<std::string>())
                 ? Ruling::unspecified("the case of some letters depends on the locale and on their neighbours")
                 : Ruling::wrong();
    });
  }

 private:
  enum class LetterCase : uint8_t { Kept, Lower, Upper };
  static constexpr int32_t kSharpS = 0xdf;
  static constexpr int32_t kCapitalSigma = 0x3a3;

  bool has_open_case(const std::string& word) const {
    // Turkish, Azeri and Lithuanian have their own rules for the letter i.
    if (locale_.starts_with("tr") || locale_.starts_with("az") || locale_.starts_with("lt")) {
      return any_character(word, [](int32_t c) { return c == 'i' || c == 'I' || c > 127; });
    }
    const bool ascii_only = locale_ == "C" || locale_ == "POSIX";
    return any_character(word, ascii_only ? +[](int32_t c) { return c > 127; } : has_special_case);
  }

  // Whether the result is right about every other word. One whose case is open may be spelt otherwise, and may or may
  // not match a stop word.
  bool could_give(std::span<const std::string> words, std::span<const std::string> got) const {
    std::set<size_t> used = {0};  // How many of `got` the words so far can account for.
    for (const std::string& word : words) {
      const bool open = has_open_case(word);
      const bool may_match = open && comparison_ != LetterCase::Kept && !stop_words_.empty();
      const bool stops = stop_words_.contains(in_case(word, comparison_));
      std::set<size_t> next;
      for (const size_t count : used) {
        if (stops || may_match) next.insert(count);
        if ((stops && !may_match) || count == got.size()) continue;
        if ((open && change_ != LetterCase::Kept) || got[count] == in_case(word, change_)) next.insert(count + 1);
      }
      used = std::move(next);
    }
    return got.size() == 1 && got[0].empty() ? !used.empty() : !got.empty() && used.contains(got.size());
  }

  // Whether Unicode's full mapping differs from the simple one, as for the sharp s, ligatures and a final sigma.
  static bool has_special_case(int32_t c) {
    int32_t folded[4];
    int boundary = 0;
    return c == kCapitalSigma || utf8proc_decompose_char(c, folded, 4, UTF8PROC_CASEFOLD, &boundary) > 1;
  }

  static std::string in_case(const std::string& word, LetterCase wanted) {
    if (wanted == LetterCase::Kept) return word;
    std::string result;
    const bool valid = for_each_character(word, [&](int32_t c) {
      // Unicode gives the sharp s no simple upper case, though utf8proc does.
      if (wanted == LetterCase::Lower || c != kSharpS)
        c = wanted == LetterCase::Lower ? utf8proc_tolower(c) : utf8proc_toupper(c);
      uint8_t bytes[4];
      result.append(reinterpret_cast<const char*>(bytes), utf8proc_encode_char(c, bytes));
    });
    if (!valid) fail("a word is not valid UTF-8");
    return result;
  }

  LetterCase change_;
  LetterCase comparison_;
  std::string locale_;
  std::unordered_set<std::string> stop_words_;
};

class RegexFullMatch : public Lossless {
 public:
  explicit RegexFullMatch(const Node& node) : pattern_(node.attr<std::string>("pattern", ""), RE2::Quiet) {
    if (!pattern_.ok()) fail("the pattern is not valid RE2 syntax: {}", pattern_.error());
  }

  void run(Call& call) const {
    bool* matches = call.output<bool>(0, call.shape(0), DType::Bool);
    for (const std::string& text : call.input(0).span<std::string>()) *matches++ = RE2::FullMatch(text, pattern_);
  }

 private:
  RE2 pattern_;
};

}  // namespace

void register_strings(Registry& ops) {
  ops.add<StringConcat>("StringConcat");
  ops.add<StringSplit>("StringSplit");
  ops.add<StringNormalizer>("StringNormalizer");
  ops.add<RegexFullMatch>("RegexFullMatch");
}

}  // namespace lockstep
