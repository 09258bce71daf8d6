#include "convert/caffe2/blobs.h"

#include <algorithm>
#include <unordered_set>

#include "convert/attributes.h"
#include "convert/edits.h"

namespace lockstep::conversion::caffe2 {
namespace {

using Blobs = std::vector<std::string>;
using BlobSet = std::unordered_set<std::string>;

void find_free(const Net& net, BlobSet& known, Blobs& free);

void read(const std::string& blob, BlobSet& known, Blobs& free) {
  if (known.insert(blob).second) free.push_back(blob);
}

void find_free(const Node& node, BlobSet& known, Blobs& free) {
  const auto enter = [&](std::string_view argument) {
    if (const Attribute* subnet = node.find(argument); subnet != nullptr && !subnet->graphs.empty()) {
      if (argument == "body") {
        for (size_t i = 0; i < std::min(node.inputs.size(), subnet->graphs[0]->inputs.size()); ++i) {
          known.insert(subnet->graphs[0]->inputs[i].name);
        }
      }
      find_free(*subnet->graphs[0], known, free);
    }
  };
  // After the condition, the blobs that If and While list only order the operators for a parallel executor.
  const bool control = node.op_type == "If" || node.op_type == "While";
  enter("cond_net");
  for (size_t i = 0; i < (control ? std::min<size_t>(node.inputs.size(), 1) : node.inputs.size()); ++i) {
    read(node.inputs[i], known, free);
  }
  if (node.has("then_net") && node.has("else_net")) {
    // One branch does not see what the other writes.
    BlobSet before = known;
    const size_t first = free.size();
    enter("then_net");
    before.insert(free.begin() + static_cast<ptrdiff_t>(first), free.end());
    std::swap(known, before);
    enter("else_net");
    known.merge(before);
  } else {
    for (const char* argument : {"then_net", "loop_net", "body"}) enter(argument);
  }
  if (!control) known.insert(node.outputs.begin(), node.outputs.end());
}

void find_free(const Net& net, BlobSet& known, Blobs& free) {
  for (const Node& node : net.nodes) find_free(node, known, free);
}

// A Do numbers its inputs and then its other outputs, but for the last of each, which holds its workspaces.
Net scoped_net(const Node& node, Namer& namer) {
  Attributes arguments(node);
  if (node.inputs.empty() || node.outputs.empty()) fail("it lacks the blob for its workspaces");
  Blobs outer(node.inputs.begin(), node.inputs.end() - 1);
  std::copy_if(node.outputs.begin(), node.outputs.end() - 1, std::back_inserter(outer), [&](const std::string& blob) {
    return std::find(node.inputs.begin(), node.inputs.end(), blob) == node.inputs.end();
  });
  const Attribute* inner = arguments.take("inner_blobs");
  const Dims positions = arguments.get<Dims>("outer_blobs_idx", {});
  if ((inner != nullptr ? inner->strings.size() : 0) != positions.size())
    fail("its two lists of blobs differ in length");
  std::unordered_map<std::string, std::string> names;
  for (size_t i = 0; i < positions.size(); ++i) {
    if (positions[i] < 0 || positions[i] >= std::ssize(outer)) fail("it has no outer blob {}", positions[i]);
    names[inner->strings[i]] = outer[positions[i]];
  }
  arguments.ignore({"net", "reuse_workspace", "copy_external_blobs", "saved_fwd_blobs", "engine", "random_seed"});
  arguments.finish();

  Net net = node.graph("net");
  for_each_node(net, [&](const Node& inside) {
    for (const std::string& blob : inside.outputs) {
      if (!names.contains(blob)) names[blob] = namer.fresh(blob);
    }
  });
  rename_values(net, names);
  return net;
}

void inline_scopes(Net& net, Namer& namer) {
  std::vector<Node> nodes;
  for (Node& node : net.nodes) {
    edit_subgraphs(node, [&](Net& subnet) { inline_scopes(subnet, namer); });
    if (node.op_type == "Do") {
      try {
        for (Node& inside : scoped_net(node, namer).nodes) nodes.push_back(std::move(inside));
      } catch (...) {
        rethrow_with_context(describe(node));
      }
    } else if (node.op_type != "CreateScope") {
      nodes.push_back(std::move(node));
    }
  }
  net.nodes = std::move(nodes);
}

}  // namespace

Blobs free_blobs(const Net& net) {
  BlobSet known;
  Blobs free;
  find_free(net, known, free);
  for (const ValueInfo& output : net.outputs) read(output.name, known, free);
  return free;
}

Blobs subnet_writes(const Node& node) {
  BlobSet seen;
  Blobs blobs;
  for (const Attribute& attribute : node.attributes) {
    for (const auto& subnet : attribute.graphs) {
      for_each_node(*subnet, [&](const Node& inside) {
        for (const std::string& blob : inside.outputs) read(blob, seen, blobs);
      });
    }
  }
  return blobs;
}

Blobs last_writes(const Net& net) {
  BlobSet later;
  Blobs blobs;
  for (auto node = net.nodes.rbegin(); node != net.nodes.rend(); ++node) {
    if (!node->outputs.empty()) read(node->outputs[0], later, blobs);
    later.insert(node->inputs.begin(), node->inputs.end());
  }
  return {blobs.rbegin(), blobs.rend()};
}

Net without_scopes(Net net) {
  Namer namer;
  for (const ValueInfo& input : net.inputs) namer.reserve(input.name);
  for_each_node(net, [&](const Node& node) {
    for (const std::string& blob : node.inputs) namer.reserve(blob);
    for (const std::string& blob : node.outputs) namer.reserve(blob);
  });
  inline_scopes(net, namer);
  return net;
}

}  // namespace lockstep::conversion::caffe2
