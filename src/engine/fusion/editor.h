// What a rewrite may ask about a graph, and how it changes one.
#pragma once

#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "core/function_ref.h"
#include "engine/fusion/facts.h"
#include "model/graph.h"
#include "simd/vector_math.h"

namespace lockstep::fusion {

// Whether a node is this standard operator with so many inputs, none of them omitted, and a single output. Versions
// with the broadcasting of before opset 7 never match.
bool is(const Node& node, std::string_view op, size_t inputs);
bool is_fused(const Node& node, std::string_view op);
// The perm of a Transpose. Throws Error if it is missing or invalid.
Dims permutation_of(const Node& transpose);
// A resolved node with one output. `origin` lends it its name, for messages.
Node make_node(const Node& origin, std::string op, int version, std::vector<std::string> inputs, std::string output);
Node make_activation(const Node& origin, const simd::Unary& f, std::string input, std::string output);
void make_fused(Node& node, std::string op);

// One pass over a graph. It visits the nodes in order, and may replace the one at hand. The nodes that this leaves
// unused still count as readers until the pass is finished.
class Editor {
 public:
  explicit Editor(Graph& graph) : graph_(graph) {}

  // Calls visit(node) for each node of which wanted(node) holds. The visit may change the node if it then calls
  // `changed`, and leaves alone one whose attributes make it throw Error: the planner will report those.
  void for_each(FunctionRef<bool(const Node&)> wanted, FunctionRef<void(Node&)> visit);
  bool any(FunctionRef<bool(const Node&)> test) const;
  void changed() { changed_ = true; }
  // Puts a node before the one at hand.
  void insert(Node node);
  // Has later nodes read `source` in the place of `name`.
  void forward(const std::string& name, const std::string& source);
  // Changes an input of the node at hand.
  void read_instead(std::string& input, const std::string& name);
  // Returns whether anything has changed.
  bool finish() const { return changed_; }

  // Null for inputs and constants. Only nodes before the one at hand are known.
  const Node* producer(const std::string& name) const;
  const Node* producer(const std::string& name, std::string_view op, size_t inputs) const;
  // The producer, if only one input of one node reads the value, and it is no output of the graph.
  const Node* sole_producer(const std::string& name) const;
  // Removes the sole producer, for its reader to become.
  Node take_producer(const std::string& name);

  const Facts& facts(const std::string& name) const;
  bool is_float32(const std::string& name) const { return facts(name).dtype == DType::Float32; }
  // Null unless the value is a constant, or a float32 constant.
  const Tensor* constant(const std::string& name) const;
  const Tensor* weights(const std::string& name) const;
  // A float32 constant of one element, if broadcasting with it is known to leave the rank of `other` alone.
  std::optional<double> scalar(const std::string& name, const std::string& other) const;
  // The axes of a reduction; none unless they are given, and constant.
  Dims reduced_axes(const Node& node) const;
  // The function of a node that applies one to a float32 input 0, and takes nothing else but constants.
  std::optional<simd::Unary> activation(const Node& node) const;

  std::string new_name(const std::string& stem);
  std::string add_constant(const std::string& stem, Tensor tensor);

 private:
  struct Entry {
    Node* producer = nullptr;
    int64_t readers = 0;
    Tensor constant;
    Facts facts;
    std::string forwarded;
  };

  void index();
  void append(Node node);
  const Entry& entry(const std::string& name) const;

  Graph& graph_;
  std::deque<Node> done_;
  std::unordered_map<std::string, Entry> values_;
  bool changed_ = false;
};

}  // namespace lockstep::fusion
