#pragma once

// A fused group in the form that plugins read.

#include <vector>

#include "backend_api/groups.hpp"
#include "backends/plugin_host/description.hpp"

namespace marquet::plugin {

// It points into the group and the description, which must outlast it.
class GroupDescription : public marquet_group {
 public:
  GroupDescription(const Graph& graph, const Group& group, Description& description);
  GroupDescription(const GroupDescription&) = delete;
  GroupDescription& operator=(const GroupDescription&) = delete;

 private:
  // Structs that may grow are handed over by pointer.
  template <class T>
  struct List {
    void publish(int64_t& count, const T* const*& first);

    std::vector<T> items;
    std::vector<const T*> pointers;
  };

  void describe_epilogue(const GroupWithEpilogue& group, Description& description);
  void describe_attention(const AttentionGroup& group, Description& description);

  std::vector<const marquet_node*> nodes_;
  List<marquet_fused_op> prologue_;
  List<marquet_fused_op> epilogue_;
  List<marquet_score_op> scores_;
  marquet_attention attention_{};
};

}  // namespace marquet::plugin
