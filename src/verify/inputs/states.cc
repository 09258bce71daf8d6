#include "verify/inputs/states.h"

#include <algorithm>
#include <cctype>
#include <numeric>

#include "verify/inputs/hints.h"

namespace lockstep {
namespace {

using inputs::mentions;

// What is left of a name without the words that tell a state's way in from its way out: "0 key" of
// "past_key_values.0.key" and of "present.0.key", "state" of "stateN", "h" of "h0" and of "hn".
std::string stem_of(const std::string& name) {
  static const std::set<std::string> kDirections = {"past", "present", "in",   "out",      "input",   "output", "new",
                                                    "old",  "next",    "prev", "previous", "updated", "initial"};
  std::string text;
  for (const unsigned char c : name) text += std::isalnum(c) != 0 ? static_cast<char>(std::tolower(c)) : ' ';
  if (const size_t at = text.find("key values"); at != std::string::npos) text.erase(at, sizeof("key values") - 1);
  std::string stem;
  for (size_t begin = 0, end = 0; begin < text.size(); begin = end + 1) {
    end = std::min(text.find(' ', begin), text.size());
    std::string word = text.substr(begin, end - begin);
    if (word == "staten" || word == "hn" || word == "cn" || word == "h0" || word == "c0") word.pop_back();
    if (!word.empty() && !kDirections.contains(word)) stem += word + ' ';
  }
  return stem;
}

bool may_feed(const Type& output, const Type& input) {
  if (input.kind != Type::Kind::Tensor || output.dtype != input.dtype) return false;
  const auto fits = [](const Dim& a, const Dim& b) { return a.size < 0 || b.size < 0 || a.size == b.size; };
  return !input.shape || !output.shape ||
         std::equal(input.shape->begin(), input.shape->end(), output.shape->begin(), output.shape->end(), fits);
}

bool same_type(const Type& a, const Type& b) {
  const auto same = [](const Dim& x, const Dim& y) { return x.size == y.size; };
  return may_feed(a, b) && a.shape && b.shape && std::equal(a.shape->begin(), a.shape->end(), b.shape->begin(), same);
}

std::optional<size_t> growing_axis(const ValueInfo& input, const ValueInfo& output) {
  // What a decoder has made of the encoder's states is computed once.
  if (!input.type.shape || mentions(input.name, {"encoder", "cross"})) return std::nullopt;
  const std::vector<Dim>& dims = *input.type.shape;
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    if (dims[axis].size < 0 && mentions(dims[axis].name, {"past"})) return axis;
  }
  const bool keys = mentions(input.name, {"past", "cache"}) && !mentions(input.name, {"conv", "state"});
  for (size_t axis = 1; keys && axis < dims.size(); ++axis) {
    const bool renamed = !output.type.shape || dims[axis].name.empty() ||
                         (axis < output.type.shape->size() && (*output.type.shape)[axis].name != dims[axis].name);
    if (dims[axis].size < 0 && renamed && !mentions(dims[axis].name, {"batch"})) return axis;
  }
  return std::nullopt;
}

size_t rank_of(const ValueInfo& info) { return info.type.shape ? info.type.shape->size() : 0; }

const ValueInfo* find_named(const std::vector<ValueInfo>& infos, const std::string& name) {
  const auto found = std::find_if(infos.begin(), infos.end(), [&](const ValueInfo& info) { return info.name == name; });
  return found != infos.end() ? &*found : nullptr;
}

// In the shape, with elements drawn from the tensor's own.
Tensor resampled(const Tensor& tensor, const Shape& shape, Random& random) {
  if (tensor.size() == 0) return tensor;
  Tensor result = tensor.like(shape);
  for (int64_t i = 0; i < result.size(); ++i) copy_elements(tensor, random.below(tensor.size()), result, i, 1);
  return result;
}

}  // namespace

States::States(const Model& model, const std::map<std::string, std::string>& named, const DecoderNames& names)
    : graph_(model.graph), inputs_(required_inputs(model.graph)) {
  for (const auto& [input, output] : named) {
    const ValueInfo* to = find_named(inputs_, input);
    const ValueInfo* from = find_named(graph_.outputs, output);
    if (to == nullptr) fail("a state is given for '{}', which is no input of the model", input);
    if (from == nullptr) fail("the state of '{}' is to come from '{}', which is no output of the model", input, output);
    if (!may_feed(from->type, to->type)) {
      fail("the output '{}' is {}, and cannot be the state of '{}', which is {}", output, describe(from->type), input,
           describe(to->type));
    }
    add(*to, *from);
  }
  for (const auto& [input, output] : names.states) {
    const ValueInfo* to = find_named(inputs_, input);
    const ValueInfo* from = find_named(graph_.outputs, output);
    if (to != nullptr && from != nullptr && may_feed(from->type, to->type) && is_free(*to, *from)) add(*to, *from);
  }
  pair_by_name();
  const bool has_named_state = !pairs_.empty();
  pair_by_shape();
  find_roles(names);
  has_cache_ = (has_named_state && !tokens_.empty()) ||
               std::any_of(pairs_.begin(), pairs_.end(), [](const StatePair& pair) { return pair.axis; });
  // A decoder that only starts a cache, for another model to go on with, chooses a token too.
  const auto is_cache = [](const ValueInfo& output) { return mentions(output.name, {"present"}); };
  if (!has_cache_ && std::none_of(graph_.outputs.begin(), graph_.outputs.end(), is_cache)) logits_.clear();
  read_nodes();
}

// A name that a configuration gives prevails over the customary ones.
void States::find_roles(const DecoderNames& names) {
  for (const ValueInfo& input : inputs_) {
    const bool ids = is_integer(input.type.dtype) && rank_of(input) == 2 &&
                     (input.name == names.tokens || mentions(input.name, {"input_ids", "tokens", "token_ids"}));
    const bool embeddings = rank_of(input) == 3 && mentions(input.name, {"inputs_embeds"});
    if ((ids || embeddings) && (tokens_.empty() || input.name == names.tokens || mentions(input.name, {"decoder"})))
      tokens_ = input.name;
  }
  for (const ValueInfo& input : inputs_) {
    const bool customary = mentions(input.name, {"mask"}) && !mentions(input.name, {"encoder"}) &&
                           mentions(input.name, {"decoder"}) == mentions(tokens_, {"decoder"});
    if (!tokens_.empty() && rank_of(input) == 2 && (input.name == names.mask || (customary && mask_.empty())))
      mask_ = input.name;
  }
  for (const ValueInfo& output : graph_.outputs) {
    const bool customary = logits_.empty() && mentions(output.name, {"logit"});
    if (is_float(output.type.dtype) && (customary || output.name == names.logits)) logits_ = output.name;
  }
  positions_ = names.positions;
}

void States::read_nodes() {
  if (!has_cache_) return;
  std::set<std::string> masks{mask_};
  bool counts = false, reads = false;
  for_each_node(graph_, [&](const Node& node) {
    const auto whole_number = [&](const char* name) {
      const Attribute* attribute = node.find(name);
      return attribute != nullptr && attribute->ints.size() == 1 ? attribute->ints[0] : 0;
    };
    const int64_t window = whole_number("local_window_size");
    window_ = std::max(window_, window);
    if (window > 0 && whole_number("sliding_window_cache") != 0) {
      for (StatePair& pair : pairs_) {
        if (pair.axis && std::ranges::count(node.inputs, pair.input) > 0) pair.window = window;
      }
    }
    const auto is_mask = [&](const std::string& name) { return !name.empty() && masks.contains(name); };
    if (std::ranges::none_of(node.inputs, is_mask) || node.op_type == "Shape") return;
    if (node.op_type == "Cast") return masks.insert(node.outputs.begin(), node.outputs.end());
    (node.op_type == "ReduceSum" ? counts : reads) = true;
  });
  counts_its_mask_ = counts && !reads;
}

bool States::slides() const {
  return std::ranges::any_of(pairs_, [](const StatePair& pair) { return pair.window > 0; });
}

bool States::takes_padding() const {
  const auto keeps_rows_apart = [](const StatePair& p) { return p.axis || mentions(p.input, {"encoder", "cross"}); };
  return !has_cache_ || (!slides() && std::ranges::all_of(pairs_, keeps_rows_apart));
}

bool States::is_positions(const std::string& input) const {
  return input == positions_ || mentions(input, {"position", "input_pos"});
}

const StatePair* States::find(const std::string& input) const {
  const auto found = std::find_if(pairs_.begin(), pairs_.end(), [&](const StatePair& p) { return p.input == input; });
  return found != pairs_.end() ? &*found : nullptr;
}

void States::add(const ValueInfo& input, const ValueInfo& output) {
  pairs_.push_back({input.name, output.name, growing_axis(input, output)});
}

bool States::is_free(const ValueInfo& input, const ValueInfo& output) const {
  return input.name != output.name && std::none_of(pairs_.begin(), pairs_.end(), [&](const StatePair& p) {
           return p.input == input.name || p.output == output.name;
         });
}

// A model with state has data too, which comes first in and first out.
void States::pair_by_name() {
  if (inputs_.size() < 2) return;
  std::multimap<std::string, const ValueInfo*> outputs;
  for (const ValueInfo& output : graph_.outputs) outputs.emplace(stem_of(output.name), &output);
  for (const ValueInfo& input : inputs_) {
    const std::string stem = stem_of(input.name);
    // An encoder may pass its mask on, for its decoder.
    if (outputs.count(stem) != 1 || mentions(input.name, {"attention_mask", "_ids"})) continue;
    const ValueInfo& output = *outputs.find(stem)->second;
    const bool telling = mentions(input.name, {"past", "cache", "state"}) ||
                         (&input != inputs_.data() && stem.find_first_not_of("0123456789 ") != std::string::npos);
    if (telling && may_feed(output.type, input.type) && is_free(input, output)) add(input, output);
  }
}

// Those of one type are paired in their order, if there are as many on each side.
void States::pair_by_shape() {
  for (size_t i = 1; i < inputs_.size(); ++i) {
    const ValueInfo& input = inputs_[i];
    if (!is_float(input.type.dtype) || rank_of(input) < 2 || find(input.name) != nullptr ||
        same_type(input.type, inputs_[0].type) || mentions(input.name, {"mask", "encoder", "cross"}))
      continue;
    std::vector<const ValueInfo*> outputs;
    for (size_t k = 1; k < graph_.outputs.size(); ++k) {
      if (same_type(graph_.outputs[k].type, input.type) && is_free(input, graph_.outputs[k]))
        outputs.push_back(&graph_.outputs[k]);
    }
    const auto waits = [&](const ValueInfo& other) {
      return same_type(other.type, input.type) && find(other.name) == nullptr;
    };
    if (std::count_if(inputs_.begin(), inputs_.end(), waits) == std::ssize(outputs)) add(input, *outputs[0]);
  }
}

int64_t States::fixed_size(const std::string& input, size_t axis) const {
  const ValueInfo& info = *find_named(inputs_, input);
  return axis < rank_of(info) ? (*info.type.shape)[axis].size : -1;
}

int64_t States::count_new(const Feeds& feeds) const { return tokens_.empty() ? 1 : feeds.at(tokens_).tensor().dim(1); }

int64_t States::count_cached(const Feeds& feeds) const {
  // A cache with room to spare holds what its mask says.
  if (!mask_.empty() && feeds.contains(mask_) && fixed_size(mask_, 1) < 0)
    return std::max<int64_t>(0, feeds.at(mask_).tensor().dim(1) - count_new(feeds));
  for (const StatePair& pair : pairs_) {
    if (pair.axis && pair.window == 0) return feeds.at(pair.input).tensor().dim(static_cast<int64_t>(*pair.axis));
  }
  return 0;
}

// A mask of a fixed length lies over a cache of that length, which fills from the left, or else over a shorter one and
// the new tokens after it.
bool States::mask_starts_at_left() const {
  return std::any_of(pairs_.begin(), pairs_.end(),
                     [&](const StatePair& pair) { return fixed_size(pair.input, 2) == fixed_size(mask_, 1); });
}

Tensor States::fitted_mask(const Tensor& mask) const {
  const int64_t length = fixed_size(mask_, 1);
  const int64_t used = mask.dim(1);
  if (length < 0 || length == used) return mask;
  if (used > length) fail("the mask '{}' has room for only {} tokens", mask_, length);
  Tensor fitted = Tensor::zeros(mask.dtype(), {mask.dim(0), length});
  const int64_t start = mask_starts_at_left() ? 0 : length - used;
  for (int64_t row = 0; row < mask.dim(0); ++row) copy_elements(mask, row * used, fitted, row * length + start, used);
  return fitted;
}

Tensor States::next_mask(const Tensor& before, int64_t past, int64_t count) const {
  const Tensor old = before.as<double>();
  const int64_t length = old.dim(1);
  if (past > length) fail("the mask '{}' is shorter than the {} tokens so far", mask_, past);
  const int64_t start = fixed_size(mask_, 1) < 0 || mask_starts_at_left() ? 0 : length - past;
  Tensor mask(DType::Float64, {old.dim(0), past + count});
  std::fill_n(mask.data<double>(), mask.size(), 1.0);
  for (int64_t row = 0; row < old.dim(0); ++row)
    copy_elements(old, row * length + start, mask, row * (past + count), past);
  return fitted_mask(mask.cast(before.declared()));
}

// Padding takes no position.
Tensor States::positions(const Tensor& like, const Feeds& feeds, int64_t past) const {
  Tensor result(DType::Int64, like.shape());
  const int64_t count = like.rank() > 0 ? like.dim(-1) : 1;
  const Tensor mask = like.rank() > 1 && feeds.contains(mask_) ? feeds.at(mask_).tensor().as<double>() : Tensor();
  const bool counts = mask && mask.shape() == Shape{like.dim(-2), past + count};
  for (int64_t i = 0; i < result.size(); ++i) {
    int64_t position = past + i % count;
    if (counts) {
      const double* row = mask.data<double>() + i / count % mask.dim(0) * mask.dim(1);
      position = std::count_if(row, row + position, [](double kept) { return kept != 0; });
    }
    result.data<int64_t>()[i] = position;
  }
  return result.cast(like.declared());
}

std::set<std::string> States::set_counters(Feeds& feeds, int64_t past, const Feeds& keep) const {
  std::set<std::string> names;
  for (const ValueInfo& input : tokens_.empty() ? std::vector<ValueInfo>() : inputs_) {
    const DType type = input.type.dtype;
    if (keep.contains(input.name) || input.type.kind != Type::Kind::Tensor ||
        (!is_integer(type) && type != DType::Bool))
      continue;
    Tensor& value = feeds.at(input.name).tensor();
    const auto fill = [&](int64_t number) {
      value = Tensor::vector(std::vector<int64_t>(value.size(), number)).reshaped(value.shape()).cast(type);
      names.insert(input.name);
    };
    const int64_t total = past + count_new(feeds);
    if (is_positions(input.name)) {
      value = positions(value, feeds, past);
      names.insert(input.name);
    } else if (!has_cache_) {
      continue;
    } else if (mentions(input.name, {"use_cache"})) {
      fill(past > 0 ? 1 : 0);
    } else if (mentions(input.name, {"seqlens_k"})) {
      fill(total - 1);
    } else if (mentions(input.name, {"len"}) && mentions(input.name, {"past", "total"})) {
      fill(mentions(input.name, {"past"}) ? past : total);
    }
  }
  return names;
}

const Value& States::output(const std::vector<Value>& outputs, const std::string& name) const {
  return outputs.at(find_named(graph_.outputs, name) - graph_.outputs.data());
}

// How many of a row's new tokens are padding that follows its last real one.
int64_t States::padding_after(const Feeds& feeds, int64_t row, int64_t past) const {
  if (!feeds.contains(mask_)) return 0;
  const Tensor mask = feeds.at(mask_).tensor().as<double>();
  const int64_t count = count_new(feeds);
  const int64_t end = fixed_size(mask_, 1) >= 0 && mask_starts_at_left() ? past + count : mask.dim(1);
  if (row >= mask.dim(0) || end > mask.dim(1) || end < count) return 0;
  int64_t padding = 0;
  while (padding + 1 < count && mask.data<double>()[row * mask.dim(1) + end - 1 - padding] == 0) ++padding;
  return padding;
}

Tensor States::next_tokens(const Feeds& feeds, int64_t past, const std::vector<Value>& outputs, int64_t count,
                           Random& random) const {
  const Tensor& before = feeds.at(tokens_).tensor();
  Shape shape = before.shape();
  shape[1] = count;
  if (is_float(before.declared()) || logits_.empty()) return resampled(before, shape, random);
  Tensor tokens = resampled(before, shape, random).as<int64_t>();
  const Tensor& logits = output(outputs, logits_).tensor();
  const int64_t rows = before.dim(0);
  if (logits.rank() < 2 || logits.dim(0) != rows || logits.size() == 0 || tokens.size() == 0)
    fail("the output '{}' is {}, and has no scores for each of {} rows", logits_, describe(logits), rows);
  for (int64_t row = 0, words = logits.dim(-1); row < rows; ++row) {
    const int64_t scored = logits.size() / rows / words;  // A model may score only the last token.
    const int64_t padding = scored == before.dim(1) ? padding_after(feeds, row, past) : 0;
    const Tensor last = logits.view(((row + 1) * scored - 1 - padding) * words, {words}).as<double>();
    const double* scores = last.data<double>();
    tokens.data<int64_t>()[row * count] = std::max_element(scores, scores + words) - scores;
  }
  return tokens.narrowed();
}

Feeds States::next(const Feeds& feeds, const std::vector<Value>& outputs, int64_t past, int64_t count,
                   Random& random) const {
  Feeds result = feeds;
  for (const StatePair& pair : pairs_) {
    // A merged decoder gives the encoder's part of the cache once, and then empty tensors in its place.
    const Tensor& state = output(outputs, pair.output).tensor();
    if (state.size() > 0) result[pair.input] = state.narrowed();
  }
  if (tokens_.empty()) {
    for (auto& [name, value] : result) {
      const bool data = value.is_tensor() && is_float(value.tensor().declared()) && !mentions(name, {"mask"});
      if (data && find(name) == nullptr && find_named(inputs_, name) != nullptr)
        value = resampled(value.tensor(), value.tensor().shape(), random);
    }
    return result;
  }
  if (fixed_size(tokens_, 1) >= 0) count = fixed_size(tokens_, 1);
  result[tokens_] = next_tokens(feeds, past, outputs, count, random);
  past += count_new(feeds);
  if (!mask_.empty()) result[mask_] = next_mask(feeds.at(mask_).tensor(), past, count);
  for (const ValueInfo& input : inputs_) {
    const size_t rank = rank_of(input);
    if (!is_integer(input.type.dtype) || rank == 0 || fixed_size(input.name, rank - 1) >= 0 ||
        !(is_positions(input.name) || mentions(input.name, {"token_type"})))
      continue;
    Shape shape = feeds.at(input.name).tensor().shape();
    shape.back() = count;
    result[input.name] = Tensor::zeros(input.type.dtype, shape);
  }
  set_counters(result, past);
  return result;
}

Feeds States::taken_over(const States& before, const Feeds& feeds, const std::vector<Value>& outputs,
                         Random& random) const {
  const bool continues = !before.logits_.empty() && !before.tokens_.empty() && !tokens_.empty();
  Feeds result;
  for (const ValueInfo& input : inputs_) {
    const std::string stem = stem_of(input.name);
    const bool is_encoders = mentions(input.name, {"encoder"});
    const bool is_encoded = !continues && mentions(input.name, {"encoder_hidden", "encoder_out"});
    const auto source = std::ranges::find_if(before.graph_.outputs, [&](const ValueInfo& output) {
      return (is_encoded || stem_of(output.name) == stem) && may_feed(output.type, input.type);
    });
    if (source != before.graph_.outputs.end()) {
      result[input.name] = before.output(outputs, source->name).narrowed();
    } else if (is_encoders && feeds.contains(input.name)) {
      result[input.name] = feeds.at(input.name);
    } else if (is_encoders && !continues && mentions(input.name, {"mask"}) && feeds.contains(before.mask_)) {
      result[input.name] = feeds.at(before.mask_).tensor().cast(input.type.dtype);
    }
  }
  if (!continues) return result;
  const auto type_of = [&](const std::string& input) { return find_named(inputs_, input)->type.dtype; };
  result[tokens_] = before.next_tokens(feeds, 0, outputs, 1, random).cast(type_of(tokens_));
  if (!mask_.empty() && feeds.contains(before.mask_))
    result[mask_] = next_mask(feeds.at(before.mask_).tensor(), before.count_new(feeds), 1).cast(type_of(mask_));
  return result;
}

}  // namespace lockstep
