// TfIdfVectorizer.

#include <algorithm>
#include <unordered_map>

#include "ops/ml/attributes.h"
#include "ops/ml/key_index.h"
#include "ops/op.h"

namespace lockstep {
namespace {

using ml::KeyIndex;

class TfIdfVectorizer {
 public:
  explicit TfIdfVectorizer(const Node& node)
      : mode_(node.choice<Mode>("mode", {"TF", "IDF", "TFIDF"})),
        shortest_(node.attr<int64_t>("min_gram_length")),
        longest_(node.attr<int64_t>("max_gram_length")),
        most_skipped_(node.attr<int64_t>("max_skip_count")),
        tokens_(ml::one_list_of(node, {"pool_int64s", "pool_strings"})),
        columns_(node.attr<std::vector<int64_t>>("ngram_indexes")),
        weights_(ml::reals(node, "weights")) {
    if (shortest_ < 1 || longest_ < shortest_) fail("n-grams cannot have from {} to {} items", shortest_, longest_);
    if (most_skipped_ < 0) fail("max_skip_count is {}", most_skipped_);
    if (!weights_.empty()) ml::expect_length("weights", weights_.size(), columns_.size());
    for (const int64_t column : columns_) {
      if (column < 0) fail("ngram_indexes holds {}", column);
      width_ = std::max(width_, checked_add(column, 1));
    }
    read_pool(ml::integers(node, "ngram_counts"));
  }

  void run(Call& call) const {
    const Tensor& x = call.input(0);
    if (x.rank() > 2) fail("the input must be [C] or [N,C], but is {}", x.shape());
    const std::vector<int64_t> tokens = tokens_.find(x);
    Tensor y = Tensor::zeros(call.exact() ? DType::Float64 : DType::Float32,
                             x.rank() == 2 ? Shape{x.dim(0), width_} : Shape{width_});
    const int64_t length = x.rank() == 0 ? 1 : x.dim(-1);
    parallel_for(length == 0 ? 0 : x.size() / length, grain_for(length * 32), [&](int64_t begin, int64_t end) {
      for (int64_t r = begin; r < end; ++r) {
        std::vector<int64_t> grams = find_grams(std::span(tokens).subspan(r * length, length));
        call.exact() ? add_up(grams, y.data<double>() + r * width_) : add_up(grams, y.data<float>() + r * width_);
      }
    });
    call.set(0, y.declared_as(DType::Float32));
  }

  Rule error_rule(const Call& call, size_t /*output*/) const {
    // The weight may be added once per occurrence, and each of those sums rounds by up to u times the result.
    const auto repeated_adding = [this, &call](int64_t element) {
      const double y = call.result(0).data<double>()[element];
      if (y == 0 || mode_ != Mode::TfIdf || weights_.empty()) return 0.0;
      const double weight = weights_[std::find(columns_.begin(), columns_.end(), element % width_) - columns_.begin()];
      return weight == 0 ? 0.0 : unit_roundoff(DType::Float32) * std::abs(y * y / weight);
    };
    return Rule::ulps(1).plus(repeated_adding).unless([this](int64_t element, double) {
      return std::count(columns_.begin(), columns_.end(), element % width_) > 1
                 ? Ruling::unspecified("several n-grams share one place in the output")
                 : Ruling::wrong();
    });
  }

 private:
  enum class Mode : uint8_t { Tf, Idf, TfIdf };
  static constexpr int64_t kNoGram = -1;

  // The pool is a trie. Its root is prefix 0.
  uint64_t edge(int64_t prefix, int64_t token) const { return prefix * tokens_.keys().size() + token; }

  void read_pool(std::span<const int64_t> starts) {
    const std::vector<int64_t> pool = tokens_.find(tokens_.keys());
    int64_t grams = 0;
    for (int64_t length = 1; length <= std::ssize(starts); ++length) {
      const int64_t begin = starts[length - 1];
      const int64_t end = length < std::ssize(starts) ? starts[length] : std::ssize(pool);
      if (begin < 0 || begin > end || end > std::ssize(pool) || (end - begin) % length != 0) {
        fail("ngram_counts puts the {}-grams from {} to {} in a pool of {}", length, begin, end, pool.size());
      }
      for (int64_t first = begin; first < end; first += length) {
        int64_t prefix = 0;
        for (int64_t i = first; i < first + length; ++i) {
          const auto [entry, is_new] = edges_.try_emplace(edge(prefix, pool[i]), std::ssize(gram_at_));
          if (is_new) gram_at_.push_back(kNoGram);
          prefix = entry->second;
        }
        if (std::exchange(gram_at_[prefix], grams++) != kNoGram)
          fail("the pool repeats the {}-gram at {}", length, first);
      }
    }
    ml::expect_length("ngram_indexes", columns_.size(), grams);
  }

  // The pool's index of each occurrence of an n-gram.
  std::vector<int64_t> find_grams(std::span<const int64_t> row) const {
    std::vector<int64_t> found;
    const int64_t count = std::ssize(row);
    const int64_t most_skipped = longest_ == 1 ? 0 : std::min(most_skipped_, count);
    for (int64_t step = 1; step <= most_skipped + 1; ++step) {
      // A single item skips nothing, and counts once.
      const int64_t shortest = step == 1 ? shortest_ : std::max<int64_t>(shortest_, 2);
      for (int64_t first = 0; first < count; ++first) {
        int64_t prefix = 0;
        for (int64_t i = first, length = 1; i < count && length <= longest_; i += step, ++length) {
          const auto next = row[i] == KeyIndex::kAbsent ? edges_.end() : edges_.find(edge(prefix, row[i]));
          if (next == edges_.end()) break;
          prefix = next->second;
          if (length >= shortest && gram_at_[prefix] != kNoGram) found.push_back(gram_at_[prefix]);
        }
      }
    }
    return found;
  }

  template <class T>
  void add_up(std::vector<int64_t>& grams, T* row) const {
    std::sort(grams.begin(), grams.end());
    for (auto first = grams.begin(); first != grams.end();) {
      const auto last = std::upper_bound(first, grams.end(), *first);
      const double count = mode_ == Mode::Idf ? 1 : static_cast<double>(last - first);
      row[columns_[*first]] += static_cast<T>(mode_ == Mode::Tf || weights_.empty() ? count : count * weights_[*first]);
      first = last;
    }
  }

  Mode mode_;
  int64_t shortest_, longest_, most_skipped_;
  KeyIndex tokens_;
  std::vector<int64_t> columns_;
  std::vector<double> weights_;
  int64_t width_ = 0;
  std::unordered_map<uint64_t, int64_t> edges_;
  std::vector<int64_t> gram_at_{kNoGram};  // By prefix.
};

}  // namespace

void register_tfidf(Registry& ops) { ops.add<TfIdfVectorizer>("TfIdfVectorizer"); }

}  // namespace lockstep
