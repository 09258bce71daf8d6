// "-symbol.json".

#include <nlohmann/json.hpp>

#include "convert/mxnet/checkpoint.h"
#include "core/limits.h"

namespace lockstep::conversion::mxnet {
namespace {

using Json = nlohmann::json;

// The oldest release that has every operator and setting that we write.
constexpr int kWrittenVersion = 10900;

const Json& member(const Json& object, const char* key, Json::value_t type) {
  const auto found = object.find(key);
  if (found == object.end()) fail("\"{}\" is missing", key);
  if (found->type() != type) fail("\"{}\" is {}, where {} is needed", key, found->type_name(), Json(type).type_name());
  return *found;
}

std::string text(const Json& object, const char* key) {
  return member(object, key, Json::value_t::string).get<std::string>();
}

class SymbolReader {
 public:
  Symbol read(const Json& json) && {
    for (const Json& node : member(json, "nodes", Json::value_t::array)) {
      try {
        add(node);
      } catch (...) {
        rethrow_with_context(fmt::format("node {}", positions_.size()));
      }
    }
    symbol_.heads = entries(json, "heads");
    if (symbol_.heads.empty()) fail("the symbol has no outputs");
    const Json::json_pointer numpy_flag("/attrs/is_np_shape/1");
    symbol_.numpy_shapes = json.contains(numpy_flag) && json[numpy_flag] != 0;
    return std::move(symbol_);
  }

 private:
  std::vector<Entry> entries(const Json& object, const char* key) const {
    std::vector<Entry> list;
    for (const Json& entry : member(object, key, Json::value_t::array)) {
      if (!entry.is_array() || entry.size() < 2 || !entry[0].is_number_unsigned() || !entry[1].is_number_unsigned()) {
        fail("each entry of \"{}\" must be the number of a node and that of its output", key);
      }
      const auto node = entry[0].get<size_t>();
      if (node >= positions_.size()) fail("\"{}\" names node {}, but only {} precede it", key, node, positions_.size());
      list.push_back({positions_[node], entry[1].get<size_t>()});
    }
    return list;
  }

  void add(const Json& json) {
    // Without the name of its type, GCC 12 destroys a nested aggregate twice if a later initialiser throws.
    SymbolNode added{Node{.op_type = text(json, "op"), .name = text(json, "name")}, entries(json, "inputs")};
    Node& node = added.node;
    if (node.name.empty()) node.name = fmt::format("node{}", positions_.size());
    // Up to 0.8 the settings were in "param", and "attr" held only annotations.
    const bool old = json.contains("param");
    for (const char* key : {"param", "attr", "attrs"}) {
      if (!json.contains(key)) continue;
      const Json& settings = member(json, key, Json::value_t::object);
      if (old && key == std::string_view("attr") && !added.is_variable()) continue;
      for (auto setting = settings.begin(); setting != settings.end(); ++setting) {
        if (!setting->is_string()) fail("the attribute '{}' must be a string", setting.key());
        node.set({setting.key(), setting->get<std::string>()});
      }
    }
    // Pooling rounded up until it got this setting, and releases of that time wrote out every setting that they had.
    if (old && node.op_type == "Pooling" && !node.has("pooling_convention")) {
      node.set({"pooling_convention", std::string("full")});
    }
    if (node.op_type.ends_with("BatchNorm") && added.inputs.size() == 3) {
      for (const char* suffix : {"_moving_mean", "_moving_var"}) {
        added.inputs.push_back({symbol_.nodes.size()});
        symbol_.nodes.push_back({{.op_type = "null", .name = node.name + suffix}});
      }
    }
    positions_.push_back(symbol_.nodes.size());
    symbol_.nodes.push_back(std::move(added));
  }

  Symbol symbol_;
  std::vector<size_t> positions_;  // Of the file's nodes, among those that have been added to them.
};

Json to_json(const std::vector<Entry>& entries) {
  Json list = Json::array();
  for (const Entry& entry : entries) list.push_back({entry.node, entry.output, size_t{0}});
  return list;
}

}  // namespace

bool is_symbol(std::string_view bytes) {
  const size_t start = bytes.find_first_not_of(" \t\r\n");
  if (start == std::string_view::npos || bytes[start] != '{') return false;
  const auto has = [&](std::string_view key) { return bytes.find(key) != std::string_view::npos; };
  return has("\"arg_nodes\"") || (has("\"nodes\"") && (has("\"op\"") || has("\"heads\"") || bytes.size() < 64));
}

Symbol read_symbol(std::string_view bytes) {
  check_json_depth(bytes);
  try {
    return SymbolReader().read(Json::parse(bytes));
  } catch (const Json::exception& error) {
    const std::string_view cause = error.what();  // It opens with a tag in brackets.
    fail("the symbol's JSON is truncated or damaged: {}", cause.substr(cause.find(' ') + 1, 200));
  }
}

std::string write_symbol(const Symbol& symbol) {
  Json nodes = Json::array(), variables = Json::array();
  for (const SymbolNode& source : symbol.nodes) {
    if (source.is_variable()) variables.push_back(nodes.size());
    Json node = {{"op", source.node.op_type}, {"name", source.node.name}, {"inputs", to_json(source.inputs)}};
    for (const Attribute& setting : source.node.attributes) node["attrs"][setting.name] = setting.strings.at(0);
    nodes.push_back(std::move(node));
  }
  Json json = {{"nodes", std::move(nodes)}, {"arg_nodes", std::move(variables)}, {"heads", to_json(symbol.heads)}};
  json["attrs"]["mxnet_version"] = Json::array({"int", kWrittenVersion});
  try {
    return json.dump(2) + "\n";
  } catch (const Json::exception&) {
    fail("a name in the model is not valid UTF-8");
  }
}

}  // namespace lockstep::conversion::mxnet
