#pragma once

// Checks that shape rules share. Each passes an input that is left out, and what is not known yet.

#include <initializer_list>

#include "ops/op.hpp"

namespace marquet {

inline bool sizes_agree(int64_t a, int64_t b) { return a == b || a == kUnknown || b == kUnknown; }
// kUnknown if either is.
inline int64_t size_product(int64_t a, int64_t b) { return element_count(Dims{a, b}); }

// The inputs hold floats or are quantised.
void expect_reals(const Inference& rule, std::initializer_list<size_t> inputs);
void expect_rank(const Inference& rule, size_t input, int rank);
void expect_shape(const Inference& rule, size_t input, std::initializer_list<int64_t> shape);
void expect_dtype(const Inference& rule, size_t input, std::initializer_list<DType> dtypes);
void expect_one_element(const Inference& rule, size_t input);
// The input broadcasts to `shape`, and leaves it as it is.
void expect_broadcasts_to(const Inference& rule, size_t input, std::span<const int64_t> shape);

// The input's shape, all kUnknown if it has no rank yet. Throws if it has another rank.
Shape shape_of_rank(const Inference& rule, size_t input, int rank);
// The value of an input that is one integer, or kUnknown until it is constant. Throws if it is below `least`.
int64_t size_input(const Inference& rule, size_t input, int64_t least);

// The place of a string attribute among `names`. The first is the default.
int choice_of(const Node& node, std::string_view key, std::initializer_list<std::string_view> names);
// The dtype that an attribute numbers, or `otherwise` if it is absent or 0.
DType dtype_attribute(const Node& node, std::string_view key, DType otherwise);

}  // namespace marquet
