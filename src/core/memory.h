// Aligned, reference-counted blocks of memory.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

namespace lockstep {

// A block that its copies share. Freed blocks are kept for reuse, since a fresh one costs a page fault per 4 KiB.
class Buffer {
 public:
  static constexpr size_t kAlignment = 64;

  Buffer() = default;
  // Uninitialised. Throws Error if the machine cannot hold it.
  explicit Buffer(size_t bytes);
  // Holds no bytes itself, but keeps alive the owner of someone else's.
  static Buffer keeping(std::shared_ptr<const void> owner);

  Buffer(const Buffer& other) : block_(other.block_) {
    if (block_ != nullptr) block_->references.fetch_add(1, std::memory_order_relaxed);
  }
  Buffer(Buffer&& other) noexcept : block_(std::exchange(other.block_, nullptr)) {}
  Buffer& operator=(Buffer other) noexcept {
    std::swap(block_, other.block_);
    return *this;
  }
  ~Buffer() {
    if (block_ != nullptr) release();
  }

  template <class T = void>
  T* data() const {
    return static_cast<T*>(static_cast<void*>(block_ + 1));
  }
  // Whether nobody else can see the bytes, so that they may be overwritten.
  bool unique() const {
    return block_ != nullptr && !block_->owner && block_->references.load(std::memory_order_acquire) == 1;
  }

  struct alignas(kAlignment) Block {
    std::atomic<int64_t> references{1};
    size_t capacity = 0;
    std::shared_ptr<const void> owner;
  };

 private:
  void release();

  Block* block_ = nullptr;
};

// Gives the blocks that are kept for reuse back to the system.
void release_cached_memory();

}  // namespace lockstep
