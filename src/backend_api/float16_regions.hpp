#pragma once

// What backends share in choosing the tensors for Float16Storage.
//
// A step that has one kind of float on both sides ties its tensors into a region. A region is kept in float16
// unless one of its tensors must be float32. So what is unsafe to narrow, such as a mask or a square, keeps
// all that it is computed from and with.

#include <span>
#include <vector>

#include "backend_api/backend.hpp"
#include "backend_api/groups.hpp"

namespace marquet {

// Whether it is float32 or float16, and not empty.
bool has_floats(const Graph& graph, ValueId value);
// For pools and what moves elements: whether results have the type of the data, and that may be float16.
bool keeps_halves(const Graph& graph, const Node& node);
// For an elementwise node: whether float16 is as safe for its result as for its inputs.
bool has_half_form(const Graph& graph, const Node& node);
// A residual stream keeps float32: it is a long sum, and a transformer's has outliers.
bool matmul_writes_halves(const ProductGroup& group);

class Float16Regions {
 protected:
  explicit Float16Regions(const Lowering& lowering);

  // Both ignore kNone.
  void tie(ValueId a, ValueId b);
  void keep_f32(ValueId value) { tie(value, floats_); }

  // Keeps the nodes' operands in float32, but for those that `is_dealt_with`.
  template <class Predicate>
  void keep_others(std::span<const NodeId> nodes, Predicate is_dealt_with) {
    for (const NodeId id : nodes) {
      for (const std::vector<ValueId>* operands : {&graph_.nodes[id].inputs, &graph_.nodes[id].outputs}) {
        for (const ValueId value : *operands) {
          if (value != kNone && !is_dealt_with(value)) keep_f32(value);
        }
      }
    }
  }

  // For a node that keeps_halves().
  void tie_moved(const Node& node);
  // Residuals have the result's type, and the epilogue's other operands are float32.
  void tie_epilogue(const ProductGroup& group);

  // The values of the regions that are the partition's own, and that nothing keeps in float32.
  std::vector<ValueId> halves();

  const Lowering& lowering_;
  const Graph& graph_;

 private:
  ValueId root_of(ValueId value);
  void keep_shared(const Node& node);

  std::vector<ValueId> parents_;
  ValueId floats_;  // Stands for the regions that stay float32.
};

}  // namespace marquet
