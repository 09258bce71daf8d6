#include "core/arena.h"

#include <cstdint>

#include "core/system.h"

namespace lockstep {
namespace {

constexpr size_t kUnit = 64;
constexpr size_t kMapping = 4 * Arena::kLargest;
// The last unit of a mapping is left out, so that holes in two mappings never touch.
constexpr size_t kUsable = kMapping - kUnit;
constexpr size_t kMostFree = 4 * kMapping;

size_t rounded(size_t bytes) { return (bytes + kUnit - 1) / kUnit * kUnit; }

}  // namespace

Arena::~Arena() { release(); }

void* Arena::take(size_t bytes) {
  bytes = rounded(bytes);
  if (by_size_.empty() || by_size_.rbegin()->first < bytes) {
    // No huge pages: they gain a later run nothing, and a virtual machine may first have to get them from its host.
    void* memory = os::map_memory(kMapping);
    if (memory == nullptr) return nullptr;
    add_hole(static_cast<char*>(memory), kUsable);
  }
  const auto [size, start] = *by_size_.lower_bound({bytes, nullptr});
  remove_hole(start, size);
  if (size > bytes) add_hole(start + bytes, size - bytes);
  return start;
}

void Arena::put_back(void* block, size_t bytes) {
  auto* start = static_cast<char*>(block);
  size_t size = rounded(bytes);
  if (const auto after = holes_.find(start + size); after != holes_.end()) {
    size += after->second;
    remove_hole(after->first, after->second);
  }
  if (auto before = holes_.lower_bound(start);
      before != holes_.begin() && (--before)->first + before->second == start) {
    start = before->first;
    size += before->second;
    remove_hole(before->first, before->second);
  }
  if (size == kUsable && free_bytes_ >= kMostFree) {
    os::unmap(start, kMapping);
  } else {
    add_hole(start, size);
  }
}

void Arena::release() {
  const size_t page = os::page_size();
  for (auto hole = holes_.begin(); hole != holes_.end();) {
    const auto [start, size] = *hole++;
    const size_t lead = -reinterpret_cast<uintptr_t>(start) % page;
    if (size == kUsable) {
      remove_hole(start, size);
      os::unmap(start, kMapping);
    } else if (size >= lead + page) {
      os::discard_pages(start + lead, (size - lead) / page * page);
    }
  }
}

void Arena::add_hole(char* start, size_t size) {
  holes_.emplace(start, size);
  by_size_.emplace(size, start);
  free_bytes_ += size;
}

void Arena::remove_hole(char* start, size_t size) {
  holes_.erase(start);
  by_size_.erase({size, start});
  free_bytes_ -= size;
}

}  // namespace lockstep
