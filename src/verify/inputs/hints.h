// What a model's names, weights and nodes tell of its inputs, without running it.
#pragma once

#include <optional>
#include <set>
#include <unordered_map>

#include "model/graph.h"

namespace lockstep::inputs {

// Whether the text holds one of the words, in any case.
bool mentions(std::string_view text, std::initializer_list<std::string_view> words);

struct Hints {
  std::optional<int64_t> table_rows;  // It indexes a table of so many.
  std::optional<double> compared_to;  // It is tested for equality with this.
  std::optional<int64_t> channels;    // Its size along axis 1.
  std::optional<int64_t> features;    // Its size along the last axis.
  bool is_mask = false;
  bool divides = false;
  bool is_lengths = false;  // It says how much of each row of another input counts.
};

// What a tensor is computed from.
struct Sources {
  std::set<std::string> values;  // The graph's inputs whose values it depends on,
  std::set<std::string> shapes;  // and those of which it may depend on the shape.
  std::vector<double> numbers;   // Lone constants, the nearest first.
};

// Indexes all of a model's graphs. The model must outlive it.
class Readers {
 public:
  explicit Readers(const Model& model);

  Hints hints_for(const std::string& name, const Type& type) const;
  Sources sources_of(const std::string& name) const;

 private:
  const Tensor* constant(const std::string& name) const;
  void follow(const std::string& name, int depth, bool may_be_mask, Hints& hints) const;
  void read_values(const Node& node, size_t place, bool may_be_mask, Hints& hints) const;
  void read_sizes(const Node& node, Hints& hints) const;

  std::set<std::string> inputs_;
  std::unordered_map<std::string, Tensor> constants_;
  std::unordered_map<std::string, const Node*> producers_;
  std::unordered_map<std::string, std::vector<const Node*>> readers_;
};

}  // namespace lockstep::inputs
