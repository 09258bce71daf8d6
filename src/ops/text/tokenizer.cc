// com.microsoft's Tokenizer, with which scikit-learn's text vectorisers are exported.

#include <re2/re2.h>

#include <algorithm>

#include "ops/op.h"

namespace lockstep {
namespace {

using Tokens = std::vector<std::string_view>;

bool starts_character(char byte) { return (static_cast<unsigned char>(byte) & 0xc0) != 0x80; }

// Where the character after the one at `start` begins.
size_t next_character(std::string_view text, size_t start) {
  do {
    ++start;
  } while (start < text.size() && !starts_character(text[start]));
  return start;
}

// Calls visit(start, end) for each match that is not empty, from left to right.
void for_each_match(const RE2& pattern, std::string_view text, FunctionRef<void(size_t, size_t)> visit) {
  re2::StringPiece match;
  size_t from = 0;
  while (from < text.size() &&
         pattern.Match({text.data(), text.size()}, from, text.size(), RE2::UNANCHORED, &match, 1)) {
    const size_t start = match.data() - text.data();
    from = match.empty() ? next_character(text, start) : start + match.size();
    if (!match.empty()) visit(start, from);
  }
}

class Tokenizer : public Lossless {
 public:
  explicit Tokenizer(const Node& node)
      : mark_(node.attr<bool>("mark")),
        shortest_(node.attr<int64_t>("mincharnum")),
        pad_(node.attr<std::string>("pad_value")),
        separates_(node.has("separators")) {
    if (separates_ == node.has("tokenexp")) fail("exactly one of separators and tokenexp must be set");
    if (shortest_ < 1) fail("mincharnum is {}, but must be at least 1", shortest_);
    const auto patterns = separates_ ? node.attr<std::vector<std::string>>("separators")
                                     : std::vector{node.attr<std::string>("tokenexp")};
    by_character_ = patterns.size() == 1 && patterns[0] == (separates_ ? "" : ".");
    RE2::Options options(RE2::Quiet);
    options.set_longest_match(true);
    for (const std::string& pattern : patterns) {
      const RE2& made = *patterns_.emplace_back(std::make_unique<RE2>(pattern, options));
      if (!made.ok()) fail("the pattern '{}' is not valid RE2 syntax: {}", pattern, made.error());
    }
  }

  void run(Call& call) const {
    const Tensor& x = call.input(0);
    if (x.rank() != 1 && x.rank() != 2) fail("the input must have 1 or 2 axes, but has the shape {}", x.shape());
    std::vector<Tokens> rows;
    size_t width = 0;
    for (const std::string& text : x.span<std::string>())
      width = std::max(width, rows.emplace_back(split(text)).size());
    const bool marked = mark_ && width > 0;  // With no token at all, the last axis is empty.
    if (marked) width += 2;
    Shape shape = x.shape();
    if (x.size() > 0) shape.push_back(static_cast<int64_t>(width));
    auto* out = call.output<std::string>(0, shape);
    for (Tokens& tokens : rows) {
      if (marked) {
        tokens.insert(tokens.begin(), "\2");
        tokens.emplace_back("\3");
      }
      tokens.resize(width, pad_);
      out = std::copy(tokens.begin(), tokens.end(), out);
    }
  }

 private:
  Tokens split(std::string_view text) const {
    Tokens tokens;
    const auto take = [&](size_t start, size_t end) { tokens.push_back(text.substr(start, end - start)); };
    if (by_character_) {
      for (size_t i = 0; i < text.size(); i = next_character(text, i)) take(i, next_character(text, i));
    } else if (separates_) {
      tokens = {text};
      for (const auto& separator : patterns_) tokens = separated(tokens, *separator);
    } else {
      for_each_match(*patterns_[0], text, take);
    }
    std::erase_if(tokens, [&](std::string_view token) {
      return std::count_if(token.begin(), token.end(), starts_character) < shortest_;
    });
    return tokens;
  }

  static Tokens separated(const Tokens& pieces, const RE2& separator) {
    Tokens tokens;
    for (const std::string_view piece : pieces) {
      size_t from = 0;
      for_each_match(separator, piece, [&](size_t start, size_t end) {
        tokens.push_back(piece.substr(from, start - from));
        from = end;
      });
      tokens.push_back(piece.substr(from));
    }
    return tokens;
  }

  bool mark_;
  int64_t shortest_;
  std::string pad_;
  bool separates_;
  bool by_character_ = false;
  std::vector<std::unique_ptr<RE2>> patterns_;
};

}  // namespace

void register_tokenizer(Registry& ops) { ops.add<Tokenizer>({kMicrosoftDomain, "Tokenizer"}); }

}  // namespace lockstep
