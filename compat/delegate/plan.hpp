#pragma once

#include <memory>

#include "compat/delegate/partition.hpp"
#include "compat/delegate/settings.hpp"

namespace marquet::delegate {

// Which of an interpreter's nodes Marquet runs, in all its subgraphs, and those nodes as loaded.
class Plan {
 public:
  // Logs why each other node stays with TFLite, and throws if the settings forbid that.
  Plan(const Interpreter& interpreter, const Settings& settings, int threads);

  // By TFLite's indices.
  Indices nodes(int subgraph) const;
  // Null unless it is just as TFLite previewed it.
  Partition* partition(int subgraph, const Preview& made) const;

  struct Planned {
    int subgraph;
    Preview preview;
    bool has_state;
    std::shared_ptr<Partition> partition;
  };

 private:
  std::vector<Graph> graphs_;
  TfliteParts loader_;
  std::vector<Planned> planned_;
};

}  // namespace marquet::delegate
