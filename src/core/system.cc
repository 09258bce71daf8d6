// For POSIX. What a system has beyond that is behind an #ifdef, or is a file that may be missing.

#include "core/system.h"

#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>
#ifdef __APPLE__
#include <crt_externs.h>
#include <mach/mach.h>
#endif

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <ctime>
#include <fstream>
#include <thread>
#include <utility>

namespace lockstep::os {
namespace {

std::error_code error_from_errno() { return {errno, std::generic_category()}; }

char** process_environment() {
#ifdef __APPLE__
  return *_NSGetEnviron();  // There only a program can link to `environ`, and no library.
#else
  return environ;
#endif
}

// The path of this process's control group in the hierarchy with that controller. Version 2 has one, and names none.
std::string control_group(const std::string& root, const std::string& controller) {
  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string id, controllers, path;
       std::getline(groups, id, ':') && std::getline(groups, controllers, ':') && std::getline(groups, path);) {
    if (("," + controllers + ",").find("," + controller + ",") != std::string::npos) return path;
  }
  return "";
}

}  // namespace

size_t page_size() { return static_cast<size_t>(sysconf(_SC_PAGESIZE)); }

void* allocate_aligned(size_t bytes, size_t alignment) {
  void* memory = nullptr;
  return posix_memalign(&memory, alignment, bytes) == 0 ? memory : nullptr;
}

void* map_memory(size_t bytes) {
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return memory != MAP_FAILED ? memory : nullptr;
}

void unmap(const void* start, size_t bytes) { munmap(const_cast<void*>(start), bytes); }

void prefer_huge_pages([[maybe_unused]] void* start, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  madvise(start, bytes, MADV_HUGEPAGE);
#endif
}

void discard_pages(const void* start, size_t bytes) { madvise(const_cast<void*>(start), bytes, MADV_DONTNEED); }

int64_t machine_memory() {
  const int64_t installed = sysconf(_SC_PHYS_PAGES) * static_cast<int64_t>(page_size());
  return std::min(installed, container_memory().value_or(installed));
}

std::optional<int64_t> container_memory(const std::string& root) {
  struct Hierarchy {
    const char *controller, *mount, *file;
  };
  std::optional<int64_t> lowest;
  for (const Hierarchy& hierarchy : {Hierarchy{"", "/sys/fs/cgroup", "/memory.max"},
                                     Hierarchy{"memory", "/sys/fs/cgroup/memory", "/memory.limit_in_bytes"}}) {
    // A container may have its own group mounted at the top, and then the folders on the way there do not exist.
    const std::string group = control_group(root, hierarchy.controller) + "/";
    for (size_t end = group.find('/'); end != std::string::npos; end = group.find('/', end + 1)) {
      int64_t bytes = 0;  // No limit reads "max".
      std::ifstream(root + hierarchy.mount + group.substr(0, end) + hierarchy.file) >> bytes;
      if (bytes > 0) lowest = std::min(bytes, lowest.value_or(bytes));
    }
  }
  return lowest;
}

std::optional<int64_t> resident_memory() {
#ifdef __APPLE__
  task_vm_info_data_t info{};
  mach_msg_type_number_t count = TASK_VM_INFO_COUNT;
  if (task_info(mach_task_self(), TASK_VM_INFO, reinterpret_cast<task_info_t>(&info), &count) != KERN_SUCCESS)
    return std::nullopt;
  return static_cast<int64_t>(info.phys_footprint);
#else
  char text[128] = {};
  const int descriptor = open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return std::nullopt;
  const ssize_t count = read(descriptor, text, sizeof text - 1);
  close(descriptor);
  int64_t pages[3] = {};  // Mapped, resident, and resident from files.
  char* rest = text;
  for (int64_t& field : pages) field = std::strtoll(rest, &rest, 10);
  if (count <= 0 || pages[1] == 0) return std::nullopt;
  return (pages[1] - pages[2]) * static_cast<int64_t>(page_size());
#endif
}

std::optional<AddressLimit> address_limit() {
  std::optional<AddressLimit> lowest;
  for (const auto& [resource, flag] : {std::pair{RLIMIT_AS, 'v'}, std::pair{RLIMIT_DATA, 'd'}}) {
    rlimit limit{};
    if (getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) continue;
    if (!lowest || limit.rlim_cur < lowest->bytes) lowest = AddressLimit{limit.rlim_cur, flag};
  }
  return lowest;
}

const char* map_file(const std::string& path, size_t bytes, std::error_code& error) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  void* memory = descriptor >= 0 ? mmap(nullptr, bytes, PROT_READ, MAP_PRIVATE, descriptor, 0) : MAP_FAILED;
  error = memory == MAP_FAILED ? error_from_errno() : std::error_code();
  if (descriptor >= 0) close(descriptor);
  return error ? nullptr : static_cast<const char*>(memory);
}

int create_file(const std::string& path, std::error_code& error) {
  const int descriptor = open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW, 0666);
  error = descriptor < 0 ? error_from_errno() : std::error_code();
  return descriptor;
}

std::error_code write_all(int descriptor, std::string_view bytes) {
  constexpr size_t kMostAtOnce = size_t{1} << 30;  // macOS refuses 2 GiB, where Linux writes a part.
  while (!bytes.empty()) {
    const ssize_t written = write(descriptor, bytes.data(), std::min(bytes.size(), kMostAtOnce));
    if (written < 0 && errno != EINTR) return error_from_errno();
    bytes.remove_prefix(std::max<ssize_t>(written, 0));
  }
  return {};
}

std::error_code close_file(int descriptor) { return close(descriptor) != 0 ? error_from_errno() : std::error_code(); }

std::string create_unique_folder(const std::string& prefix, std::error_code& error) {
  std::string path = prefix + "XXXXXX";
  error = mkdtemp(path.data()) == nullptr ? error_from_errno() : std::error_code();
  return path;
}

bool is_terminal(int descriptor) { return isatty(descriptor) != 0; }

Remover start_remover(const std::string& folder) {
  int ends[2];
  if (pipe(ends) != 0) return {};
  for (const int end : ends) fcntl(end, F_SETFD, FD_CLOEXEC);
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, ends[0], STDIN_FILENO);
  posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  posix_spawn_file_actions_adddup2(&files, STDOUT_FILENO, STDERR_FILENO);
  posix_spawnattr_t apart;  // From the signals that this process's group gets.
  posix_spawnattr_init(&apart);
  posix_spawnattr_setflags(&apart, POSIX_SPAWN_SETSID);
  const char* command[] = {"sh", "-c", R"(read _; rm -rf -- "$0")", folder.c_str(), nullptr};
  pid_t child = 0;
  if (posix_spawn(&child, "/bin/sh", &files, &apart, const_cast<char**>(command), process_environment()) != 0)
    child = 0;
  posix_spawnattr_destroy(&apart);
  posix_spawn_file_actions_destroy(&files);
  close(ends[0]);
  return {child, ends[1]};
}

void stop_remover(Remover remover) {
  if (remover.process != 0 && kill(remover.process, SIGKILL) == 0) waitpid(remover.process, nullptr, 0);
  if (remover.lifeline >= 0) close(remover.lifeline);
}

int process_id() { return getpid(); }

int cores() {
#ifdef __linux__
  cpu_set_t set;
  if (sched_getaffinity(0, sizeof set, &set) == 0) return CPU_COUNT(&set);
#endif
  return static_cast<int>(std::max(1U, std::thread::hardware_concurrency()));
}

bool around_fork(void (*before)(), void (*in_parent)(), void (*in_child)()) {
  return pthread_atfork(before, in_parent, in_child) == 0;
}

int64_t milliseconds() {
  timespec now{};
#ifdef CLOCK_MONOTONIC_COARSE
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
#else
  clock_gettime(CLOCK_MONOTONIC, &now);
#endif
  return now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
}

}  // namespace lockstep::os
