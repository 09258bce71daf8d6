// Hands the many cuts of one large model to another process, as files that share their weights.
#pragma once

#include <map>
#include <memory>
#include <tuple>

#include "model/files.h"
#include "model/graph.h"

namespace lockstep {

// A temporary folder with one file for each large weight. Those of the whole model are written once. Any other, such
// as a constant that its nodes compute, is kept for as long as one cut after another has it.
class ModelFolder {
 public:
  // A model's file. It stays, and so do its weights, while this lives.
  struct Saved {
    std::string path;
    std::vector<std::shared_ptr<const void>> files;
  };

  explicit ModelFolder(const Model& whole);

  Saved save(const Model& cut);

 private:
  class File;
  using Key = std::tuple<const void*, size_t, DType, DType>;
  struct Weight {
    Tensor tensor;  // Holds the address, by which it is known.
    std::shared_ptr<const File> file;
    size_t length = 0;
    bool lasts = false;
    size_t last_cut = 0;
  };
  static Key key_of(const Tensor& tensor);
  void keep_weights_of(const Graph& graph);
  std::shared_ptr<const File> new_file(std::string_view suffix);

  std::shared_ptr<const TemporaryFolder> folder_;
  std::map<Key, Weight> weights_;
  size_t files_ = 0, cuts_ = 0;
};

}  // namespace lockstep
