// MXNet's two files in memory, and their readers and writers. Errors give the cause, and the caller adds the path.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "model/files.h"
#include "model/graph.h"

namespace lockstep::conversion::mxnet {

// One output of a node. Names need not be unique in a symbol, so nodes go by position.
struct Entry {
  size_t node = 0;
  size_t output = 0;
};

struct SymbolNode {
  // The operator, the name and the settings, which are all strings. Its own inputs and outputs are unused.
  Node node;
  std::vector<Entry> inputs;

  bool is_variable() const { return node.op_type == "null"; }
};

struct Symbol {
  std::vector<SymbolNode> nodes;  // Each follows those that it reads.
  std::vector<Entry> heads;
  // In NumPy mode a rank or a size may be 0. Otherwise a size of 0 is unknown, and a scalar has the shape (1,).
  bool numpy_shapes = false;
};

// Annotations, which MXNet carries along unread, for what it cannot say of an ONNX model's outputs.
inline constexpr const char* kOutputName = "__onnx_name__";
inline constexpr const char* kScalarOutput = "__onnx_scalar__";

// Names keep their "arg:" or "aux:".
using Parameters = std::vector<Initializer>;

bool is_symbol(std::string_view bytes);
// Reads the JSON of any version as the newest would have written it.
Symbol read_symbol(std::string_view bytes);
std::string write_symbol(const Symbol& symbol);

bool is_parameters(std::string_view bytes);
// Sparse arrays become dense, and empty records are left out. `file` is where the bytes are mapped from, if anywhere.
Parameters read_parameters(std::string_view bytes, const MappedFile* file = nullptr);
void write_parameters(const Parameters& parameters, FunctionRef<void(std::string_view)> write);

// MXNet's numbers for element types. Both throw where there is none.
DType dtype_from_flag(int64_t flag);
int32_t flag_of(DType dtype);

}  // namespace lockstep::conversion::mxnet
