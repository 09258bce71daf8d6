#include "verify/generate.h"

#include <algorithm>
#include <cctype>
#include <set>

#include "core/limits.h"
#include "verify/compare.h"

namespace lockstep {
namespace {

// One damaged size in a model's declared input would otherwise take minutes and most of the machine: each try draws two
// sets in float64, casts them and runs the model on both.
void check_generated_size(const Shape& shape) {
  constexpr int64_t kAlwaysAllowed = int64_t{1} << 25;
  const int64_t most = std::max(limits().max_tensor_size / 64, kAlwaysAllowed);
  if (shape.product() <= most) return;
  exceed(Limit::TensorSize, fmt::format("an input of the shape {} has more than {} elements to generate", shape, most));
}

// What the nodes that read an input tell of it.
struct Hints {
  std::optional<int64_t> table_rows;  // It indexes a table of so many.
  std::optional<double> compared_to;  // It is tested for equality with this.
  std::optional<int64_t> channels;    // Its size along axis 1.
  std::optional<int64_t> features;    // Its size along the last axis.
};

class Readers {
 public:
  explicit Readers(const Model& model) {
    for (const Initializer& weight : model.graph.initializers) constants_[weight.name] = weight.tensor;
    for_each_node(model.graph, [&](const Node& node) {
      for (const std::string& name : node.inputs) readers_[name].push_back(&node);
      for (const Attribute& attribute : node.attributes) {
        if (node.op_type == "Constant" && !attribute.tensors.empty() && node.has_output(0))
          constants_[node.outputs[0]] = attribute.tensors[0];
        for (const auto& graph : attribute.graphs) {
          for (const Initializer& weight : graph->initializers) constants_[weight.name] = weight.tensor;
        }
      }
    });
  }

  Hints hints_for(const std::string& input) {
    Hints hints;
    follow(input, 0, hints);
    return hints;
  }

 private:
  const Tensor* constant(const Node& node, size_t input) const {
    const auto found = node.has_input(input) ? constants_.find(node.inputs[input]) : constants_.end();
    return found != constants_.end() ? &found->second : nullptr;
  }

  void follow(const std::string& name, int depth, Hints& hints) {
    static const std::set<std::string> kKeepValues = {"Cast",    "Identity",  "Reshape",   "Flatten",
                                                      "Squeeze", "Unsqueeze", "Transpose", "Slice",
                                                      "Expand",  "Split",     "Gather"};
    constexpr int kDeepest = 6;
    for (const Node* reader : readers_[name]) {
      const Node& node = *reader;
      const bool first = node.inputs[0] == name;
      const Tensor* other = constant(node, first ? 1 : 0);
      if (other != nullptr) read_hints(node, *other, first, depth == 0, hints);
      if (!first || depth >= kDeepest || !kKeepValues.contains(node.op_type)) continue;
      for (const std::string& output : node.outputs) {
        if (!output.empty()) follow(output, depth + 1, hints);
      }
    }
  }

  static void read_hints(const Node& node, const Tensor& other, bool first, bool direct, Hints& hints) {
    const std::string& op = node.op_type;
    if (!first && (op == "Gather" || op == "GatherElements") && other.rank() > 0) {
      const int64_t rows = other.dim(node.attr<int64_t>("axis", 0));
      hints.table_rows = std::min(rows, hints.table_rows.value_or(rows));
    }
    if (op == "Equal" && other.size() == 1 && is_integer(other.dtype()) && !hints.compared_to)
      hints.compared_to = other.item<double>();
    if (!direct || !first || other.rank() < 2) return;
    if (op == "Conv") hints.channels = checked_mul(other.dim(1), node.attr<int64_t>("group", 1));
    if (op == "MatMul") hints.features = other.dim(-2);
    if (op == "Gemm") hints.features = other.dim(node.attr<bool>("transB", false) ? 1 : 0);
  }

  std::unordered_map<std::string, Tensor> constants_;
  std::unordered_map<std::string, std::vector<const Node*>> readers_;
};

// One way to size the dimensions that the model leaves open.
struct Sizing {
  int64_t batch;
  int64_t size;
  bool last_axis_only;  // The other open axes count as the batch.
};

// One way to fill the inputs.
struct Filling {
  const char* description;
  bool normal;
  double low, high;
  int64_t integers;  // How many values an integer takes when nothing else limits it.
};
constexpr Filling kFillings[] = {
    {"normal, with mean 0 and deviation 1", true, 0, 1, 100},
    {"uniform from 0 to 1", false, 0, 1, 2},
    {"uniform from 1 to 2", false, 1, 2, 8},
    {"normal, with mean 0 and deviation 0.05", true, 0, 0.05, 1},
    {"uniform from 0 to 255", false, 0, 255, 256},
};

bool mentions(std::string text, std::string_view word) {
  std::transform(text.begin(), text.end(), text.begin(), [](unsigned char c) { return std::tolower(c); });
  return text.find(word) != std::string::npos;
}

class Generator {
 public:
  Generator(const Model& model, const Feeds& given, const std::map<std::string, Shape>& shapes, uint64_t seed)
      : given_(given),
        shapes_(shapes),
        seed_(seed),
        program_(model, {.threads = 0, .cache = false, .lenient = true}, names_of(given)) {
    size_t bytes = 0;
    for (const Initializer& weight : model.graph.initializers) bytes += weight.tensor.bytes();
    weights_are_large_ = bytes > size_t{32} << 20;
    Readers readers(model);
    const std::vector<ValueInfo> inputs = required_inputs(model.graph);
    for (const auto& entry : shapes) {
      if (std::none_of(inputs.begin(), inputs.end(),
                       [&](const ValueInfo& input) { return input.name == entry.first; })) {
        std::string names;
        for (const ValueInfo& input : inputs) names += fmt::format("{}'{}'", names.empty() ? "" : ", ", input.name);
        fail("a shape is given for '{}', but the model's inputs are {}", entry.first, names.empty() ? "none" : names);
      }
    }
    for (const ValueInfo& input : inputs) {
      const auto fed = given.find(input.name);
      if (fed != given.end() && fed->second.is_tensor()) bind(input, fed->second.tensor().shape());
      if (shapes.contains(input.name)) bind(input, shapes.at(input.name));
      if (fed == given.end()) wanted_.push_back({input, readers.hints_for(input.name)});
    }
  }

  Generated run() {
    std::optional<Generated> fallback;
    std::string first_error;
    std::exception_ptr too_large;
    std::set<std::string> tried;
    for (const Sizing& sizing : sizings()) {
      std::string flaws;
      for (const Filling& filling : kFillings) {
        Generated candidate = make(sizing, filling, seed_);
        if (!tried.insert(signature(candidate)).second) continue;
        try {
          const char* flaw = flaw_of(candidate.feeds, make(sizing, filling, ~seed_).feeds);
          if (flaw == nullptr && !flaws.empty())
            candidate.notes.push_back(
                fmt::format("The first inputs that were tried made the outputs {}, so these are others.", flaws));
          if (flaw == nullptr) return candidate;
          if (flaws.empty()) flaws = flaw;
          if (!fallback) fallback = std::move(candidate);
        } catch (const Unsupported&) {
          return candidate;  // Only the runtime can tell.
        } catch (const Error& e) {
          if (first_error.empty()) first_error = e.what();
        } catch (const LimitError& e) {
          // An input that is read as a size or a count may ask for less with other values.
          if (e.limit() != Limit::TensorSize) throw;
          if (!too_large) too_large = std::current_exception();
        }
      }
      if (!fallback) continue;
      fallback->notes.push_back(fmt::format(
          "All the inputs that were tried made the outputs {}, which proves little. Pass real ones with --inputs.",
          flaws));
      return *fallback;
    }
    if (too_large) std::rethrow_exception(too_large);
    fail("no generated inputs fit the model ({}); give their shapes with --shape, or real ones with --inputs",
         first_error);
  }

 private:
  struct Wanted {
    ValueInfo input;
    Hints hints;
  };

  static std::vector<std::string> names_of(const Feeds& feeds) {
    std::vector<std::string> names;
    for (const auto& [name, value] : feeds) names.push_back(name);
    return names;
  }

  static std::string signature(const Generated& generated) {
    std::string text;
    for (const auto& [name, choice] : generated.choices) text += describe(generated.feeds.at(name)) + choice;
    return text;
  }

  // A symbolic size that is given for one input holds for all.
  void bind(const ValueInfo& input, const Shape& shape) {
    if (!input.type.shape) return;
    const std::vector<Dim>& dims = *input.type.shape;
    const auto fits = [](const Dim& dim, int64_t size) { return dim.size < 0 || dim.size == size; };
    if (!std::equal(dims.begin(), dims.end(), shape.begin(), shape.end(), fits)) {
      fail("the input '{}' cannot have the shape {}; the model expects {}", input.name, shape, describe(input.type));
    }
    for (size_t axis = 0; axis < dims.size(); ++axis) {
      if (dims[axis].size < 0 && !dims[axis].name.empty()) bound_[dims[axis].name] = shape[axis];
    }
  }

  std::vector<Sizing> sizings() const {
    // One row of a table shows little, and many cost next to nothing.
    const bool tabular = std::all_of(wanted_.begin(), wanted_.end(), [](const Wanted& wanted) {
      const auto& dims = wanted.input.type.shape;
      return dims && dims->size() <= 2 && (dims->size() < 2 || (dims->back().size >= 0 && dims->back().size <= 256));
    });
    const bool images = std::any_of(wanted_.begin(), wanted_.end(), [](const Wanted& wanted) {
      return wanted.input.type.shape && wanted.input.type.shape->size() == 4;
    });
    std::vector<Sizing> all;
    if (tabular) all.push_back({16, 16, false});
    for (const int64_t size : {images ? 64 : 32, 8, 128, 224, 256, 512, 3, 1, 1024, 4096, 16000}) {
      if (images && size > 1024) break;
      all.insert(all.end(), {{1, size, false}, {1, size, true}});
      if (size <= 32) all.push_back({size, size, false});
    }
    return all;
  }

  Shape shape_for(const Wanted& wanted, const Type& type, const Sizing& sizing,
                  std::map<std::string, int64_t>& bound) const {
    if (const auto given = shapes_.find(wanted.input.name); given != shapes_.end()) return given->second;
    const Hints& hints = wanted.hints;
    const std::vector<Dim> dims = type.shape.value_or(std::vector<Dim>(hints.channels ? 4 : 2));
    Shape shape;
    for (const Dim& dim : dims) {
      const size_t axis = shape.size();
      const bool last = axis + 1 == dims.size();
      const bool batch = mentions(dim.name, "batch") || (axis == 0 && !last) || (sizing.last_axis_only && !last);
      int64_t size = batch ? sizing.batch : sizing.size;
      if (axis == 1 && hints.channels) size = *hints.channels;
      if (last && hints.features) size = *hints.features;
      if (!dim.name.empty()) size = bound.emplace(dim.name, size).first->second;
      shape.push_back(dim.size >= 0 ? dim.size : size);
    }
    return shape;
  }

  static Tensor fill(const Wanted& wanted, DType dtype, const Shape& shape, const Filling& filling, Random& random,
                     std::string& choice) {
    if (dtype == DType::Undefined || is_complex(dtype))
      fail("the input '{}' of type {} cannot be generated", wanted.input.name, dtype);
    check_generated_size(shape);
    if (dtype == DType::String) {
      constexpr const char* kWords[] = {"a", "b", "c", "the cat", "Lockstep 1"};
      Tensor words(dtype, shape);
      for (std::string& word : words.span<std::string>()) word = kWords[random.below(std::size(kWords))];
      choice = "a few short words";
      return words;
    }
    const Hints& hints = wanted.hints;
    Tensor values(DType::Float64, shape);
    const auto each = [&](const auto& draw) { std::generate_n(values.data<double>(), values.size(), draw); };
    if (mentions(wanted.input.name, "mask")) {
      each([] { return 1.0; });
      choice = "a mask of ones";
    } else if (is_float(dtype) && !hints.table_rows) {
      each([&] { return filling.normal ? filling.high * random.normal() : random.uniform(filling.low, filling.high); });
      choice = filling.description;
    } else if (values.size() == 1 && hints.compared_to) {
      each([&] { return *hints.compared_to; });
      choice = fmt::format("{}, which the model tests for", *hints.compared_to);
    } else {
      // A lone integer is likely a count or a length, which should be small but not 0.
      const bool count = values.size() == 1 && !hints.table_rows && dtype != DType::Bool;
      const auto first = static_cast<int64_t>(count && filling.integers > 1 ? 1 : 0);
      const int64_t wanted_range =
          hints.table_rows.value_or(count                                   ? std::min<int64_t>(filling.integers, 4)
                                    : size_of(dtype) == 1 && filling.normal ? 256
                                                                            : filling.integers);
      const int64_t range =
          std::clamp<int64_t>(wanted_range, 1, static_cast<int64_t>(std::min(highest(dtype), 1e15)) + 1 - first);
      each([&] { return static_cast<double>(first + random.below(range)); });
      choice = fmt::format("{} from {} to {}", hints.table_rows ? "indices" : "integers", first, first + range - 1);
    }
    return values.cast(dtype);
  }

  Value make_value(const Wanted& wanted, const Type& type, const Sizing& sizing, const Filling& filling, Random& random,
                   std::map<std::string, int64_t>& bound, std::string& choice) const {
    const Type element = type.element ? *type.element : Type{};
    const auto make_element = [&] { return make_value(wanted, element, sizing, filling, random, bound, choice); };
    if (type.kind == Type::Kind::Optional) return make_element();
    if (type.kind == Type::Kind::Sequence) return Value::sequence({make_element(), make_element(), make_element()});
    if (type.kind == Type::Kind::Map) {
      const Tensor keys = type.dtype == DType::String ? Tensor::of<std::string>({2}, {"a", "b"})
                                                      : Tensor::of<int64_t>({2}, {0, 1}).cast(type.dtype);
      return Value::map(keys, fill(wanted, element.dtype, {2}, filling, random, choice));
    }
    return fill(wanted, type.dtype, shape_for(wanted, type, sizing, bound), filling, random, choice);
  }

  Generated make(const Sizing& sizing, const Filling& filling, uint64_t seed) const {
    Generated generated{given_};
    std::map<std::string, int64_t> bound = bound_;
    for (const Wanted& wanted : wanted_) {
      Random random(seed, generated.choices.size());
      std::string& choice = generated.choices[wanted.input.name];
      generated.feeds[wanted.input.name] =
          make_value(wanted, wanted.input.type, sizing, filling, random, bound, choice);
    }
    return generated;
  }

  // What makes the outputs useless, or null. `others` are the same kind of inputs from another seed.
  const char* flaw_of(const Feeds& feeds, const Feeds& others) const {
    const Value outputs = Value::sequence(program_.run(feeds));
    bool finite = true;
    bool varied = false;
    for_each_tensor(outputs, [&](const Tensor& tensor) {
      if (!is_float(tensor.dtype())) return;
      const Tensor wide = tensor.as<double>();
      for (const double x : wide.span<double>()) finite &= std::isfinite(x);
      const std::set<double> distinct(wide.data<double>(),
                                      wide.data<double>() + (finite ? std::min<int64_t>(wide.size(), 64) : 0));
      varied |= distinct.size() > 32;
    });
    if (!finite) return "NaN or infinite";
    // A second run is not worth its time for a large model whose outputs are plainly alive.
    if (wanted_.empty() || (varied && weights_are_large_)) return nullptr;
    return identical(outputs, Value::sequence(program_.run(others))) ? "constant" : nullptr;
  }

  const Feeds& given_;
  const std::map<std::string, Shape>& shapes_;
  uint64_t seed_;
  Program program_;
  std::vector<Wanted> wanted_;
  std::map<std::string, int64_t> bound_;
  bool weights_are_large_ = false;
};

}  // namespace

Generated generate_inputs(const Model& model, const Feeds& given, const std::map<std::string, Shape>& shapes,
                          uint64_t seed) {
  return Generator(model, given, shapes, seed).run();
}

}  // namespace lockstep
