#include "convert/formulas.h"

namespace lockstep::conversion {

// What the sum 1 + x rounds away is added back, times the logarithm's slope. That matters only near zero, and the
// clipping makes it exactly 0 far from there, where it could be 0 / 0 or a difference of infinities.
std::string log_one_plus(Builder& b, const std::string& x) {
  const auto number = [&](double value) { return b.scalar(value, b.dtype(x)); };
  const std::string one = number(1), sum = b.add("Add", {x, one});
  const std::string near_sum = b.add("Clip", {sum, number(0.5), number(2)});
  const std::string near_x = b.add("Clip", {x, number(-0.5), one});
  const std::string lost = b.add("Sub", {near_x, b.add("Sub", {near_sum, one})});
  const std::string correction = b.add("Div", {lost, near_sum});
  return b.add("Add", {b.add("Log", {sum}), correction});
}

// tanh(x / 2) = (exp(x) - 1) / (exp(x) + 1), and the product subtracts nothing.
std::string exp_minus_one(Builder& b, const std::string& x) {
  const std::string tanh = b.add("Tanh", {b.add("Mul", {x, b.scalar(0.5, b.dtype(x))})});
  return b.add("Mul", {tanh, b.add("Add", {b.add("Exp", {x}), b.scalar(1, b.dtype(x))})});
}

}  // namespace lockstep::conversion
