#include "api/reports/explain.hpp"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "api/preview.hpp"
#include "compile/shape/allocate.hpp"
#include "compile/shape/copy.hpp"
#include "ops/apply.hpp"
#include "ops/geometry/group_query.hpp"

namespace marquet {
namespace {

using Json = nlohmann::ordered_json;
using Purpose = Link::Purpose;

class Explainer {
 public:
  explicit Explainer(Engine& engine) : engine_(engine), compiler_(engine.compiler()) {}

  std::string run(Preview preview) {
    for (const Stage& stage : engine_.main()->program->stages) {
      if (const std::shared_ptr<const Plan> plan = preview.plan(stage)) {
        add_planned(stage, plan);
      } else {
        add_unplanned(stage);
      }
    }
    Json report;
    report["version"] = 1;
    report["complete"] = complete_;
    report["nodes"] = std::move(nodes_);
    report["partitions"] = std::move(partitions_);
    report["edges"] = std::move(edges_);
    report["views"] = std::move(views_);
    report["copied_bytes"] = copied_bytes_;
    report["reorders"] = std::move(reorders_);
    report["reordered_bytes"] = reordered_bytes_;
    report["buffers"] = std::move(buffers_);
    report["tensors"] = std::move(tensors_);
    report["memory"] = std::move(memory_);
    report["measurements"] = std::move(measurements_);
    report["arena_bytes"] = arena_bytes_;
    report["peak_live_bytes"] = peak_live_bytes_;
    return report.dump(-1, ' ', false, Json::error_handler_t::replace);
  }

 private:
  const std::string& backend_name(BackendId id) const { return compiler_.backends[id].name; }
  static Json& add_row(Json& list) { return list.emplace_back(Json::object()); }

  void add_node(const Graph& graph, const Node& node, const Assignment& assignment, int64_t partition,
                const std::string& kernel) {
    const auto names = [&](const std::vector<ValueId>& values) {
      Json list = Json::array();
      for (const ValueId value : values) {
        if (value != kNone && !graph.constant(value)) list.push_back(name_of(graph, value));
      }
      return list;
    };
    Json& row = add_row(nodes_);
    row["name"] = node.name;
    row["op"] = node.op_name();
    Json& sources = row["sources"] = Json::array({node.name});
    for (const std::string& source : node.sources) {
      if (std::find(sources.begin(), sources.end(), source) == sources.end()) sources.push_back(source);
    }
    row["backend"] = backend_name(assignment.backend);
    row["partition"] = partition;
    row["kernel"] = kernel;
    row["pinned"] = assignment.pinned;
    Json& refusals = row["refusals"] = Json::array();
    for (const Refusal& refusal : assignment.refusals) {
      Json& entry = add_row(refusals);
      entry["backend"] = backend_name(refusal.backend);
      entry["reason"] = refusal.reason;
    }
    row["inputs"] = names(node.inputs);
    row["outputs"] = names(node.outputs);
    row["shape"] = node.outputs.empty() ? Shape() : graph.type(node.outputs[0]).shape;
    row["flops"] = flops_of(graph, node);
    partitions_[partition]["nodes"].push_back(node.name);
  }

  // A partition that only a change of stage parts from the last one goes on.
  int64_t open_partition(BackendId backend) {
    if (backend != last_backend_) {
      Json& row = add_row(partitions_);
      row["backend"] = backend_name(backend);
      row["nodes"] = Json::array();
    }
    last_backend_ = backend;
    return static_cast<int64_t>(partitions_.size()) - 1;
  }

  // For a stage whose shapes only a run can tell: placement alone.
  void add_unplanned(const Stage& stage) {
    complete_ &= stage.dynamic;
    Graph placed;
    placed.values = stage.graph.values;
    std::vector<const Assignment*> assignments;
    std::vector<BackendId> backend_of;
    const auto measured =
        stage.dynamic ? nullptr : Engine::measurement_of(*engine_.main()->segments.at(&stage));
    const std::vector<Assignment>& chosen = measured ? measured->assignments : stage.assignments;
    for (size_t id = 0; id < stage.graph.nodes.size(); ++id) {
      if (chosen[id].backend == kNone) continue;
      placed.nodes.push_back(stage.graph.nodes[id]);
      assignments.push_back(&chosen[id]);
      backend_of.push_back(chosen[id].backend);
    }
    for (const Partition& part : partition(placed, Uses(placed), backend_of)) {
      const int64_t index = open_partition(part.backend);
      const char* kernel = !stage.dynamic ? "" : stage.bodies.empty() ? "reference" : "control_flow";
      for (const NodeId id : part.nodes) add_node(placed, placed.nodes[id], *assignments[id], index, kernel);
    }
    for (const auto& body : stage.bodies) {
      for (const Stage& inner : body->stages) add_unplanned(inner);
    }
  }

  void add_planned(const Stage& stage, const std::shared_ptr<const Plan>& plan) {
    const SegmentPlans& plans = *engine_.main()->segments.at(&stage);
    const std::shared_ptr<const Measurement> measurement = Engine::measurement_of(plans);
    const Graph graph = graph_of(*plan);
    add_nodes(*plan, graph, measurement.get());
    if (measurement) add_measurement(*measurement);
    add_links(*plan, graph);
    add_caches(*plan, graph);
    add_memory(*plan);
  }

  void add_measurement(const Measurement& measurement) {
    Json& row = add_row(measurements_);
    Json& runs = row["runs"] = Json::object();
    for (const auto& [name, seconds] : measurement.runs) runs[name] = seconds;
    row["crossing_seconds"] = measurement.crossing_seconds;
    row["seconds_per_byte"] = measurement.seconds_per_byte;
  }

  void add_times(const std::vector<double>& seconds) {
    Json& times = nodes_.back()["measured"] = Json::object();
    for (BackendId id = 0; id < std::ssize(seconds); ++id) {
      if (std::isfinite(seconds[id])) times[backend_name(id)] = seconds[id];
    }
  }

  void add_nodes(const Plan& plan, const Graph& graph, const Measurement* measurement) {
    const Schedule& schedule = *plan.schedule;
    const Selection& selection = *schedule.selection;
    std::vector<std::string> kernels(graph.nodes.size());
    for (int32_t index = 0; index < std::ssize(schedule.tasks); ++index) {
      const Task& task = schedule.tasks[index];
      for (const NodeId id : task.step.nodes) {
        const std::string name = task.is_window ? "view" : kernel_name_of(plan, index);
        if (!kernels[id].ends_with(name)) kernels[id] += (kernels[id].empty() ? "" : "+") + name;
      }
    }
    for (const Link& link : schedule.links) {
      if (link.purpose == Purpose::kWindow && !link.is_view) kernels[link.node] = "copy";
    }
    std::vector<int64_t> rows;
    for (const Partition& part : selection.partitions) {
      const int64_t index = rows.emplace_back(open_partition(part.backend));
      for (const NodeId id : part.nodes) {
        add_node(graph, graph.nodes[id], selection.assignments[id], index, kernels[id]);
        if (measurement) add_times(measurement->node_seconds[selection.origin[id]]);
      }
    }
    std::set<std::pair<int64_t, int64_t>> pairs;
    for (const auto& [one, other] : concurrent_partitions(schedule)) pairs.emplace(rows[one], rows[other]);
    for (const auto& [one, other] : pairs) partitions_[one]["concurrent"].push_back(other);
  }

  // Without a reason, it is no copy.
  void add_view(const Node& node, const std::string& tensor, int64_t bytes, std::string_view reason) {
    Json& row = add_row(views_);
    row["node"] = node.name;
    row["op"] = node.op_name();
    row["tensor"] = tensor;
    row["zero_copy"] = reason.empty();
    row["bytes"] = bytes;
    row["reason"] = reason;
  }

  void add_view(const Schedule& schedule, NodeId node, ValueId part, const Link& link, int64_t bytes) {
    add_view(schedule.graph.nodes[node], name_of(schedule.graph, part), bytes,
             link.is_view ? std::string() : link.reason);
  }

  // A step that makes a present cache copies the past one, unless both lie in one buffer.
  void add_caches(const Plan& plan, const Graph& graph) {
    const Schedule& schedule = *plan.schedule;
    for (const Node& node : graph.nodes) {
      if (node.op != Op::kGroupQueryAttention) continue;
      for (const ValueId present : node.outputs) {
        const ValueId past = updated_value(node, present);
        if (past == kNone) continue;
        const auto port =
            static_cast<int32_t>(std::ranges::find(graph.outputs, present) - graph.outputs.begin());
        const bool in_place = port < std::ssize(graph.outputs) && shared_update(schedule, port) != nullptr &&
                              std::ranges::count(plan.conflicts, port) == 0;
        const int64_t bytes = graph.type(past).bytes();
        add_view(node, name_of(graph, past), bytes, in_place ? "" : "the present cache is another buffer");
        if (!in_place) copied_bytes_ += bytes;
      }
    }
  }

  void add_links(const Plan& plan, const Graph& graph) {
    const Schedule& schedule = *plan.schedule;
    const auto type_of = [&](PieceId piece) -> const TensorType& {
      return graph.type(schedule.pieces[piece].value);
    };
    SizeTrace trace = schedule.trace;
    trace.move_to(plan.values);
    const SizeTrace::Scope scope(trace);
    std::vector<int64_t> moved(schedule.links.size());
    for (size_t id = 0; id < moved.size(); ++id) {
      const Link& link = schedule.links[id];
      const int64_t bytes = std::min(type_of(link.from).bytes(), type_of(link.to).bytes());
      if (!link.is_view && bytes > 0) {
        const LinkGeometry geometry = geometry_of(schedule, link);
        moved[id] = make_link_kernel(schedule, link, geometry, trace.values(), compiler_).moved_bytes;
      }
      const ValueId value = schedule.pieces[link.to].value;
      if (link.purpose == Purpose::kWindow || link.purpose == Purpose::kEdge) {
        copied_bytes_ += moved[id];
        const bool rearranges = link.form == Link::Form::kReshape || link.form == Link::Form::kTranspose;
        if (rearranges && moved[id] > 0) add_view(schedule, link.node, value, link, moved[id]);
      } else if (link.purpose == Purpose::kReorder) {
        reordered_bytes_ += moved[id];
        Json& row = add_row(reorders_);
        row["tensor"] = name_of(schedule.graph, value);
        row["backend"] = backend_name(link.backend);
        row["bytes"] = moved[id];
      } else {
        Json& row = add_row(buffers_);
        row["tensor"] = name_of(schedule.graph, value);
        row["backend"] = backend_name(link.backend);
        add_strategy(schedule, &link, link.is_view ? bytes : moved[id], row);
      }
    }
    for (const WindowRow& window : schedule.windows) {
      const Link& link = schedule.links[window.link];
      const int64_t count = graph.type(window.part).count();
      const int64_t all = std::min(type_of(link.from).count(), type_of(link.to).count());
      add_view(schedule, window.node, window.part, link,
               moved[window.link] > 0 ? moved[window.link] / all * count : graph.type(window.part).bytes());
    }
    for (const Edge& edge : schedule.edges) {
      const Link* link = edge.link == kNone ? nullptr : &schedule.links[edge.link];
      const bool shares_copy = edge.shared && !link->is_view;
      Json& row = add_row(edges_);
      row["tensor"] = name_of(schedule.graph, edge.value);
      row["from"] = backend_name(edge.from);
      row["to"] = backend_name(edge.to);
      const bool copies = link && !link->is_view && !shares_copy;
      add_strategy(schedule, shares_copy ? nullptr : link,
                   copies ? moved[edge.link] : graph.type(edge.value).bytes(), row);
      if (shares_copy)
        row["reason"] = formatted("it reads the copy made for {}", backend_name(link->backend));
    }
  }

  static void add_strategy(const Schedule& schedule, const Link* link, int64_t bytes, Json& row) {
    const bool copies = link && !link->is_view;
    const bool imports = link && schedule.pieces[link->from].kind != schedule.pieces[link->to].kind;
    row["strategy"] = copies ? "copy" : imports ? "import" : "direct";
    row["bytes"] = bytes;
    row["reason"] = copies ? link->reason : "";
  }

  void add_memory(const Plan& plan) {
    const Schedule& schedule = *plan.schedule;
    for (const Task& task : schedule.tasks) {
      for (size_t i = 0; i < task.step.outputs.size(); ++i) {
        const Piece& piece = schedule.pieces[schedule.pieces_of(task)[task.step.inputs.size() + i]];
        Json& row = add_row(tensors_);
        row["name"] = name_of(schedule.graph, piece.value);
        row["kind"] = compiler_.traits(piece.kind).id;
        Json& order = row["order"] = Json::array();
        for (size_t place = 0; place < piece.strides.size(); ++place) order.push_back(piece.order[place]);
        row["lies_in"] = name_of(schedule.graph, schedule.pieces[piece.root].value);
      }
    }
    for (const Block& block : plan.blocks) {
      if (block.value == kNone && block.bytes == 0) continue;
      Json& row = add_row(memory_);
      row["tensor"] = block.value == kNone ? "(scratch)" : name_of(schedule.graph, block.value);
      row["kind"] = compiler_.traits(block.kind).id;
      row["offset"] = block.offset;
      row["bytes"] = block.bytes;
      row["first"] = steps_ + block.first;
      row["last"] = steps_ + block.last;
    }
    steps_ += std::ssize(schedule.events);
    int64_t arenas = 0;
    for (const int64_t bytes : plan.arena_bytes) arenas += bytes;
    arena_bytes_ = std::max(arena_bytes_, arenas);
    peak_live_bytes_ = std::max(peak_live_bytes_, peak_live_bytes(plan.blocks, schedule.regions.size()));
  }

  Engine& engine_;
  const Compiler& compiler_;
  Json nodes_ = Json::array();
  Json partitions_ = Json::array();
  Json edges_ = Json::array();
  Json views_ = Json::array();
  Json reorders_ = Json::array();
  Json buffers_ = Json::array();
  Json tensors_ = Json::array();
  Json measurements_ = Json::array();
  Json memory_ = Json::array();
  BackendId last_backend_ = kNone;
  bool complete_ = true;
  int64_t steps_ = 0;
  int64_t copied_bytes_ = 0;
  int64_t reordered_bytes_ = 0;
  int64_t arena_bytes_ = 0;
  int64_t peak_live_bytes_ = 0;
};

}  // namespace

std::string explain_json(Engine& engine, const std::map<std::string, Shape>& shapes,
                         const std::vector<std::string>& descriptors) {
  return Explainer(engine).run(Preview(engine, shapes, descriptors));
}

}  // namespace marquet
