#include "verify/inputs/rehearsal.h"

#include <algorithm>

#include "core/limits.h"
#include "core/random.h"
#include "verify/compare.h"

namespace lockstep::inputs {
namespace {

constexpr int64_t kLongestList = 8;
constexpr size_t kWeightOfConstants = 12;  // The screen loads a weight that nodes make so many times.

// Half of what has wrapped around lies past half the range. Bytes are data that fills theirs.
double ceiling_of(DType type, double floats) {
  if (is_float(type)) return std::min(floats, highest(type) / 4);
  return size_of(type) == 1 ? kInfinity : highest(type) / 2 + 1;
}

bool overhangs(const Visit& visit) {
  const Node& node = visit.node();
  if (!node.has("kernel_shape") || node.op_type.ends_with("Transpose") || node.op_type == "MaxUnpool" ||
      !node.domain.empty() || node.attr<std::string>("auto_pad", "").starts_with("SAME"))
    return false;
  const Shape& shape = visit.read(node.inputs[0]).tensor().shape();
  const auto kernel = node.attr<std::vector<int64_t>>("kernel_shape");
  const auto pads = node.attr<std::vector<int64_t>>("pads", {});
  const auto dilations = node.attr<std::vector<int64_t>>("dilations", {});
  for (size_t k = 0; k < kernel.size() && k + 2 < shape.size(); ++k) {
    const int64_t padding = pads.size() == 2 * kernel.size() ? pads[k] + pads[k + kernel.size()] : 0;
    if ((kernel[k] - 1) * (k < dilations.size() ? dilations[k] : 1) >= shape[k + 2] + padding) return true;
  }
  return false;
}

}  // namespace

std::vector<std::string> names_of(const Feeds& feeds) {
  std::vector<std::string> names;
  for (const auto& [name, value] : feeds) names.push_back(name);
  return names;
}

class Rehearser::Watcher final : public Observer {
 public:
  Watcher(const Rehearser& rehearser, const Assignment& sizes, const Ceiling* ceiling, Rehearsal& result)
      : rehearser_(rehearser), sizes_(sizes), ceiling_(ceiling), result_(result) {}

  void observe(Visit& visit) override {
    const bool top = visit.parent() == nullptr;
    if (top && (!rehearser_.needed_[visit.index()] || is_starved(visit.node()))) return leave_out(visit, false);
    try {
      if (visit.node().op_type == "If" && visit.node().domain.empty()) note_branch(visit);
      visit.run();
      result_.overhangs = !rehearser_.allows_overhang_ && overhangs(visit);
      if (result_.overhangs) fail("{}: the window is larger than its input", describe(visit.node()));
    } catch (const Unsupported&) {
      if (!top) throw;
      result_.whole = false;
      return leave_out(visit, true);
    } catch (...) {
      if (!std::exchange(failed_, true)) note_failure(visit);
      throw;
    }
    ++result_.progress;
    for (size_t i = 0; i < visit.outputs().size(); ++i) {
      if (visit.outputs()[i] == nullptr) continue;
      const bool constant = rehearser_.slicer_.is_constant(visit.node().outputs[i]);
      for_each_tensor(*visit.outputs()[i], [&](const Tensor& tensor) { measure(visit, tensor, constant); });
    }
  }

 private:
  bool is_starved(const Node& node) const {
    if (missing_.empty()) return false;
    const std::vector<std::string> names = names_read(node);
    return std::any_of(names.begin(), names.end(), [&](const std::string& name) { return missing_.contains(name); });
  }

  void leave_out(Visit& visit, bool stand_in) {
    for (size_t i = 0; i < visit.outputs().size(); ++i) {
      if (visit.outputs()[i] == nullptr) continue;
      *visit.outputs()[i] = stand_in ? stand_in_for(visit, visit.node().outputs[i]) : Tensor();
      if (visit.outputs()[i]->is_none()) missing_.insert(visit.node().outputs[i]);
    }
  }

  // Floats in the declared shape. What that leaves open is as in the node's first computed input, and as the weights
  // of the output's readers want it.
  Tensor stand_in_for(const Visit& visit, const std::string& name) const {
    Tensor first;
    DType type = DType::Undefined;
    for (const std::string& input : visit.node().inputs) {
      if (input.empty() || !visit.read(input).is_tensor()) continue;
      const Tensor& tensor = visit.read(input).tensor();
      if (!first && !rehearser_.slicer_.is_constant(input)) first = tensor;
      if (type == DType::Undefined && is_float(tensor.declared())) type = tensor.declared();
    }
    const auto found = rehearser_.declared_.find(name);
    const Type declared = found != rehearser_.declared_.end() ? *found->second : Type{};
    if (declared.dtype != DType::Undefined) type = declared.dtype;
    if (!first || !is_float(type)) return {};
    const std::optional<int64_t> features = rehearser_.readers_.hints_for(name, declared).features;
    const size_t rank = first.shape().size() + (is_float(first.declared()) ? 0 : 1);
    const std::vector<Dim> dims = declared.shape.value_or(std::vector<Dim>(rank));
    Shape shape;
    for (const Dim& dim : dims) {
      std::optional<int64_t> size = dim.size >= 0 ? dim.size : size_named(dim.name, sizes_);
      if (!size && shape.size() + 1 == dims.size()) size = features;
      if (!size && shape.size() < first.shape().size()) size = first.shape()[shape.size()];
      if (!size) return {};
      shape.push_back(*size);
    }
    Tensor values(DType::Float64, shape);
    Random random(visit.id());
    for (double& x : values.span<double>()) x = random.uniform();
    return values.cast(type);
  }

  void note_branch(Visit& visit) {
    if (!visit.node().has_input(0)) return;
    result_.taken.emplace(visit.id(), visit.read(visit.node().inputs[0]).tensor().item<double>() != 0);
    result_.conditions[visit.id()] = &visit.node();
  }

  void note_failure(const Visit& visit) {
    for (const std::string& name : visit.node().inputs) {
      if (name.empty() || !visit.read(name).is_tensor()) continue;
      const Tensor& tensor = visit.read(name).tensor();
      result_.shapes.push_back(tensor.shape());
      if (!is_integer(tensor.dtype()) || tensor.size() > kLongestList) continue;
      for (const int64_t number : tensor.to_dims()) result_.settings.push_back(number);
    }
    for (const Attribute& attribute : visit.node().attributes) {
      if (std::ssize(attribute.ints) <= kLongestList)
        result_.settings.insert(result_.settings.end(), attribute.ints.begin(), attribute.ints.end());
    }
  }

  void measure(const Visit& visit, const Tensor& tensor, bool constant) {
    for (const int64_t size : tensor.shape()) result_.course = Random(result_.course, size).bits();
    result_.course = Random(result_.course, visit.id()).bits();
    const DType type = tensor.declared();
    if (constant && is_float(type)) result_.bytes += kWeightOfConstants * tensor.bytes();
    if (constant || (!is_float(type) && !is_integer(type))) return;
    result_.bytes += tensor.bytes();
    Rehearsal::Extent& extent = result_.extents[visit.id()];
    extent.largest = std::max(extent.largest, largest_magnitude(tensor));
    extent.finite &= !is_float(type) || all_finite(tensor);
    if (ceiling_ == nullptr) return;
    const auto found = ceiling_->usual.extents.find(visit.id());
    const Rehearsal::Extent usual = found != ceiling_->usual.extents.end() ? found->second : Rehearsal::Extent{};
    const double most = ceiling_of(type, ceiling_->floats);
    if ((usual.finite && !extent.finite) || (usual.largest <= most && extent.largest > most))
      fail("{} overflows", describe(visit.node()));
  }

  const Rehearser& rehearser_;
  const Assignment& sizes_;
  const Ceiling* ceiling_;
  Rehearsal& result_;
  std::unordered_set<std::string> missing_;
  bool failed_ = false;
};

Rehearser::Rehearser(const Model& model, const Readers& readers, const Feeds& given)
    : readers_(readers),
      slicer_(model),
      needed_(slicer_.size()),
      program_(model, {.threads = 0, .optimize = false, .cache = false, .lenient = true}, names_of(given)) {
  NodeSet ends;
  for (const ValueInfo& output : model.graph.outputs) {
    if (const auto producer = slicer_.producer(output.name)) ends.push_back(*producer);
  }
  for (const size_t node : slicer_.leading_to(ends, [](size_t, const std::string&) { return true; }))
    needed_[node] = true;
  for (const auto* infos : {&model.graph.value_infos, &model.graph.outputs}) {
    for (const ValueInfo& info : *infos) declared_[info.name] = &info.type;
  }
}

Rehearsal Rehearser::run(const Feeds& feeds, const Assignment& sizes, const Ceiling* ceiling) const {
  Rehearsal result;
  Watcher watcher(*this, sizes, ceiling, result);
  try {
    result.outputs = program_.run(feeds, &watcher);
  } catch (const Error& e) {
    result.error = e.what();
  } catch (const LimitError& e) {
    // An input that is read as a size or a count may ask for less with other values.
    if (e.limit() != Limit::TensorSize && e.limit() != Limit::Trips) throw;
    result.error = e.what();
    result.too_large = std::current_exception();
  }
  return result;
}

}  // namespace lockstep::inputs
