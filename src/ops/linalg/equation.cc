#include "ops/linalg/equation.h"

#include <algorithm>

namespace lockstep::einsum {
namespace {

std::string parse_term(std::string_view text, const std::string& equation) {
  std::string term;
  while (!text.empty()) {
    const char c = text[0];
    const bool ellipsis = text.starts_with("...") && term.find('.') == std::string::npos;
    if (!ellipsis && !(c >= 'a' && c <= 'z') && !(c >= 'A' && c <= 'Z')) {
      fail("a term of the equation '{}' may hold only letters and one ellipsis", equation);
    }
    term += c;
    text.remove_prefix(ellipsis ? 3 : 1);
  }
  return term;
}

// How many axes of a tensor of this rank the term's ellipsis stands for.
int64_t ellipsis_rank(const std::string& term, int64_t rank) {
  return term.find('.') == std::string::npos ? 0 : std::max<int64_t>(rank - std::ssize(term) + 1, 0);
}

}  // namespace

int64_t Operand::stride(int64_t label) const {
  const int64_t* found = std::find(labels.begin(), labels.end(), label);
  return found == labels.end() ? 0 : strides[found - labels.begin()];
}

Shape Binding::shape_of(const Dims& labels) const {
  Shape shape;
  for (const int64_t label : labels) shape.push_back(sizes[label]);
  return shape;
}

Dims Binding::summed() const {
  Dims labels;
  for (int64_t label = 0; label < sizes.rank(); ++label) {
    if (sizes[label] != 1 && !output.contains(label)) labels.push_back(label);
  }
  return labels;
}

Equation::Equation(const std::string& text) {
  std::string compact = text;
  std::erase(compact, ' ');
  const size_t arrow = compact.find("->");
  const std::string_view left = std::string_view(compact).substr(0, arrow);
  std::string all;
  for (size_t start = 0; start <= left.size();) {
    const size_t end = std::min(left.find(',', start), left.size());
    all += inputs_.emplace_back(parse_term(left.substr(start, end - start), text));
    start = end + 1;
  }
  std::erase(all, '.');
  std::sort(all.begin(), all.end());
  std::unique_copy(all.begin(), all.end(), std::back_inserter(letters_));

  if (arrow == std::string::npos) {
    output_ = ".";
    std::copy_if(letters_.begin(), letters_.end(), std::back_inserter(output_),
                 [&](char c) { return all.find(c) == all.rfind(c); });
    return;
  }
  output_ = parse_term(std::string_view(compact).substr(arrow + 2), text);
  for (const char c : output_) {
    if (c != '.' && letters_.find(c) == std::string::npos) fail("no input of the equation '{}' has '{}'", text, c);
    if (output_.find(c) != output_.rfind(c)) fail("the output of the equation '{}' repeats '{}'", text, c);
  }
}

Binding Equation::bind(const Call& call, DType dtype) const {
  if (call.input_count() != inputs_.size()) {
    fail("the equation has {} terms, but the node has {} inputs", inputs_.size(), call.input_count());
  }
  int64_t dots = 0;
  for (size_t i = 0; i < inputs_.size(); ++i) dots = std::max(dots, ellipsis_rank(inputs_[i], call.input(i).rank()));
  Binding binding{.sizes = Dims(letters_.size() + dots, 1)};
  // As in broadcasting, a shorter ellipsis stands for the last axes.
  const auto labels_of = [&](const std::string& term, int64_t own_dots) {
    Dims labels;
    for (const char c : term) {
      if (c != '.') labels.push_back(static_cast<int64_t>(letters_.find(c)));
      for (int64_t back = own_dots; c == '.' && back > 0; --back) labels.push_back(binding.sizes.rank() - back);
    }
    return labels;
  };
  binding.output = labels_of(output_, dots);

  for (size_t i = 0; i < inputs_.size(); ++i) {
    const Shape& shape = call.shape(i);
    const Dims labels = labels_of(inputs_[i], ellipsis_rank(inputs_[i], shape.rank()));
    if (labels.rank() != shape.rank())
      fail("input {} has the shape {}, but its term names {} axes", i, shape, labels.rank());
    const Dims strides = strides_of(shape);
    Operand operand{call.input(i, dtype)};
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const int64_t label = labels[axis];
      const size_t first = std::find(labels.begin(), labels.end(), label) - labels.begin();
      int64_t& size = binding.sizes[label];
      if (shape[first] != shape[axis] || (size != 1 && shape[axis] != 1 && size != shape[axis])) {
        fail("axis {} of input {} has {} elements, but another of its label has {}", axis, i, shape[axis], size);
      }
      if (shape[axis] == 1) continue;
      size = shape[axis];
      if (first == axis) {
        operand.labels.push_back(label);
        operand.strides.push_back(0);
      }
      int64_t& stride =
          operand.strides[std::find(operand.labels.begin(), operand.labels.end(), label) - operand.labels.begin()];
      stride = checked_add(stride, strides[axis]);
    }
    binding.operands.push_back(std::move(operand));
  }
  return binding;
}

}  // namespace lockstep::einsum
