#include "model/schema_table.h"

#include <onnx/defs/schema.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <memory>
#include <vector>

namespace onnx {
#define LOCKSTEP_SCHEMA(set, version, name)                      \
  class ONNX_OPERATOR_SET_SCHEMA_CLASS_NAME(set, version, name); \
  template <>                                                    \
  OpSchema GetOpSchema<ONNX_OPERATOR_SET_SCHEMA_CLASS_NAME(set, version, name)>();
#include "schemas.inc"
#undef LOCKSTEP_SCHEMA
}  // namespace onnx

namespace lockstep {
namespace {

struct Entry {
  std::string_view op_type;
  int version;
  onnx::OpSchema (*build)();
};

#define LOCKSTEP_SCHEMA(set, version, name) \
  Entry{#name, version, onnx::GetOpSchema<onnx::ONNX_OPERATOR_SET_SCHEMA_CLASS_NAME(set, version, name)>},
constexpr Entry kEntries[] = {
#include "schemas.inc"
};

// They live as long as the process.
const onnx::OpSchema& built(const Entry& entry) {
  static std::array<std::atomic<const onnx::OpSchema*>, std::size(kEntries)> schemas{};
  auto& slot = schemas[&entry - kEntries];
  const onnx::OpSchema* known = slot.load(std::memory_order_acquire);
  if (known != nullptr) return *known;
  auto fresh = std::make_unique<const onnx::OpSchema>(entry.build());
  return slot.compare_exchange_strong(known, fresh.get()) ? *fresh.release() : *known;
}

}  // namespace

const onnx::OpSchema* find_schema(std::string_view domain, std::string_view op_type, int opset) {
  static const std::vector<const Entry*> sorted = [] {
    std::vector<const Entry*> entries;
    for (const Entry& entry : kEntries) entries.push_back(&entry);
    std::sort(entries.begin(), entries.end(), [](const Entry* a, const Entry* b) {
      return a->op_type != b->op_type ? a->op_type < b->op_type : a->version > b->version;
    });
    return entries;
  }();
  const auto before = [&](const Entry* entry) { return entry->op_type < op_type; };
  for (auto it = std::partition_point(sorted.begin(), sorted.end(), before);
       it != sorted.end() && (*it)->op_type == op_type; ++it) {
    if ((*it)->version <= opset && built(**it).domain() == domain) return &built(**it);
  }
  return nullptr;
}

}  // namespace lockstep
