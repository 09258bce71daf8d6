// Which file is which, and where each goes.

#include "convert/mxnet/mxnet.h"

#include <filesystem>

namespace lockstep::conversion::mxnet {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kSymbolSuffix = "-symbol.json", kParametersSuffix = ".params";

bool recognizes(std::string_view bytes) { return is_parameters(bytes) || is_symbol(bytes); }

// The "model" of "model-symbol.json" or "model-0012.params". Any other path is its own prefix.
std::string prefix_of(const std::string& path) {
  if (path.ends_with(kSymbolSuffix)) return path.substr(0, path.size() - kSymbolSuffix.size());
  if (!path.ends_with(kParametersSuffix)) return path;
  const std::string stem = path.substr(0, path.size() - kParametersSuffix.size());
  const size_t dash = stem.find_last_not_of("0123456789");
  return dash != std::string::npos && stem[dash] == '-' ? stem.substr(0, dash) : stem;
}

// Among several epochs, the choice is the user's.
std::string companion(const std::string& path) {
  if (path.ends_with(kParametersSuffix)) return prefix_of(path).append(kSymbolSuffix);
  const fs::path prefix(prefix_of(path));
  Names found;
  std::error_code error;
  for (const auto& entry : fs::directory_iterator(prefix.has_parent_path() ? prefix.parent_path() : ".", error)) {
    const std::string name = entry.path().filename();
    if (name.ends_with(kParametersSuffix) && prefix_of(name) == prefix.filename()) found.push_back(entry.path());
  }
  return found.size() == 1 ? found[0] : "";
}

Importer open(const Names& paths) {
  Checkpoint checkpoint;
  std::string symbol_path, parameters_path;
  for (const std::string& path : paths) {
    try {
      const MappedFile file(path);
      const std::string_view bytes = file.bytes();
      const bool parameters = is_parameters(bytes) || bytes.starts_with("PK");
      if (!parameters && !is_symbol(bytes))
        fail("it is neither an MXNet symbol nor its parameters, or it is truncated");
      std::string& seen = parameters ? parameters_path : symbol_path;
      if (!seen.empty()) fail("a model is one symbol and one .params file, but {} is given too", seen);
      seen = path;
      if (parameters) {
        checkpoint.parameters = read_parameters(bytes, &file);
      } else {
        checkpoint.symbol = read_symbol(bytes);
      }
    } catch (...) {
      rethrow_with_context(path);
    }
  }
  if (symbol_path.empty()) fail("{}: it holds only weights; pass the -symbol.json file too", parameters_path);
  return
      [build = importer(std::move(checkpoint)), symbol_path](Builder& builder, const std::vector<ValueInfo>& inputs) {
        try {
          build(builder, inputs);
        } catch (...) {
          rethrow_with_context(symbol_path);
        }
      };
}

Names output_paths(const std::string& output) {
  std::error_code error;
  const bool folder = output.ends_with('/') || fs::is_directory(output, error);
  const bool json = !folder && output.ends_with(".json");
  std::string prefix = folder ? (fs::path(output) / "model").string() : prefix_of(output);
  if (json && prefix == output) prefix.erase(prefix.rfind('.'));
  return {json ? output : prefix + std::string(kSymbolSuffix),
          !folder && output.ends_with(kParametersSuffix) ? output : prefix + "-0000.params"};
}

void save(const Model& model, const Names& paths) {
  if (paths.size() != 2) fail("an MXNet model needs two paths: for the symbol and for the parameters");
  const Checkpoint checkpoint = from_onnx(model);
  FileWriter symbol(paths[0]), parameters(paths[1]);
  symbol.write(write_symbol(checkpoint.symbol));
  write_parameters(checkpoint.parameters, [&](std::string_view bytes) { parameters.write(bytes); });
  parameters.commit();
  symbol.commit();
}

}  // namespace

Format format() {
  return {"mxnet", recognizes, companion, open, output_paths, save, {kSymbolSuffix, kParametersSuffix}};
}

}  // namespace lockstep::conversion::mxnet
