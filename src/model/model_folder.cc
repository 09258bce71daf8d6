#include "model/model_folder.h"

#include <filesystem>

#include "model/io.h"
#include "model/proto.h"

namespace lockstep {
namespace {

constexpr size_t kSmallestShared = size_t{64} << 10;  // Below this, opening a file costs more than copying does.

}  // namespace

// It goes with its last user, and the folder with its last file.
class ModelFolder::File {
 public:
  File(std::shared_ptr<const TemporaryFolder> folder, std::string name)
      : folder_(std::move(folder)), name_(std::move(name)) {}
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() {
    std::error_code ignored;
    std::filesystem::remove(path(), ignored);
  }

  const std::string& name() const { return name_; }
  std::string path() const { return folder_->path() + "/" + name_; }

 private:
  std::shared_ptr<const TemporaryFolder> folder_;
  std::string name_;
};

ModelFolder::ModelFolder(const Model& whole) : folder_(std::make_shared<const TemporaryFolder>()) {
  keep_weights_of(whole.graph);
}

ModelFolder::Key ModelFolder::key_of(const Tensor& tensor) {
  return {tensor.raw(), tensor.bytes(), tensor.dtype(), tensor.declared()};
}

void ModelFolder::keep_weights_of(const Graph& graph) {
  for (const Initializer& weight : graph.initializers)
    weights_[key_of(weight.tensor)] = {.tensor = weight.tensor, .lasts = true};
  for (const Node& node : graph.nodes) {
    for (const Attribute& attribute : node.attributes) {
      for (const auto& inner : attribute.graphs) keep_weights_of(*inner);
    }
  }
}

std::shared_ptr<const ModelFolder::File> ModelFolder::new_file(std::string_view suffix) {
  return std::make_shared<const File>(folder_, fmt::format("{}.{}", files_++, suffix));
}

ModelFolder::Saved ModelFolder::save(const Model& cut) {
  const std::shared_ptr<const File> model = new_file("onnx");
  Saved saved{model->path(), {model}};
  ++cuts_;
  save_without_weights(cut, saved.path, [&](const Tensor& tensor) -> std::optional<WeightPlace> {
    if (tensor.bytes() < kSmallestShared) return std::nullopt;
    Weight& weight = weights_.try_emplace(key_of(tensor), Weight{tensor}).first->second;
    if (!weight.file) {
      const proto::Bytes raw = proto::raw_data(tensor);
      std::shared_ptr<const File> file = new_file("data");
      write_file(file->path(), raw.view);
      weight.file = std::move(file);
      weight.length = raw.view.size();
    }
    weight.last_cut = cuts_;
    saved.files.push_back(weight.file);
    return WeightPlace{weight.file->name(), 0, weight.length};
  });
  std::erase_if(weights_, [&](const auto& entry) { return !entry.second.lasts && entry.second.last_cut != cuts_; });
  return saved;
}

}  // namespace lockstep
