#include "ops/op.h"

namespace lockstep {

DType detail::compute_type(DType declared, bool exact, uint32_t available) {
  const auto has = [available](DType type) { return ((available >> static_cast<int>(type)) & 1) != 0; };
  if (is_float(declared)) {
    if (!exact && declared != DType::Float64 && has(DType::Float32)) return DType::Float32;
    if (has(DType::Float64)) return DType::Float64;
  } else if (has(declared)) {
    return declared;
  } else if (declared != DType::UInt64 && (is_integer(declared) || declared == DType::Bool)) {
    if (info(declared).bits < 32 && has(DType::Int32)) return DType::Int32;
    if (has(DType::Int64)) return DType::Int64;
  }
  fail("the operator does not take {}", declared);
}

void Registry::add_factory(OpName name, Versions versions, Factory make) {
  std::vector<Entry>& entries = table_[{name.domain, name.type}];
  for (const Entry& entry : entries) {
    if (entry.versions.first <= versions.last && versions.first <= entry.versions.last) {
      fail("{} is registered twice for one version", name.type);
    }
  }
  entries.push_back({versions, std::move(make)});
}

std::unique_ptr<Kernel> Registry::make(const Node& node) const {
  const auto found = table_.find({node.domain, node.op_type});
  if (found == table_.end()) return nullptr;
  for (const Entry& entry : found->second) {
    if (entry.versions.first <= node.version && node.version <= entry.versions.last) return entry.make(node);
  }
  return nullptr;
}

#define LOCKSTEP_FAMILY(name) void register_##name(Registry& ops);
#include "ops/families.def"
#undef LOCKSTEP_FAMILY

const Registry& Registry::builtin() {
  static const Registry registry = [] {
    Registry ops;
#define LOCKSTEP_FAMILY(name) register_##name(ops);
#include "ops/families.def"
#undef LOCKSTEP_FAMILY
    return ops;
  }();
  return registry;
}

}  // namespace lockstep
