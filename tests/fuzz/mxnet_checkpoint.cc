// Fuzzes the reading of MXNet's symbols, their settings and their parameters. What is read must be written and read
// again.

#include <cstdint>
#include <cstdlib>
#include <string>

#include "convert/mxnet/checkpoint.h"
#include "convert/mxnet/settings.h"
#include "fuzzing.h"

namespace mxnet = lockstep::conversion::mxnet;

namespace {

void read_settings(const lockstep::Node& node) {
  mxnet::Settings settings(node);
  for (const lockstep::Attribute& attribute : node.attributes) {
    const std::string& name = attribute.name;
    succeeds([&] { settings.integer(name); });
    succeeds([&] { settings.number(name); });
    succeeds([&] { settings.tuple(name); });
    succeeds([&] { settings.dtype(name, lockstep::DType::Float32); });
  }
}

std::string written(const mxnet::Parameters& parameters) {
  std::string bytes;
  mxnet::write_parameters(parameters, [&](std::string_view piece) { bytes += piece; });
  return bytes;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  mxnet::Symbol symbol;
  if (mxnet::is_symbol(bytes) && succeeds([&] { symbol = mxnet::read_symbol(bytes); })) {
    read_settings(symbol.nodes.at(symbol.heads.at(0).node).node);
    const std::string once = mxnet::write_symbol(symbol);
    if (mxnet::write_symbol(mxnet::read_symbol(once)) != once) std::abort();
  }

  mxnet::Parameters parameters;
  if (!mxnet::is_parameters(bytes) || !succeeds([&] { parameters = mxnet::read_parameters(bytes); })) return 0;
  // The layout that is written has no scalars, and a sparse array may have become large.
  std::erase_if(parameters, [](const auto& entry) { return entry.tensor.rank() == 0 || entry.tensor.size() > 4096; });
  std::string once;
  if (succeeds([&] { once = written(parameters); }) && written(mxnet::read_parameters(once)) != once) std::abort();
  return 0;
}
