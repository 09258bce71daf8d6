// Shapes, axes and strides.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <span>
#include <string>
#include <vector>

namespace lockstep {

// A short list of int64_t: a shape, its strides, a position in it or a list of axes. It reads like a std::vector, but
// up to six entries need no allocation.
class Dims {
 public:
  using value_type = int64_t;

  Dims() = default;
  Dims(std::initializer_list<int64_t> values) : Dims(values.begin(), values.end()) {}
  explicit Dims(size_t count, int64_t value = 0) { resize(count, value); }
  Dims(const std::vector<int64_t>& values) : Dims(values.begin(), values.end()) {}  // NOLINT(*-explicit-*)
  template <std::input_iterator Iterator>
  Dims(Iterator first, Iterator last) {
    for (; first != last; ++first) push_back(static_cast<int64_t>(*first));
  }
  Dims(const Dims& other) { *this = other; }
  Dims(Dims&& other) noexcept { take(other); }
  Dims& operator=(const Dims& other) {
    if (this == &other) return *this;
    if (heap_ == nullptr && other.heap_ == nullptr) {
      std::copy_n(other.local_, kLocal, local_);
    } else {
      reserve(other.size_);
      std::copy_n(other.data(), other.size_, data());
    }
    size_ = other.size_;
    return *this;
  }
  Dims& operator=(Dims&& other) noexcept {
    if (this == &other) return *this;
    delete[] heap_;
    take(other);
    return *this;
  }
  ~Dims() { delete[] heap_; }

  size_t size() const { return size_; }
  int64_t rank() const { return size_; }
  bool empty() const { return size_ == 0; }
  int64_t* data() { return heap_ != nullptr ? heap_ : local_; }
  const int64_t* data() const { return heap_ != nullptr ? heap_ : local_; }
  int64_t* begin() { return data(); }
  int64_t* end() { return data() + size_; }
  const int64_t* begin() const { return data(); }
  const int64_t* end() const { return data() + size_; }
  int64_t& operator[](size_t i) { return data()[i]; }
  int64_t operator[](size_t i) const { return data()[i]; }
  int64_t& back() { return data()[size_ - 1]; }
  int64_t back() const { return data()[size_ - 1]; }

  void push_back(int64_t value) {
    reserve(size_ + 1);
    data()[size_++] = value;
  }
  void pop_back() { --size_; }
  void resize(size_t count, int64_t value = 0);
  void insert(size_t position, int64_t value);
  void erase(size_t position);
  void append(const Dims& more);

  // The entries from `first` up to, but without, `last`.
  Dims slice(size_t first, size_t last) const { return {begin() + first, begin() + last}; }
  Dims slice(size_t first) const { return slice(first, size_); }
  // The product of those entries. Both throw on a negative entry and on overflow.
  int64_t product(size_t first, size_t last) const;
  int64_t product(size_t first = 0) const { return product(first, size_); }
  bool contains(int64_t value) const { return std::find(begin(), end(), value) != end(); }
  std::vector<int64_t> to_vector() const { return {begin(), end()}; }

  friend bool operator==(const Dims& a, const Dims& b) { return std::equal(a.begin(), a.end(), b.begin(), b.end()); }

 private:
  static constexpr uint32_t kLocal = 6;

  void reserve(size_t count) {
    if (count > capacity_) grow(count);
  }
  void grow(size_t count);
  void take(Dims& other) noexcept {
    std::copy_n(other.local_, kLocal, local_);
    heap_ = other.heap_;
    size_ = other.size_;
    capacity_ = other.capacity_;
    other.heap_ = nullptr;
    other.size_ = 0;
    other.capacity_ = kLocal;
  }

  int64_t local_[kLocal] = {};
  int64_t* heap_ = nullptr;
  uint32_t size_ = 0;
  uint32_t capacity_ = kLocal;
};

using Shape = Dims;

// "[2,3]".
std::string to_string(const Dims& dims);

// Arithmetic on sizes that come from a model. Both throw on overflow.
int64_t checked_add(int64_t a, int64_t b);
int64_t checked_mul(int64_t a, int64_t b);
constexpr int64_t ceil_div(int64_t a, int64_t b) { return a / b + (a % b > 0 ? 1 : 0); }

// An axis in [-rank, rank) as one in [0, rank). Throws on any other.
int64_t normalize_axis(int64_t axis, int64_t rank);
// The same for a list, in its order. Throws on a repeated axis.
Dims normalize_axes(const Dims& axes, int64_t rank);

// Row-major strides, in elements.
Dims strides_of(const Shape& shape);
// The position of the element with the row-major index `flat`.
Dims unravel(int64_t flat, const Shape& shape);
// Steps a position to the next in row-major order. Returns false when it wraps around to zeros.
bool advance(Dims& position, const Shape& shape);
int64_t dot(const Dims& position, const Dims& strides);

// The shape that numpy's broadcasting gives. Throws if there is none.
Shape broadcast_shapes(const Shape& a, const Shape& b);
// The strides that read `from` as if it had the shape `to`: 0 along broadcast axes. Throws if it does not broadcast.
Dims broadcast_strides(const Shape& from, const Shape& to);

}  // namespace lockstep

template <>
struct fmt::formatter<lockstep::Dims> : fmt::formatter<fmt::string_view> {
  auto format(const lockstep::Dims& dims, format_context& context) const {
    return fmt::format_to(context.out(), "{}", lockstep::to_string(dims));
  }
};
