#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "engine/program.h"

namespace lockstep {

// Runs a model, for any of its values. Safe to call from several threads at once.
class Evaluator {
 public:
  // Plans the model at once, so a model that cannot run is refused here.
  explicit Evaluator(Model model, EngineOptions options = {});

  const Model& model() const { return model_; }

  // The values of `names`, which may be any in the main graph, or the outputs if there are none. A feed may override an
  // initializer. An observer sees every node of the model as it is written.
  std::vector<Value> run(const Feeds& feeds, const std::vector<std::string>& names = {},
                         Observer* observer = nullptr) const;

 private:
  // How much of the declared input types holds for the feeds. Rewrites rely on those types.
  enum class Trust : uint8_t { All, Ranks, Nothing };
  struct Request {
    std::vector<std::string> names;
    std::vector<std::string> overridden;
    bool observed = false;
    Trust trust = Trust::All;
    auto operator<=>(const Request&) const = default;
  };
  Trust trust_for(const Feeds& feeds) const;
  std::shared_ptr<const Program> program_for(const Request& request) const;

  Model model_;
  EngineOptions options_;
  std::vector<std::string> initializers_;  // Sorted.
  std::shared_ptr<const Program> usual_;
  mutable std::mutex mutex_;
  mutable std::map<Request, std::shared_ptr<const Program>> others_;
};

// Throws unless the feeds have the names, the types and the shapes that the graph declares.
void check_feeds(const Graph& graph, const Feeds& feeds);

}  // namespace lockstep
