#include "convert/formats.h"

#include <algorithm>
#include <filesystem>

#include "convert/caffe2/caffe2.h"
#include "convert/mxnet/mxnet.h"
#include "model/files.h"
#include "model/io.h"
#include "model/schema.h"

namespace lockstep::conversion {
namespace {

namespace fs = std::filesystem;

const Format* format_of(const std::string& path) {
  std::error_code error;
  if (!fs::is_regular_file(path, error)) return nullptr;
  if (is_lfs_pointer(path)) {
    const auto ends_path = [&](std::string_view suffix) { return path.ends_with(suffix); };
    for (const Format& format : formats()) {
      if (std::any_of(format.suffixes.begin(), format.suffixes.end(), ends_path)) return &format;
    }
    return nullptr;
  }
  try {
    const MappedFile file(path);
    for (const Format& format : formats()) {
      if (format.recognizes(file.bytes())) return &format;
    }
  } catch (...) {
    rethrow_with_context(path);
  }
  return nullptr;
}

// Nets are often published twice, as "net.pb" and "net.pbtxt". Sorted, the first of each stem is kept.
Names files_in(const fs::path& folder) {
  std::error_code error;
  Names paths;
  if (fs::exists(folder / kTestCaseModel, error)) return paths;
  for (const auto& entry : fs::directory_iterator(folder, error)) {
    if (format_of(entry.path()) != nullptr) paths.push_back(entry.path());
  }
  std::sort(paths.begin(), paths.end());
  const auto without_twins = [](Names list) {
    const auto twins = [](const std::string& a, const std::string& b) { return b == a + "txt"; };
    list.erase(std::unique(list.begin(), list.end(), twins), list.end());
    return list;
  };
  // A Git LFS pointer counts only where a model's two files are not there without it.
  Names fetched = paths;
  std::erase_if(fetched, is_lfs_pointer);
  fetched = without_twins(std::move(fetched));
  return fetched.size() >= 2 ? fetched : without_twins(std::move(paths));
}

// The inputs, with `batch` in place of `size` in the first `count` of those whose shape it leads.
std::vector<ValueInfo> with_batch(std::vector<ValueInfo> inputs, int64_t size, size_t count, const Dim& batch) {
  for (ValueInfo& input : inputs) {
    auto& shape = input.type.shape;
    if (count == 0 || !shape || shape->empty() || shape->front().size != size) continue;
    shape->front() = batch;
    --count;
  }
  return inputs;
}

Builder build(const Importer& importer, const ImportOptions& options) {
  const auto attempt = [&](const std::vector<ValueInfo>& inputs) {
    Builder builder(options.opset);
    importer(builder, inputs);
    return builder;
  };
  Builder fixed = attempt(options.inputs);
  const auto batched = std::find_if(fixed.inputs().begin(), fixed.inputs().end(),
                                    [](const auto& input) { return input.type.shape && !input.type.shape->empty(); });
  if (!options.dynamic_batch || batched == fixed.inputs().end()) return fixed;
  const int64_t size = batched->type.shape->front().size;
  if (size < 0) return fixed;
  // Another input may share that size by chance, so the first is tried alone too.
  for (const size_t count : {fixed.inputs().size(), size_t{1}}) {
    try {
      // A size that is unknown fits anything, so only another known size shows whether the model depends on this one.
      constexpr int64_t kUnlikelyStep = 101;
      attempt(with_batch(fixed.inputs(), size, count, {checked_add(size, kUnlikelyStep), ""}));
      return attempt(with_batch(fixed.inputs(), size, count, {-1, "batch"}));
    } catch (const Error&) {
      if (count == 1) break;
    }
  }
  return fixed;
}

}  // namespace

const std::vector<Format>& formats() {
  // MXNet's files are asked for first, since the start of its parameters would pass for a protobuf message.
  static const std::vector<Format> table = {mxnet::format(), caffe2::format()};
  return table;
}

const Format& format_named(std::string_view name) {
  std::string known = "onnx";
  for (const Format& format : formats()) {
    if (format.name == name) return format;
    known += fmt::format(", {}", format.name);
  }
  fail("there is no format '{}'; the formats are {}", name, known);
}

void need_value_info(const std::string& input) {
  fail(
      "the input '{0}' needs value info, since the model gives neither its type and shape nor a value for it.\n"
      "Pass --shape {0}=1x3x224x224 or --inputs FILE.npz; convert-caffe2-to-onnx takes "
      "--value-info '{{\"{0}\": [1, [1, 3, 224, 224]]}}'.\n"
      "If it is a weight, the file of weights is missing, truncated or that of another model.",
      input);
}

Sources identify(const Names& paths) {
  std::error_code error;
  if (paths.empty()) fail("no model is given");
  Sources sources{.paths = paths};
  if (paths.size() == 1 && fs::is_directory(paths[0], error)) {
    Names inside = files_in(paths[0]);
    if (!inside.empty()) sources.paths = std::move(inside);
  }
  for (const std::string& path : sources.paths) {
    const Format* format = format_of(path);
    if (format != nullptr && sources.format != nullptr && format != sources.format) {
      fail("{} is a {} file, which does not go with a {} one", path, format->name, sources.format->name);
    }
    if (format != nullptr) sources.format = format;
  }
  if (sources.format == nullptr && paths.size() > 1) {
    for (const std::string& path : paths) load_model(path);  // This says best what is wrong with a file.
    fail("{} ONNX models are given, but only one can be converted at a time", paths.size());
  }
  if (sources.format != nullptr && sources.paths.size() == 1) {
    const std::string companion = sources.format->companion(sources.paths[0]);
    if (!companion.empty() && format_of(companion) == sources.format) sources.paths.push_back(companion);
  }
  return sources;
}

Model import_model(const Sources& sources, const ImportOptions& options) {
  if (sources.format == nullptr) return load_model(sources.paths.at(0));
  // The source is let go first, so that a weight which finish() rearranges is not held twice.
  Builder builder = build(sources.format->open(sources.paths), options);
  Model model = std::move(builder).finish();
  if (!options.name.empty()) model.graph.name = options.name;
  if (options.list_initializers) {
    for (const auto& [name, tensor] : model.graph.initializers) model.graph.inputs.push_back({name, Type::of(tensor)});
  }
  if (const auto complaint = checker_complaint(model)) fail("the model is not valid as ONNX: {}", *complaint);
  return model;
}

}  // namespace lockstep::conversion
