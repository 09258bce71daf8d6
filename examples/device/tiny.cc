// A program for `lockstep check --runtime command:PATH`. It needs no library:
//
//   c++ -std=c++17 -o tiny tiny.cc
//   lockstep check layers.onnxtxt --runtime command:./tiny
//
// `main` and `write_npy` are the protocol. The rest stands for your runtime: a few float32 operators, and one fusion.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <map>
#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace {

void require(bool condition, const std::string& message) {
  if (!condition) throw std::runtime_error(message);
}

std::string read_file(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  require(file.is_open(), "cannot read " + path);
  std::ostringstream contents;
  contents << file.rdbuf();
  return contents.str();
}

uint64_t take_varint(std::string_view& bytes) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64 && !bytes.empty(); shift += 7) {
    const uint8_t byte = bytes.front();
    bytes.remove_prefix(1);
    value |= uint64_t{byte & 0x7fu} << shift;
    if (byte < 0x80) return value;
  }
  throw std::runtime_error("a message is damaged");
}

// The bytes of each field with this number in a protobuf message. The numbers are those of onnx.proto.
std::vector<std::string_view> fields(std::string_view message, uint64_t number) {
  std::vector<std::string_view> found;
  while (!message.empty()) {
    const uint64_t key = take_varint(message), wire_type = key & 7;
    size_t size = wire_type == 2 ? take_varint(message) : wire_type == 1 ? 8 : 4;
    if (std::string_view rest = message; wire_type == 0) {
      take_varint(rest);
      size = message.size() - rest.size();
    }
    if (key >> 3 == number) found.push_back(message.substr(0, size));
    message = message.substr(size);
  }
  return found;
}

std::string_view field(std::string_view message, uint64_t number) {
  const auto found = fields(message, number);
  return found.empty() ? std::string_view("") : found.back();
}

struct Tensor {
  std::vector<size_t> shape;
  std::vector<float> values;
};

Tensor parse_tensor(std::string_view message) {
  require(field(message, /*data_type=*/2) == "\x01", "only float32 is supported");
  Tensor tensor;
  size_t count = 1;
  for (std::string_view sizes : fields(message, /*dims=*/1)) {
    while (!sizes.empty()) count *= tensor.shape.emplace_back(take_varint(sizes));
  }
  std::string bytes(field(message, /*raw_data=*/9));
  bytes += field(message, /*float_data=*/4);
  require(bytes.size() == count * sizeof(float), "a tensor's values do not fill its shape");
  tensor.values.resize(count);
  if (count > 0) std::memcpy(tensor.values.data(), bytes.data(), bytes.size());
  return tensor;
}

Tensor matmul(const Tensor& a, const Tensor& b) {
  require(a.shape.size() == 2 && b.shape.size() == 2 && a.shape[1] == b.shape[0], "MatMul takes two matrices");
  const size_t rows = a.shape[0], depth = a.shape[1], columns = b.shape[1];
  Tensor y{{rows, columns}, std::vector<float>(rows * columns)};
  for (size_t i = 0; i < rows * columns; ++i) {
    for (size_t k = 0; k < depth; ++k) {
      y.values[i] += a.values[i / columns * depth + k] * b.values[k * columns + i % columns];
    }
  }
  return y;
}

Tensor add(Tensor a, const Tensor& b, bool then_relu) {
  require(b.shape.size() <= a.shape.size() && std::equal(b.shape.rbegin(), b.shape.rend(), a.shape.rbegin()),
          "Add broadcasts only its second input, over leading axes");
  for (size_t i = 0; i < a.values.size(); ++i) {
    const float x = a.values[i], bias = b.values[i % b.values.size()];
    a.values[i] = then_relu ? std::max(x + bias, 0.0f) : x + bias;
  }
  return a;
}

Tensor activate(const std::string& op, Tensor x) {
  for (float& value : x.values) value = op == "Relu" ? std::max(value, 0.0f) : std::tanh(value);
  return x;
}

using Tensors = std::map<std::string_view, Tensor>;

// Whether the only use of a node's result is the Relu that comes next.
bool feeds_only_relu(std::string_view graph, const std::vector<std::string_view>& nodes, size_t index) {
  const std::string_view result = field(nodes[index], /*output=*/2);
  size_t uses = 0;
  for (const auto node : nodes) {
    for (const auto input : fields(node, /*input=*/1)) uses += input == result;
  }
  for (const auto output : fields(graph, /*output=*/12)) uses += field(output, /*name=*/1) == result;
  return uses == 1 && index + 1 < nodes.size() && field(nodes[index + 1], /*op_type=*/4) == "Relu" &&
         field(nodes[index + 1], /*input=*/1) == result;
}

void run_graph(std::string_view graph, Tensors& tensors, bool fuse) {
  const auto nodes = fields(graph, /*node=*/1);
  for (size_t i = 0; i < nodes.size(); ++i) {
    const std::string op(field(nodes[i], /*op_type=*/4));
    require(op == "MatMul" || op == "Add" || op == "Relu" || op == "Tanh", "there is no operator " + op);
    const auto names = fields(nodes[i], /*input=*/1);
    const auto input = [&](size_t k) -> const Tensor& { return tensors.at(names.at(k)); };
    const bool fused = fuse && op == "Add" && feeds_only_relu(graph, nodes, i);
    if (fused) ++i;
    tensors[field(nodes[i], /*output=*/2)] = op == "MatMul" ? matmul(input(0), input(1))
                                             : op == "Add"  ? add(input(0), input(1), fused)
                                                            : activate(op, input(0));
  }
}

void write_npy(const std::string& path, const Tensor& tensor) {
  std::string header = "{'descr': '<f4', 'fortran_order': False, 'shape': (";
  for (const size_t size : tensor.shape) header += std::to_string(size) + ",";
  header += ")}\n";
  std::ofstream file(path, std::ios::binary);
  file << "\x93NUMPY\x01" << '\0' << static_cast<char>(header.size()) << static_cast<char>(header.size() >> 8)
       << header;
  file.write(reinterpret_cast<const char*>(tensor.values.data()), tensor.values.size() * sizeof(float));
  require(file.flush().good(), "cannot write " + path);
}

}  // namespace

int main(int argc, char** argv) try {
  require(argc > 1, "usage: tiny --describe | tiny FOLDER [optimize=0]");
  const std::string folder = argv[1];
  if (folder == "--describe") {
    std::puts(R"({"version": "1.0", "inputs": "pb", "can_disable_optimization": true, "files": []})");
    return 0;
  }
  const bool optimize = std::find(argv + 2, argv + argc, std::string("optimize=0")) == argv + argc;

  const std::string model = read_file(folder + "/model.onnx");
  const std::string_view graph = field(model, /*graph=*/7);
  Tensors tensors;
  for (const auto weight : fields(graph, /*initializer=*/5)) tensors[field(weight, /*name=*/8)] = parse_tensor(weight);
  std::vector<std::string> inputs;  // They hold the names that `tensors` points to.
  const auto input_path = [&] { return folder + "/input_" + std::to_string(inputs.size()) + ".pb"; };
  while (std::ifstream(input_path())) inputs.push_back(read_file(input_path()));
  for (const std::string& input : inputs) tensors[field(input, /*name=*/8)] = parse_tensor(input);

  run_graph(graph, tensors, optimize);

  const auto outputs = fields(graph, /*output=*/12);
  for (size_t i = 0; i < outputs.size(); ++i) {
    write_npy(folder + "/output_" + std::to_string(i) + ".npy", tensors.at(field(outputs[i], /*name=*/1)));
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());  // A refusal: Lockstep reports the last lines.
  return 1;
}
