// The reading half of io.h.

#include <onnx/defs/parser.h>

#include <algorithm>
#include <climits>
#include <filesystem>
#include <set>

#include "core/limits.h"
#include "model/archive.h"
#include "model/io.h"
#include "model/model_files.h"
#include "model/proto.h"
#include "model/schema.h"
#include "model/wire.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr size_t kHead = 512;  // Enough of a file to tell what it is.

// Says so if the bytes are one of the things that people mistake for a model.
void refuse_lookalikes(std::string_view bytes) {
  using namespace std::string_view_literals;
  if (bytes.empty()) fail("the file is empty; expected an ONNX model");
  const std::string_view head = bytes.substr(0, kHead);
  if (head.starts_with("version https://git-lfs")) fail("it is a Git LFS pointer, not the model; run `git lfs pull`");
  const auto holds = [head](std::string_view part) { return head.find(part) != std::string_view::npos; };
  const bool pickle = head.size() > 1 && head[0] == '\x80' && head[1] >= 2 && head[1] <= 5;
  if (pickle || (archive::is_zip(head) && !holds(archive::kModelEntry) && (holds(".pkl") || holds("/data/")))) {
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

// The keys of a message's first fields are control characters.
bool is_text(std::string_view bytes) {
  const std::string_view head = bytes.substr(0, kHead);
  return std::all_of(head.begin(), head.end(), [](unsigned char c) { return c >= ' ' || std::isspace(c) != 0; });
}

// libonnx's parser bounds its own recursion, at 100 levels.
void parse_text(std::string_view text, auto& message, const char* complaint) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  constexpr size_t kLongestCause = 300;  // It quotes the line, which may be the whole file.
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  std::string cause;
  try {
    const auto status = onnx::OnnxParser::Parse(message, std::string(text));
    if (status.IsOK()) return;
    cause = status.ErrorMessage();
  } catch (const LimitError&) {
    throw;
  } catch (const std::exception& e) {
    cause = e.what();
  }
  if (cause.find("Maximum parser recursion depth") != std::string::npos) {
    throw LimitError(Limit::Depth, "it is not in ONNX's syntax, which nests at most 100 deep at any --max-depth");
  }
  if (cause.size() > kLongestCause) cause.replace(kLongestCause / 2, cause.size() - kLongestCause, " ... ");
  std::replace(cause.begin(), cause.end(), '\n', ' ');
  fail("{}: {}", complaint, cause);
}

template <class Message>
auto read_text(const std::string& text) {
  Message message;
  parse_text(text, message, "it is not in ONNX's text syntax");
  proto::Sources sources;
  return proto::read(message, sources);
}

void merge(std::string_view bytes, google::protobuf::MessageLite& message) {
  proto::parse(bytes, message, "an ONNX model");
}

// Parses a message, except that the fields of one number go to `take`.
void merge_except(std::string_view bytes, google::protobuf::MessageLite& message, int number,
                  FunctionRef<void(std::string_view)> take) {
  std::string_view rest = bytes;
  while (const std::optional<wire::Field> field = wire::next_field(rest)) {
    if (field->number != number || !field->payload) continue;
    merge(bytes.substr(0, bytes.size() - rest.size() - field->whole.size()), message);
    take(*field->payload);
    bytes = rest;
  }
  merge(bytes, message);
}

using TensorVisitor = FunctionRef<void(onnx::TensorProto&)>;
void for_each_tensor(onnx::GraphProto& graph, TensorVisitor visit);

void for_each_tensor(onnx::SparseTensorProto& sparse, TensorVisitor visit) {
  visit(*sparse.mutable_values());
  if (sparse.has_indices()) visit(*sparse.mutable_indices());
}

void for_each_tensor(google::protobuf::RepeatedPtrField<onnx::AttributeProto>& attributes, TensorVisitor visit) {
  for (onnx::AttributeProto& attribute : attributes) {
    if (attribute.has_t()) visit(*attribute.mutable_t());
    if (attribute.has_sparse_tensor()) for_each_tensor(*attribute.mutable_sparse_tensor(), visit);
    if (attribute.has_g()) for_each_tensor(*attribute.mutable_g(), visit);
    for (auto& tensor : *attribute.mutable_tensors()) visit(tensor);
    for (auto& sparse : *attribute.mutable_sparse_tensors()) for_each_tensor(sparse, visit);
    for (auto& graph : *attribute.mutable_graphs()) for_each_tensor(graph, visit);
  }
}

void for_each_tensor(onnx::GraphProto& graph, TensorVisitor visit) {
  for (auto& tensor : *graph.mutable_initializer()) visit(tensor);
  for (auto& sparse : *graph.mutable_sparse_initializer()) for_each_tensor(sparse, visit);
  for (auto& node : *graph.mutable_node()) for_each_tensor(*node.mutable_attribute(), visit);
}

void for_each_tensor(onnx::ModelProto& model, TensorVisitor visit) {
  for_each_tensor(*model.mutable_graph(), visit);
  for (auto& function : *model.mutable_functions()) {
    for_each_tensor(*function.mutable_attribute_proto(), visit);
    for (auto& node : *function.mutable_node()) for_each_tensor(*node.mutable_attribute(), visit);
  }
}

// ONNX Runtime imports the domains that it knows by itself, at their newest versions, and its tools rely on that.
void supply_imports(Model& model) {
  const auto supply = [&](const Graph& graph, Opsets& opsets) {
    for_each_node(graph, [&](const Node& node) {
      if (node.domain != "com.microsoft" && node.domain != "ai.onnx.ml") return;
      const int version = model.opsets.try_emplace(node.domain, std::max(newest_opset(node.domain), 1)).first->second;
      opsets.try_emplace(node.domain, version);
    });
  };
  supply(model.graph, model.opsets);
  for (Function& function : model.functions) supply(function.body, function.opsets);
}

proto::Bytes shared(archive::Contents contents) {
  const auto owner = std::make_shared<const archive::Contents>(std::move(contents));
  return {owner->bytes(), owner};
}

// A model's message, whatever form it came in, with the way to its weights.
class Opened {
 public:
  explicit Opened(const fs::path& path) {
    std::error_code error;
    const bool folder = fs::is_directory(path, error);
    if (folder && fs::exists(path / archive::kModelEntry, error)) {
      sources_.file = path / archive::kModelEntry;
      entries_are_files_ = true;
      open_archive(archive::folder_reader(path));
      return;
    }
    const fs::path file = folder ? path / kTestCaseModel : path;
    if (folder && !fs::exists(file, error)) {
      fail("it is a folder that holds neither {} nor {}", kTestCaseModel, archive::kModelEntry);
    }
    sources_.file = file;
    file_ = std::make_unique<MappedFile>(file);
    open(file_->bytes());
  }

  // `origin` is the folder of the external data, or the file that the bytes were read from.
  Opened(std::string_view bytes, const std::string& origin) : sources_{.file = origin} {
    std::error_code error;
    if (!origin.empty() && !fs::is_regular_file(origin, error)) sources_.file += "/.";
    open(bytes);
  }

  Model model() && {
    Model model = proto::read(message_, sources_);
    supply_imports(model);
    return model;
  }

  std::vector<std::string> files() && {
    const fs::path folder = fs::path(sources_.file).parent_path();
    std::set<std::string> paths{sources_.file};
    for_each_tensor(message_, [&](onnx::TensorProto& tensor) {
      if (entries_are_files_ && tensor.raw_data() == archive::kPlaceholder) paths.insert(folder / tensor.name());
      for (const auto& entry : tensor.external_data()) {
        if (entry.key() == "location") paths.insert(folder / entry.value());
      }
    });
    return {paths.begin(), paths.end()};
  }

  std::string whole_message() && {
    if (!message_.has_graph()) fail("it is not an ONNX model, or it is truncated: it holds no graph");
    bool external = false;
    const auto fill = [&](onnx::TensorProto& tensor) {
      const bool outside = tensor.data_location() == onnx::TensorProto::EXTERNAL;
      if (!outside && tensor.raw_data() != archive::kPlaceholder) return;
      external |= outside;
      const proto::Bytes raw = proto::raw_data(proto::read(tensor, sources_));
      tensor.set_raw_data(raw.view.data(), raw.view.size());
      tensor.clear_external_data();
      if (outside) tensor.clear_data_location();
    };
    for_each_tensor(message_, fill);
    if (!protobuf_.empty() && !external) return std::string(protobuf_);
    if (message_.ByteSizeLong() > INT_MAX) fail("with its weights it is larger than protobuf's limit of 2 GiB");
    return message_.SerializeAsString();
  }

 private:
  void open(std::string_view bytes) {
    refuse_lookalikes(bytes);
    if (archive::is_zip(bytes)) return open_archive(archive::zip_reader(bytes, file_.get()));
    if (is_text(bytes))
      return parse_text(bytes, message_, "it is not an ONNX model, but text, and not in ONNX's syntax");
    open_protobuf(bytes);
  }

  void open_archive(archive::Reader read) {
    merge(read(archive::kModelEntry).bytes(), message_);
    sources_.entry = [read = std::move(read)](const std::string& name) { return shared(read(name)); };
  }

  // The file serves as its own archive: large weights stay out of the message, and are copied once, to where they stay.
  // They are not left mapped, since people overwrite a model's file while they still use the model.
  void open_protobuf(std::string_view bytes) {
    constexpr size_t kSmallestKeptOut = 4096;
    protobuf_ = bytes;
    std::map<std::string, std::string_view> weights;
    const auto take_initializer = [&](std::string_view initializer) {
      onnx::TensorProto& tensor = *message_.mutable_graph()->add_initializer();
      std::optional<std::string_view> raw;
      merge_except(initializer, tensor, onnx::TensorProto::kRawDataFieldNumber, [&](auto field) { raw = field; });
      if (!raw) return;
      const bool kept_out = raw->size() >= kSmallestKeptOut && weights.emplace(tensor.name(), *raw).second;
      tensor.set_raw_data(kept_out ? archive::kPlaceholder : std::string(*raw));
      if (kept_out && file_) file_->drop_pages();
    };
    merge_except(bytes, message_, onnx::ModelProto::kGraphFieldNumber, [&](std::string_view graph) {
      merge_except(graph, *message_.mutable_graph(), onnx::GraphProto::kInitializerFieldNumber, take_initializer);
    });
    sources_.entry = [weights = std::move(weights), file = file_.get()](const std::string& name) {
      const auto found = weights.find(name);
      if (found == weights.end()) fail("its data is in an archive; pass the zip or the folder that holds this file");
      return shared(archive::copy_out(found->second, file));
    };
  }

  std::unique_ptr<MappedFile> file_;
  std::string_view protobuf_;  // The bytes, if they are a plain message.
  bool entries_are_files_ = false;
  onnx::ModelProto message_;
  proto::Sources sources_;
};

}  // namespace

Model load_model(const std::string& path) try { return Opened(path).model(); } catch (...) {
  rethrow_with_context(path);
}

std::vector<std::string> model_files(const std::string& path) { return Opened(path).files(); }

Model parse_model(std::string_view bytes, const std::string& folder) { return Opened(bytes, folder).model(); }

std::string load_message(const std::string& path) try { return Opened(path).whole_message(); } catch (...) {
  rethrow_with_context(path);
}

std::string parse_message(std::string_view bytes, const std::string& folder) {
  return Opened(bytes, folder).whole_message();
}

Model parse_model_text(const std::string& text) { return read_text<onnx::ModelProto>(text); }
Node parse_node_text(const std::string& text) { return read_text<onnx::NodeProto>(text); }

}  // namespace lockstep
