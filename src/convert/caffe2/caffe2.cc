// Which file is which, and where each goes.

#include "convert/caffe2/caffe2.h"

#include <algorithm>

#include "convert/caffe2/blobs.h"
#include "model/files.h"

namespace lockstep::conversion::caffe2 {
namespace {

Net load(const std::string& path) try {
  const MappedFile file(path);
  if (!file.bytes().empty() && !looks_like_net(file.bytes())) {
    fail("it is not a Caffe2 net, or it is truncated or damaged");
  }
  return without_scopes(parse_net(file.bytes()));
} catch (...) {
  rethrow_with_context(path);
}

// An init net needs nothing from outside, and has nothing to give but its blobs.
bool could_be_init(const Net& net) { return free_blobs(net).empty(); }

// A file that is cut between two operators is still a net. But the external blobs come last, so it has lost those, and
// it leaves weights unread.
bool seems_cut_short(const Nets& nets) {
  if (!nets.predict.inputs.empty() || !nets.predict.outputs.empty()) return false;
  const Names read = free_blobs(nets.predict), weights = last_writes(nets.init);
  const std::unordered_set<std::string> used(read.begin(), read.end());
  return std::any_of(weights.begin(), weights.end(), [&](const std::string& blob) { return !used.contains(blob); });
}

Importer open(const Names& paths) {
  if (paths.empty() || paths.size() > 2) {
    fail("a Caffe2 model is a predict net and an init net, but {} files are given", paths.size());
  }
  const auto nets = std::make_shared<Nets>(Nets{load(paths[0]), paths.size() > 1 ? load(paths[1]) : Net()});
  std::string predict = paths[0];
  if (paths.size() > 1 && !could_be_init(nets->init) && !could_be_init(nets->predict)) {
    fail("{} and {} both read blobs that they do not make, so neither is an init net", paths[0], paths[1]);
  }
  const bool either = could_be_init(nets->init) && could_be_init(nets->predict);
  if (paths.size() > 1 && (either ? nets->init.outputs.size() > nets->predict.outputs.size()  //
                                  : could_be_init(nets->predict))) {
    std::swap(nets->predict, nets->init);
    predict = paths[1];
  }
  if (nets->predict.outputs.empty()) {
    if (could_be_init(nets->predict))
      fail("{}: it is an init net or an empty one; the predict net is missing", predict);
    if (seems_cut_short(*nets))
      fail("{}: it seems truncated: it names no external blobs, and leaves weights unread", predict);
    for (std::string& blob : last_writes(nets->predict)) nets->predict.outputs.push_back({std::move(blob)});
  }
  return [nets, predict](Builder& builder, const std::vector<ValueInfo>& inputs) {
    try {
      to_onnx(*nets, inputs, builder);
    } catch (...) {
      rethrow_with_context(predict);
    }
  };
}

// The position of the file's own name in a path.
size_t name_start(const std::string& path) { return path.rfind('/') + 1; }

// "predict_net.pbtxt" goes with "init_net.pb", and "model.pb" with "model_init.pb".
std::string init_path(const std::string& path) {
  const size_t dot = path.rfind('.');
  std::string stem = dot != path.npos && dot > name_start(path) ? path.substr(0, dot) : path;
  for (const auto& [from, to] :
       {std::pair<std::string_view, std::string_view>{"predict", "init"}, {"Predict", "Init"}}) {
    const size_t found = stem.find(from, name_start(stem));
    if (found != stem.npos) return stem.replace(found, from.size(), to) + ".pb";
  }
  return stem + "_init.pb";
}

Names output_paths(const std::string& output) {
  const std::string predict =
      output.ends_with(".pb") ? output : output + (output.ends_with('/') ? "" : "/") + "predict_net.pb";
  return {predict, init_path(predict)};
}

void save(const Model& model, const Names& paths) {
  if (paths.size() != 2) fail("a Caffe2 model needs two paths: for the predict net and for the init net");
  const Nets nets = from_onnx(model);
  FileWriter predict(paths[0]), init(paths[1]);
  write_net(nets.predict, [&](std::string_view bytes) { predict.write(bytes); });
  write_net(nets.init, [&](std::string_view bytes) { init.write(bytes); });
  init.commit();
  predict.commit();
}

}  // namespace

Format format() { return {"caffe2", looks_like_net, init_path, open, output_paths, save, {".pb", ".pbtxt"}}; }

}  // namespace lockstep::conversion::caffe2
