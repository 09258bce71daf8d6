// The writing half of io.h.

#include "model/io.h"

#include <climits>
#include <filesystem>

#include "model/archive.h"
#include "model/nesting.h"
#include "model/proto.h"
#include "model/wire.h"

namespace lockstep {
namespace {

using wire::field_start;

onnx::ModelProto without_initializers(Model model) {
  model.graph.initializers.clear();
  onnx::ModelProto message;
  proto::write(model, message);
  return message;
}

// The graph with no weights in its subgraphs, at any depth.
void drop_inner_weights(Graph& graph) {
  for (Node& node : graph.nodes) {
    edit_subgraphs(node, [](Graph& inner) {
      inner.initializers.clear();
      drop_inner_weights(inner);
    });
  }
}

// A serialised model in pieces, so that the weights are written from where they lie.
class Pieces {
 public:
  explicit Pieces(const Model& model, const PlaceWeight* place = nullptr) {
    Model bare = model;
    if (place != nullptr) drop_inner_weights(bare.graph);
    onnx::ModelProto message = without_initializers(std::move(bare));
    if (place != nullptr) refer_to_inner_weights(model.graph, place, *message.mutable_graph());
    add(message.graph().SerializeAsString());
    for (const Initializer& weight : model.graph.initializers) add_initializer(weight, place);
    message.clear_graph();
    head_ = message.SerializeAsString() + field_start(onnx::ModelProto::kGraphFieldNumber, graph_size_);
  }

  size_t size() const { return head_.size() + graph_size_; }
  void for_each(FunctionRef<void(std::string_view)> write) const {
    write(head_);
    for (const proto::Bytes& piece : graph_) write(piece.view);
  }
  void save(FileWriter& file) const {
    for_each([&](std::string_view piece) { file.write(piece); });
  }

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

  // Returns the bytes that belong in the message and are not in it yet.
  static proto::Bytes write_weight(const Initializer& weight, const PlaceWeight* place, onnx::TensorProto& message) {
    constexpr size_t kSmallestExternal = 1024;  // Shape inference does not read external data.
    const bool small = weight.tensor.dtype() == DType::String || weight.tensor.bytes() < kSmallestExternal;
    const std::optional<WeightPlace> outside = place != nullptr && !small ? (*place)(weight.tensor) : std::nullopt;
    if (small || (place != nullptr && !outside)) {
      proto::write(weight.tensor, weight.name, message);
      return {};
    }
    proto::write_header(weight.tensor, weight.name, message);
    if (!outside) return proto::raw_data(weight.tensor);
    message.set_data_location(onnx::TensorProto::EXTERNAL);
    for (const auto& [key, value] : {std::pair{"location", outside->file},
                                     {"offset", std::to_string(outside->offset)},
                                     {"length", std::to_string(outside->length)}}) {
      auto& entry = *message.add_external_data();
      entry.set_key(key);
      entry.set_value(value);
    }
    return {};
  }

  static void refer_to_inner_weights(const Graph& graph, const PlaceWeight* place, onnx::GraphProto& message) {
    for (size_t n = 0; n < graph.nodes.size(); ++n) {
      for (onnx::AttributeProto& attribute : *message.mutable_node(static_cast<int>(n))->mutable_attribute()) {
        const auto& graphs = graph.nodes[n].find(attribute.name())->graphs;
        for (size_t k = 0; k < graphs.size(); ++k) {
          onnx::GraphProto& inner =
              *(attribute.has_g() ? attribute.mutable_g() : attribute.mutable_graphs(static_cast<int>(k)));
          for (const Initializer& weight : graphs[k]->initializers)
            write_weight(weight, place, *inner.add_initializer());
          refer_to_inner_weights(*graphs[k], place, inner);
        }
      }
    }
  }

  void add_initializer(const Initializer& weight, const PlaceWeight* place) {
    onnx::TensorProto message;
    proto::Bytes raw = write_weight(weight, place, message);
    std::string header = message.SerializeAsString();
    if (!raw.view.empty()) header += field_start(onnx::TensorProto::kRawDataFieldNumber, raw.view.size());
    add(field_start(onnx::GraphProto::kInitializerFieldNumber, header.size() + raw.view.size()) + header);
    add(std::move(raw));
  }

  std::string head_;
  std::vector<proto::Bytes> graph_;
  size_t graph_size_ = 0;
};

// Nothing if it is too large. Protobuf would write the weights of subgraphs itself, and give up on them without a word.
std::optional<Pieces> in_one_message(const Model& model) {
  size_t inner = weight_bytes(model.graph);
  for (const Initializer& weight : model.graph.initializers) inner -= weight.tensor.bytes();
  constexpr size_t kRoomForNodes = size_t{64} << 20;
  if (inner > INT_MAX - kRoomForNodes) return std::nullopt;
  Pieces pieces(model);
  return pieces.size() <= INT_MAX ? std::optional(std::move(pieces)) : std::nullopt;
}

// `message` lacks the initializers. A weight whose name cannot be that of a file stays in the message.
void save_archive(onnx::ModelProto message, const std::vector<Initializer>& weights, const std::string& path,
                  Packing packing) {
  archive::Names names;
  std::vector<archive::Entry> entries{{archive::kModelEntry}};
  std::vector<proto::Bytes> held;
  for (const auto& [name, tensor] : weights) {
    onnx::TensorProto& written = *message.mutable_graph()->add_initializer();
    if (tensor.dtype() == DType::String || !names.claim(name)) {
      proto::write(tensor, name, written);
      continue;
    }
    proto::write_header(tensor, name, written);
    written.set_raw_data(archive::kPlaceholder);
    entries.push_back({name, held.emplace_back(proto::raw_data(tensor)).view});
  }
  if (message.ByteSizeLong() > INT_MAX) fail("cannot write {}: it is larger than protobuf's limit of 2 GiB", path);
  const std::string bytes = message.SerializeAsString();
  entries[0].bytes = bytes;
  if (packing == Packing::Folder) return archive::write_folder(entries, path);
  archive::write_zip(entries, path, packing == Packing::CompressedZip);
}

}  // namespace

std::string serialize(const Model& model) {
  const std::optional<Pieces> whole = in_one_message(model);
  if (!whole) fail("the model is larger than protobuf's limit of 2 GiB; save it to a file instead");
  const Pieces& pieces = *whole;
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

void save_message(std::string_view bytes, const std::string& path, Packing packing) {
  if (packing == Packing::Protobuf) return write_file(path, bytes);
  onnx::ModelProto message;
  proto::parse(bytes, message, "an ONNX model");
  proto::Sources sources;
  std::vector<Initializer> weights;
  for (auto& tensor : *message.mutable_graph()->mutable_initializer()) {
    weights.push_back({tensor.name(), proto::read(tensor, sources)});
  }
  message.mutable_graph()->clear_initializer();
  save_archive(std::move(message), weights, path, packing);
}

void save_packed(const Model& model, const std::string& path, Packing packing) {
  if (packing == Packing::Protobuf) return save_model(model, path);
  save_archive(without_initializers(model), model.graph.initializers, path, packing);
}

void save_model(const Model& model, const std::string& path) {
  const std::optional<Pieces> pieces = in_one_message(model);
  if (!pieces) return save_with_external_data(model, path);
  FileWriter file(path);
  pieces->save(file);
  file.commit();
}

void save_with_external_data(const Model& model, const std::string& path) {
  constexpr size_t kPage = 4096;  // So that each tensor can be mapped.
  FileWriter data(path + ".data");
  WeightPlace next{std::filesystem::path(path).filename().string() + ".data"};
  const auto append = [&](const Tensor& weight) -> std::optional<WeightPlace> {
    const proto::Bytes raw = proto::raw_data(weight);
    const std::string padding((kPage - raw.view.size() % kPage) % kPage, '\0');
    data.write(raw.view);
    data.write(padding);
    const WeightPlace place{next.file, next.offset, raw.view.size()};
    next.offset += place.length + padding.size();
    return place;
  };
  const PlaceWeight place = append;
  FileWriter file(path);
  Pieces(model, &place).save(file);
  data.commit();
  file.commit();
}

void save_without_weights(const Model& model, const std::string& path, PlaceWeight place) {
  FileWriter file(path);
  Pieces(model, &place).save(file);
  file.commit();
}

}  // namespace lockstep
