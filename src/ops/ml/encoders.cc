// The operators that look up keys or move elements: LabelEncoder, CategoryMapper, OneHotEncoder, DictVectorizer,
// CastMap, ZipMap and ArrayFeatureExtractor.

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <numeric>

#include "ops/lazy.h"
#include "ops/math/elementwise.h"
#include "ops/ml/attributes.h"
#include "ops/ml/key_index.h"
#include "ops/ml/scores.h"
#include "ops/readings.h"

namespace lockstep {
namespace ml {
namespace {

// Row r of the result holds the elements `positions` of row r of `from`. A position of -1 gives `fallback`, or zero.
Tensor pick(const Tensor& from, std::span<const int64_t> positions, Shape shape, const Tensor& fallback = {}) {
  Tensor result = from.like(std::move(shape));
  if (result.size() == 0) return result;
  const int64_t rows = result.size() / std::ssize(positions);
  visit_by_size(from.dtype(), [&]<class T>(const T& zero) {
    const T& other = fallback ? *static_cast<const T*>(fallback.raw()) : zero;
    const auto* in = static_cast<const T*>(from.raw());
    auto* out = static_cast<T*>(result.raw());
    for (int64_t r = 0; r < rows; ++r, in += from.size() / rows) {
      for (const int64_t position : positions) *out++ = position == KeyIndex::kAbsent ? other : in[position];
    }
  });
  return result;
}

// Runtimes and converters take these vectors as [1,n], though the specification suggests [n].
Rule row_vector_rule(const Call& call) {
  return Rule::custom([&call](const Tensor& got) {
    const Tensor exact = call.result(0).narrowed();
    return identical(got.narrowed(), exact.reshaped({exact.size()}))
               ? Ruling::unspecified("whether a vector has a leading axis of 1 is left open")
               : Ruling::wrong();
  });
}

constexpr const char* kRepeatedKey = "which of two equal keys counts is left open";

// For each element, the positions of all the keys that equal it.
class EqualKeys {
 public:
  EqualKeys(const KeyIndex& index, const Tensor& elements) : found_(index.find(elements)) {
    const std::vector<int64_t> last = index.find(index.keys());
    for (int64_t position = 0; position < std::ssize(last); ++position) {
      if (index.repeated(last[position])) positions_.emplace(last[position], position);
    }
  }

  // Whether the element's key is repeated, and passes the test at one of its positions.
  bool any(int64_t element, FunctionRef<bool(int64_t position)> test) const {
    const auto [first, last] = positions_.equal_range(found_[element]);
    return std::any_of(first, last, [&](const auto& entry) { return test(entry.second); });
  }

 private:
  std::vector<int64_t> found_;
  std::unordered_multimap<int64_t, int64_t> positions_;  // By the last of them.
};

// From keys to values, with a default for any other key.
class Mapping {
 public:
  Mapping(const Node& node, const Tensor& keys, const Tensor& values)
      : index_(keys, node.op_type == "LabelEncoder" && node.version == 2), values_(values) {
    if (keys.size() != values.size()) fail("there are {} keys, but {} values", keys.size(), values.size());
    if (node.has("default_tensor")) {
      fallback_ = node.attr<Tensor>("default_tensor");
      if (fallback_.size() != 1 || fallback_.dtype() != values.dtype()) {
        fail("default_tensor must be one {}, but is {}", values.dtype(), describe(fallback_));
      }
    } else if (values.dtype() == DType::String) {
      fallback_ = Tensor::scalar(node.attr<std::string>("default_string"));
    } else if (is_float(values.dtype())) {
      fallback_ = Tensor::scalar(node.attr<float>("default_float", -0.0F)).cast(values.dtype());
    } else {
      fallback_ = Tensor::scalar(node.attr<int64_t>("default_int64")).cast(values.dtype());
    }
  }

  Tensor operator()(const Tensor& x) const { return pick(values_, index_.find(x), x.shape(), fallback_); }

  // The rule where any of several equal keys may count.
  Rule rule(const Call& call) const {
    const Lazy<EqualKeys> keys([this, &call] { return EqualKeys(index_, call.input(0)); });
    if (values_.dtype() != DType::String) {
      return Rule::equal().unless([this, keys](int64_t i, double got) {
        const auto gives = [&](int64_t position) {
          return is_value(got, element_at(values_, position), values_.dtype());
        };
        return keys.get().any(i, gives) ? Ruling::unspecified(kRepeatedKey) : Ruling::wrong();
      });
    }
    return Rule::custom([this, &call, keys](const Tensor& got) {
      const Tensor& right = call.result(0);
      if (got.dtype() != DType::String || got.shape() != right.shape()) return Ruling::wrong();
      for (int64_t i = 0; i < got.size(); ++i) {
        const std::string& text = got.data<std::string>()[i];
        const auto gives = [&](int64_t position) { return text == values_.data<std::string>()[position]; };
        if (text != right.data<std::string>()[i] && !keys.get().any(i, gives)) return Ruling::wrong();
      }
      return Ruling::unspecified(kRepeatedKey);
    });
  }

 private:
  KeyIndex index_;
  Tensor values_;
  Tensor fallback_;
};

class LabelEncoder {
 public:
  explicit LabelEncoder(const Node& node)
      : last_key_counts_(node.version >= 4),
        mapping_(node, one_list_of(node, {"keys_strings", "keys_int64s", "keys_floats", "keys_tensor"}),
                 one_list_of(node, {"values_strings", "values_int64s", "values_floats", "values_tensor"})) {}

  void run(Call& call) const { call.set(0, mapping_(call.input(0))); }

  Rule error_rule(const Call& call, size_t /*output*/) const {
    return (last_key_counts_ ? Rule::equal() : mapping_.rule(call)).stepping();
  }

 private:
  bool last_key_counts_;
  Mapping mapping_;
};

// Also the first LabelEncoder, whose integers are the strings' positions. The input's type gives the direction.
class CategoryMapper {
 public:
  explicit CategoryMapper(const Node& node)
      : CategoryMapper(node, Tensor::vector(node.attr<std::vector<std::string>>(
                                 node.op_type == "LabelEncoder" ? "classes_strings" : "cats_strings", {}))) {}

  void run(Call& call) const { call.set(0, mapping(call)(call.input(0))); }

  Rule error_rule(const Call& call, size_t /*output*/) const { return mapping(call).rule(call); }

 private:
  CategoryMapper(const Node& node, const Tensor& strings)
      : from_strings_(node, strings, numbers(node, strings)), to_strings_(node, numbers(node, strings), strings) {}

  static Tensor numbers(const Node& node, const Tensor& strings) {
    if (node.op_type != "LabelEncoder") return Tensor::vector(node.attr<std::vector<int64_t>>("cats_int64s", {}));
    std::vector<int64_t> positions(strings.size());
    std::iota(positions.begin(), positions.end(), 0);
    return Tensor::vector(positions);
  }
  const Mapping& mapping(const Call& call) const { return call.type() == DType::String ? from_strings_ : to_strings_; }

  Mapping from_strings_, to_strings_;
};

class OneHotEncoder {
 public:
  explicit OneHotEncoder(const Node& node)
      : index_(one_list_of(node, {"cats_int64s", "cats_strings"})), allows_unknown_(node.attr<bool>("zeros")) {}

  void run(Call& call) const {
    const Tensor& x = call.input(0);
    const std::vector<int64_t> found = index_.find(categories(x));
    const int64_t count = index_.keys().size();
    Shape shape = x.shape();
    shape.push_back(count);
    Tensor y = Tensor::zeros(DType::Float32, shape);
    for (int64_t i = 0; i < x.size(); ++i) {
      if (found[i] != KeyIndex::kAbsent && !uncastable(x, i)) {
        y.data<float>()[i * count + found[i]] = 1;
      } else if (!allows_unknown_) {
        fail("the category {} is not in the list", format_element(x, i));
      }
    }
    call.set(0, std::move(y));
  }

  Rule error_rule(const Call& call, size_t /*output*/) const {
    const Lazy<EqualKeys> keys([this, &call] { return EqualKeys(index_, categories(call.input(0))); });
    return Rule::equal().stepping().unless([&call, keys, count = index_.keys().size()](int64_t element, double got) {
      if (got != 0 && got != 1) return Ruling::wrong();
      if (keys.get().any(element / count, [&](int64_t position) { return position == element % count; })) {
        return Ruling::unspecified(kRepeatedKey);
      }
      return uncastable(call.input(0), element / count)
                 ? Ruling::unspecified("a float that no integer can hold has no category")
                 : Ruling::wrong();
    });
  }

 private:
  static Tensor categories(const Tensor& x) { return is_float(x.declared()) ? x.narrowed().cast(DType::Int64) : x; }
  static bool uncastable(const Tensor& x, int64_t i) {
    if (x.dtype() == DType::Float32) return !(std::fabs(x.data<float>()[i]) < 0x1p63F);
    return x.dtype() == DType::Float64 && !(std::fabs(x.data<double>()[i]) < 0x1p63);
  }

  KeyIndex index_;
  bool allows_unknown_;
};

// Keys outside the vocabulary are passed over, as scikit-learn does.
class DictVectorizer {
 public:
  explicit DictVectorizer(const Node& node)
      : index_(one_list_of(node, {"int64_vocabulary", "string_vocabulary"})), slots_(index_.find(index_.keys())) {}

  static DType dispatch_type(const Call& call) { return call.value(0).map_values().declared(); }

  void run(Call& call) const {
    const Value& map = call.value(0);
    std::vector<int64_t> sources(slots_.size(), KeyIndex::kAbsent);
    if (map.map_keys().size() > 0) {
      const std::vector<int64_t> found = index_.find(map.map_keys());
      for (int64_t i = 0; i < std::ssize(found); ++i) {
        if (found[i] != KeyIndex::kAbsent) sources[found[i]] = i;
      }
      for (size_t i = 0; i < slots_.size(); ++i) sources[i] = sources[slots_[i]];
    }
    call.set(0, pick(map.map_values(), sources, {1, std::ssize(sources)}));
  }

  static Rule error_rule(const Call& call, size_t /*output*/) { return row_vector_rule(call); }

 private:
  KeyIndex index_;
  std::vector<int64_t> slots_;  // For each word of the vocabulary, its last occurrence.
};

class CastMap {
 public:
  explicit CastMap(const Node& node)
      : to_(kTypes[node.choice_index("cast_to", {"TO_FLOAT", "TO_STRING", "TO_INT64"})]),
        sparse_(node.choice<bool>("map_form", {"DENSE", "SPARSE"})),
        length_(node.attr<int64_t>("max_map")) {}

  DType dispatch_type(const Call& /*call*/) const { return to_; }

  void run(Call& call) const {
    const Tensor key_tensor = call.value(0).map_keys().as<int64_t>();
    const auto keys = key_tensor.span<int64_t>();
    Tensor positions(DType::Int64, {sparse_ ? length_ : std::ssize(keys)});
    const auto sources = positions.span<int64_t>();
    if (sparse_) {
      std::fill(sources.begin(), sources.end(), KeyIndex::kAbsent);
      for (int64_t i = 0; i < std::ssize(keys); ++i) {
        if (keys[i] < 0 || keys[i] >= length_) fail("the key {} does not fit max_map={}", keys[i], length_);
        sources[keys[i]] = i;
      }
    } else {
      std::iota(sources.begin(), sources.end(), 0);
      std::stable_sort(sources.begin(), sources.end(), [keys](int64_t a, int64_t b) { return keys[a] < keys[b]; });
    }
    const Tensor zero = to_ == DType::String ? Tensor::scalar<std::string>("0") : Tensor();
    call.set(0, pick(convert(call.value(0).map_values().narrowed()), sources, {1, positions.size()}, zero));
  }

  Rule error_rule(const Call& call, size_t /*output*/) const {
    if (to_ == DType::String && (sparse_ || call.value(0).map_values().dtype() != DType::String)) {
      return Rule::custom([this, &call](const Tensor& got) { return judge_text(call, got); });
    }
    return row_vector_rule(call);
  }

 private:
  static constexpr DType kTypes[] = {DType::Float32, DType::String, DType::Int64};

  Ruling judge_text(const Call& call, const Tensor& got) const {
    const Tensor& right = call.result(0);
    if (got.dtype() != DType::String || (got.shape() != right.shape() && got.shape() != Shape{right.size()})) {
      return Ruling::wrong();
    }
    const Tensor keys = call.value(0).map_keys().as<int64_t>();
    const bool numbers = call.value(0).map_values().dtype() != DType::String;
    for (int64_t k = 0; k < keys.size(); ++k) {
      const int64_t i = sparse_ ? keys.data<int64_t>()[k] : k;
      const std::string& text = got.data<std::string>()[i];
      const std::string& ours = right.data<std::string>()[i];
      if (text == ours) continue;
      char* end = nullptr;
      const double read = std::strtod(text.c_str(), &end);
      const double value = std::strtod(ours.c_str(), nullptr);
      // C prints six digits or six decimals by default.
      const bool close = is_value(read, value, DType::Float64) ||
                         (std::isfinite(value) && std::fabs(read - value) <= 5e-6 * std::fmax(std::fabs(value), 0.1));
      if (!numbers || end == text.c_str() || !close) return Ruling::wrong();
    }
    return Ruling::unspecified("how numbers and gaps are written as text is left open");
  }

  template <class T>
  static Tensor parse(const Tensor& texts) {
    std::vector<T> numbers;
    for (const std::string& text : texts.span<std::string>()) {
      const char* end = text.data() + text.size();
      const char* begin = text.data() + std::min(text.find_first_not_of(" +"), text.size());
      // An integer may have a fraction, which is dropped as that of a float would be.
      const auto [rest, error] = std::from_chars(begin, end, numbers.emplace_back());
      if (error != std::errc() || (rest != end && *rest != '.')) fail("'{}' is no {}", text, dtype_of<T>());
    }
    return Tensor::vector(numbers);
  }

  Tensor convert(const Tensor& values) const {
    if (values.dtype() == to_) return values;
    if (values.dtype() == DType::String) return to_ == DType::Int64 ? parse<int64_t>(values) : parse<float>(values);
    if (to_ != DType::String) return values.cast(to_);
    Tensor texts(DType::String, values.shape());
    for (int64_t i = 0; i < values.size(); ++i) texts.data<std::string>()[i] = format_element(values, i);
    return texts;
  }

  DType to_;
  bool sparse_;
  int64_t length_;
};

class ZipMap : public Lossless {
 public:
  explicit ZipMap(const Node& node) : keys_(class_labels(node, "classlabels_int64s")) {}

  void run(Call& call) const {
    const Tensor& x = call.input(0);
    const Table table(x);
    if (table.features != keys_.size()) fail("there are {} keys for the input {}", keys_.size(), x.shape());
    std::vector<Value> maps;
    maps.reserve(table.rows);
    for (int64_t r = 0; r < table.rows; ++r) maps.push_back(Value::map(keys_, x.view(r * keys_.size(), keys_.shape())));
    call.set(0, Value::sequence(std::move(maps)));
  }

 private:
  Tensor keys_;
};

struct ArrayFeatureExtractor : Moving {
  static void run(Call& call) {
    const Tensor& x = call.input(0);
    const auto positions = call.input<int64_t>(1).span<int64_t>();
    const int64_t length = x.dim(-1);
    for (const int64_t position : positions) {
      if (position < 0 || position >= length) fail("the index {} is outside the last axis of {}", position, x.shape());
    }
    Shape shape = x.rank() == 1 ? Shape{1, 0} : x.shape();
    shape.back() = std::ssize(positions);
    call.set(0, pick(x, positions, shape));
  }

  static Rule error_rule(const Call& call, size_t /*output*/) {
    return call.input(0).rank() == 1 ? row_vector_rule(call) : Rule::equal();
  }
};

}  // namespace
}  // namespace ml

void register_encoders(Registry& ops) {
  ops.add<ml::CategoryMapper>({kMlDomain, "LabelEncoder"}, {1, 1});
  ops.add<ml::LabelEncoder>({kMlDomain, "LabelEncoder"}, {2});
  ops.add<ml::CategoryMapper>({kMlDomain, "CategoryMapper"});
  ops.add<ml::OneHotEncoder>({kMlDomain, "OneHotEncoder"});
  ops.add<ml::DictVectorizer>({kMlDomain, "DictVectorizer"});
  ops.add<ml::CastMap>({kMlDomain, "CastMap"});
  ops.add<ml::ZipMap>({kMlDomain, "ZipMap"});
  ops.add<ml::ArrayFeatureExtractor>({kMlDomain, "ArrayFeatureExtractor"});
}

}  // namespace lockstep
