// Lets a mapping write arithmetic as a formula. Each operator adds its node, with ONNX's broadcasting.
#pragma once

#include <string>

#include "convert/builder.h"

namespace lockstep::conversion::caffe2 {

// A value of the model that is being built. It converts to the value's name.
struct Term {
  Term(Builder& b, std::string name) : b(b), name(std::move(name)) {}
  operator const std::string&() const { return name; }  // NOLINT(google-explicit-constructor)

  // A scalar of this type.
  Term number(double value) const { return {b, b.scalar(value, b.dtype(name))}; }
  Term cast(DType dtype) const { return {b, b.cast(name, dtype)}; }
  Term apply(const char* op) const { return {b, b.add(op, {name})}; }
  Term apply(const char* op, const Term& other) const { return {b, b.add(op, {name, other.name})}; }
  // Parts of the last axis, which is kept.
  Term columns(int64_t first, int64_t last) const { return {b, b.slice(name, -1, first, last)}; }
  Term column(int64_t i) const { return columns(i, i + 1); }
  Term beside(const Term& other) const { return {b, b.add("Concat", {name, other.name}, {{"axis", -1}})}; }

  Term operator-() const { return apply("Neg"); }
  Term operator+(const Term& y) const { return apply("Add", y); }
  Term operator-(const Term& y) const { return apply("Sub", y); }
  Term operator*(const Term& y) const { return apply("Mul", y); }
  Term operator/(const Term& y) const { return apply("Div", y); }
  Term operator+(double y) const { return *this + number(y); }
  Term operator-(double y) const { return *this - number(y); }
  Term operator*(double y) const { return *this * number(y); }
  Term operator/(double y) const { return *this / number(y); }

  Term equals(const Term& y) const { return apply("Equal", y); }
  Term operator<(const Term& y) const { return apply("Less", y); }
  Term operator>=(const Term& y) const { return apply("GreaterOrEqual", y); }
  Term operator<(double y) const { return *this < number(y); }
  Term operator>(double y) const { return number(y) < *this; }
  Term operator<=(double y) const { return number(y) >= *this; }
  Term operator>=(double y) const { return *this >= number(y); }

  Term operator!() const { return apply("Not"); }
  Term operator&&(const Term& y) const { return apply("And", y); }
  Term operator||(const Term& y) const { return apply("Or", y); }

  Builder& b;
  std::string name;
};

inline Term min(const Term& x, const Term& y) { return x.apply("Min", y); }
inline Term max(const Term& x, const Term& y) { return x.apply("Max", y); }
inline Term where(const Term& condition, const Term& x, const Term& y) {
  return {x.b, x.b.add("Where", {condition, x, y})};
}

// Where a vector of bools is true.
inline Term positions_of(const Term& flags) { return {flags.b, flags.b.squeeze(flags.apply("NonZero"), {0})}; }

}  // namespace lockstep::conversion::caffe2
