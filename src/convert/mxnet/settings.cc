#include "convert/mxnet/settings.h"

#include <charconv>

#include "convert/mxnet/checkpoint.h"

namespace lockstep::conversion::mxnet {
namespace {

std::string_view trimmed(std::string_view text) {
  while (text.starts_with(' ')) text.remove_prefix(1);
  while (text.ends_with(' ')) text.remove_suffix(1);
  return text;
}

template <class T>
T parse_number(std::string_view text) {
  if (text.starts_with('+')) text.remove_prefix(1);
  if (text.ends_with('L')) text.remove_suffix(1);  // Python 2's long integers.
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) {
    fail("'{}' is not {}", text, std::is_integral_v<T> ? "an integer" : "a number");
  }
  return value;
}

int64_t narrow(std::optional<int64_t> value) {
  if (!value) fail("it cannot hold None");
  if (*value < -INT32_MAX || *value > INT32_MAX) fail("{} is too large", *value);
  return *value;
}

int64_t parse_integer(std::string_view text) { return narrow(parse_number<int64_t>(text)); }

bool parse_flag(std::string_view text) {
  if (text == "True" || text == "true" || text == "1") return true;
  if (text == "False" || text == "false" || text == "0") return false;
  fail("'{}' is neither True nor False", text);
}

std::vector<std::string_view> entries_of(std::string_view text) {
  if ((text.starts_with('(') && text.ends_with(')')) || (text.starts_with('[') && text.ends_with(']'))) {
    text = trimmed(text.substr(1, text.size() - 2));
  }
  constexpr size_t kLongest = 4096;
  std::vector<std::string_view> values;
  while (!text.empty()) {
    if (values.size() == kLongest) fail("it has more than {} entries", kLongest);
    const size_t comma = std::min(text.find(','), text.size());
    values.push_back(trimmed(text.substr(0, comma)));
    text = trimmed(text.substr(std::min(comma + 1, text.size())));
  }
  return values;
}

Settings::Bounds parse_bounds(std::string_view text) {
  Settings::Bounds values;
  for (const std::string_view item : entries_of(text)) {
    values.push_back(item == "None" ? std::nullopt : std::optional(parse_number<int64_t>(item)));
  }
  return values;
}

std::vector<double> parse_numbers(std::string_view text) {
  std::vector<double> values;
  for (const std::string_view item : entries_of(text)) values.push_back(parse_number<double>(item));
  return values;
}

DType parse_dtype(std::string_view text) {
  const bool numbered = !text.empty() && text[0] >= '0' && text[0] <= '9';
  return numbered ? dtype_from_flag(parse_integer(text)) : dtype_from_name(text);
}

bool is_annotation(std::string_view name) {
  for (const char* suffix : {"ctx_group", "lr_mult", "wd_mult", "force_mirroring", "mirror_stage", "profiler_scope"}) {
    if (name.ends_with(suffix)) return true;
  }
  return (name.starts_with("__") && name.ends_with("__")) || name.starts_with("cudnn_") || name == "workspace" ||
         name == "ctx";
}

}  // namespace

Dims parse_tuple(std::string_view text) {
  Dims values;
  for (const std::optional<int64_t> value : parse_bounds(text)) values.push_back(narrow(value));
  return values;
}

Settings::Settings(const Node& node) : attributes_(node) {
  for (const Attribute& attribute : node.attributes) {
    if (is_annotation(attribute.name)) attributes_.take(attribute.name);
  }
}

std::optional<std::string_view> Settings::text(std::string_view name) {
  const Attribute* attribute = attributes_.take(name);
  if (attribute == nullptr || attribute->strings.at(0) == "None") return std::nullopt;
  return trimmed(attribute->strings[0]);
}

template <class T>
T Settings::parsed(std::string_view name, std::optional<T> fallback, T (*parse)(std::string_view)) {
  const std::optional<std::string_view> value = text(name);
  if (!value && !fallback) fail("the attribute '{}' is missing", name);
  try {
    return value ? parse(*value) : *fallback;
  } catch (...) {
    rethrow_with_context(fmt::format("the attribute '{}'", name));
  }
}

int64_t Settings::integer(std::string_view name, std::optional<int64_t> fallback) {
  return parsed(name, fallback, parse_integer);
}

double Settings::number(std::string_view name, std::optional<double> fallback) {
  return parsed(name, fallback, parse_number<double>);
}

bool Settings::flag(std::string_view name, bool fallback) { return parsed<bool>(name, fallback, parse_flag); }

DType Settings::dtype(std::string_view name, DType fallback) { return parsed<DType>(name, fallback, parse_dtype); }

Dims Settings::tuple(std::string_view name) { return parsed<Dims>(name, Dims(), parse_tuple); }

std::vector<double> Settings::numbers(std::string_view name, const std::vector<double>& fallback) {
  return parsed<std::vector<double>>(name, fallback, parse_numbers);
}

Settings::Bounds Settings::bounds(std::string_view name) { return parsed<Bounds>(name, Bounds(), parse_bounds); }

std::string_view Settings::choice(std::string_view name, std::initializer_list<std::string_view> names) {
  const auto* found = std::find(names.begin(), names.end(), text(name).value_or(*names.begin()));
  if (found == names.end()) refuse(name);
  return *found;
}

}  // namespace lockstep::conversion::mxnet
