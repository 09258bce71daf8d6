#include "core/memory.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <mutex>
#include <new>
#include <vector>

#include "core/arena.h"
#include "core/error.h"
#include "core/limits.h"
#include "core/system.h"

namespace lockstep {
namespace {

using Block = Buffer::Block;

#ifdef __SANITIZE_ADDRESS__
constexpr bool kReuse = false;  // Reuse and rounded sizes would hide overruns.
#else
constexpr bool kReuse = true;
#endif

constexpr size_t kSmallest = 64;
constexpr size_t kLargestSmall = size_t{16} << 10;
constexpr size_t kSmallClasses = 9;  // The powers of two between those.
constexpr size_t kSmallKept = 32;    // Per class and thread.
constexpr size_t kLargeKept = size_t{512} << 20;

bool is_mapped(size_t capacity) { return kReuse && capacity > Arena::kLargest - sizeof(Block); }

std::atomic<size_t> mapped_bytes = 0;  // In use or kept.

void* obtain(size_t capacity) {
  const size_t bytes = sizeof(Block) + capacity;
  if (!is_mapped(capacity)) return os::allocate_aligned(bytes, Buffer::kAlignment);
  void* memory = os::map_memory(bytes);
  if (memory == nullptr) return nullptr;
  os::prefer_huge_pages(memory, bytes);
  mapped_bytes += capacity;
  return memory;
}

void give_back(Block* block) {
  return_memory(sizeof(Block) + block->capacity);
  if (is_mapped(block->capacity)) {
    mapped_bytes -= block->capacity;
    os::unmap(block, sizeof(Block) + block->capacity);
  } else {
    std::free(block);
  }
}

// Small blocks are kept per thread, so that a run of tiny nodes takes no lock.
struct SmallBlocks {
  Block* blocks[kSmallClasses][kSmallKept];
  size_t counts[kSmallClasses] = {};
  bool closed = false;

  ~SmallBlocks() {
    for (size_t c = 0; c < kSmallClasses; ++c) {
      while (counts[c] > 0) give_back(blocks[c][--counts[c]]);
    }
    *const_cast<volatile bool*>(&closed) = true;  // Tensors in static storage die later than this.
  }
};
thread_local SmallBlocks small_blocks;

size_t small_class(size_t capacity) {
  return std::min<size_t>(std::countr_zero(capacity / kSmallest), kSmallClasses - 1);
}

// Those of middling size come from an arena. The largest are mapped one by one, and kept whole.
class LargeBlocks {
 public:
  static LargeBlocks& instance() {
    static auto* blocks = [] {
      os::around_fork([] { instance().mutex_.lock(); }, [] { instance().mutex_.unlock(); },
                      [] { instance().mutex_.unlock(); });
      return new LargeBlocks;  // Never destroyed, for the same reason.
    }();
    return *blocks;
  }

  void* cut(size_t capacity) {
    const std::lock_guard lock(mutex_);
    return arena_.take(sizeof(Block) + capacity);
  }

  // The smallest kept block that fits without wasting more than it holds; of equals, the one last used.
  Block* take(size_t bytes) {
    const std::lock_guard lock(mutex_);
    auto best = blocks_.end();
    for (auto it = blocks_.begin(); it != blocks_.end(); ++it) {
      const size_t capacity = (*it)->capacity;
      if (capacity >= bytes && capacity / 2 <= bytes && (best == blocks_.end() || capacity <= (*best)->capacity)) {
        best = it;
      }
    }
    if (best == blocks_.end()) {
      // A new block is about to be mapped. Where much is in use, the kept ones must not add to the peak.
      trim(kLargeKept - std::min(kLargeKept, mapped_bytes - bytes_ + std::min(bytes, kLargeKept)));
      return nullptr;
    }
    Block* block = *best;
    blocks_.erase(best);
    bytes_ -= block->capacity;
    return block;
  }

  void keep(Block* block) {
    const std::lock_guard lock(mutex_);
    if (const size_t bytes = sizeof(Block) + block->capacity; !is_mapped(block->capacity)) {
      return_memory(bytes);
      return arena_.put_back(block, bytes);
    }
    blocks_.push_back(block);
    bytes_ += block->capacity;
    trim(kLargeKept);
  }

  void clear() {
    const std::lock_guard lock(mutex_);
    trim(0);
    arena_.release();
  }

 private:
  void trim(size_t limit) {
    while (bytes_ > limit) {
      bytes_ -= blocks_.front()->capacity;
      give_back(blocks_.front());
      blocks_.erase(blocks_.begin());
    }
  }

  std::mutex mutex_;
  Arena arena_;
  std::vector<Block*> blocks_;  // Oldest first.
  size_t bytes_ = 0;
};

// A new block, within the limit. The blocks that are kept for reuse go before anything is refused.
void* obtain_or_refuse(size_t capacity) {
  const size_t bytes = sizeof(Block) + std::min(capacity, SIZE_MAX / 2);
  for (const bool last : {false, true}) {
    if (last) release_cached_memory();
    if (take_memory(bytes)) {
      const bool middling = kReuse && capacity > kLargestSmall && !is_mapped(capacity);
      if (void* memory = middling ? LargeBlocks::instance().cut(capacity) : obtain(capacity)) return memory;
      return_memory(bytes);
    } else if (last) {
      exceed(Limit::Memory, "its tensors need another " + format_bytes(static_cast<double>(capacity)));
    }
  }
  exceed(Limit::System, "out of memory for " + format_bytes(static_cast<double>(capacity)));
}

}  // namespace

Buffer::Buffer(size_t bytes) {
  size_t capacity = bytes;
  if (kReuse && bytes <= kLargestSmall) {
    capacity = std::bit_ceil(std::max(bytes, kSmallest));
    SmallBlocks& small = small_blocks;
    const size_t c = small_class(capacity);
    if (!small.closed && small.counts[c] > 0) block_ = small.blocks[c][--small.counts[c]];
  } else if (is_mapped(bytes)) {
    block_ = LargeBlocks::instance().take(bytes);
  }
  if (block_ != nullptr) {
    block_->references.store(1, std::memory_order_relaxed);
    return;
  }
  block_ = new (obtain_or_refuse(capacity)) Block;
  block_->capacity = capacity;
}

Buffer Buffer::keeping(std::shared_ptr<const void> owner) {
  Buffer buffer(0);
  buffer.block_->owner = std::move(owner);
  return buffer;
}

void Buffer::release() {
  // The sole owner need not pay for an atomic decrement.
  if (block_->references.load(std::memory_order_acquire) != 1 &&
      block_->references.fetch_sub(1, std::memory_order_acq_rel) != 1) {
    return;
  }
  if (block_->owner) block_->owner.reset();
  if (!kReuse) return give_back(block_);
  if (block_->capacity > kLargestSmall) return LargeBlocks::instance().keep(block_);
  SmallBlocks& small = small_blocks;
  const size_t c = small_class(block_->capacity);
  if (small.closed || small.counts[c] == kSmallKept) return give_back(block_);
  small.blocks[c][small.counts[c]++] = block_;
}

void release_cached_memory() { LargeBlocks::instance().clear(); }

}  // namespace lockstep
