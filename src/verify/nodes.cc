#include "verify/nodes.h"

#include "core/threads.h"
#include "model/schema.h"
#include "verify/bodies.h"
#include "verify/causes.h"
#include "verify/one_node.h"
#include "verify/reduce.h"

namespace lockstep {
namespace {

using Expose = Slicer::Expose;

// Of a loop, these are judged, then those at each power of two, and the last: the first has no state yet, and a fault
// that grows with the state shows in a later one.
constexpr int64_t kLeadingIterations = 4;
constexpr int64_t kManyIterations = 256;  // For a loop that is wrong although those few are right.

// The elements that are not finite where the right ones are and, on a `narrow` device, those that it has clamped.
std::vector<int64_t> out_of_range(const Value& got, const Value& right, bool narrow = false) {
  if (!got.is_tensor() || !is_float(got.tensor().declared()) || mismatch_in_form(got, right)) return {};
  const double top = highest(DType::Float16);
  if (all_finite(got.tensor()) && !(narrow && largest_magnitude(right.tensor()) > top)) return {};
  const Comparison values(got.tensor(), right.tensor());
  std::vector<int64_t> elements;
  for (int64_t i = 0; i < values.size(); ++i) {
    const bool clamped = narrow && std::fabs(values.right(i)) > top && std::fabs(values.got(i)) <= top;
    if (std::isfinite(values.right(i)) && (clamped || !std::isfinite(values.got(i)))) elements.push_back(i);
  }
  return elements;
}

// Whether a list of int64 is right but for values that are clamped to the range of int32, or to half of it, which
// leaves room to add to them.
bool is_clamped_to_int32(const Value& got, const Value& right) {
  if (!got.is_tensor() || got.tensor().dtype() != DType::Int64 || mismatch_in_form(got, right)) return false;
  const auto values = got.tensor().span<int64_t>();
  return std::equal(values.begin(), values.end(), right.tensor().data<int64_t>(), [](int64_t a, int64_t b) {
    constexpr int64_t kHalf = int64_t{1} << 30;
    return a == std::clamp(b, -2 * kHalf, 2 * kHalf - 1) || a == std::clamp(b, -kHalf, kHalf);
  });
}

Finding unchecked(Reason kind, std::string reason) {
  return {Judgement::of_all(&Account::unjudged, 0, kind, std::move(reason))};
}

// Where a graph lies: "loop/body[3]/", and the same without iterations.
struct Place {
  std::string path;
  std::string scope;
};

class NodeChecker {
 public:
  NodeChecker(Context& context, const Slicer& slicer, Feeds feeds, Place place, Screen* screen)
      : context_(context), slicer_(slicer), place_(std::move(place)), screen_(screen), values_(std::move(feeds)) {}

  void run(const Sizes& sizes) {
    sizes_ = &sizes;
    for (size_t next = 0; next < slicer_.size();) next = check_range(next, window_end(next));
    if (screen_ != nullptr) screen_->finish();
  }
  NodesChecked checked;

 private:
  // A window that the runtime is at work on.
  struct Started {
    NodeSet nodes;
    Feeds reads;
    Case part;
    std::unique_ptr<Session> session;
  };

  size_t bytes_of(size_t node) const {
    size_t bytes = 0;
    for (const std::string& name : slicer_.node(node).outputs) {
      if (const auto found = sizes_->find(name); found != sizes_->end()) bytes += found->second;
    }
    for (const std::string& name : slicer_.reads(node)) {
      if (const Tensor* weight = slicer_.initializer(name)) bytes += weight->bytes();
    }
    return bytes;
  }

  size_t window_end(size_t begin) const {
    // Some runtimes take more than linear time to load a graph. A slow one that has failed will have to be bisected.
    const bool bisects = !context_.whole_model_ran && context_.runtime != nullptr && context_.runtime->loads_slowly();
    const size_t most_nodes = bisects ? 64 : 2000;
    size_t bytes = 0;
    size_t end = begin;
    for (; end < slicer_.size() && end - begin < most_nodes && (end == begin || bytes < context_.window_bytes); ++end)
      bytes += bytes_of(end);
    return end;
  }

  // Returns the first node that is still to be checked.
  size_t check_range(size_t begin, size_t end) {
    // A node that reads what neither side could compute ends the window.
    std::set<std::string_view> inside;
    const auto known = [&](const std::string& name) {
      return inside.contains(name) || values_.contains(name) || slicer_.initializer(name) != nullptr ||
             !slicer_.producer(name);
    };
    Window window{slicer_};
    for (size_t i = begin; i < end && std::all_of(slicer_.reads(i).begin(), slicer_.reads(i).end(), known); ++i) {
      // An operator that was refused is likely to be again. Tried alone, it spares the loads of a bisection.
      if (i > begin && (was_refused(i) || was_refused(begin))) break;
      window.nodes.push_back(i);
      inside.insert(slicer_.node(i).outputs.begin(), slicer_.node(i).outputs.end());
    }
    if (window.nodes.empty()) {
      conclude(window, begin,
               {unchecked(Reason::AfterFault, "neither Lockstep nor the runtime could compute its inputs")});
      return begin + 1;
    }

    try {
      fetch(window, false);
    } catch (const RuntimeFailure& failure) {
      if (window.nodes.size() == 1) {
        refused_.insert(slicer_.node(begin).op_type);
        check_refused(window, failure);
        return begin + 1;
      }
      const size_t middle = begin + window.nodes.size() / 2;
      for (size_t next = begin; next < middle;) next = check_range(next, middle);
      return middle;
    }
    refused_.erase(slicer_.node(begin).op_type);
    start_next(window);
    // After a wrong shape or a NaN the rest of the window proves nothing, so it is run again on the right values.
    size_t next = begin;
    for (bool spoilt = false; next <= window.nodes.back() && !spoilt; ++next) spoilt = check_node(window, next);
    return next;
  }

  bool was_refused(size_t index) const { return refused_.contains(slicer_.node(index).op_type); }

  // Has the runtime compute every output of the nodes.
  void fetch(Window& window, bool optimize) {
    for (const size_t i : window.nodes) {
      for (const std::string& name : slicer_.reads(i)) {
        if (const auto found = values_.find(name); found != values_.end()) window.values.insert(*found);
      }
      for (const std::string& name : slicer_.node(i).outputs) {
        if (context_.recorded != nullptr && !name.empty()) window.values[name] = context_.recorded->at(name);
      }
    }
    if (context_.recorded != nullptr) return;
    std::optional<Started> started = std::exchange(started_, std::nullopt);
    const auto same = [](const auto& a, const auto& b) { return a.first == b.first && identical(a.second, b.second); };
    if (started &&
        (optimize || started->nodes != window.nodes || !std::ranges::equal(started->reads, window.values, same)))
      started.reset();
    const Case part = started ? std::move(started->part) : cut_case(slicer_, window.nodes, Expose::All, values_);
    if (part.model.graph.outputs.empty()) return;
    std::vector<Value> got =
        started ? started->session->run(part.feeds) : part.run(*context_.runtime, {.optimize = optimize});
    for (size_t k = 0; k < got.size(); ++k) window.values[part.model.graph.outputs[k].name] = std::move(got[k]);
  }

  // Has the runtime compute the next window while this one is judged, in the hope that no value needs correcting.
  void start_next(const Window& window) {
    const size_t begin = window.nodes.back() + 1;
    if (begin == slicer_.size() || context_.runtime == nullptr || !context_.whole_model_ran || !refused_.empty() ||
        !checked.uncleared.empty() || thread_count() == 1 || !context_.runtime->runs_ahead())
      return;
    Started next;
    for (size_t i = begin, end = window_end(begin); i < end; ++i) {
      next.nodes.push_back(i);
      for (const std::string& name : slicer_.reads(i)) {
        const Feeds& known = window.values.contains(name) ? window.values : values_;
        if (const auto found = known.find(name); found != known.end()) next.reads.insert(*found);
      }
    }
    const auto is_huge = [&](size_t node) { return bytes_of(node) > context_.window_bytes; };
    if (std::ranges::any_of(window.nodes, is_huge) || std::ranges::any_of(next.nodes, is_huge)) return;
    next.part = cut_case(slicer_, next.nodes, Expose::All, next.reads);
    if (next.part.model.graph.outputs.empty()) return;
    try {
      next.session = context_.runtime->start(next.part.model, next.part.feeds, false);
      started_ = std::move(next);
    } catch (const RuntimeFailure&) {  // NOLINT(bugprone-empty-catch): it is met again when the window's turn comes.
    }
  }

  void check_refused(Window& window, const RuntimeFailure& failure) {
    const size_t index = window.nodes[0];
    NodeJudged judged{finding_of(failure)};
    Finding& finding = judged.finding;
    if (context_.whole_model_ran && failure.kind() == "refused") {
      // The model as a whole ran, so the runtime has some way to compute this node, perhaps only by rewriting it.
      try {
        fetch(window, true);
        check_node(window, index);
        return;
      } catch (const RuntimeFailure&) {
        finding =
            unchecked(Reason::Refused, fmt::format("the runtime refuses this node on its own: {}", failure.what()));
      }
    }
    const Case alone = cut_case(slicer_, {index}, Expose::All, values_);
    const Oracle oracle(alone, {});
    if (!finding.failure.empty() && context_.generated && !oracle.refusals().empty() && loads(alone))
      finding = on_made_up_inputs(failure);
    if (finding.judgement.verdict == Verdict::Failed) {
      finding.blame = Blame::Kernel;
      finding.isolated = alone;
      if (const auto why = invalidity(alone, oracle, failure)) {
        finding.blame = Blame::Unknown;
        finding.judgement.kind = Reason::Invalid;
        finding.judgement.reason += fmt::format(" The model is invalid here: {}", *why);
      }
      if (has_bodies(slicer_.model(), slicer_.node(index)) &&
          check_bodies(index, alone, kLeadingIterations).gravest == Verdict::Failed) {
        finding = {};  // A node inside has the blame.
      }
    }
    for (size_t k = 0; oracle.refusals().empty() && k < oracle.outputs().size(); ++k)
      window.values[alone.model.graph.outputs[k].name] = oracle.outputs()[k].narrowed();
    if (finding.judgement.kind == Reason::Refused && oracle.refusals().empty() && is_built_in(index, oracle)) {
      context_.report.add({Reason::Refused,
                           "the runtime does not show these constants, so they are judged by what is made of them",
                           {place_.scope + slicer_.node(index).label()}});
      judged = {.right = by_position(slicer_.node(index), oracle.outputs())};
    }
    conclude(window, index, std::move(judged));
  }

  // Whether the node is an inner constant, or gives sizes and indices that no input's values reach. A converter builds
  // those into its layers, as it does weights.
  bool is_built_in(size_t index, const Oracle& oracle) const {
    const auto is_inner = [&](const auto& name) { return slicer_.is_constant(name) && !slicer_.is_output(name); };
    const auto is_whole = [](const Value& value) { return value.is_tensor() && !is_float(value.tensor().declared()); };
    return std::ranges::all_of(slicer_.node(index).outputs, is_inner) &&
           (slicer_.reads(index).empty() || std::ranges::all_of(oracle.outputs(), is_whole));
  }

  bool loads(const Case& alone) const try {
    return context_.runtime->prepare(alone.model, {.optimize = false}) != nullptr;
  } catch (const RuntimeFailure&) {
    return false;
  }

  static std::optional<std::string> invalidity(const Case& alone, const Oracle& oracle, const RuntimeFailure& failure) {
    for (const auto& [index, refusal] : oracle.refusals()) {
      if (!refusal.unsupported) return refusal.message;
    }
    if (!oracle.refusals().empty()) return std::nullopt;  // The checker would only miss the types of its outputs.
    // The checker objects to much that runs, so it speaks only for a runtime that has refused.
    const std::optional<Case> typed = failure.kind() == "refused" ? with_static_types(alone) : std::nullopt;
    const auto complaint = typed ? checker_complaint(typed->model) : std::nullopt;
    return complaint ? std::optional("ONNX's checker says: " + complaint->substr(0, complaint->find('\n')))
                     : std::nullopt;
  }

  // Returns whether the runtime's outputs are of no use to the nodes that read them.
  bool check_node(Window& window, size_t index) {
    const Node& node = slicer_.node(index);
    std::vector<Value> got;
    for (const std::string& name : node.outputs) got.push_back(name.empty() ? Value() : window.values.at(name));
    if (context_.watch && place_.path.empty()) context_.watch(node, got);

    NodeJudged judged;
    try {
      judged =
          has_bodies(slicer_.model(), node) ? judge_container(window, index) : judge_in_window(context_, window, index);
    } catch (const Error& e) {
      const bool lacking = dynamic_cast<const Unsupported*>(&e) != nullptr;
      judged = {unchecked(lacking ? Reason::NoOperator : Reason::Invalid, e.what())};
    }

    // A runtime with 32-bit integers cannot show "to the end" as a Slice is given it. The model does not ask it to, so
    // the constant is judged by what its readers make of it.
    if (judged.finding.judgement.verdict == Verdict::Wrong && got.size() == 1 && slicer_.is_constant(node.outputs[0]) &&
        !slicer_.is_output(node.outputs[0]) && is_clamped_to_int32(got[0], judged.right[0])) {
      judged = {.right = judged.right, .departures = std::vector<Departure>(1)};
      got[0] = window.values[node.outputs[0]] = judged.right[0];
    }

    const bool wrong = judged.finding.judgement.verdict == Verdict::Wrong;
    bool spoilt = false;
    Feeds corrections;
    for (size_t i = 0; i < got.size(); ++i) {
      const std::string& name = node.outputs[i];
      if (name.empty()) continue;
      if (slicer_.is_output(name)) checked.outputs[name] = got[i];
      if (judged.right.empty()) {
        checked.stand_ins[name] = got[i];
      } else if (!wrong) {
        learn(index, i, got[i], judged);
      } else if (context_.recorded == nullptr) {
        corrections[name] = judged.right[i].narrowed();
        spoilt |= mismatch_in_form(got[i], judged.right[i]) || !out_of_range(got[i], judged.right[i]).empty();
      }
    }
    conclude(window, index, std::move(judged), corrections);
    return spoilt;
  }

  // Notes what a cleared output shows of the runtime: its rounding, and the ways that it took where it had a choice.
  void learn(size_t index, size_t output, const Value& got, NodeJudged& judged) {
    const Node& node = slicer_.node(index);
    const std::string& name = node.outputs[output];
    const Value& right = judged.right[output];
    Departure& departure = judged.departures[output];
    const Judgement& judgement = judged.finding.judgement;
    const bool explained = judgement.verdict == Verdict::Imprecise;
    if (std::vector<int64_t> beyond =
            departure.has_open() ? std::vector<int64_t>() : out_of_range(got, right, explained);
        !beyond.empty()) {
      departure = {.value = got, .open = std::move(beyond), .kind = Reason::Overflow, .reason = "the result overflows"};
      const std::string type(explained ? "the runtime's type" : lockstep::name(got.tensor().declared()));
      std::vector<std::string>& known = context_.overflows[type];
      const std::string described = place_.scope + describe(node);
      if (std::find(known.begin(), known.end(), described) == known.end()) known.push_back(described);
    } else if (departure.kind == Reason::Random) {
      if (checked.random.empty() || checked.random.back() != index) checked.random.push_back(index);
      context_.report.add({Reason::Random,
                           "a random result is judged only by its range and distribution",
                           {place_.scope + node.label()}});
    } else if (departure.has_open() && departure.kind != Reason::Edge) {
      const int64_t count = departure.whole ? count_elements(got) : std::ssize(departure.open);
      context_.report.add({departure.kind, departure.reason, {place_.scope + node.label()}, "", count});
    }
    // A named cause's errors add up where Gaussian noise would cancel: a weight is rounded alike for every row, and
    // an approximation keeps one sign over whole ranges.
    const bool floats = got.is_tensor() && is_float(got.tensor().declared());
    const double weight = !explained || !floats ? 1 : judgement.kind == Reason::Approximation ? 4 : 2;
    const double error = floats || explained ? weight * measure(got, right, departure) : 0;
    if (error > 0) context_.cleared.measured[name] = std::max(context_.cleared.measured[name], error);
    // The oracle finds the edges of quantised bytes by itself, and there are too many to keep.
    const bool bytes = got.is_tensor() && is_integer(got.tensor().declared()) && size_of(got.tensor().declared()) == 1;
    if (departure.has_open() || (!departure.empty() && !bytes))
      context_.cleared.departures[name] = std::move(departure);
  }

  struct Inside {
    Verdict gravest = Verdict::Ok;
    bool uncleared = false;
    bool random = false;
  };

  NodeJudged judge_container(const Window& window, size_t index) {
    const Node& node = slicer_.node(index);
    const Case alone = cut_case(slicer_, {index}, Expose::All, window.values);
    const Inside inside = check_bodies(index, alone, kLeadingIterations);
    if (inside.random) checked.random.push_back(index);
    std::vector<Value> got;
    for (const ValueInfo& output : alone.model.graph.outputs) got.push_back(window.values.at(output.name));
    Referee referee(alone, {.cleared = &context_.cleared, .recorded = &window.values});
    const Oracle& oracle = referee.oracle();
    if (!oracle.refusals().empty()) {
      if (inside.gravest == Verdict::Unchecked) return {};  // The node inside is named already.
      const Oracle::Refusal& refusal = oracle.refusals().begin()->second;
      refusal.unsupported ? unsupported("{}", refusal.message) : fail("{}", refusal.message);
    }
    if (inside.uncleared) return {};

    NodeJudged judged{.finding = Finding{.blame = Blame::Kernel},
                      .right = by_position(node, oracle.outputs()),
                      .departures = std::vector<Departure>(node.outputs.size())};
    Outcome outcome = referee.judge(got);
    name_causes(referee, got, outcome);
    for (size_t k = 0; k < got.size(); ++k) {
      const Judgement judgement = outcome.judgements[k];
      if (judgement.verdict == Verdict::Wrong ||
          (judgement.account.open + judgement.account.unjudged == 0 && !outcome.needed_jumps))
        continue;
      const size_t place =
          std::find(node.outputs.begin(), node.outputs.end(), outcome.outputs[k].name) - node.outputs.begin();
      judged.departures[place] = {
          .value = got[k], .whole = true, .kind = Reason::Edge, .reason = "a node in a body has several right results"};
      if (judgement.kind != Reason::None)
        std::tie(judged.departures[place].kind, judged.departures[place].reason) =
            std::pair(judgement.kind, judgement.reason);
      // The nodes inside have been judged one by one, and that stands for what their results could not show.
      if (judgement.verdict == Verdict::Unchecked && context_.recorded == nullptr) outcome.set(k, {});
    }
    judged.finding.judgement = outcome.gravest;
    if (outcome.gravest.verdict != Verdict::Wrong) return judged;
    judged.finding.isolated = alone;
    return check_bodies(index, alone, kManyIterations).uncleared ? NodeJudged{} : judged;
  }

  Inside check_bodies(size_t index, const Case& alone, int64_t leading) {
    Inside inside;
    if (context_.recorded != nullptr) return inside;  // A recording shows nothing of them.
    const Node& node = slicer_.node(index);
    for (const Attribute& attribute : node.attributes) {
      if (!attribute.graphs.empty() && !attribute.graphs[0]->nodes.empty())
        context_.unreached.insert(place_.scope + node.label() + "/" + attribute.name);
    }
    const std::vector<BodyRun> runs = body_runs(alone, leading);
    if (!runs.empty() && runs.back().iteration >= std::ssize(runs)) {
      context_.report.add(
          {Reason::Sampled, "only some iterations of a loop are judged node by node", {place_.scope + node.label()}});
    }
    for (const BodyRun& run : runs) {
      const bool first = context_.reached.insert(place_.scope + run.name).second;
      const Slicer slicer(run.body.model);
      const Place place{place_.path + run.path(), place_.scope + run.name + "/"};
      Search search(context_, slicer, place.path);
      std::optional<Screen> screen;
      if (screen_ != nullptr && first) screen.emplace(context_, search, run.body.feeds);
      NodeChecker inner(context_, slicer, run.body.feeds, place, screen ? &*screen : nullptr);
      inner.run({});
      const NodeSet nodes = slicer.all();
      inside.uncleared |= !inner.checked.uncleared.empty() ||
                          std::any_of(nodes.begin(), nodes.end(), [&](size_t i) { return search.has_blamed(i); });
      inside.random |= !inner.checked.random.empty();
      inside.gravest = std::max(inside.gravest, inner.gravest_);
    }
    gravest_ = std::max(gravest_, inside.gravest);
    return inside;
  }

  // Enters the node in the report, and hands its outputs on: the `corrections`, or else the runtime's own.
  void conclude(Window& window, size_t index, NodeJudged judged, const Feeds& corrections = {}) {
    const Node& node = slicer_.node(index);
    Finding& finding = judged.finding;
    const Judgement& judgement = finding.judgement;
    const Verdict verdict = judgement.verdict;
    gravest_ = std::max(gravest_, verdict);
    const bool cleared = !judged.right.empty() && verdict < Verdict::Failed;
    const bool random = !checked.random.empty() && checked.random.back() == index;
    if (!cleared) checked.uncleared.push_back(index);
    if (!cleared || random) window.uncleared.insert(index);

    // A node in a loop is judged several times, and reported once.
    Report& report = context_.report;
    const auto [place, fresh] =
        context_.result_places.emplace(fmt::format("{}#{}", place_.scope, index), report.nodes.size());
    if (fresh) report.nodes.push_back({node.label(), place_.scope, node.op_type});
    NodeResult& result = report.nodes[place->second];
    result.ratio = std::max(result.ratio, judgement.ratio);
    if (verdict > result.verdict) {
      result.verdict = verdict;
      if (verdict == Verdict::Unchecked && !cleared)
        report.add({judgement.kind, judgement.reason, {place_.scope + node.label()}});
      if (verdict == Verdict::Unchecked || verdict == Verdict::Unspecified) finding.blame = Blame::Unknown;
      if (verdict != Verdict::Wrong && verdict != Verdict::Failed) finding.isolated.reset();
      for (const size_t i : judged.neighbours.empty() ? NodeSet{index} : judged.neighbours)
        finding.nodes.push_back(node_info(slicer_, i, place_.path, window.values));
      report.findings.push_back(std::move(finding));
    }

    Feeds outputs = corrections;
    for (const std::string& name : node.outputs) {
      if (const auto found = window.values.find(name); found != window.values.end()) outputs.insert(*found);
    }
    values_.insert(outputs.begin(), outputs.end());
    for (const auto* names : {&slicer_.reads(index), &node.outputs}) {
      for (const std::string& name : *names) {
        if (slicer_.readers(name).empty() || slicer_.readers(name).back() <= index) values_.erase(name);
      }
    }
    if (place_.path.empty()) context_.tell("nodes", index + 1, slicer_.size());
    if (screen_ == nullptr) return;
    // The nodes after a wrong one in its window were computed from the wrong value, and are compared on that.
    for (auto& [name, value] : outputs) {
      const auto own = window.values.find(name);
      if (corrections.contains(name) && !mismatch_in_form(own->second, value) &&
          out_of_range(own->second, value).empty() && !slicer_.readers(name).empty() &&
          slicer_.readers(name).back() <= window.nodes.back())
        value = own->second;
    }
    screen_->add(index, outputs, cleared && !random);
  }

  Context& context_;
  const Slicer& slicer_;
  Place place_;
  Screen* screen_;
  const Sizes* sizes_ = nullptr;
  std::optional<Started> started_;
  Feeds values_;  // What the nodes that are yet to come read: the runtime's own values, or the right ones for wrong.
  std::set<std::string> refused_;  // The operators whose last node the runtime failed on.
  Verdict gravest_ = Verdict::Ok;
};

}  // namespace

NodesChecked check_nodes(Context& context, const Slicer& slicer, const Feeds& feeds, const Sizes& sizes,
                         Screen* screen) {
  NodeChecker checker(context, slicer, feeds, {}, screen);
  checker.run(sizes);
  for (const auto& [type, nodes] : context.overflows) {
    const std::string others = nodes.size() > 1 ? fmt::format(", the first of {} nodes to do so", nodes.size()) : "";
    context.report.note(
        fmt::format("{} overflows {}{}. That is the model's doing, and what follows may be infinite or NaN.", nodes[0],
                    type, others));
  }
  return std::move(checker.checked);
}

}  // namespace lockstep
