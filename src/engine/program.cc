#include "engine/program.h"

#include <algorithm>
#include <atomic>

#include "core/limits.h"
#include "engine/plan.h"
#include "engine/profiler.h"

namespace lockstep {
namespace {

std::atomic<void (*)()> interrupt_check = nullptr;

}  // namespace

void set_interrupt_check(void (*check)()) { interrupt_check = check; }

// The slots of one run. A frame is reused, so a repeated run looks up no name and allocates nothing but tensors.
class Frame {
 public:
  Frame(const Plan& plan, bool exact) : slots_(plan.slots), exact_(exact) {
    operands_.reserve(plan.operands.size());
    for (const Slot slot : plan.operands) operands_.push_back(slot == kNoSlot ? nullptr : &slots_[slot]);
  }

  void run_main(const Block& block, std::span<Value> inputs, std::vector<Value>& outputs, Observer* observer) {
    observer_ = observer;
    keep_inputs_ = observer != nullptr && dynamic_cast<BlindObserver*>(observer) == nullptr;
    last_check_ = coarse_milliseconds();
    run_block(block, inputs, outputs, nullptr);
  }

 private:
  class Running final : public Visit, public Subgraphs {
   public:
    Running(Frame& frame, const Block& block, const Step& step, const Running* parent)
        : frame_(frame),
          block_(block),
          step_(step),
          parent_(parent),
          call_(*step.kernel, {.inputs = {frame.operands_.data() + step.first_operand, step.input_count},
                               .outputs = outputs(),
                               .exact = frame.exact_,
                               .constant = step.constant,
                               .dying = frame.keep_inputs_ ? 0 : step.dying,
                               .cache = step.cache.get(),
                               .subgraphs = this}) {}

    void run() override {
      try {
        call_.run();
      } catch (...) {
        rethrow_with_context(describe(step_.node));
      }
    }

    void run(std::string_view attribute, std::span<Value> inputs, std::vector<Value>& outputs) override {
      const auto body = std::find_if(step_.bodies.begin(), step_.bodies.end(),
                                     [attribute](const Block& block) { return block.attribute == attribute; });
      if (body == step_.bodies.end()) fail("the attribute '{}' is missing, or is not a graph", attribute);
      if (inputs.size() != body->inputs.size()) {
        fail("the graph in '{}' has {} inputs, but is given {}", attribute, body->inputs.size(), inputs.size());
      }
      if (iteration_ >= limits().max_trips) exceed(Limit::Trips, "it goes on");
      body_ = &*body;
      frame_.run_block(*body, inputs, outputs, this);
      ++iteration_;
    }

    const Node& node() const override { return step_.node; }
    const Kernel& kernel() const override { return *step_.kernel; }
    const Opsets& opsets() const override { return block_.opsets; }
    Call& call() override { return call_; }
    std::span<Value* const> outputs() override {
      return {frame_.operands_.data() + step_.first_operand + step_.input_count, step_.node.outputs.size()};
    }
    const Value& read(const std::string& name) const override {
      for (size_t i = 0; i < step_.input_count; ++i) {
        if (step_.node.inputs[i] == name) return call_.value(i);
      }
      for (const auto& [captured, slot] : step_.captures) {
        if (captured == name) return frame_.slots_[slot];
      }
      fail("{} does not read '{}'", describe(step_.node), name);
    }
    size_t id() const override { return step_.id; }
    size_t index() const override { return &step_ - block_.steps.data(); }
    bool has_bodies() const override { return !step_.bodies.empty(); }
    const Visit* parent() const override { return parent_; }
    std::string_view body_name() const override { return body_ != nullptr ? std::string_view(body_->attribute) : ""; }
    int64_t iteration() const override { return iteration_; }

   private:
    Frame& frame_;
    const Block& block_;
    const Step& step_;
    const Running* parent_;
    Call call_;
    const Block* body_ = nullptr;
    int64_t iteration_ = 0;
  };

  void run_block(const Block& block, std::span<Value> inputs, std::vector<Value>& outputs, const Running* parent) {
    for (size_t i = 0; i < inputs.size(); ++i) slots_[block.inputs[i]] = std::move(inputs[i]);
    for (const Slot slot : block.unread) slots_[slot] = {};
    poll();
    for (const Step& step : block.steps) {
      Running running(*this, block, step, parent);
      observer_ == nullptr ? running.run() : observer_->observe(running);
      for (const Slot slot : step.frees) slots_[slot] = {};
      if (step.id % 8 == 7) poll();
    }
    outputs.resize(block.outputs.size());
    for (size_t i = 0; i < outputs.size(); ++i) {
      Value& value = slots_[block.outputs[i]];
      outputs[i] = block.movable[i] ? std::exchange(value, {}) : value;
    }
  }

  void poll() {
    constexpr int64_t kIntervalMs = 50;
    if (coarse_milliseconds() - last_check_ < kIntervalMs) return;
    Deadline::current().check();
    if (const auto check = interrupt_check.load(std::memory_order_relaxed)) check();
    last_check_ = coarse_milliseconds();
  }

  std::vector<Value> slots_;
  std::vector<Value*> operands_;
  bool exact_;
  Observer* observer_ = nullptr;
  bool keep_inputs_ = false;  // The observer may look at them after a step.
  int64_t last_check_ = 0;
};

Program::Program(const Model& model, EngineOptions options, const std::vector<std::string>& overridden)
    : options_(std::move(options)) {
  const ThreadScope threads(options_.threads);
  const Timed timed;
  plan_ = std::make_unique<const Plan>(make_plan(model, options_, overridden));
}

Program::~Program() = default;

std::vector<Value> Program::run(const Feeds& feeds, Observer* observer) const {
  std::vector<Value> inputs;
  inputs.reserve(plan_->inputs.size());
  for (const ValueInfo& input : plan_->inputs) {
    const auto fed = feeds.find(input.name);
    if (fed == feeds.end() && input.type.kind != Type::Kind::Optional) {
      fail("the input '{}' is missing; expected {}", input.name, describe(input.type));
    }
    inputs.push_back(fed != feeds.end() ? fed->second : Value());
  }

  std::unique_ptr<Frame> frame;
  if (const std::lock_guard lock(mutex_); !idle_frames_.empty()) {
    frame = std::move(idle_frames_.back());
    idle_frames_.pop_back();
  }
  if (!frame) frame = std::make_unique<Frame>(*plan_, options_.exact);

  std::vector<Value> outputs;
  const ThreadScope threads(options_.threads);
  const Timed timed;
  frame->run_main(plan_->main, inputs, outputs, observer);  // After an error the frame is dropped, leftovers and all.
  const std::lock_guard lock(mutex_);
  idle_frames_.push_back(std::move(frame));
  return outputs;
}

}  // namespace lockstep
