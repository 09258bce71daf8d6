#include "verify/inputs/sizes.h"

#include <algorithm>

namespace lockstep::inputs {
namespace {

using Kind = Symbol::Kind;

constexpr int64_t kLargestSize = 1 << 16;

const Type& innermost(const Type& type) { return type.element ? innermost(*type.element) : type; }

bool is_anonymous(const Dim& dim) { return dim.name.empty() || dim.name == "?" || dim.name == "None"; }

// "num-tokens" is a name, and "total-past" a difference only if the model has those.
std::vector<std::string> symbols_of(const std::string& name, const std::set<std::string>& plain) {
  const auto symbols = symbols_in(name);
  if (!symbols || symbols->empty()) return {name};
  const bool subtracts = name.find('-') != std::string::npos;
  const auto known = [&](const std::string& symbol) { return plain.contains(symbol); };
  return !subtracts || std::any_of(symbols->begin(), symbols->end(), known) ? *symbols : std::vector{name};
}

Kind kind_of(const std::string& name, const std::vector<Dim>& dims, size_t axis) {
  const auto is_batch = [](const Dim& dim) { return mentions(dim.name, {"batch"}); };
  if (mentions(name, {"batch"})) return Kind::Batch;
  if (mentions(name, {"seq", "time", "len", "step", "frame"})) return Kind::Length;
  if (axis == 0 && dims.size() > 1 && std::none_of(dims.begin(), dims.end(), is_batch)) return Kind::Batch;
  return mentions(name, {"head", "cache_dim", "hidden", "embed", "channel"}) ? Kind::Width : Kind::Length;
}

// The sizes that a failed node suggests: those that it saw, a width shared among its heads, and a cache with its new
// entries.
std::vector<int64_t> suggested(const Rehearsal& failure, const std::set<int64_t>& current) {
  constexpr size_t kMost = 24;
  std::vector<int64_t> numbers;
  const auto add = [&](int64_t number) {
    if (number > 1 && number <= kLargestSize && numbers.size() < kMost &&
        std::find(numbers.begin(), numbers.end(), number) == numbers.end())
      numbers.push_back(number);
  };
  const auto counts = [](int64_t number) { return number > 0 && number <= kLargestSize; };
  for (const Shape& shape : failure.shapes) std::for_each(shape.begin(), shape.end(), add);
  for (const Shape& shape : failure.shapes) {
    for (const int64_t heads : shape.empty() ? std::vector<int64_t>() : failure.settings) {
      if (counts(heads) && shape.back() % heads == 0) add(shape.back() / heads);
      for (const int64_t key_heads : failure.settings) {
        if (counts(heads) && counts(key_heads) && shape.back() % (heads + 2 * key_heads) == 0)
          add(shape.back() / (heads + 2 * key_heads));
      }
    }
  }
  std::for_each(failure.settings.begin(), failure.settings.end(), add);
  for (const int64_t a : current) {
    for (const int64_t b : current) add(a < b ? a + b : 0);
  }
  return numbers;
}

}  // namespace

std::string name_of_size(const ValueInfo& input, size_t axis) {
  const auto& dims = innermost(input.type).shape;
  return dims && !is_anonymous((*dims)[axis]) ? (*dims)[axis].name : fmt::format("{}[{}]", input.name, axis);
}

OpenSizes::OpenSizes(const std::vector<ValueInfo>& inputs, const std::map<std::string, Hints>& hints,
                     const States& states, const std::map<std::string, Shape>& shapes, int64_t head_size)
    : shapes_(shapes), head_size_(head_size) {
  std::set<std::string> plain;
  for (const ValueInfo& input : inputs) {
    for (const Dim& dim : innermost(input.type).shape.value_or(std::vector<Dim>())) plain.insert(dim.name);
  }
  for (const ValueInfo& input : inputs) declare(input, hints.at(input.name), states, plain);
  for (const ValueInfo& input : inputs) {
    const auto shape = shapes.find(input.name);
    if (shape == shapes.end() || !input.type.shape) continue;
    const std::vector<Dim>& dims = *input.type.shape;
    const auto fits = [](const Dim& dim, int64_t size) { return dim.size < 0 || dim.size == size; };
    if (!std::equal(dims.begin(), dims.end(), shape->second.begin(), shape->second.end(), fits))
      fail("the input '{}' cannot have the shape {}; the model expects {}", input.name, shape->second,
           describe(input.type));
    for (size_t axis = 0; axis < dims.size(); ++axis) {
      if (dims[axis].size < 0) pinned_[dims_[input.name][axis].name] = shape->second[axis];
    }
  }
  for (const auto& [input, shape] : shapes) pin(input, shape);
  std::erase_if(symbols_, [&](const Symbol& symbol) {
    return pinned_.contains(symbol.name) ||
           std::all_of(symbol.inputs.begin(), symbol.inputs.end(), [&](const auto& name) { return is_pinned(name); });
  });
  // A mask that is pinned, or fixed in the model, leaves to the cache what the new tokens do not take.
  for (const auto& [input, shape] : shapes) {
    if (!states.masks_the_past(input) || !is_pinned(states.tokens()) || shape.size() != 2) continue;
    for (const Symbol& symbol : symbols_) {
      if (symbol.kind == Kind::Past)
        pinned_[symbol.name] = std::max<int64_t>(0, shape[1] - shapes.at(states.tokens())[1]);
    }
    std::erase_if(symbols_, [](const Symbol& symbol) { return symbol.kind == Kind::Past; });
  }
}

void OpenSizes::declare(const ValueInfo& input, const Hints& hints, const States& states,
                        const std::set<std::string>& plain) {
  constexpr int64_t kMostColumns = 256;
  const Type& type = innermost(input.type);
  std::vector<Dim>& dims = dims_[input.name] = type.shape.value_or(std::vector<Dim>(hints.channels ? 4 : 2));
  const StatePair* state = states.find(input.name);
  size_t lengths = 0;
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    Dim& dim = dims[axis];
    if (dim.size >= 0) continue;
    const bool anonymous = is_anonymous(dim);
    dim.name = name_of_size(input, axis);
    const auto hinted = axis == 1 && hints.channels ? hints.channels
                        : axis + 1 == dims.size()   ? hints.features
                                                    : std::nullopt;
    if (hinted) pinned_.emplace(dim.name, *hinted);
    if (hinted || (states.masks_the_past(input.name) && states.has_cache() && axis == 1)) continue;
    for (const std::string& name : anonymous ? std::vector{dim.name} : symbols_of(dim.name, plain)) {
      const Kind kind =
          state != nullptr && state->axis == axis ? Kind::Past : kind_of(anonymous ? "" : name, dims, axis);
      lengths += kind == Kind::Length ? 1 : 0;
      auto symbol = std::find_if(symbols_.begin(), symbols_.end(), [&](const Symbol& s) { return s.name == name; });
      if (symbol == symbols_.end()) {
        // Sizes without names are most often equal where they lie alike.
        const std::string place = anonymous ? fmt::format("{} of {}", axis, dims.size()) : name;
        const size_t number = std::find(places_.begin(), places_.end(), place) - places_.begin();
        if (number == places_.size() && kind == Kind::Length) places_.push_back(place);
        symbol = symbols_.insert(symbol, {name, kind, number});
      }
      symbol->inputs.insert(input.name);
    }
  }
  most_lengths_ = std::max(most_lengths_, lengths);
  has_images_ |= dims.size() == 4 && lengths == 2 && state == nullptr;
  is_table_ &= type.shape && dims.size() <= 2 &&
               (dims.size() < 2 || (dims.back().size >= 0 && dims.back().size <= kMostColumns));
}

bool OpenSizes::has_head_size(const Symbol& symbol) const {
  return head_size_ > 0 && symbol.kind == Kind::Width && mentions(symbol.name, {"head_size", "head_dim", "cache_dim"});
}

// Solves a pinned expression for its last free symbol. The others get the least that they can have.
void OpenSizes::pin(const std::string& input, const Shape& shape) {
  const std::vector<Dim>& dims = dims_.at(input);
  for (size_t axis = 0; axis < std::min(dims.size(), shape.size()); ++axis) {
    std::vector<std::string> free = symbols_in(dims[axis].name).value_or(std::vector<std::string>());
    std::erase_if(free, [&](const std::string& name) { return pinned_.contains(name); });
    if (dims[axis].size >= 0 || free.empty()) continue;
    Assignment sizes = pinned_;
    sizes.erase(dims[axis].name);
    for (const std::string& name : free) sizes[name] = mentions(name, {"past"}) ? 0 : 1;
    int64_t& last = sizes[free.back()];
    while (last <= kLargestSize && size_named(dims[axis].name, sizes) != shape[axis]) ++last;
    if (last <= kLargestSize) pinned_.insert(sizes.begin(), sizes.end());
  }
}

Shape OpenSizes::shape_of(const std::string& input, const Assignment& sizes) const {
  if (const auto pinned = shapes_.find(input); pinned != shapes_.end()) return pinned->second;
  Shape shape;
  for (const Dim& dim : dims_.at(input)) {
    // The length of a decoder's mask is no symbol: its maker sets it.
    shape.push_back(dim.size >= 0 ? dim.size : size_named(dim.name, sizes).value_or(1));
  }
  return shape;
}

Assignment OpenSizes::odd(int64_t batch, int64_t longest, int64_t round) const {
  // Past a vector of 32 and a tail, and for an image past two cells after five strides of 2.
  std::vector<int64_t> lengths{37, 29, 19, 13, 11, 7, 5};
  const int64_t most = std::min<int64_t>(longest, most_lengths_ > 2 ? 13 : most_lengths_ == 2 ? 19 : 37);
  std::erase_if(lengths, [&](int64_t length) { return length > std::max<int64_t>(most, 5); });
  if (has_images_ && most_lengths_ == 2) lengths.insert(lengths.begin(), {67, 75});
  Assignment sizes = equal(batch, 1);
  for (const Symbol& symbol : symbols_) {
    if (symbol.kind == Kind::Length) sizes[symbol.name] = lengths[symbol.place % lengths.size()] + 2 * (round % 8);
    if (symbol.kind == Kind::Width && !has_head_size(symbol)) sizes[symbol.name] = 17;
  }
  return sizes;
}

Assignment OpenSizes::equal(int64_t batch, int64_t length) const {
  Assignment sizes = pinned_;
  for (const Symbol& symbol : symbols_) {
    sizes[symbol.name] = symbol.kind == Kind::Batch ? batch : symbol.kind == Kind::Past ? 0 : length;
    if (has_head_size(symbol)) sizes[symbol.name] = head_size_;
  }
  return sizes;
}

Assignment OpenSizes::with(Assignment sizes, Kind kind, int64_t size) const {
  for (const Symbol& symbol : symbols_) {
    if (symbol.kind == kind) sizes[symbol.name] = size;
  }
  return sizes;
}

void OpenSizes::learn(const Assignment& sizes) {
  const auto batch = std::ranges::find(symbols_, Kind::Batch, &Symbol::kind);
  const int64_t rows = batch != symbols_.end() ? sizes.at(batch->name) : 1;
  for (Symbol& symbol : symbols_) {
    if (rows > 1 && symbol.kind == Kind::Length && sizes.at(symbol.name) == rows) symbol.kind = Kind::Batch;
  }
}

std::vector<Assignment> OpenSizes::customary() const {
  std::vector<Assignment> all;
  if (is_table_) all.push_back(equal(16, 16));
  for (const int64_t size :
       {has_images_ ? 64 : 32, 8, 128, 224, 256, 512, 3, 1, 28, 299, 384, 640, 1024, 4096, 16000}) {
    if (most_lengths_ > 1 && size > 1024) break;
    all.push_back(equal(1, size));
    // Only the last axis is a length, and the others count as the batch.
    Assignment last = equal(1, 1);
    for (const auto& [input, dims] : dims_) {
      if (!dims.empty() && last.contains(dims.back().name) && !pinned_.contains(dims.back().name))
        last[dims.back().name] = size;
    }
    all.push_back(std::move(last));
    if (size <= 32) all.push_back(with(equal(size, size), Kind::Past, size));
  }
  return all;
}

Assignment OpenSizes::replaced(Assignment sizes, Kind kind, int64_t from, int64_t to) const {
  for (const Symbol& symbol : symbols_) {
    if (symbol.kind == kind && sizes[symbol.name] == from) sizes[symbol.name] = to;
  }
  return sizes;
}

Assignment OpenSizes::aligned(Assignment sizes, const Shape& from, const Shape& to) const {
  const Assignment before = sizes;
  for (size_t back = 1; back <= std::min(from.size(), to.size()); ++back) {
    for (const Symbol& symbol : symbols_) {
      if (before.at(symbol.name) == from[from.size() - back] && to[to.size() - back] > 1 && symbol.kind != Kind::Past)
        sizes[symbol.name] = to[to.size() - back];
    }
  }
  return sizes;
}

// Sizes that differ stay apart.
Assignment OpenSizes::in_multiples(Assignment sizes, int64_t factor) const {
  std::map<int64_t, int64_t> rounded;
  for (const Symbol& symbol : symbols_) {
    if (symbol.kind == Kind::Length) rounded[sizes[symbol.name]] = 0;
  }
  int64_t last = 0;
  for (auto& [size, multiple] : rounded)
    last = multiple = std::max((size + factor - 1) / factor * factor, last + factor);
  for (const Symbol& symbol : symbols_) {
    if (symbol.kind == Kind::Length) sizes[symbol.name] = rounded[sizes[symbol.name]];
  }
  return sizes;
}

Assignment OpenSizes::grown(Assignment sizes, int64_t factor, int64_t more) const {
  for (const Symbol& symbol : symbols_) {
    if (symbol.kind == Kind::Length) sizes[symbol.name] = std::min(sizes[symbol.name] * factor + more, kLargestSize);
  }
  return sizes;
}

std::vector<Assignment> OpenSizes::repairs(const Assignment& sizes, const Rehearsal& failure, bool grow) const {
  std::vector<Assignment> all;
  const auto add = [&](Assignment changed) {
    if (changed != sizes && std::find(all.begin(), all.end(), changed) == all.end()) all.push_back(std::move(changed));
  };
  const auto add_growth = [&] {
    for (const int64_t factor : {2, 4, 8, 16}) add(grown(sizes, factor, grow ? 0 : 1));
  };
  if (grow) {
    add(grown(sizes, 1, 1));
    add_growth();
  }
  std::set<int64_t> current;
  for (const Symbol& symbol : symbols_) current.insert(sizes.at(symbol.name));
  // Symbols that must be equal come first. A size that the model has computed may only show that they need a multiple.
  const auto align = [&](bool with_symbols) {
    constexpr size_t kMostAligned = 3;  // The first inputs of a node are its data.
    const auto shapes = std::span(failure.shapes).first(std::min(failure.shapes.size(), kMostAligned));
    for (auto from = shapes.rbegin(); from != shapes.rend(); ++from) {
      for (const Shape& to : shapes) {
        const Assignment changed = from->size() == to.size() ? aligned(sizes, *from, to) : sizes;
        const auto is_known = [&](const Symbol& symbol) { return current.contains(changed.at(symbol.name)); };
        if (std::ranges::all_of(symbols_, is_known) == with_symbols) add(changed);
      }
    }
  };
  align(true);
  add(with(sizes, Kind::Batch, 1));

  std::set<int64_t> seen(failure.settings.begin(), failure.settings.end());
  for (const Shape& shape : failure.shapes) seen.insert(shape.begin(), shape.end());
  const std::vector<int64_t> numbers = suggested(failure, current);
  const auto substitute = [&](Kind kind, bool alone) {
    for (auto symbol = symbols_.rbegin(); symbol != symbols_.rend(); ++symbol) {
      const int64_t size = sizes.at(symbol->name);
      for (const int64_t number : symbol->kind == kind && seen.contains(size) ? numbers : std::vector<int64_t>()) {
        Assignment changed = alone ? sizes : replaced(sizes, kind, size, number);
        changed[symbol->name] = number;
        add(std::move(changed));
      }
    }
  };
  substitute(Kind::Width, false);
  const auto round_up = [&] {
    for (const int64_t factor : {2, 4, 8, 16, 32, 64, 128}) add(in_multiples(sizes, factor));
  };
  if (has_images_) round_up();
  substitute(Kind::Length, false);
  round_up();
  align(false);
  add_growth();
  substitute(Kind::Batch, false);
  for (const int64_t factor : numbers) add(factor <= 512 ? in_multiples(sizes, factor) : sizes);
  add(with(sizes, Kind::Past, 1));
  constexpr size_t kMostApart = 8;  // Of more symbols, such as those of a cache's layers, none differs alone.
  for (const Kind kind : {Kind::Width, Kind::Length, Kind::Batch}) substitute(kind, symbols_.size() <= kMostApart);
  for (const Symbol& symbol : symbols_) add(replaced(sizes, symbol.kind, sizes.at(symbol.name), 1));
  return all;
}

}  // namespace lockstep::inputs
