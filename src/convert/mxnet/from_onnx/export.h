// From ONNX to MXNet: what a mapping sees of its node, and the tables of mappings.
//
// MXNet 1 has no scalars and computes little on bools, so a scalar is held with the shape (1,), and a bool as a
// float32.
#pragma once

#include <span>

#include "convert/attributes.h"
#include "convert/mxnet/mxnet.h"

namespace lockstep::conversion::mxnet {

// An attribute of an MXNet node, as Python would print its value.
struct Setting {
  Setting(const char* name, std::string_view value) : name(name), text(value) {}
  Setting(const char* name, const char* value) : name(name), text(value) {}
  Setting(const char* name, bool value) : name(name), text(value ? "True" : "False") {}
  Setting(const char* name, int64_t value) : name(name), text(std::to_string(value)) {}
  Setting(const char* name, int value) : Setting(name, int64_t{value}) {}
  Setting(const char* name, double value);
  Setting(const char* name, const Dims& values);
  Setting(const char* name, DType value);

  const char* name;
  std::string text;
};

using Entries = std::vector<Entry>;

// The symbol and the parameters as they grow.
class SymbolBuilder {
 public:
  explicit SymbolBuilder(Facts known) : facts(std::move(known)) {}

  Entry add(const std::string& name, std::string_view op, Entries inputs, const std::vector<Setting>& settings = {});
  void add_input(const ValueInfo& input);
  // `kind` is "arg", or "aux" for running statistics.
  Entry add_weight(const std::string& name, Tensor tensor, std::string_view kind = "arg");
  void add_output(const std::string& value);
  // A constant becomes a weight when it is first asked for.
  Entry entry_of(const std::string& value);
  // The name of a float32 copy of the value.
  std::string as_float32(const std::string& value);

  Facts facts;
  Namer namer;
  Checkpoint checkpoint;
  std::vector<ValueInfo> inputs;
  std::unordered_map<std::string, Entry> entries;

 private:
  std::unordered_map<std::string, std::string> float32_copies_;
};

// One node on its way to MXNet.
class Export : public Attributes {
 public:
  Export(const Node& source, SymbolBuilder& symbol, std::string_view row_variant)
      : Attributes(source), node(source), whole(symbol), facts(symbol.facts), variant(row_variant) {}

  // These throw if there is no such input.
  const std::string& name(size_t i = 0) const;
  Entry in(size_t i = 0) { return whole.entry_of(name(i)); }
  Entries all_inputs();
  int64_t rank(size_t i = 0) const { return facts.rank(name(i)); }
  Dims dims(size_t i = 0) const { return facts.dims(name(i)); }
  DType dtype(size_t i = 0) const { return facts.dtype(name(i)); }
  const Tensor* known(size_t i) const { return facts.known(name(i)); }
  // Throws Unsupported unless the input is a constant.
  const Tensor& constant(size_t i) const;
  // Something that is an attribute in older opsets and an input in newer ones.
  std::optional<Dims> ints(std::string_view attribute, size_t input);
  std::optional<double> number(std::string_view attribute, size_t input);
  int64_t axis(int64_t fallback) { return normalize_axis(get<int64_t>("axis", fallback), rank()); }

  Entry add(std::string_view op, Entries inputs, const std::vector<Setting>& settings = {});
  Entry with_scalar(std::string_view op, Entry x, double value) { return add(op, {x}, {{"scalar", value}}); }
  Entry scaled(Entry x, double factor) { return factor == 1 ? x : with_scalar("_mul_scalar", x, factor); }
  // With MXNet's codes.
  Entry reshape(Entry x, const Dims& shape) {
    return add("Reshape", {x}, {{"shape", shape.empty() ? Dims{1} : shape}});
  }
  Entry cast(Entry x, DType from, DType to);
  // A missing end is that of the axis.
  Entry slice(Entry x, int64_t axis, int64_t begin, std::optional<int64_t> end);
  Entry concat(const Entries& parts, int64_t axis);
  // `rank` is ONNX's for `x`.
  Entry squeeze(Entry x, int64_t rank, const Dims& axes);
  Entry unsqueeze(Entry x, int64_t rank, Dims axes);
  // Pads the first input. A negative width cuts.
  Entry padded(const Dims& begin, const Dims& end, std::string_view mode, double value);

  const Node& node;
  SymbolBuilder& whole;
  const Facts& facts;
  std::string_view variant;

 private:
  // `widths` has the front and the back of each axis in turn.
  Entry with_margins(Entry x, const Dims& widths, std::string_view mode, double value);
};

struct ExportMapping {
  static constexpr uint8_t kAfterFirst = 0b11111110;
  // The types that are computed in float32, since MXNet lacks a CPU kernel for them or would overflow on the way.
  enum Widened : uint8_t { kNone, kHalves, kHalvesAndBytes };

  std::string_view ops;  // ONNX's names, with spaces between them.
  Entries (*map)(Export&);
  std::string_view variant = {};
  // A bit for each input that is read while converting, so that nothing in the symbol computes it.
  uint8_t fixed_inputs = 0;
  Widened widened = kNone;
};

std::span<const ExportMapping> layer_exports();
std::span<const ExportMapping> math_exports();
std::span<const ExportMapping> shape_exports();
std::span<const ExportMapping> window_exports();

}  // namespace lockstep::conversion::mxnet
