#pragma once

#include <functional>
#include <memory>
#include <optional>

namespace lockstep {

// A value that an error rule computes when it first needs it. Copies share it.
template <class T>
class Lazy {
 public:
  explicit Lazy(std::function<T()> make) : make_(std::move(make)) {}
  const T& get() const {
    if (!*value_) *value_ = make_();
    return **value_;
  }

 private:
  std::function<T()> make_;
  std::shared_ptr<std::optional<T>> value_ = std::make_shared<std::optional<T>>();
};

}  // namespace lockstep
