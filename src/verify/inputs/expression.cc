#include "verify/inputs/expression.h"

#include <cctype>
#include <cmath>

#include "core/function_ref.h"
#include "verify/inputs/hints.h"

namespace lockstep::inputs {
namespace {

class Parser {
 public:
  Parser(std::string_view text, FunctionRef<double(std::string_view)> value_of) : rest_(text), value_of_(value_of) {}

  std::optional<double> whole() {
    constexpr size_t kLongest = 1000;  // Which also bounds the recursion.
    if (rest_.size() > kLongest) return std::nullopt;
    const double value = sum();
    take("");
    return valid_ && rest_.empty() ? std::optional(value) : std::nullopt;
  }

 private:
  bool take(std::string_view token) {
    while (rest_.starts_with(' ')) rest_.remove_prefix(1);
    const bool found = rest_.starts_with(token);
    if (found) rest_.remove_prefix(token.size());
    return found;
  }

  double sum() {
    for (double value = product();;) {
      if (take("+")) {
        value += product();
      } else if (take("-")) {
        value -= product();
      } else {
        return value;
      }
    }
  }

  double product() {
    for (double value = power();;) {
      if (take("*")) {
        value *= power();
      } else if (take("//")) {
        value = std::floor(value / power());
      } else if (take("/")) {
        value /= power();
      } else if (take("%")) {
        value = std::fmod(value, power());
      } else {
        return value;
      }
    }
  }

  double power() {
    if (take("-")) return -power();
    const double base = atom();
    return take("**") ? std::pow(base, power()) : base;
  }

  double atom() {
    if (take("(")) return closed(sum());
    size_t length = 0;
    while (length < rest_.size() &&
           (std::isalnum(static_cast<unsigned char>(rest_[length])) != 0 || rest_[length] == '_'))
      ++length;
    const std::string word(rest_.substr(0, length));
    rest_.remove_prefix(length);
    valid_ &= length > 0;
    if (!valid_) return 0;
    if (word.find_first_not_of("0123456789") == std::string::npos) return std::strtod(word.c_str(), nullptr);
    if (!take("(")) return value_of_(word);
    const double first = sum();
    if (mentions(word, {"min", "max"}) && take(","))
      return closed(mentions(word, {"min"}) ? std::fmin(first, sum()) : std::fmax(first, sum()));
    valid_ &= mentions(word, {"floor", "ceil"});
    return closed(mentions(word, {"floor"}) ? std::floor(first) : std::ceil(first));
  }

  double closed(double value) {
    valid_ &= take(")");
    return value;
  }

  std::string_view rest_;
  FunctionRef<double(std::string_view)> value_of_;
  bool valid_ = true;
};

}  // namespace

std::optional<std::vector<std::string>> symbols_in(std::string_view text) {
  std::vector<std::string> symbols;
  const auto note = [&](std::string_view symbol) {
    symbols.emplace_back(symbol);
    return 1.0;
  };
  return Parser(text, note).whole() ? std::optional(symbols) : std::nullopt;
}

std::optional<int64_t> size_named(std::string_view text, const Assignment& sizes) {
  if (const auto found = sizes.find(text); found != sizes.end()) return found->second;
  bool known = true;
  const auto look_up = [&](std::string_view symbol) {
    const auto found = sizes.find(symbol);
    known &= found != sizes.end();
    return known ? static_cast<double>(found->second) : 1.0;
  };
  const std::optional<double> value = Parser(text, look_up).whole();
  return known && value && *value >= 0 && *value < 0x1p53 ? std::optional(static_cast<int64_t>(*value)) : std::nullopt;
}

}  // namespace lockstep::inputs
