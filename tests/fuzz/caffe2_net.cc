// Fuzzes the reading of Caffe2 nets, in binary and as text. A net that is read must also be written and read again.

#include <cstdint>
#include <cstdlib>
#include <string>

#include "convert/caffe2/blobs.h"
#include "convert/caffe2/net.h"
#include "fuzzing.h"

namespace caffe2 = lockstep::conversion::caffe2;

namespace {

std::string written(const caffe2::Net& net) {
  std::string bytes;
  caffe2::write_net(net, [&](std::string_view piece) { bytes += piece; });
  return bytes;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  caffe2::looks_like_net(bytes);
  caffe2::Net net;
  if (!succeeds([&] { net = caffe2::without_scopes(caffe2::parse_net(bytes)); })) return 0;
  caffe2::free_blobs(net);
  caffe2::last_writes(net);
  for (const lockstep::Node& node : net.nodes) caffe2::subnet_writes(node);

  const std::string once = written(net);
  if (written(caffe2::parse_net(once)) != once) std::abort();
  return 0;
}
