// Runs a model on generated inputs, and prints the start of each output.

#include <lockstep.h>
#include <verify/generate.h>

#include <algorithm>
#include <cstdio>

int main(int argc, char** argv) try {
  if (argc != 2) lockstep::fail("usage: run_model MODEL");
  const lockstep::Evaluator evaluator(lockstep::load_model(argv[1]));
  const lockstep::Feeds feeds = lockstep::generate_inputs(evaluator.model(), {}, {}, /*seed=*/0).feeds;
  for (const lockstep::Value& output : evaluator.run(feeds)) {
    fmt::print("{}", describe(output));
    for (int64_t i = 0; output.is_tensor() && i < std::min<int64_t>(output.tensor().size(), 4); ++i) {
      fmt::print(" {}", format_element(output.tensor(), i));
    }
    fmt::print("\n");
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
