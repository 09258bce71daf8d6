// Models in memory. These plain structs mirror ONNX's messages, but copying one shares its tensors and subgraphs, so
// cutting up a large model is cheap, and only the files that read and write need protobuf.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/function_ref.h"
#include "core/value.h"

namespace lockstep {

struct Graph;

// A size of -1 is unknown, and may then have a name.
struct Dim {
  int64_t size = -1;
  std::string name;
};

struct Type {
  enum class Kind : uint8_t { Unknown, Tensor, SparseTensor, Sequence, Map, Optional };

  Kind kind = Kind::Unknown;
  DType dtype = DType::Undefined;         // Of a tensor's elements, or a map's keys.
  std::optional<std::vector<Dim>> shape;  // Absent if even the rank is unknown.
  std::shared_ptr<const Type> element;    // What a sequence, a map or an optional holds.

  static Type tensor(DType dtype);
  static Type tensor(DType dtype, const Shape& shape);
  // With the static shape of a tensor. Nothing can be told of None.
  static Type of(const Value& value);
  // The shape, if every size is known.
  std::optional<Shape> static_shape() const;
};

// "float32[batch,3,?]" or "sequence of int64".
std::string describe(const Type& type);

struct ValueInfo {
  std::string name;
  Type type;
};

// A single value is held as a list of one.
struct Attribute {
  // Numbered as in ONNX's AttributeProto.
  enum class Kind : uint8_t {
    Undefined,
    Float,
    Int,
    String,
    Tensor,
    Graph,
    Floats,
    Ints,
    Strings,
    Tensors,
    Graphs,
    SparseTensor,
    SparseTensors,
    Type,
    Types,
  };

  std::string name;
  Kind kind = Kind::Undefined;
  std::vector<float> floats;
  std::vector<int64_t> ints;
  std::vector<std::string> strings;
  std::vector<Tensor> tensors;  // Sparse ones are held dense.
  std::vector<std::shared_ptr<const Graph>> graphs;
  std::vector<Type> types;
  std::string reference;  // In a function's body: the function's attribute that supplies the value.

  Attribute() = default;
  Attribute(std::string name, int64_t value);
  Attribute(std::string name, int value) : Attribute(std::move(name), int64_t{value}) {}
  Attribute(std::string name, float value);
  Attribute(std::string name, std::string value);
  Attribute(std::string name, Tensor value);
  Attribute(std::string name, Graph value);
  Attribute(std::string name, const Dims& values);
  Attribute(std::string name, std::vector<float> values);
  Attribute(std::string name, std::vector<std::string> values);
};

// The value as short text; long lists are cut.
std::string describe(const Attribute& attribute);

struct Node {
  std::string op_type;
  std::vector<std::string> inputs;  // An omitted optional input or output has the empty name.
  std::vector<std::string> outputs;
  std::vector<Attribute> attributes;
  std::string name;
  std::string domain;  // Empty for ai.onnx.
  std::string overload;
  // Set when a node is resolved against the opsets, along with its default attributes: the opset that introduced this
  // version of the operator.
  int version = 0;

  // The name or, lacking one, that of the first output.
  const std::string& label() const;
  bool has_input(size_t i) const { return i < inputs.size() && !inputs[i].empty(); }
  bool has_output(size_t i) const { return i < outputs.size() && !outputs[i].empty(); }

  const Attribute* find(std::string_view attribute) const;
  bool has(std::string_view attribute) const { return find(attribute) != nullptr; }
  // Throws if the attribute is missing or of another kind. T is one of int64_t, bool, DType, float, double,
  // std::string, Tensor, Type, Dims, and std::vector of int64_t, float or std::string.
  template <class T>
  T attr(std::string_view attribute) const;
  template <class T>
  T attr(std::string_view attribute, T fallback) const {
    return has(attribute) ? attr<T>(attribute) : std::move(fallback);
  }
  const Graph& graph(std::string_view attribute) const;
  // A string attribute as an enum whose members are in the order of `names`. A missing attribute is the first.
  template <class Enum>
  Enum choice(std::string_view attribute, std::initializer_list<std::string_view> names) const {
    return static_cast<Enum>(choice_index(attribute, names));
  }
  size_t choice_index(std::string_view attribute, std::initializer_list<std::string_view> names) const;

  // Adds the attribute, or replaces that of its name.
  void set(Attribute attribute);
  void erase(std::string_view attribute);
};

// "Gemm 'head/fc1'".
std::string describe(const Node& node);

struct Initializer {
  std::string name;
  Tensor tensor;
};

struct Graph {
  std::string name;
  std::vector<Node> nodes;
  std::vector<ValueInfo> inputs;
  std::vector<ValueInfo> outputs;
  std::vector<Initializer> initializers;  // Sparse ones are held dense.
  std::vector<ValueInfo> value_infos;
};

// The version imported for each domain.
using Opsets = std::map<std::string, int, std::less<>>;

struct Function {
  std::string name;
  std::string domain;
  std::string overload;
  Graph body;
  std::vector<Attribute> attributes;  // Of kind Undefined where there is no default.
  Opsets opsets;
};

struct Model {
  Graph graph;
  Opsets opsets;
  std::vector<Function> functions;
  int64_t ir_version = 0;
  std::string producer_name;
  std::string producer_version;
  std::vector<std::pair<std::string, std::string>> metadata;

  // The function that the node calls, if it calls one.
  const Function* find_function(const Node& node) const;
};

// Every name that a node reads, once each: its inputs, then what its subgraphs read from outside.
std::vector<std::string> names_read(const Node& node);
// The names that a graph reads but does not define.
std::vector<std::string> outer_names(const Graph& graph);
// Visits every node, those of subgraphs too.
void for_each_node(const Graph& graph, FunctionRef<void(const Node&)> visit);
// The inputs that no initializer fills.
std::vector<ValueInfo> required_inputs(const Graph& graph);
// Orders the nodes so that each follows those it reads from, moving as few as it can. Throws on a cycle.
void sort_nodes(Graph& graph);
// The function's body with the attributes of `call`, or the defaults, put in for every reference.
Graph bind_attributes(const Function& function, const Node& call);

}  // namespace lockstep
