#include "engine/schedule.h"

#include <gtest/gtest.h>

#include "model/io.h"

namespace lockstep {
namespace {

// The first outputs of the nodes, in their new order. `w` and `v` are large weights, and `s` is a small one.
std::string order_of(const std::string& nodes) {
  Graph graph = parse_model_text("<opset_import: [\"\": 17]> main (float x) => (float y) {" + nodes + "}").graph;
  for (const char* name : {"w", "v"}) graph.initializers.push_back({name, Tensor::zeros(DType::Int8, {kLargeWeight})});
  graph.initializers.push_back({"s", Tensor::scalar(1.0F)});
  decode_weights_late(graph);
  std::string order;
  for (const Node& node : graph.nodes) order += node.outputs[0];
  return order;
}

TEST(Schedule, Cases) {
  const struct {
    const char *name, *nodes, *order;
  } cases[] = {
      {"each before its reader", "a = Neg(w) b = Mul(v, s) c = Add(x, a) y = Add(c, b)", "acby"},
      {"chains move whole", "a = Neg(w) b = Abs(a) c = Neg(x) y = Add(c, b)", "caby"},
      {"once for two readers", "a = Neg(w) b = Neg(x) c = Add(b, a) y = Add(c, a)", "bacy"},
      {"small constants stay", "a = Neg(s) b = Neg(x) y = Add(a, b)", "aby"},
      {"what nothing reads goes last", "a = Neg(w) y = Neg(x)", "ya"},
      {"a body is a reader", "a = Neg(w) b = Neg(x) y = If<then_branch = g () => (t) { t = Neg(a) }>(b)", "bay"},
      {"a name assigned twice", "a = Neg(w) b = Neg(x) b = Neg(b) y = Add(a, b)", "abby"},
  };
  for (const auto& c : cases) EXPECT_EQ(order_of(c.nodes), c.order) << c.name;
}

}  // namespace
}  // namespace lockstep
