#include "compat/delegate/parameters.hpp"

#include <algorithm>
#include <array>
#include <cstring>

namespace marquet::delegate {
namespace {

// What a structure's member is in C, and in the file if that differs.
enum Member : uint8_t {
  kEnd,
  kWord,         // An int or a float.
  kFlag,         // A bool.
  kLong,         // An int64_t.
  kSeed,         // An int, and 64 bits in the file.
  kChoice,       // An enumeration, and a byte in the file.
  kKnownChoice,  // Likewise, but its 0 is "unknown", which the file lacks.
  kCallee,       // A subgraph's index.
  kCallees,      // 20 of those, and then how many are used.
  kWords,        // 8 ints, and then how many are used.
  kLongs,        // 8 int64_t, and then how many are used.
  kPerAxis,      // 8 int64_t, of which each axis of the first input has one.
  kTwoPerAxis,   // 16 of them.
  kString,       // A pointer.
  kFloats,       // A count, and then a pointer.
  kBytes,        // A pointer, and then a size_t.
  kNoPointer,    // A pointer to something that is not carried, and so must be null.
};

constexpr int kUnused = -1;

struct Field {
  Member member = kEnd;
  int slot = kUnused;
  // If it came after TFLite 2.3, the operator's version that it came with. An older runtime refuses that
  // version, and has no such member.
  int since = 1;
  bool is_after_2_14 = false;
};

struct Layout {
  std::array<int, 8> codes;  // The operators that share it. Only the first may be 0.
  int kind;                  // As GraphNode::options_kind.
  std::array<Field, 8> fields;
};

// The members in their order in the structure, each with its slot in the file's table. Members at a
// structure's end are left out if they only repeat a tensor's type or steer TFLite's own kernel, and so are
// the structures that have no others.
// clang-format off
constexpr Layout kLayouts[] = {
    /* ADD */ {{0}, 11, {{{kChoice, 0}}}},
    /* pools */ {{1, 12, 17}, 5, {{{kKnownChoice, 0}, {kWord, 1}, {kWord, 2}, {kWord, 3}, {kWord, 4}, {kChoice, 5}}}},
    /* CONCATENATION */ {{2}, 10, {{{kWord, 0}, {kChoice, 1}}}},
    /* CONV_2D */ {{3}, 1, {{{kKnownChoice, 0}, {kWord, 1}, {kWord, 2}, {kChoice, 3}, {kWord, 4}, {kWord, 5}}}},
    /* DEPTHWISE_CONV_2D */
    {{4}, 2, {{{kKnownChoice, 0}, {kWord, 1}, {kWord, 2}, {kWord, 3}, {kChoice, 4}, {kWord, 5}, {kWord, 6}}}},
    /* DEPTH_TO_SPACE */ {{5}, 94, {{{kWord, 0}}}},
    /* FULLY_CONNECTED: the last two are the bias's type and a quantisation spec */
    {{9}, 8, {{{kChoice, 0}, {kChoice, 1}, {kFlag, 2}, {kFlag, 3}, {kWord, kUnused, 15, true},
               {kNoPointer, kUnused, 15, true}}}},
    /* L2_NORMALIZATION */ {{11}, 12, {{{kChoice, 0}}}},
    /* LOCAL_RESPONSE_NORMALIZATION */ {{13}, 13, {{{kWord, 0}, {kWord, 1}, {kWord, 2}, {kWord, 3}}}},
    /* LSH_PROJECTION */ {{15}, 4, {{{kChoice, 0}}}},
    /* LSTM */ {{16}, 14, {{{kChoice, 0}, {kWord, 1}, {kWord, 2}, {kChoice, 3}, {kFlag, 4}}}},
    /* MUL */ {{18}, 21, {{{kChoice, 0}}}},
    /* RESHAPE */ {{22}, 17, {{{kWords, 0}}}},
    /* RESIZE_BILINEAR */ {{23}, 15, {{{kFlag, 2}, {kFlag, 3}}}},
    /* RNN */ {{24}, 7, {{{kChoice, 0}, {kFlag, 1}}}},
    /* SOFTMAX */ {{25}, 9, {{{kWord, 0}}}},
    /* SPACE_TO_DEPTH */ {{26}, 19, {{{kWord, 0}}}},
    /* SVDF */ {{27}, 6, {{{kWord, 0}, {kChoice, 1}, {kFlag, 2}}}},
    /* SKIP_GRAM */ {{30}, 18, {{{kWord, 0}, {kWord, 1}, {kFlag, 2}}}},
    /* EMBEDDING_LOOKUP_SPARSE */ {{33}, 20, {{{kChoice, 0}}}},
    /* UNIDIRECTIONAL_SEQUENCE_RNN */ {{35}, 31, {{{kFlag, 0}, {kChoice, 1}, {kFlag, 2}}}},
    /* GATHER */ {{36}, 23, {{{kWord, 0}, {kWord, 1, 5}}}},
    /* reductions */ {{40, 74, 81, 82, 89, 91, 140}, 27, {{{kFlag, 0}}}},
    /* SUB */ {{41}, 28, {{{kChoice, 0}}}},
    /* DIV */ {{42}, 29, {{{kChoice, 0}}}},
    /* SQUEEZE */ {{43}, 30, {{{kWords, 0}}}},
    /* UNIDIRECTIONAL_SEQUENCE_LSTM */
    {{44}, 71, {{{kChoice, 0}, {kWord, 1}, {kWord, 2}, {kFlag, 3}, {kFlag, 4}, {kFlag, 5, 4}}}},
    /* STRIDED_SLICE */ {{45}, 32, {{{kWord, 0}, {kWord, 1}, {kWord, 2}, {kWord, 3}, {kWord, 4}, {kFlag, 5, 8}}}},
    /* BIDIRECTIONAL_SEQUENCE_RNN */ {{46}, 70, {{{kFlag, 0}, {kChoice, 1}, {kFlag, 2}, {kFlag, 3}}}},
    /* SPLIT */ {{49}, 35, {{{kWord, 0}}}},
    /* BIDIRECTIONAL_SEQUENCE_LSTM */
    {{52}, 69, {{{kChoice, 0}, {kWord, 1}, {kWord, 2}, {kFlag, 3}, {kFlag, 4}, {kFlag, 5}}}},
    /* TRANSPOSE_CONV */ {{67}, 49, {{{kKnownChoice, 0}, {kWord, 1}, {kWord, 2}, {kChoice, 3, 4}}}},
    /* FAKE_QUANT */ {{80}, 58, {{{kWord, 0}, {kWord, 1}, {kWord, 2}, {kFlag, 3}}}},
    /* PACK */ {{83}, 59, {{{kWord, 0}, {kWord, 1}}}},
    /* ONE_HOT */ {{85}, 61, {{{kWord, 0}}}},
    /* UNPACK */ {{88}, 64, {{{kWord, 0}, {kWord, 1}}}},
    /* RESIZE_NEAREST_NEIGHBOR */ {{97}, 74, {{{kFlag, 0}, {kFlag, 1}}}},
    /* LEAKY_RELU */ {{98}, 75, {{{kWord, 0}}}},
    /* MIRROR_PAD */ {{100}, 77, {{{kKnownChoice, 0}}}},
    /* SPLIT_V */ {{102}, 79, {{{kWord, 0}}}},
    /* REVERSE_SEQUENCE */ {{112}, 87, {{{kWord, 0}, {kWord, 1}}}},
    /* IF */ {{118}, 92, {{{kCallee, 0}, {kCallee, 1}}}},
    /* WHILE */ {{119}, 93, {{{kCallee, 0}, {kCallee, 1}}}},
    /* BATCH_MATMUL */ {{126}, 101, {{{kFlag, 0}, {kFlag, 1}, {kFlag, 2, 4}}}},
    /* CUMSUM */ {{128}, 102, {{{kFlag, 0}, {kFlag, 1}}}},
    /* CALL_ONCE */ {{129}, 103, {{{kCallee, 0}}}},
    /* CONV_3D and its transpose */
    {{132, 141}, 106, {{{kKnownChoice, 0}, {kWord, 2}, {kWord, 3}, {kWord, 1}, {kWord, 6}, {kWord, 7}, {kWord, 5},
                        {kChoice, 4}}}},
    /* HASHTABLE */ {{136}, 107, {{{kWord, 0}}}},
    /* VAR_HANDLE */ {{142}, 111, {{{kString, 0}, {kString, 1}}}},
    /* random numbers */ {{146, 148, 149}, 114, {{{kSeed, 0}, {kSeed, 1}}}},
    /* BUCKETIZE */ {{147}, 115, {{{kFloats, 0}}}},
    /* GELU */ {{150}, 116, {{{kFlag, 0}}}},
    /* STABLEHLO_SCATTER */
    {{190}, 1007, {{{kFlag, 0}, {kLongs, 1}, {kLongs, 2}, {kLongs, 3}, {kLong, 4}, {kFlag, 5}, {kCallee, 6}}}},
    /* STABLEHLO_PAD */ {{195}, 1010, {{{kPerAxis, 0}, {kPerAxis, 1}, {kPerAxis, 2}}}},
    /* STABLEHLO_REDUCE_WINDOW */
    {{198}, 1013, {{{kPerAxis, 0}, {kPerAxis, 1}, {kPerAxis, 2}, {kPerAxis, 3}, {kTwoPerAxis, 4}, {kCallee, 5}}}},
    /* STABLEHLO_GATHER */ {{201}, 1016, {{{kLongs, 0}, {kLongs, 1}, {kLongs, 2}, {kLong, 3}, {kLongs, 4}, {kFlag, 5}}}},
    /* REDUCE_WINDOW */ {{205}, 1020, {{{kWord, 0}}}},
    /* STABLEHLO_COMPOSITE */ {{206}, 1021, {{{kString, 0}, {kCallee, 1}, {kWord, 4}, {kBytes, 2}}}},
    /* STABLEHLO_CASE */ {{209}, 1023, {{{kCallees, 0}}}},
};
// clang-format on

// Reads a C structure's members in turn.
class Members {
 public:
  explicit Members(const void* start) : start_(static_cast<const char*>(start)) {}

  template <class T>
  T next() {
    T value;
    offset_ = (offset_ + alignof(T) - 1) / alignof(T) * alignof(T);
    std::memcpy(static_cast<void*>(&value), start_ + offset_, sizeof(T));
    offset_ += sizeof(T);
    return value;
  }

  // The start of an array. Without `used`, the next member says how much of it.
  template <class T, size_t kSize>
  std::vector<int64_t> array(std::optional<size_t> used = {}) {
    const auto all = next<std::array<T, kSize>>();
    return {all.begin(), all.begin() + std::min(used ? *used : next<uint32_t>(), kSize)};
  }

 private:
  const char* start_;
  size_t offset_ = 0;
};

// None if the value can't be carried.
std::optional<OptionField> read_field(const Field& field, Members& members, size_t rank) {
  using Values = std::vector<int64_t>;
  const auto scalar = [&](int width, int64_t value) {
    return OptionField{field.slot, OptionField::kScalar, width, {value}};
  };
  const auto list = [&](int width, Values values) {
    return OptionField{field.slot, OptionField::kList, width, std::move(values)};
  };
  switch (field.member) {
    case kWord:
    case kCallee:
      return scalar(4, members.next<int32_t>());
    case kFlag:
      return scalar(1, members.next<uint8_t>());
    case kLong:
      return scalar(8, members.next<int64_t>());
    case kSeed:
      return scalar(8, members.next<int32_t>());
    case kChoice:
      return scalar(1, members.next<int32_t>());
    case kKnownChoice:
      if (const int choice = members.next<int32_t>(); choice != 0) return scalar(1, choice - 1);
      return std::nullopt;
    case kCallees:
      return list(4, members.array<int32_t, 20>());
    case kWords:
      return list(4, members.array<int32_t, 8>());
    case kLongs:
      return list(8, members.array<int64_t, 8>());
    case kPerAxis:
    case kTwoPerAxis: {
      Values values =
          field.member == kPerAxis ? members.array<int64_t, 8>(rank) : members.array<int64_t, 16>(2 * rank);
      // A tensor whose rank the file doesn't give looks like a scalar.
      if (rank == 0) return std::nullopt;
      return list(8, std::move(values));
    }
    case kString: {
      const char* start = members.next<const char*>();
      const std::string_view text = start == nullptr ? "" : start;
      return OptionField{field.slot, OptionField::kText, 1, {text.begin(), text.end()}};
    }
    case kFloats: {
      Values bits(members.next<uint32_t>());
      Members floats(members.next<const void*>());
      for (int64_t& element : bits) element = floats.next<int32_t>();
      return list(4, std::move(bits));
    }
    case kBytes: {
      const uint8_t* start = members.next<const uint8_t*>();
      return list(1, {start, start + members.next<size_t>()});
    }
    case kNoPointer:
      if (members.next<const void*>() == nullptr) return scalar(1, 0);
      return std::nullopt;
    case kEnd:
      break;
  }
  return std::nullopt;
}

}  // namespace

void read_parameters(const void* parameters, size_t rank, bool is_recent, GraphNode& node) {
  const auto* layout = std::ranges::find_if(kLayouts, [&](const Layout& row) {
    return node.code == 0 ? row.codes[0] == 0 : std::ranges::count(row.codes, node.code) > 0;
  });
  if (layout == std::end(kLayouts)) return;
  Members members(parameters);
  bool is_whole = true;
  for (const Field& field : layout->fields) {
    const bool exists = node.version >= field.since || (is_recent && !field.is_after_2_14);
    if (field.member == kEnd || !exists) break;
    std::optional<OptionField> option = read_field(field, members, rank);
    is_whole &= option.has_value();
    if (!option || field.slot == kUnused) continue;
    if (field.member == kCallee || field.member == kCallees) {
      for (int64_t& subgraph : option->values) {
        node.calls.push_back(static_cast<int>(subgraph));
        subgraph += kFirstCalled;
      }
    }
    node.options.push_back(*std::move(option));
  }
  if (is_whole) node.options_kind = layout->kind;
}

}  // namespace marquet::delegate
