#include "core/system.h"

#include <gtest/gtest.h>

#include <cstring>
#include <filesystem>
#include <map>

#include "model/files.h"

namespace lockstep {
namespace {

// On a machine whose /proc and /sys hold only these files.
std::optional<int64_t> container_memory_with(const std::map<std::string, std::string>& files) {
  const TemporaryFolder root;
  for (const auto& [path, text] : files) {
    std::filesystem::create_directories(std::filesystem::path(root.path() + path).parent_path());
    write_file(root.path() + path, text);
  }
  return os::container_memory(root.path());
}

TEST(System, TheLowestLimitAboveAProcessCounts) {
  EXPECT_EQ(container_memory_with({{"/proc/self/cgroup", "0::/jobs/7/step\n"},
                                   {"/sys/fs/cgroup/jobs/memory.max", "9000\n"},
                                   {"/sys/fs/cgroup/jobs/7/memory.max", "5000\n"},
                                   {"/sys/fs/cgroup/jobs/7/step/memory.max", "max\n"},
                                   {"/sys/fs/cgroup/jobs/8/memory.max", "1000\n"}}),
            5000);
  EXPECT_EQ(container_memory_with({{"/proc/self/cgroup", "5:cpu,cpuacct:/other\n4:memory:/job\n0::/\n"},
                                   {"/sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n"},
                                   {"/sys/fs/cgroup/memory/other/memory.limit_in_bytes", "1000\n"},
                                   {"/sys/fs/cgroup/memory/job/memory.limit_in_bytes", "4000\n"}}),
            4000);
}

TEST(System, AContainerHasItsOwnGroupAtTheTop) {
  EXPECT_EQ(container_memory_with({{"/proc/self/cgroup", "4:memory:/docker/1f\n"},
                                   {"/sys/fs/cgroup/memory/memory.limit_in_bytes", "3000\n"}}),
            3000);
  EXPECT_EQ(container_memory_with({{"/sys/fs/cgroup/memory.max", "2000\n"}}), 2000);
  EXPECT_EQ(container_memory_with({{"/sys/fs/cgroup/memory.max", "max\n"}}), std::nullopt);
  EXPECT_EQ(container_memory_with({}), std::nullopt);
}

TEST(System, ResidentMemoryCountsWhatWasTouched) {
  constexpr int64_t kBytes = 64 << 20;
  const std::optional<int64_t> before = os::resident_memory();
  if (!before) GTEST_SKIP() << "the system does not tell";
  const auto growth = [&] { return os::resident_memory().value_or(0) - *before; };
  void* memory = os::map_memory(kBytes);
  EXPECT_LT(growth(), kBytes / 2);
  std::memset(memory, 1, kBytes);
  EXPECT_GT(growth(), kBytes / 2);
  os::unmap(memory, kBytes);
  EXPECT_LT(growth(), kBytes / 2);
}

}  // namespace
}  // namespace lockstep
