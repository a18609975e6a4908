#pragma once

// What holds of open sizes in every run. Exporters read sizes back with Shape, pass them through short lists
// and compute with them. Giving each open size a symbol shows which of those are fixed after all, and which
// are equal.

#include <map>
#include <optional>
#include <tuple>
#include <vector>

#include "base/growing_map.hpp"
#include "compile/model/simplify/rewriter.hpp"
#include "graph/layout.hpp"

namespace marquet {

// A size, or an element of a list: a number, or else a symbol. Unequal symbols may still have one value.
struct Dim {
  Dim(int64_t known = 0) : number(known) {}

  int64_t number;
  int32_t symbol = kNone;
  bool may_be_negative = false;  // For a symbol.

  bool is_number() const { return symbol == kNone; }
  auto operator<=>(const Dim&) const = default;
};
using DimList = std::vector<Dim>;

// Serves one sweep. Of a value whose node it has not seen, it knows what the type tells.
class KnownSizes {
 public:
  explicit KnownSizes(Rewriter& rewriter) : rewriter_(rewriter) {}

  // Follows the offered node, and adds the sizes that turn out to be fixed to its result's type.
  void note(const Node& node);

  // Empty if the rank is unknown.
  const DimList& shape(ValueId value);
  // That of a Reshape's result, with the symbols of its target. Those hold unless one of them is 0.
  DimList asked_shape(const Node& reshape);
  // The elements of a short int64 or bool vector or scalar.
  std::optional<DimList> list(ValueId value) const;
  // The first value that was given here with this one's shape and list, unless it has been dropped.
  ValueId first_like(ValueId value);

 private:
  Dim new_symbol(bool may_be_negative = false);
  Dim combined(Op op, Dim a, Dim b);
  DimList broadcast(const DimList& a, const DimList& b);

  std::optional<DimList> shape_made_by(const Node& node);
  std::optional<DimList> reshaped(const Node& node);
  std::optional<DimList> list_made_by(const Node& node);
  std::optional<DimList> picked(const Node& node) const;
  std::optional<DimList> computed(const Node& node);

  Rewriter& rewriter_;
  int32_t symbols_ = 0;
  GrowingMap<ValueId, DimList> shapes_;
  GrowingMap<ValueId, DimList> lists_;
  std::map<std::tuple<Op, Dim, Dim>, Dim> results_;
  std::map<std::pair<Shape, DimList>, ValueId> firsts_;
};

// The axes that a node's constant input lists, one bit each.
std::optional<AxisMask> listed_axes(const Graph& graph, ValueId axes, int rank);

}  // namespace marquet
