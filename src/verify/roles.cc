#include "verify/roles.h"

#include "model/schema.h"

namespace lockstep {

std::unique_ptr<Kernel> kernel_if_any(Node node, const Opsets& opsets) {
  try {
    resolve(node, opsets);
    return Registry::builtin().make(node);
  } catch (const Error&) {
    return nullptr;
  }
}

Role role_of(const Node& node, const Opsets& opsets) {
  const auto kernel = kernel_if_any(node, opsets);
  return kernel ? kernel->role(0) : Role::Computes;
}

}  // namespace lockstep
