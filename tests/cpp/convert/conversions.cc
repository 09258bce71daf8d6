#include "convert/conversions.h"

#include "convert/mxnet/checkpoint.h"
#include "model/files.h"

namespace lockstep::testing {

std::string data_path(const std::string& relative) { return LOCKSTEP_TEST_DATA "/" + relative; }

std::string contents_of(const std::string& path) { return std::string(MappedFile(path).bytes()); }

Feeds load_arrays(const std::string& path) {
  Feeds arrays;
  // MXNet 2 keeps its parameters in such files.
  for (const auto& [name, tensor] : conversion::mxnet::read_parameters(contents_of(path))) arrays[name] = tensor;
  return arrays;
}

Model import_for(const Feeds& feeds, const conversion::Names& paths, conversion::ImportOptions options) {
  for (const auto& [name, value] : feeds) options.inputs.push_back({name, Type::of(value)});
  return conversion::import_model(conversion::identify(paths), options);
}

conversion::Names export_to(const std::string& format, const Model& model, const std::string& folder) {
  const conversion::Format& target = conversion::format_named(format);
  const conversion::Names paths = target.output_paths(folder + "/");
  target.save(model, paths);
  return paths;
}

}  // namespace lockstep::testing
