// Memory for tensors of middling size.
#pragma once

#include <cstddef>
#include <map>
#include <set>
#include <utility>

namespace lockstep {

// Cuts blocks from large mappings by best fit, and joins free neighbours. A model's tensors then share the same pages
// whatever their sizes, where a pool of whole blocks would keep some of every size. It takes no lock.
class Arena {
 public:
  static constexpr size_t kLargest = size_t{16} << 20;

  Arena() = default;
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena();

  // At most kLargest bytes, aligned to 64. Null if the system has no more.
  void* take(size_t bytes);
  void put_back(void* block, size_t bytes);
  // Returns the free pages to the system.
  void release();

 private:
  void add_hole(char* start, size_t size);
  void remove_hole(char* start, size_t size);

  std::map<char*, size_t> holes_;
  std::set<std::pair<size_t, char*>> by_size_;
  size_t free_bytes_ = 0;
};

}  // namespace lockstep
