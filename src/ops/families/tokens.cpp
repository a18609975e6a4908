// Operators that cut strings into tokens, along a new last axis.

#include <deque>

#include "base/interruption.hpp"
#include "graph/strings.hpp"
#include "ops/strings/pattern.hpp"
#include "ops/strings/results.hpp"
#include "ops/strings/utf8.hpp"

namespace marquet {
namespace {

using Texts = std::vector<std::string_view>;

// The tokens of all the input's strings.
class Rows {
 public:
  // `cut(text, index, tokens)` appends a string's tokens.
  template <class Cut>
  Rows(const DynamicEvaluation& call, const Cut& cut) : call_(call) {
    const Strings texts = call.inputs[0].data<std::string_view>();
    lengths_.reserve(texts.size());
    for (int64_t i = 0; i < std::ssize(texts); ++i) {
      count_work(32 + 8 * std::ssize(texts[i]));
      const int64_t before = std::ssize(tokens_);
      cut(texts[i], i, tokens_);
      longest_ = std::max(longest_, lengths_.emplace_back(std::ssize(tokens_) - before));
      if (std::ssize(tokens_) > call.memory_limit() / dtype_size(DType::kString))
        fail(Fault::kLimit, "the tokens would pass the memory_bytes limit of {}", call.memory_limit());
    }
  }

  const Ints& lengths() const { return lengths_; }

  // With `marks`, each row's tokens stand between the characters for the start and the end of a text.
  Tensor padded(std::string_view padding, bool marks) const {
    marks &= longest_ > 0;
    Shape shape = call_.inputs[0].shape();
    shape.push_back(longest_ + (marks ? 2 : 0));
    StringWriter writer(call_, std::move(shape), characters_of(tokens_) + std::ssize(padding) + 2);
    const std::string_view start = writer.keep("\x02");
    const std::string_view end = writer.keep("\x03");
    padding = writer.keep(padding);
    const std::string_view* token = tokens_.data();
    for (const int64_t length : lengths_) {
      if (marks) writer.repeat(start, 1);
      for (int64_t i = 0; i < length; ++i) writer.add(*token++);
      if (marks) writer.repeat(end, 1);
      writer.repeat(padding, longest_ - length);
    }
    return writer.finish();
  }

 private:
  const DynamicEvaluation& call_;
  Texts tokens_;
  Ints lengths_;
  int64_t longest_ = 0;
};

void infer_tokens(const Inference& rule) {
  expect_strings(rule, 0);
  rule.set_dtype(1, DType::kInt64);
  if (!rule.type(0).ranked) return;
  Shape shape = rule.shape(0);
  rule.set_shape(1, shape);
  shape.push_back(kUnknown);
  rule.set_shape(0, std::move(shape));
}

// With a negative number of `splits`, there is no end to them.
void split_at_spaces(std::string_view text, int64_t splits, Texts& parts) {
  text = text.substr(0, text.find_last_not_of(' ') + 1);
  for (size_t start = text.find_first_not_of(' '); start != text.npos;) {
    const size_t end = splits == 0 ? text.npos : text.find(' ', start);
    parts.push_back(text.substr(start, end - start));
    start = text.find_first_not_of(' ', end);
    splits -= splits > 0 ? 1 : 0;
  }
}

void split_at(std::string_view delimiter, std::string_view text, int64_t splits, Texts& parts) {
  if (text.empty()) return;
  for (; splits != 0; splits -= splits > 0 ? 1 : 0) {
    const size_t end = delimiter.size() == 1 ? text.find(delimiter[0]) : text.find(delimiter);
    if (end == text.npos) break;
    parts.emplace_back(text.data(), end);
    text.remove_prefix(end + delimiter.size());
  }
  parts.push_back(text);
}

void evaluate_string_split(DynamicEvaluation& call) {
  const std::string_view delimiter = call.node.text("delimiter");
  const int64_t splits = call.node.integer("maxsplit");
  const Rows rows(call, [&](std::string_view text, int64_t /*index*/, Texts& parts) {
    delimiter.empty() ? split_at_spaces(text, splits, parts) : split_at(delimiter, text, splits, parts);
  });
  call.outputs[0] = rows.padded("", false);
  if (call.outputs.size() > 1)
    call.outputs[1] = Tensor::copy_of(TensorView(rows.lengths(), call.inputs[0].shape()));
}

// With no patterns, each character is a token.
struct TokenizerSettings {
  std::deque<Pattern> patterns;
  bool separates = false;  // The patterns match what lies between tokens.
  int64_t least_characters = 1;
};

std::shared_ptr<const void> prepare_tokenizer(const Graph& graph, const Node& node) {
  auto settings = std::make_shared<TokenizerSettings>();
  if (const Constant* separators = constant_input(graph, node, 1, "separators")) {
    const Strings texts = separators->tensor().data<std::string_view>();
    require(!texts.empty(), "the list of separators is empty");
    // Each takes some kilobytes once it is compiled, and a pass over every text.
    constexpr size_t kMostSeparators = 1024;
    if (texts.size() > kMostSeparators) unsupported("there are more than {} separators", kMostSeparators);
    settings->separates = true;
    if (texts.size() > 1 || !texts[0].empty()) {
      for (const std::string_view text : texts) settings->patterns.emplace_back(text);
    }
  } else {
    const std::string_view expression = node.text("tokenexp");
    require(!expression.empty(), "it needs separators or a tokenexp");
    if (expression != ".") settings->patterns.emplace_back(expression);
  }
  settings->least_characters = node.integer("mincharnum");
  require(settings->least_characters > 0, "mincharnum is {}, but must be positive",
          settings->least_characters);
  require(settings->least_characters == 1 || !settings->patterns.empty(),
          "mincharnum is {}, but the tokens are single characters", settings->least_characters);
  return settings;
}

class Tokenizer {
 public:
  explicit Tokenizer(const TokenizerSettings& settings) : settings_(settings) {
    for (const Pattern& pattern : settings.patterns) matchers_.emplace_back(pattern);
  }

  void cut(std::string_view text, int64_t index, Texts& tokens) {
    ascii_ = is_ascii(text);
    if (!ascii_) require_utf8(text, index);
    if (matchers_.empty()) {
      for (size_t place = 0; place < text.size(); place += tokens.back().size())
        tokens.emplace_back(text.data() + place, next_character(text, place) - place);
    } else if (!settings_.separates) {
      add_matches(text, tokens);
    } else {
      pieces_ = {text};
      for (const Matcher& separator : matchers_) {
        finer_.clear();
        for (const std::string_view piece : pieces_) add_pieces(separator, piece, finer_);
        pieces_.swap(finer_);
      }
      tokens.insert(tokens.end(), pieces_.begin(), pieces_.end());
    }
  }

 private:
  bool is_long_enough(std::string_view token) const {
    const int64_t least = settings_.least_characters;
    return std::ssize(token) >= least &&
           (ascii_ || least == 1 ||
            std::ssize(token) - std::ranges::count_if(token, is_continuation) >= least);
  }

  // After a match that is too short, the search goes on from its second character.
  void add_matches(std::string_view text, Texts& tokens) const {
    for (size_t start = 0; const auto match = matchers_.front().find(text, start, ascii_);) {
      start = match->data() - text.data();
      if (is_long_enough(*match)) {
        tokens.push_back(*match);
        start += match->size();
      } else {
        count_work(std::ssize(*match));
        start = next_character(text, start);
      }
    }
  }

  // An empty match takes the character after it.
  void add_pieces(const Matcher& separator, std::string_view text, Texts& pieces) const {
    for (size_t start = 0; start < text.size();) {
      const std::optional<std::string_view> match = separator.find(text, start, ascii_);
      const size_t end = match ? match->data() - text.data() : text.size();
      if (const std::string_view piece(text.data() + start, end - start); is_long_enough(piece))
        pieces.push_back(piece);
      start = match && !match->empty() ? end + match->size() : next_character(text, end);
    }
  }

  const TokenizerSettings& settings_;
  std::deque<Matcher> matchers_;
  bool ascii_ = false;  // Of the present text.
  Texts pieces_;
  Texts finer_;
};

void evaluate_tokenizer(DynamicEvaluation& call) {
  Tokenizer tokenizer(*static_cast<const TokenizerSettings*>(call.prepared));
  const Rows rows(
      call, [&](std::string_view text, int64_t index, Texts& tokens) { tokenizer.cut(text, index, tokens); });
  call.outputs[0] = rows.padded(call.node.text("pad_value"), call.node.integer("mark") != 0);
}

constexpr OpDef kTokensOps[] = {
    {.op = Op::kStringSplit,
     .summary =
         "As in ONNX. With no `delimiter`, only spaces part a string, and an empty string has no parts.",
     .outputs = {1, 2},
     .attributes = "delimiter:string maxsplit:int=-1",
     .flags = kTakesStrings,
     .infer = infer_tokens,
     .evaluate_dynamic = evaluate_string_split},
    {.op = Op::kTokenizer,
     .summary =
         "As in com.microsoft, with any separators as a constant second input. The result always has one "
         "more axis than the input.",
     .inputs = {1, 2},
     .attributes = "mark:int mincharnum:int=1 pad_value:string tokenexp:string",
     .flags = kTakesStrings,
     .infer =
         [](const Inference& rule) {
           if (rule.has(1)) expect_strings(rule, 1);
           infer_tokens(rule);
         },
     .evaluate_dynamic = evaluate_tokenizer,
     .prepare = prepare_tokenizer},
};

}  // namespace

std::span<const OpDef> tokens_ops() { return kTokensOps; }

}  // namespace marquet
