#include "model/io.h"

#include <onnx/defs/parser.h>

#include <climits>
#include <filesystem>

#include "model/proto.h"

namespace lockstep {
namespace {

// Says so if the bytes are one of the things that people mistake for a model.
void refuse_lookalikes(std::string_view bytes) {
  using namespace std::string_view_literals;
  if (bytes.empty()) fail("the file is empty; expected an ONNX model");
  const std::string_view head = bytes.substr(0, 512);
  if (head.starts_with("version https://git-lfs")) fail("it is a Git LFS pointer, not the model; run `git lfs pull`");
  const bool pickle = head.size() > 1 && head[0] == '\x80' && head[1] >= 2 && head[1] <= 5;
  if (pickle || (head.starts_with("PK\3\4") &&
                 (head.find(".pkl") != std::string::npos || head.find("/data/") != std::string::npos))) {
    fail("it is a PyTorch checkpoint or another pickle, not an ONNX model; export it with torch.onnx.export");
  }
  const std::pair<std::string_view, const char*> known[] = {
      {"\x89HDF", "an HDF5 file"}, {"\x93NUMPY", "a numpy array"}, {"\x1f\x8b", "compressed with gzip"},
      {"GGUF", "a GGUF model"},    {"<!DOCTYPE", "a web page"},    {"<!doctype", "a web page"},
      {"<html", "a web page"}};
  for (const auto& [magic, what] : known) {
    if (head.starts_with(magic)) fail("it is {}, not an ONNX model", what);
  }
  if (head.size() > 10 && head.substr(4, 4) == "TFL3") fail("it is a TensorFlow Lite model, not an ONNX model");
  if (head.size() > 10 && head.substr(4, 4) == "ORTM") fail("it is in ONNX Runtime's own format, not an ONNX model");
  if (head.size() > 10 && head.substr(4, 6) == "\0\0\0\0{\""sv) fail("it is a safetensors file, not an ONNX model");
}

// The key and the length that open a field of bytes.
std::string field_start(int number, size_t length) {
  std::string start(1, static_cast<char>(number << 3 | 2));
  for (; length >= 0x80; length >>= 7) start += static_cast<char>(length | 0x80);
  return start + static_cast<char>(length);
}

// A serialised model in pieces, so that the weights are written from where they lie.
class Pieces {
 public:
  // With a `data_file`, the weights are referred to as its contents, which data() then lists.
  explicit Pieces(const Model& model, const std::string& data_file = "") {
    Model bare = model;
    bare.graph.initializers.clear();
    onnx::ModelProto message;
    proto::write(bare, message);
    add(message.graph().SerializeAsString());
    for (const auto& [name, tensor] : model.graph.initializers) add_initializer(name, tensor, data_file);
    message.clear_graph();
    head_ = message.SerializeAsString() + field_start(onnx::ModelProto::kGraphFieldNumber, graph_size_);
  }

  size_t size() const { return head_.size() + graph_size_; }
  void for_each(FunctionRef<void(std::string_view)> write) const {
    write(head_);
    for (const proto::Bytes& piece : graph_) write(piece.view);
  }
  const std::vector<proto::Bytes>& data() const { return data_; }

 private:
  static proto::Bytes owning(std::string text) {
    const auto owner = std::make_shared<const std::string>(std::move(text));
    return {*owner, owner};
  }
  void add(std::string text) { add(owning(std::move(text))); }
  void add(proto::Bytes bytes) {
    graph_size_ += bytes.view.size();
    graph_.push_back(std::move(bytes));
  }

  void add_initializer(const std::string& name, const Tensor& tensor, const std::string& data_file) {
    constexpr size_t kSmallestExternal = 1024;
    onnx::TensorProto message;
    proto::Bytes raw;
    if (tensor.dtype() == DType::String || tensor.bytes() < kSmallestExternal) {
      proto::write(tensor, name, message);
    } else {
      proto::write_header(tensor, name, message);
      raw = proto::raw_data(tensor);
      if (!data_file.empty()) refer_to(std::exchange(raw, {}), data_file, message);
    }
    std::string header = message.SerializeAsString();
    if (!raw.view.empty()) header += field_start(onnx::TensorProto::kRawDataFieldNumber, raw.view.size());
    add(field_start(onnx::GraphProto::kInitializerFieldNumber, header.size() + raw.view.size()) + header);
    add(std::move(raw));
  }

  void refer_to(proto::Bytes raw, const std::string& data_file, onnx::TensorProto& message) {
    constexpr size_t kPage = 4096;  // So that each tensor can be mapped.
    const size_t length = raw.view.size();
    message.set_data_location(onnx::TensorProto::EXTERNAL);
    for (const auto& [key, value] : {std::pair{"location", data_file},
                                     {"offset", std::to_string(data_size_)},
                                     {"length", std::to_string(length)}}) {
      auto& entry = *message.add_external_data();
      entry.set_key(key);
      entry.set_value(value);
    }
    const size_t padding = (kPage - length % kPage) % kPage;
    data_.push_back(std::move(raw));
    data_.push_back(owning(std::string(padding, '\0')));
    data_size_ += length + padding;
  }

  std::string head_;
  std::vector<proto::Bytes> graph_, data_;
  size_t graph_size_ = 0, data_size_ = 0;
};

template <class Message>
auto parse_text(const std::string& text) {
  Message message;
  try {
    const auto status = onnx::OnnxParser::Parse(message, text.c_str());
    if (!status.IsOK()) fail("{}", status.ErrorMessage());
  } catch (const std::exception& e) {
    fail("it is not in ONNX's text syntax: {}", e.what());
  }
  proto::Sources sources;
  return proto::read(message, sources);
}

}  // namespace

Model load_model(const std::string& path) try {
  const std::filesystem::path folder = std::filesystem::path(path).parent_path();
  return parse_model(MappedFile(path).bytes(), folder.empty() ? "." : folder.string());
} catch (...) {
  rethrow_with_context(path);
}

Model parse_model(std::string_view bytes, const std::string& folder) {
  refuse_lookalikes(bytes);
  onnx::ModelProto message;
  proto::parse(bytes, message, "an ONNX model");
  proto::Sources sources{.folder = folder};
  return proto::read(message, sources);
}

Model parse_model_text(const std::string& text) { return parse_text<onnx::ModelProto>(text); }
Node parse_node_text(const std::string& text) { return parse_text<onnx::NodeProto>(text); }

std::string serialize(const Model& model) {
  const Pieces pieces(model);
  if (pieces.size() > INT_MAX) fail("the model is larger than protobuf's limit of 2 GiB; save it to a file instead");
  std::string bytes;
  bytes.reserve(pieces.size());
  pieces.for_each([&](std::string_view piece) { bytes += piece; });
  return bytes;
}

std::string serialize(const Node& node) {
  onnx::NodeProto message;
  proto::write(node, message);
  return message.SerializeAsString();
}

void save_model(const Model& model, const std::string& path) {
  Pieces pieces(model);
  std::optional<FileWriter> data;
  if (pieces.size() > INT_MAX) {
    pieces = Pieces(model, std::filesystem::path(path).filename().string() + ".data");
    data.emplace(path + ".data");
    for (const proto::Bytes& piece : pieces.data()) data->write(piece.view);
  }
  FileWriter file(path);
  pieces.for_each([&](std::string_view piece) { file.write(piece); });
  if (data) data->commit();
  file.commit();
}

}  // namespace lockstep
