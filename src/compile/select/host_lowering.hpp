#pragma once

#include "compile/select/selection.hpp"

namespace marquet {

// What a backend is told when it lowers a selection's partitions, the first time or again.
class HostLowering : public Lowering {
 public:
  // `shaped` is the selection's graph, at any shape of its class.
  HostLowering(const Selection& selection, const Graph& shaped, Compiler& compiler)
      : compiler_(compiler), selection_(selection), graph_(shaped) {}

  const Graph& graph() const final { return graph_; }
  const Uses& uses() const final { return *selection_.uses; }
  const Group* group(NodeId id) const final { return open_group(selection_.groups, *this, id); }
  NodeId sole_consumer(ValueId value) const final;

 protected:
  // Whether views and the planner's copies can do a window node. They know one scale per tensor.
  bool can_be_window(const Node& node) const;
  Step reference_step(NodeId id) const;

  Compiler& compiler_;

 private:
  std::shared_ptr<const void> find_packed(const std::vector<ValueId>& values, std::string_view tag,
                                          const std::function<std::shared_ptr<const void>()>& make) final;

  const Selection& selection_;
  const Graph& graph_;
};

}  // namespace marquet
