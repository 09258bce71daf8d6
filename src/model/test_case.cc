#include "model/test_case.h"

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <set>

#include "model/files.h"
#include "model/io.h"
#include "model/wire.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using Values = DataSet::Values;

constexpr const char* kDataSetPrefix = "test_data_set_";

// The paths in a folder that are named <prefix><number><suffix>.
std::map<size_t, std::string> numbered(const std::string& folder, std::string_view prefix, std::string_view suffix) {
  std::map<size_t, std::string> paths;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (!name.starts_with(prefix)) continue;
    uint32_t number = 0;
    const auto [rest, failure] = std::from_chars(name.data() + prefix.size(), name.data() + name.size(), number);
    if (failure == std::errc() && rest == suffix) paths[number] = entry->path();
  }
  return paths;
}

const ValueInfo* find_info(const std::vector<ValueInfo>& infos, std::string_view name) {
  const auto found = std::find_if(infos.begin(), infos.end(), [&](const ValueInfo& info) { return info.name == name; });
  return found != infos.end() ? &*found : nullptr;
}

// The value that a message names, before we know of which kind the message is.
const ValueInfo* named_in(std::string_view message, const std::vector<ValueInfo>& infos) {
  constexpr int kTensorName = 8;
  constexpr int kContainerName = 1;
  while (const std::optional<wire::Field> field = wire::next_field(message)) {
    if (!field->payload || (field->number != kTensorName && field->number != kContainerName)) continue;
    if (const ValueInfo* info = find_info(infos, *field->payload)) return info;
  }
  return nullptr;
}

Values load_values(const std::string& folder, const std::string& role, const std::vector<ValueInfo>& all,
                   const std::vector<ValueInfo>& usual) {
  const std::map<size_t, std::string> paths = numbered(folder, role + "_", ".pb");
  const auto for_each_file = [&](FunctionRef<void(size_t, std::string_view)> visit) {
    for (const auto& [number, path] : paths) {
      try {
        visit(number, MappedFile(path).bytes());
      } catch (...) {
        rethrow_with_context(path);
      }
    }
  };
  std::set<const ValueInfo*> named;
  for_each_file([&](size_t /*number*/, std::string_view bytes) { named.insert(named_in(bytes, all)); });
  const bool by_name = named.size() == paths.size() && !named.contains(nullptr);
  const std::vector<ValueInfo>& in_order = paths.size() > usual.size() ? all : usual;

  Values values;
  for_each_file([&](size_t number, std::string_view bytes) {
    if (!by_name && number >= in_order.size()) fail("the model has only {} {}s", in_order.size(), role);
    const ValueInfo& info = by_name ? *named_in(bytes, all) : in_order[number];
    values[info.name] = parse_value(bytes, info.type);
  });
  return values;
}

// Other readers go by position, so the required inputs come first and overridden initializers last.
std::vector<ValueInfo> inputs_in_order(const Graph& graph) {
  std::vector<ValueInfo> inputs = required_inputs(graph);
  for (const ValueInfo& input : graph.inputs) {
    if (find_info(inputs, input.name) == nullptr) inputs.push_back(input);
  }
  return inputs;
}

void write_values(FolderWriter& writer, const std::string& data_set, const std::string& role, const Values& values,
                  const std::vector<ValueInfo>& infos) {
  for (const auto& [name, value] : values) {
    if (find_info(infos, name) == nullptr) fail("the model has no {} '{}'", role, name);
  }
  size_t number = 0;
  for (const ValueInfo& info : infos) {
    const auto found = values.find(info.name);
    if (found == values.end()) continue;
    const Value& value = found->second;
    const Type::Kind kind = info.type.kind;
    // A file does not say which kind of message it holds, so only the declared kind could be read back.
    const bool tensor = kind == Type::Kind::Unknown || kind == Type::Kind::SparseTensor;
    if (kind != Type::Kind::Optional && Type::of(value).kind != (tensor ? Type::Kind::Tensor : kind)) {
      fail("the {} '{}' is {}, but the model declares {}", role, info.name, describe(value), describe(info.type));
    }
    writer.write(fmt::format("{}/{}_{}.pb", data_set, role, number++), serialize(value, info));
  }
}

void write_data_sets(FolderWriter& writer, const TestCase& test_case, size_t number) {
  const Graph& graph = test_case.model.graph;
  const std::vector<ValueInfo> infos = inputs_in_order(graph);
  for (const DataSet& data : test_case.data_sets) {
    const std::string name = kDataSetPrefix + std::to_string(number++);
    Values inputs = data.inputs;
    for (const ValueInfo& input : required_inputs(graph)) {
      if (input.type.kind == Type::Kind::Optional) inputs.try_emplace(input.name);
      if (!inputs.contains(input.name)) fail("the input '{}' is missing", input.name);
    }
    write_values(writer, name, "input", inputs, infos);
    write_values(writer, name, "output", data.outputs, graph.outputs);
  }
}

// Has the data set's values removed. Its other files are the user's, and go on into the set that takes its place.
void retire_data_set(FolderWriter& writer, const fs::path& old, size_t count) try {
  std::set<fs::path> values;
  for (const char* prefix : {"input_", "output_"}) {
    for (const auto& [number, path] : numbered(old, prefix, ".pb")) values.insert(path);
  }
  const std::string name = old.filename();
  bool replaced = false;
  for (size_t number = 0; number < count; ++number) replaced |= name == kDataSetPrefix + std::to_string(number);
  for (const fs::path& path : fs::directory_iterator(old)) {
    if (values.contains(path)) continue;
    if (!replaced) fail("cannot remove the data set {}: it also holds {}", old.string(), path.filename().string());
    fs::copy(path, writer.stage(name / path.filename()), fs::copy_options::recursive | fs::copy_options::copy_symlinks);
  }
  writer.remove(name);
} catch (const fs::filesystem_error& e) {
  fail("cannot replace the data set {}: {}", old.string(), e.code().message());
}

void replace_data_sets(FolderWriter& writer, const TestCase& test_case, const std::string& folder) {
  for (const std::string& old : data_set_folders(folder)) retire_data_set(writer, old, test_case.data_sets.size());
  write_data_sets(writer, test_case, 0);
  writer.commit();
}

}  // namespace

std::vector<std::string> data_set_folders(const std::string& folder) {
  std::vector<std::string> folders;
  for (auto& [number, path] : numbered(folder, kDataSetPrefix, "")) folders.push_back(std::move(path));
  return folders;
}

DataSet load_data_set(const std::string& folder, const Graph& graph) {
  std::error_code error;
  if (!fs::is_directory(folder, error)) fail("{}: there is no such folder", folder);
  return {load_values(folder, "input", graph.inputs, required_inputs(graph)),
          load_values(folder, "output", graph.outputs, graph.outputs)};
}

TestCase load_test_case(const std::string& folder) {
  TestCase test_case{load_model(folder)};
  for (const std::string& path : data_set_folders(folder)) {
    test_case.data_sets.push_back(load_data_set(path, test_case.model.graph));
  }
  return test_case;
}

void save_test_case(const TestCase& test_case, const std::string& folder) {
  FolderWriter writer(folder);
  save_model(test_case.model, writer.stage(kTestCaseModel));
  replace_data_sets(writer, test_case, folder);
}

void save_test_case(const TestCase& test_case, const std::string& folder, std::string_view model_bytes) {
  FolderWriter writer(folder);
  writer.write(kTestCaseModel, model_bytes);
  replace_data_sets(writer, test_case, folder);
}

void extend_test_case(const TestCase& test_case, const std::string& folder) {
  FolderWriter writer(folder);
  save_model(test_case.model, writer.stage(kTestCaseModel));
  const std::map<size_t, std::string> old = numbered(folder, kDataSetPrefix, "");
  write_data_sets(writer, test_case, old.empty() ? 0 : old.rbegin()->first + 1);
  writer.commit();
}

}  // namespace lockstep
