// All that the library asks of the operating system beyond standard C++. A port needs only another system.cc.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>

namespace lockstep::os {

// Memory. What returns a pointer returns null if the system has no more.

size_t page_size();
// For std::free. Unlike std::aligned_alloc it takes any size.
void* allocate_aligned(size_t bytes, size_t alignment);
void* map_memory(size_t bytes);
void unmap(const void* start, size_t bytes);
// Hints about whole pages of a mapping. Discarded pages of a file are read again, and others lose their contents.
void prefer_huge_pages(void* start, size_t bytes);
void discard_pages(const void* start, size_t bytes);

// The machine's memory, or as much of it as this process's container allows.
int64_t machine_memory();
// The lowest limit of this process's control group and of those above it. /proc and /sys are looked for under `root`.
std::optional<int64_t> container_memory(const std::string& root = "");
// What this process holds, less the mapped files that the system can drop. Empty where the system does not tell.
// It allocates nothing.
std::optional<int64_t> resident_memory();

// A limit on what this process may map, and the flag of `ulimit` that sets it.
struct AddressLimit {
  uint64_t bytes;
  char flag;
};
std::optional<AddressLimit> address_limit();

// Files.

// The first `bytes` of a file, read-only, for unmap().
const char* map_file(const std::string& path, size_t bytes, std::error_code& error);
// The descriptor of an empty file to write. A link at that path is refused.
int create_file(const std::string& path, std::error_code& error);
std::error_code write_all(int descriptor, std::string_view bytes);
std::error_code close_file(int descriptor);
// Creates a folder for this user alone, named `prefix` and some letters.
std::string create_unique_folder(const std::string& prefix, std::error_code& error);

inline constexpr int kStandardError = 2;
bool is_terminal(int descriptor);

// Processes and threads.

// A process that removes a folder once this one has ended, in whatever way.
struct Remover {
  int process = 0;    // 0 if it could not be started.
  int lifeline = -1;  // The pipe whose closing it waits for.
};
Remover start_remover(const std::string& folder);
void stop_remover(Remover remover);

int process_id();
// The cores that this process may run on.
int cores();
// Calls `before` ahead of every fork, and one of the others on each side of it. Any may be null. False if it cannot.
bool around_fork(void (*before)(), void (*in_parent)(), void (*in_child)());
// The cheapest monotonic clock, which may tick only every few milliseconds.
int64_t milliseconds();

}  // namespace lockstep::os
