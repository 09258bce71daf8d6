// From MXNet to ONNX: what a mapping sees of its node, and the tables of mappings.
#pragma once

#include <span>

#include "convert/mxnet/mxnet.h"
#include "convert/mxnet/settings.h"

namespace lockstep::conversion::mxnet {

// One node on its way to ONNX.
struct Import {
  Builder& b;
  const Symbol& symbol;
  const SymbolNode& source;
  const std::vector<Names>& values;  // The outputs of the nodes before it.
  Names inputs;
  Settings settings;
  std::string_view variant;   // From the mapping's row.
  std::vector<Tensor>& memo;  // Weights that it has rearranged, kept from one build of the model to the next.

  // Throws if the node has too few inputs.
  const std::string& in(size_t i = 0) const;
  int64_t rank() const { return b.rank(in()); }
  DType dtype() const { return b.dtype(in()); }
  // Whether the operator is one of NumPy mode's, which give bools and scalars where the older ones do not.
  bool is_numpy() const;
  // An attribute as an axis of the first input.
  int64_t axis(std::string_view name, std::optional<int64_t> fallback = {});

  // An input, once it is known to fit the shape, in which -1 fits any size.
  const std::string& shaped(size_t i, const Dims& shape) const;
  // A constant of the first input's type.
  std::string scalar(double value) const { return b.scalar(value, dtype()); }
  std::string op(std::string_view type, const std::string& x) const;
  std::string op(std::string_view type, const std::string& x, const std::string& y) const;
  std::string op(std::string_view type, const std::string& x, double y) const;
  // Runs `apply` with an axis moved to another position, and moves it back.
  std::string with_axis_at(const std::string& x, int64_t axis, int64_t position,
                           FunctionRef<std::string(const std::string&)> apply) const;
  // 0, 1 and so on as int64, one for each position along an axis of `x`, shaped to broadcast against it.
  std::string positions(const std::string& x, int64_t axis) const;
};

// What a mapping returns: one value or several.
struct Outputs {
  Outputs(std::string value) : values{std::move(value)} {}  // NOLINT(*-explicit-*)
  Outputs(Names list) : values(std::move(list)) {}          // NOLINT(*-explicit-*)
  Names values;
};

struct ImportMapping {
  static constexpr size_t kAny = SIZE_MAX;
  enum Rest : uint8_t { kData, kWeights, kLabels };

  std::string_view ops;  // The operator's names, with spaces between them.
  Outputs (*map)(Import&);
  size_t most_inputs = 1;
  std::string_view variant = {};
  Rest rest = kData;  // What the inputs after the first are. Labels are dropped.
};

std::span<const ImportMapping> layer_imports();
std::span<const ImportMapping> window_imports();
std::span<const ImportMapping> math_imports();
std::span<const ImportMapping> shape_imports();
std::span<const ImportMapping> index_imports();
std::span<const ImportMapping> sequence_imports();
std::span<const ImportMapping> detector_imports();

}  // namespace lockstep::conversion::mxnet
