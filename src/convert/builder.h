#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "convert/edits.h"
#include "convert/facts.h"

namespace lockstep::conversion {

inline constexpr int kOldestOpset = 13;

// Builds an ONNX model, and knows the type of each value as soon as it is made.
//
// Nodes are given as opset 13 spells them, and are respelled for the model's opset. An operator that is newer than that
// needs a look at opset() first. A value goes by a made-up name until finish(), which gives it the source's.
class Builder : public Facts {
 public:
  // Throws on an opset that is older than 13 or newer than this build.
  explicit Builder(int opset);

  void set_graph_name(std::string name) { scopes_.front().name = std::move(name); }
  // Call this first for every name in the source, so that none is made up.
  void reserve(const std::string& name) { values_.reserve(name); }
  // The stem of the names that are made up from now on: the label of the source's node.
  void set_stem(std::string stem) { stem_ = std::move(stem); }
  // Asks for a value to have the source's name. Inputs come first, then outputs, and the rest in the order of asking; a
  // name that is taken gets a number. A value keeps the first name that is asked for.
  void name_value(const std::string& value, const std::string& name);
  // Names the node that has just made the value.
  void name_node(const std::string& value, const std::string& name);

  std::string input(const std::string& name, Type type);
  const std::vector<ValueInfo>& inputs() const { return scopes_.front().inputs; }
  void output(const std::string& value, const std::string& name);

  std::string constant(Tensor tensor);
  std::string ints(const Dims& values) { return constant(Tensor::vector(values)); }
  std::string scalar(double value, DType dtype) { return constant(Tensor::scalar(value).cast(dtype)); }

  std::string add(std::string op, Names inputs, std::vector<Attribute> attributes = {});
  Names add_many(std::string op, Names inputs, size_t outputs, std::vector<Attribute> attributes = {});

  // These add no node where nothing would change.
  std::string cast(const std::string& x, DType dtype);
  std::string transpose(const std::string& x, const Dims& perm);
  std::string unsqueeze(const std::string& x, const Dims& axes);
  std::string squeeze(const std::string& x, const Dims& axes);
  // As a matrix whose rows are the axes before `axis`.
  std::string flatten(const std::string& x, int64_t axis);

  // With ONNX's meaning of 0 and -1. Throws if the elements cannot fit.
  std::string reshape(const std::string& x, const Dims& shape);
  // To the shape that `like` has when the model runs.
  std::string reshape_like(const std::string& x, const std::string& like);
  // Any of the Reduce operators. Without axes it does nothing.
  std::string reduce(const std::string& op, const std::string& x, const Dims& axes, bool keep);
  std::string slice(const std::string& x, int64_t axis, int64_t start, int64_t end);
  // The sizes of those axes as a vector of int64, which is a constant if they are known.
  std::string sizes(const std::string& x, int64_t first, int64_t last);
  // 0, 1 and so on below an int64 scalar.
  std::string range(const std::string& count);

  // Nodes go into a subgraph from begin_graph() to end_graph(). Its inputs are made by placeholder(). The outputs of
  // the node that holds it are for the caller to declare().
  void begin_graph() { scopes_.emplace_back(); }
  std::string placeholder(Type type);
  Graph end_graph(const Names& inputs, const Names& outputs);

  // Drops what no output needs, stores weights in the layout that their readers want, and settles the names.
  Model finish() &&;

 private:
  void respell(Node& node);
  std::string made_here(const std::string& value);
  void fold_layouts();

  std::vector<Graph> scopes_{1};
  Namer values_, nodes_;
  std::string stem_;
  std::vector<std::pair<std::string, std::string>> output_names_, wanted_names_;
};

}  // namespace lockstep::conversion
