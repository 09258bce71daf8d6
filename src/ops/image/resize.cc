// Resize, and Upsample, which it replaced.

#include <algorithm>
#include <cmath>
#include <optional>

#include "ops/image/resize_plan.h"
#include "ops/op.h"
#include "ops/tensor/arguments.h"

namespace lockstep {
namespace {

enum class Transform : uint8_t { HalfPixel, Symmetric, PytorchHalfPixel, AlignCorners, Asymmetric, Crop, TfHalfPixel };
enum class Aspect : uint8_t { Stretch, NotLarger, NotSmaller };

// What is asked of one axis. The scale is kept as a fraction, so that one that comes from sizes is exact.
struct Request {
  int64_t axis = 0;
  double input = 0;
  double output = 0;
  double scale_above = 1;
  double scale_below = 1;
  double start = 0;  // Of the region to crop.
  double end = 1;
};

// The points on which the specification can be read in more than one way. The defaults are the oracle's, and are what
// ONNX's shape inference and test cases do.
struct Choices {
  Transform transform;
  NearestMode nearest;
  bool exact_sizes = false;        // Sizes are computed without rounding to float32.
  bool crop_scales_size = false;   // The size is multiplied by the share of the input that is cropped.
  bool scale_from_sizes = false;   // Coordinates use the ratio of the sizes, even where a scale is given.
  bool keeps_same_size = false;    // They do so only on an axis whose size does not change.
  bool shifts_every_axis = false;  // tf_half_pixel_for_nn also applies to the axes that are not resized.
};

class Resize {
 public:
  explicit Resize(const Node& node)
      : is_early_(node.version < 11),
        aspect_(node.choice<Aspect>("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"})),
        antialias_(node.attr<bool>("antialias", false)) {
    const bool is_bilinear = node.version == 1 && node.attr<std::string>("mode") == "bilinear";
    settings_.mode = is_bilinear ? ResizeMode::Linear : node.choice<ResizeMode>("mode", {"nearest", "linear", "cubic"});
    if (is_early_) {
      choices_ = {Transform::Asymmetric, NearestMode::ByDirection};
      if (node.has("scales")) scales_ = Tensor::vector(node.attr<std::vector<float>>("scales"));
      if (node.version == 1) {
        scales_ = Tensor::of<float>({4}, {1, 1, node.attr<float>("height_scale"), node.attr<float>("width_scale")});
      }
      return;
    }
    choices_ = {node.choice<Transform>("coordinate_transformation_mode",
                                       {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                                        "asymmetric", "tf_crop_and_resize", "tf_half_pixel_for_nn"}),
                node.choice<NearestMode>("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})};
    settings_.cubic_a = node.attr<float>("cubic_coeff_a");
    settings_.exclude_outside = node.attr<bool>("exclude_outside");
    settings_.extrapolates = choices_.transform == Transform::Crop;
    settings_.extrapolation = node.attr<float>("extrapolation_value");
    if (node.has("axes")) axes_ = node.attr<Dims>("axes");
  }

  void run(Call& call) const {
    const ResizePlan plan = plan_for(call, choices_);
    if (plan.picks()) return call.set(0, plan.apply(call.input(0)));
    call.set(0, interpolate_as_floats(call.input(0), call.exact(), ToInteger::Nearest,
                                      [&](const Tensor& x) { return plan.apply(x); }));
  }

  Role role(size_t /*output*/) const {
    if (settings_.mode == ResizeMode::Nearest) return Role::Moves;
    return settings_.mode == ResizeMode::Linear ? Role::PassesErrors : Role::Computes;  // A cubic overshoots.
  }

  Rule error_rule(const Call& call, size_t /*output*/) const {
    std::vector<SamplingReading> readings;
    const auto add = [&](const Choices& choices, const Ruling& ruling) {
      ResizePlan plan = plan_for(call, choices);
      readings.push_back(plan.reading(ruling));
      for (plan.border = -1; plan.extrapolates && plan.border <= 1; plan.border += 2)
        readings.push_back(plan.reading(ruling));
    };
    const auto add_with = [&](bool Choices::*choice, const Ruling& ruling) {
      Choices choices = choices_;
      choices.*choice = true;
      add(choices, ruling);
    };
    add(choices_, Ruling::ok());
    if (!has_sizes(call) || aspect_ != Aspect::Stretch) {
      add_with(&Choices::exact_sizes, Ruling::ok());
      const Ruling two_scales =
          Ruling::unspecified("the specification's scale is both the one given and the ratio of the sizes");
      add_with(&Choices::scale_from_sizes, two_scales);
      add_with(&Choices::keeps_same_size, two_scales);
    }
    if (!has_sizes(call) && settings_.extrapolates) {
      add_with(&Choices::crop_scales_size,
               Ruling::unspecified("the specification's text and its shape inference differ on the size of a crop"));
    }
    if (choices_.transform == Transform::TfHalfPixel) {
      add_with(&Choices::shifts_every_axis,
               Ruling::unspecified("the specification does not say whether an axis that keeps its size is shifted"));
    }
    if (const DType type = call.input(0).declared();
        settings_.mode == ResizeMode::Cubic && (type == DType::UInt8 || type == DType::Int8)) {
      // Image libraries resize the rows first, and store them as pixels, which cuts off a cubic's overshoot.
      ResizePlan plan = plan_for(call, choices_);
      std::sort(plan.axes.begin(), plan.axes.end(), [](const AxisMap& a, const AxisMap& b) { return a.axis > b.axis; });
      plan.clips_to = type;
      readings.push_back(plan.reading(Ruling::imprecise("8-bit pixels between the passes along two axes")));
    }
    if (is_early_) {
      const Ruling open = Ruling::unspecified("before opset 11 the specification does not say where the samples lie");
      add({Transform::Asymmetric, NearestMode::Floor}, open);
      add({Transform::HalfPixel, NearestMode::RoundPreferFloor}, open);
      if (settings_.mode != ResizeMode::Nearest) add({Transform::AlignCorners, NearestMode::Floor}, open);
    }
    return sampling_rule(call, std::move(readings));
  }

 private:
  // Before opset 13 an input that is not used is given as an empty tensor.
  static bool has_values(const Call& call, size_t i) { return call.has_input(i) && call.input(i).size() > 0; }
  bool has_sizes(const Call& call) const { return !is_early_ && has_values(call, 3); }

  ResizePlan plan_for(const Call& call, const Choices& choices) const {
    const Shape& shape = call.shape(0);
    std::vector<Request> requests;
    for (const int64_t axis : axes_ ? normalize_axes(*axes_, shape.rank()) : first_axes(shape.rank())) {
      requests.push_back({.axis = axis, .input = static_cast<double>(shape[axis])});
    }
    if (settings_.extrapolates && has_values(call, 1)) read_region(call, requests);
    if (has_sizes(call)) {
      read_sizes(call, choices, requests);
    } else if (!requests.empty()) {
      read_scales(call, choices, requests);
    }
    ResizePlan plan = settings_;
    plan.nearest = choices.nearest;
    plan.shape = shape;
    for (const Request& request : requests) {
      if (!(request.output >= 0 && request.output < 0x1p53))
        fail("axis {} would get the size {}", request.axis, request.output);
      plan.add(map_for(request, choices), shape[request.axis]);
    }
    return plan;
  }

  static void read_region(const Call& call, std::vector<Request>& requests) {
    call.expect_size(1, 2 * std::ssize(requests));
    const auto* region = call.data<double>(1);
    for (size_t i = 0; i < requests.size(); ++i) {
      requests[i].start = region[i];
      requests[i].end = region[requests.size() + i];
    }
  }

  void read_scales(const Call& call, const Choices& choices, std::vector<Request>& requests) const {
    const size_t input = is_early_ ? 1 : 2;
    if (!scales_ && !has_values(call, input)) fail("neither the scales nor the sizes are given");
    // A size must not depend on digits that only the oracle has.
    const Tensor scales = (scales_ ? scales_ : call.input(input)).as<float>();
    if (scales.size() != std::ssize(requests)) fail("there are {} scales for {} axes", scales.size(), requests.size());
    for (size_t i = 0; i < requests.size(); ++i) {
      Request& request = requests[i];
      request.scale_above = scales.data<float>()[i];
      if (!(request.scale_above > 0)) fail("the scale {} is not positive", request.scale_above);
      // Whatever is wrong with the region, this reading keeps a size between nothing and that of the whole input.
      const double share = choices.crop_scales_size ? std::fmin(std::fabs(request.end - request.start), 1.0) : 1;
      const double size = request.input * share * request.scale_above;
      request.output =
          std::floor(choices.exact_sizes || request.input > 0x1p24 ? size : round_to(DType::Float32, size));
    }
  }

  void read_sizes(const Call& call, const Choices& choices, std::vector<Request>& requests) const {
    if (has_values(call, 2)) fail("both the scales and the sizes are given");
    const Dims sizes = list_input(call, 3);
    if (sizes.size() != requests.size()) fail("there are {} sizes for {} axes", sizes.size(), requests.size());
    for (size_t i = 0; i < requests.size(); ++i) {
      if (sizes[i] < 0) fail("one of the sizes {} is negative", sizes);
      requests[i].output = requests[i].scale_above = static_cast<double>(sizes[i]);
      requests[i].scale_below = requests[i].input;
    }
    if (aspect_ == Aspect::Stretch) return;
    const Request common = *std::min_element(requests.begin(), requests.end(), [&](const Request& a, const Request& b) {
      const double difference = a.output * b.input - b.output * a.input;
      return aspect_ == Aspect::NotLarger ? difference < 0 : difference > 0;
    });
    if (common.input == 0) fail("the empty shape {} has no aspect ratio", call.shape(0));
    for (Request& request : requests) {
      request.scale_above = common.output;
      request.scale_below = common.input;
      // Shape inference and runtimes hold the scale in float32, which can put an exact half on either side.
      const double rounded =
          round_to(DType::Float32, round_to(DType::Float32, common.output / common.input) * request.input);
      request.output = std::floor((choices.exact_sizes ? request.input * common.output / common.input : rounded) + 0.5);
    }
  }

  AxisMap map_for(const Request& request, const Choices& choices) const {
    const double input = request.input;
    const double output = request.output;
    AxisMap map{.axis = request.axis, .size = static_cast<int64_t>(output)};
    if (output == 0) return map;
    const bool from_sizes = choices.scale_from_sizes || (choices.keeps_same_size && output == input);
    map.numerator = from_sizes ? input : request.scale_below;
    map.denominator = from_sizes ? output : request.scale_above;
    const double step = map.numerator / map.denominator;
    if (antialias_ && settings_.mode != ResizeMode::Nearest) map.stretch = std::max(step, 1.0);

    const auto span = [&](double start, double end) {
      map.numerator = output > 1 ? (end - start) * (input - 1) : 0;
      map.denominator = std::max(output - 1, 1.0);
      map.offset = start * (input - 1);
    };
    switch (choices.transform) {
      case Transform::Asymmetric: break;
      case Transform::AlignCorners: span(0, 1); break;
      case Transform::Crop: span(output > 1 ? request.start : (request.start + request.end) / 2, request.end); break;
      case Transform::TfHalfPixel: map.centre = step != 1 || choices.shifts_every_axis ? 0.5 : 0; break;
      case Transform::PytorchHalfPixel:
        if (output == 1) break;
        [[fallthrough]];
      case Transform::HalfPixel:
      case Transform::Symmetric: map.centre = 0.5; map.offset = -0.5;
    }
    map.offset_scale = std::fabs(map.offset);
    if (choices.transform == Transform::Symmetric) {
      map.offset += (input - output * map.numerator / map.denominator) / 2;
      map.offset_scale += input / 2;
    }
    return map;
  }

  bool is_early_;  // Upsample, or Resize 10.
  Aspect aspect_;
  bool antialias_;
  Choices choices_{};
  ResizePlan settings_;  // All of a plan that does not depend on the inputs.
  Tensor scales_;
  std::optional<Dims> axes_;
};

}  // namespace

void register_resize(Registry& ops) {
  ops.add<Resize>("Resize");
  ops.add<Resize>("Upsample");
}

}  // namespace lockstep
