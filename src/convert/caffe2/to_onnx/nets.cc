// A whole model: which blobs are its inputs, and which of the init net's are its weights.

#include <algorithm>

#include "convert/caffe2/blobs.h"
#include "convert/caffe2/caffe2.h"
#include "convert/caffe2/to_onnx/op.h"
#include "convert/unsupported.h"

namespace lockstep::conversion::caffe2 {
namespace {

using BlobSet = std::unordered_set<std::string>;

// Nets record no types. Where the user gives only a shape, an input has the type that its reader usually takes.
DType usual_type(const Net& net, const std::string& blob) {
  struct Usual {
    std::string_view prefix;
    int position;  // From the end if negative.
    DType dtype;
  };
  constexpr Usual kUsual[] = {
      {"SparseLengths", -1, DType::Int32},
      {"SparseLengths", -2, DType::Int64},
      {"Lengths", -1, DType::Int32},
      {"Gather", 1, DType::Int64},
      {"BatchGather", 1, DType::Int64},
      {"OneHot", 0, DType::Int64},
      {"If", 0, DType::Bool},
      {"While", 0, DType::Bool},
      {"Where", 0, DType::Bool},
      {"ONNXWhile", 0, DType::Int64},
      {"ONNXWhile", 1, DType::Bool},
      {"Conditional", 0, DType::Bool},
      {"BooleanMask", 1, DType::Bool},
      {"Reshape", 1, DType::Int64},
      {"Not", 0, DType::Bool},
      {"PackedInt8", 0, DType::UInt8},
      {"BatchPermutation", 1, DType::Int32},
  };
  for (const Node& node : net.nodes) {
    const int64_t position = std::find(node.inputs.begin(), node.inputs.end(), blob) - node.inputs.begin();
    if (position == std::ssize(node.inputs)) continue;
    for (const Usual& usual : kUsual) {
      const bool there = usual.position == position || usual.position == position - std::ssize(node.inputs);
      if (there && node.op_type.starts_with(usual.prefix)) return usual.dtype;
    }
    break;
  }
  return DType::Float32;
}

// The operators of the init net that the needed blobs depend on. The rest fill placeholders or set up training.
Net needed_part(const Net& init, BlobSet needed) {
  Net part;
  for (auto node = init.nodes.rbegin(); node != init.nodes.rend(); ++node) {
    size_t given = 0;
    for (const std::string& blob : node->outputs) given += needed.erase(blob);
    if (given == 0) continue;
    for (std::string& blob : names_read(*node)) needed.insert(std::move(blob));
    part.nodes.push_back(*node);
  }
  std::reverse(part.nodes.begin(), part.nodes.end());
  return part;
}

class Conversion {
 public:
  Conversion(const Nets& nets, const std::vector<ValueInfo>& stated, Builder& builder)
      : predict_(nets.predict), b_(builder), free_(free_blobs(predict_)) {
    for (const ValueInfo& input : stated) stated_[input.name] = input.type;
    BlobSet weights(free_.begin(), free_.end());
    std::erase_if(weights, [&](const std::string& blob) { return stated_.contains(blob); });
    weights.insert(kStylizerNoise);
    init_ = needed_part(nets.init, std::move(weights));
  }

  void run() {
    Workspace workspace(b_, survey());
    const Names inputs = add_inputs();
    b_.set_graph_name(predict_.name);
    workspace.run(init_);
    if (inputs.empty()) refuse_placeholder(workspace);
    workspace.name_values();
    for (const std::string& input : inputs) workspace.blobs[input] = input;
    workspace.run(predict_);
    workspace.name_values();
    for (const ValueInfo& output : predict_.outputs) add_output(workspace, output.name);
  }

 private:
  // ONNX wants one rank for each output. Detectors give a placeholder of lower rank where they have found nothing.
  void add_output(const Workspace& workspace, const std::string& blob) {
    const std::string& value = workspace.fetch(blob);
    if (const auto found = workspace.highest_ranks.find(value); found != workspace.highest_ranks.end()) {
      b_.declare(value, Type::tensor(b_.dtype(value), Dims(found->second, -1)));
    }
    b_.output(value, blob);
  }

  // Reserves every name, refuses the operators that have no mapping, and returns the blobs that are read.
  BlobSet survey() {
    UnsupportedOperators missing;
    BlobSet read, all;
    const auto read_outputs = [&](const Net& net) {
      for (const ValueInfo& output : net.outputs) read.insert(output.name);
    };
    const auto visit = [&](const Node& node) {
      if (find_mapping(node.op_type) == nullptr) missing.add(node);
      read.insert(node.inputs.begin(), node.inputs.end());
      all.insert(node.outputs.begin(), node.outputs.end());
      for (const Attribute& attribute : node.attributes) {
        for (const auto& subnet : attribute.graphs) read_outputs(*subnet);
      }
    };
    for_each_node(init_, visit);
    for_each_node(predict_, visit);
    missing.finish("ONNX");

    read_outputs(predict_);
    all.insert(read.begin(), read.end());
    for (const ValueInfo& input : predict_.inputs) all.insert(input.name);
    for (const std::string& blob : all) b_.reserve(blob);
    for (const auto& [name, type] : stated_) {
      if (all.contains(name)) continue;
      const std::string first = free_.empty() ? "" : fmt::format("; the first that it reads is '{}'", free_[0]);
      fail("an input '{}' is given, but the net has no such blob{}", name, first);
    }
    return read;
  }

  // In the order of the external inputs, which may hold weights and unused blobs too, or be missing.
  Names add_inputs() {
    BlobSet needed(free_.begin(), free_.end()), seen;
    for (const Node& node : init_.nodes) {
      for (const std::string& blob : node.outputs) needed.erase(blob);
    }
    Names candidates, inputs;
    for (const ValueInfo& input : predict_.inputs) candidates.push_back(input.name);
    candidates.insert(candidates.end(), free_.begin(), free_.end());
    for (const std::string& blob : candidates) {
      const auto found = stated_.find(blob);
      if ((found == stated_.end() && !needed.contains(blob)) || !seen.insert(blob).second) continue;
      if (found == stated_.end() || !found->second.shape) need_value_info(blob);
      Type type = found->second;
      if (type.dtype == DType::Undefined) type.dtype = usual_type(predict_, blob);
      inputs.push_back(b_.input(blob, std::move(type)));
    }
    return inputs;
  }

  // Published init nets fill the real input with one element, only so that the blob exists.
  void refuse_placeholder(const Workspace& workspace) const {
    if (predict_.nodes.empty() || predict_.nodes[0].inputs.empty()) return;
    const auto found = workspace.blobs.find(predict_.nodes[0].inputs[0]);
    if (found != workspace.blobs.end() && b_.type(found->second).static_shape() == Shape{1}) {
      need_value_info(found->first);
    }
  }

  const Net& predict_;
  Builder& b_;
  Names free_;
  std::map<std::string, Type> stated_;
  Net init_;
};

}  // namespace

void to_onnx(const Nets& nets, const std::vector<ValueInfo>& inputs, Builder& builder) {
  Conversion(nets, inputs, builder).run();
}

}  // namespace lockstep::conversion::caffe2
