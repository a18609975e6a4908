// TfIdfVectorizer, which counts the n-grams of a pool in each row of tokens.

#include <optional>

#include "ops/reference/elements.hpp"
#include "ops/strings/key_index.hpp"
#include "ops/strings/results.hpp"
#include "ops/strings/tasks.hpp"

namespace marquet {
namespace {

using namespace elements;

enum NgramInput : uint8_t { kTokens, kPool, kColumns, kWeights };
constexpr int32_t kAbsent = KeyIndex<int64_t>::kAbsent;

void infer_vectorizer(const Inference& rule) {
  if (rule.dtype(kPool) == DType::kString) {
    expect_strings(rule, kTokens);
  } else {
    require_kind(rule, kTokens, kIntegers);
    expect_dtype(rule, kTokens, {DType::kInt32, DType::kInt64});
    expect_dtype(rule, kPool, {DType::kInt64});
  }
  expect_dtype(rule, kColumns, {DType::kInt64});
  require_kind(rule, kWeights, kFloats);
  const int64_t columns = rule.node.integer("columns");
  require(columns > 0 && columns <= INT32_MAX, "the result can't have {} columns", columns);
  rule.set_dtype(0, DType::kFloat32);
  if (!rule.type(kTokens).ranked) return;
  if (rule.rank(kTokens) > 2) invalid("{} must be a vector or a matrix", rule.mention(kTokens));
  rule.set_shape(0, rule.rank(kTokens) == 2 ? Shape{rule.shape(kTokens)[0], columns} : Shape{columns});
}

// The pool as a trie. Each distinct token has a number, which is also that of the node for its 1-gram. So a
// row's tokens are hashed once, whatever the lengths and the skips.
class Vectorizer {
 public:
  Vectorizer(const Graph& graph, const Node& node)
      : shortest_(node.integer("min_gram_length")),
        longest_(node.integer("max_gram_length")),
        most_skipped_(node.integer("max_skip_count")),
        pool_(constant_input(graph, node, kPool, "pool")->decode()),
        edges_(longest_ > 1 ? pool_.count() : 0) {
    require(shortest_ > 0 && longest_ >= shortest_, "the n-grams' lengths are from {} to {}", shortest_,
            longest_);
    require(most_skipped_ >= 0, "max_skip_count is {}", most_skipped_);
    const std::vector<int32_t> numbers = pool_.dtype() == DType::kString
                                             ? number_pool(strings_.emplace(pool_.count()))
                                             : number_pool(integers_.emplace(pool_.count()));
    enum Mode : uint8_t { kTf, kIdf, kTfIdf };
    const int mode = choice_of(node, "mode", {"TF", "IDF", "TFIDF"});
    counts_ = mode != kIdf;
    const Constant* weights = constant_input(graph, node, kWeights, "weights");
    const Ints columns = integers_of(*constant_input(graph, node, kColumns, "ngram_indexes"));
    require(weights == nullptr || weights->count() == std::ssize(columns),
            "the weights and ngram_indexes differ in length");
    add_ngrams(node, numbers, columns,
               weights != nullptr && mode != kTf ? floats_of(*weights) : std::vector(columns.size(), 1.0F));
  }

  // The most steps that a row of this length takes.
  double work(int64_t length) const {
    return static_cast<double>(length) * static_cast<double>(std::min(longest_, length)) *
           static_cast<double>(strides_in(length));
  }

  void number_tokens(const Tensor& tokens, int64_t first, std::span<int32_t> numbers) const {
    const auto number_all = [&]<class Token>(const auto& index, Token /*type*/) {
      const Token* token = static_cast<const Token*>(tokens.address()) + first;
      for (int32_t& number : numbers) number = index.find(*token++);
    };
    if (strings_) return number_all(*strings_, std::string_view());
    tokens.dtype() == DType::kInt64 ? number_all(*integers_, int64_t()) : number_all(*integers_, int32_t());
  }

  // Adds a row's n-grams to its results. It checks for an interruption only if it `may_throw`.
  void count(std::span<const int32_t> numbers, float* results, bool may_throw) const {
    const int64_t length = std::ssize(numbers);
    const auto note = [&](int32_t node) {
      const auto [column, weight] = entries_[node];
      if (column != kAbsent) results[column] = (counts_ ? results[column] : 0) + weight;
    };
    for (const int32_t number : numbers) {
      if (number != kAbsent) note(number);
    }
    for (int64_t stride = 1; longest_ > 1 && stride <= strides_in(length); ++stride) {
      for (int64_t start = 0; start + stride < length; ++start) {
        if (may_throw) count_work(8 * longest_);
        int32_t node = numbers[start];
        for (int64_t next = start + stride; node != kAbsent && next < length; next += stride) {
          if (numbers[next] == kAbsent || has_children_[node] == 0) break;
          const int32_t edge = edges_.find(edge_key(node, numbers[next]));
          if (edge == kAbsent) break;
          note(node = distinct_ + edge);
        }
      }
    }
  }

 private:
  struct Entry {
    int32_t column = kAbsent;  // Absent for a node that only starts longer n-grams.
    float weight = 0;
  };

  static int64_t edge_key(int64_t parent, int32_t token) { return parent << 32 | token; }
  int64_t strides_in(int64_t length) const { return longest_ > 1 ? std::min(most_skipped_, length) + 1 : 1; }

  template <class Key>
  std::vector<int32_t> number_pool(KeyIndex<Key>& index) {
    if (pool_.count() > INT32_MAX / 2) fail(Fault::kLimit, "a pool of {} tokens is too large", pool_.count());
    std::vector<int32_t> numbers;
    numbers.reserve(pool_.count());
    for (const Key token : pool_.data<Key>()) numbers.push_back(index.add(token));
    distinct_ = index.size();
    return numbers;
  }

  void add_ngrams(const Node& node, std::span<const int32_t> numbers, const Ints& columns,
                  std::span<const float> weights) {
    const std::span<const int64_t> starts = node.integers("ngram_counts");
    require(longest_ <= std::ssize(starts), "max_gram_length is {}, but ngram_counts has {} entries",
            longest_, starts.size());
    const int64_t width = node.integer("columns");
    entries_.resize(distinct_ + (longest_ > 1 ? numbers.size() : 0));
    has_children_.resize(entries_.size());
    auto column = columns.begin();
    for (int64_t length = 1; length <= std::ssize(starts); ++length) {
      const int64_t start = starts[length - 1];
      const int64_t end = length < std::ssize(starts) ? starts[length] : std::ssize(numbers);
      require(start >= 0 && start <= end && end <= std::ssize(numbers) && (end - start) % length == 0,
              "the {}-grams can't lie from {} to {} in a pool of {}", length, start, end, numbers.size());
      require((end - start) / length <= columns.end() - column,
              "the pool has more n-grams than the {} of "
              "ngram_indexes",
              columns.size());
      for (int64_t place = start; place < end; place += length, ++column) {
        require(*column >= 0 && *column < width, "ngram_indexes holds {}", *column);
        if (length < shortest_ || length > longest_) continue;
        Entry& entry = entries_[add_path(numbers.subspan(place, length))];
        require(entry.column == kAbsent, "the {}-gram at {} is in the pool twice", length, place);
        entry = {.column = static_cast<int32_t>(*column), .weight = weights[column - columns.begin()]};
      }
    }
  }

  int32_t add_path(std::span<const int32_t> ngram) {
    int32_t node = ngram[0];
    for (const int32_t token : ngram.subspan(1)) {
      has_children_[node] = 1;
      node = distinct_ + edges_.add(edge_key(node, token));
    }
    return node;
  }

  int64_t shortest_;
  int64_t longest_;
  int64_t most_skipped_;
  bool counts_ = true;  // Otherwise an n-gram is just there or not.
  Tensor pool_;
  std::optional<KeyIndex<std::string_view>> strings_;
  std::optional<KeyIndex<int64_t>> integers_;
  int32_t distinct_ = 0;
  KeyIndex<int64_t> edges_;     // Each leads to the node whose number is `distinct_` more than its own.
  std::vector<Entry> entries_;  // By node.
  std::vector<uint8_t> has_children_;
};

void evaluate_vectorizer(DynamicEvaluation& call) {
  const Vectorizer& vectorizer = *static_cast<const Vectorizer*>(call.prepared);
  const Tensor& tokens = call.inputs[kTokens];
  const bool has_rows = tokens.shape().size() == 2;
  const int64_t rows = has_rows ? tokens.shape()[0] : 1;
  const int64_t length = rows > 0 ? tokens.count() / rows : 0;
  const int64_t columns = call.node.integer("columns");
  call.outputs[0] = call.allocate(DType::kFloat32, has_rows ? Shape{rows, columns} : Shape{columns});
  float* results = call.outputs[0].mutable_data<float>().data();
  const Tensor room = call.allocate(DType::kInt32, {rows > 1 ? call.threads.count() : 1, length});
  const auto fill_rows = [&](int64_t first, int64_t end, int worker, bool may_throw) {
    const std::span numbers(static_cast<int32_t*>(room.address()) + worker * length, length);
    for (int64_t row = first; row < end; ++row) {
      std::fill_n(results + row * columns, columns, 0.0F);
      vectorizer.number_tokens(tokens, row * length, numbers);
      vectorizer.count(numbers, results + row * columns, may_throw);
    }
  };
  // A task can't be interrupted, so very long rows stay with the caller's thread.
  constexpr double kTaskWork = 1 << 13;
  constexpr double kMostTaskWork = 1 << 20;
  constexpr double kZerosPerStep = 32;
  const double work = vectorizer.work(length);
  if (rows == 1 || work > kMostTaskWork) return fill_rows(0, rows, 0, true);
  const auto each =
      static_cast<int64_t>(1 + kTaskWork / (work + static_cast<double>(columns) / kZerosPerStep));
  for_each_range(call.threads, rows, each,
                 [&](int64_t first, int64_t end, int worker) { fill_rows(first, end, worker, false); });
}

constexpr OpDef kNgramsOps[] = {
    {.op = Op::kTfIdfVectorizer,
     .summary =
         "As in ONNX, with the pool, `ngram_indexes` and any `weights` as constant inputs after the tokens. "
         "The result has `columns` columns.",
     .inputs = {3, 4},
     .attributes = "columns:int max_gram_length:int max_skip_count:int min_gram_length:int mode:string "
                   "ngram_counts:ints",
     .flags = kTakesStrings,
     .infer = infer_vectorizer,
     .evaluate_dynamic = evaluate_vectorizer,
     .prepare = [](const Graph& graph, const Node& node) -> std::shared_ptr<const void> {
       return std::make_shared<Vectorizer>(graph, node);
     }},
};

}  // namespace

std::span<const OpDef> ngrams_ops() { return kNgramsOps; }

}  // namespace marquet
