#pragma once

// What the converters of ai.onnx.ml share. The specification leaves much open, and exporters rely on what
// ONNX Runtime does, so that is what they follow. docs/classical-ml.md has the rules.

#include <span>

#include "formats/onnx/converters.hpp"

namespace marquet::onnx {

// Lists stay where the file's parser has put them. An absent one is empty.
std::span<const int64_t> int_list(Call& call, std::string_view key);
std::span<const double> real_list(Call& call, std::string_view key);
// The numbers of a tensor attribute.
Reals tensor_list(Call& call, std::string_view key);
// Throws unless the list has this many entries.
void expect_length(std::string_view key, size_t length, size_t expected);
// The place of a string attribute among `names`.
int choice_attribute(Call& call, std::string_view key, std::initializer_list<std::string_view> names,
                     std::string_view otherwise);

// A constant that counts against the limits. Without a shape, it is a vector.
ValueId real_constant(Call& call, DType dtype, std::span<const double> values, Shape shape = {});
// A vector of whichever of the two lists the node has.
ValueId strings_or_ints(Call& call, std::string_view strings_key, std::string_view ints_key);

// Input 0 as a matrix with a row for each example. A vector is one example.
ValueId input_rows(Call& call);
// Columns from `first` up to `end`.
ValueId columns_of(Call& call, ValueId matrix, int64_t first, int64_t end);

// The numbers are TreeEnsemble's.
enum class PostTransform : uint8_t { kNone, kSoftmax, kLogistic, kSoftmaxZero, kProbit };
PostTransform post_transform_of(Call& call);
// Of a matrix of scores. To a single column only kProbit applies.
ValueId transformed(Call& call, ValueId scores, PostTransform transform);
// Both classes' scores from a column of the second's. The first's is its complement to 1, or its negation.
ValueId scores_of_both(Call& call, ValueId second, PostTransform transform, bool complements);

// The label of each row's first greatest score.
ValueId best_labels(Call& call, ValueId labels, ValueId scores);
// The second label where a column of booleans is true, and elsewhere the first.
ValueId binary_labels(Call& call, ValueId labels, ValueId is_second);
ValueId exceeds(Call& call, ValueId x, double threshold);

}  // namespace marquet::onnx
