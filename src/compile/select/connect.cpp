// The connect stage: a memory kind for each tensor, and the links between its pieces.

#include <algorithm>
#include <numeric>

#include "base/interruption.hpp"
#include "base/os/huge_pages.hpp"
#include "compile/select/routes.hpp"
#include "compile/select/schedule.hpp"
#include "ops/op.hpp"

namespace marquet {
namespace {

using Form = Link::Form;
using Purpose = Link::Purpose;
using Way = Demand::Way;

class Connector {
 public:
  Connector(Schedule& schedule, const BoundStrides& bound, const Compiler& compiler)
      : schedule_(schedule),
        graph_(schedule.graph),
        bound_(bound),
        compiler_(compiler),
        values_(graph_.values.size()) {}

  void run() {
    collect_demands();
    choose_layouts();
    if (compiler_.kinds.size() > 1) choose_kinds();
    reserve_large(schedule_.pieces, values_.size());
    for (size_t port = 0; port < graph_.inputs.size(); ++port) add_input(static_cast<int32_t>(port));
    for (int32_t index = 0; index < std::ssize(schedule_.tasks); ++index) {
      check_interruption();
      add_task(index);
    }
    for (size_t port = 0; port < graph_.outputs.size(); ++port) add_output(static_cast<int32_t>(port));
  }

 private:
  struct ValueState {
    int32_t producer = kNone;  // A task.
    int32_t port = kNone;      // Of an input.
    int32_t output_port = kNone;
    int32_t first_demand = 0;
    int32_t demand_count = 0;
    KindId kind = kHostKind;
    Multiples multiples;
    PieceId home = kNone;
    std::vector<PieceId> others;
    std::vector<int32_t> edges;
  };

  const Node& node_of(const Task& task) const { return graph_.nodes[task.step.nodes[0]]; }
  bool is_concat(const Task& task) const { return task.is_window && node_of(task).op == Op::kConcat; }
  std::span<Demand> demands_of(ValueId value) {
    return std::span(demands_).subspan(values_[value].first_demand, values_[value].demand_count);
  }

  void collect_demands() {
    for (int32_t index = 0; index < std::ssize(schedule_.tasks); ++index) {
      const Task& task = schedule_.tasks[index];
      for (const Operand& input : task.step.inputs) ++values_[input.value].demand_count;
      for (const Operand& output : task.step.outputs) {
        values_[output.value].producer = index;
        values_[output.value].kind = compiler_.kinds_of[task.backend][0];
      }
    }
    int32_t total = 0;
    for (ValueState& value : values_) {
      value.first_demand = total;
      total += std::exchange(value.demand_count, 0);
    }
    reserve_large(demands_, total);
    demands_.resize(total);
    for (int32_t index = 0; index < std::ssize(schedule_.tasks); ++index) {
      const std::vector<Operand>& inputs = schedule_.tasks[index].step.inputs;
      for (int32_t operand = 0; operand < std::ssize(inputs); ++operand) {
        ValueState& value = values_[inputs[operand].value];
        demand_at_.push_back(value.first_demand + value.demand_count++);
        demands_[demand_at_.back()] = {index, operand};
      }
    }
    for (size_t port = 0; port < graph_.inputs.size(); ++port) {
      values_[graph_.inputs[port]].port = static_cast<int32_t>(port);
      values_[graph_.inputs[port]].kind = schedule_.inputs[port].buffer.memory.kind;
    }
    for (size_t port = 0; port < graph_.outputs.size(); ++port) {
      values_[graph_.outputs[port]].output_port = static_cast<int32_t>(port);
    }
  }

  void choose_layouts() {
    for (const Task& task : schedule_.tasks) {
      for (const Operand& output : task.step.outputs) {
        ValueState& state = values_[output.value];
        state.multiples =
            choose_multiples(schedule_, task, output, demands_of(output.value), state.output_port != kNone);
      }
    }
  }

  // Whether steps in this kind can write the output's buffer itself.
  bool reaches_output(KindId kind, int32_t port) const {
    const BufferMemory& memory = schedule_.outputs[port].buffer.memory;
    return kind == memory.kind ||
           ((compiler_.traits(kind).import_sources & memory.sources) != 0 && !memory.is_refused_by(kind));
  }

  Source source_of(ValueId value, KindId kind) const {
    const ValueState& state = values_[value];
    if (state.producer == kNone) {
      const Boundary& input = schedule_.inputs[state.port];
      return {.value = value, .kind = state.kind, .buffer = &input};
    }
    return {.value = value,
            .kind = kind,
            .producer = &schedule_.tasks[state.producer],
            .multiples = state.multiples};
  }

  // How many times over the value moves if it is made in this kind.
  int64_t cost_in(ValueId value, KindId kind, bool with_source) {
    const Sharing& sharing = compiler_.sharing;
    int64_t cost = route(schedule_, compiler_, source_of(value, kind), demands_of(value));
    for (const Demand& demand : demands_of(value)) {
      const Task& reader = schedule_.tasks[demand.task];
      if (!reader.is_window || demand.way != Way::kDirect) continue;
      // Other windows follow their input, unless it has to follow them into a bridge.
      const auto is_copied = [&](const Operand& result) {
        const KindId other = values_[result.value].kind;
        return other != kind && (is_concat(reader) || sharing.bridge(other) || sharing.bridge(kind));
      };
      cost += std::ranges::any_of(reader.step.outputs, is_copied);
    }
    const ValueState& state = values_[value];
    if (state.output_port != kNone && !reaches_output(kind, state.output_port)) {
      constexpr int64_t kLastResort = 1000;
      cost += is_reachable(compiler_.traits(kind)) ? 1 : kLastResort;
    }
    const Task& producer = schedule_.tasks[state.producer];
    if (with_source)
      cost += values_[producer.step.inputs[0].value].kind != kind || !compiler_.traits(kind).views;
    return cost;
  }

  void choose_kind(const Task& task, bool with_source) {
    const std::vector<KindId>& kinds = compiler_.kinds_of[task.backend];
    if (kinds.size() == 1 && compiler_.sharing.bridges().empty()) return;
    for (const Operand& output : task.step.outputs) {
      int64_t least = INT64_MAX;
      for (const KindId kind : kinds) {
        const int64_t cost = cost_in(output.value, kind, with_source);
        if (cost >= least) continue;
        least = cost;
        values_[output.value].kind = kind;
      }
      for (const Sharing::Bridge& bridge : compiler_.sharing.bridges()) {
        if (least == 0 || values_[output.value].output_port != kNone) break;
        if (!compiler_.can_use(task.backend, bridge.kind)) continue;
        const int64_t cost = cost_in(output.value, bridge.kind, with_source);
        if (cost >= least || !compiler_.sharing.works(bridge)) continue;
        least = cost;
        values_[output.value].kind = bridge.kind;
      }
    }
  }

  // Backwards, so that a concat's kind is known to its inputs; then forwards, so that a split's is known to
  // its outputs.
  void choose_kinds() {
    for (size_t index = schedule_.tasks.size(); index-- > 0;) choose_kind(schedule_.tasks[index], false);
    for (const Task& task : schedule_.tasks) {
      if (task.is_window && !is_concat(task)) choose_kind(task, true);
    }
  }

  PieceId add_piece(Piece piece) {
    schedule_.pieces.push_back(std::move(piece));
    return static_cast<PieceId>(schedule_.pieces.size() - 1);
  }

  LinkId add_link(Link link) {
    const auto id = static_cast<LinkId>(schedule_.links.size());
    if (link.form != Form::kGather && link.form != Form::kOutput) schedule_.pieces[link.to].maker = id;
    schedule_.links.push_back(std::move(link));
    schedule_.events.push_back({true, id});
    return id;
  }

  void add_home(Piece piece) {
    const ValueId value = piece.value;
    const KindId kind = piece.kind;
    values_[value].home = add_piece(std::move(piece));
    route(schedule_, compiler_, source_of(value, kind), demands_of(value));
  }

  void add_input(int32_t port) {
    const ValueId value = graph_.inputs[port];
    if (graph_.constant(value)) return;
    add_home({.value = value,
              .kind = values_[value].kind,
              .order = schedule_.orders[value],
              .home = Piece::Home::kInput,
              .port = port});
  }

  static bool has_layout(const Piece& piece, Order order, Multiples multiples) {
    return piece.order == order && std::ranges::equal(piece.multiples, multiples);
  }

  PieceId constant_piece(const Task& task, const Operand& operand) {
    const KindId kind = compiler_.kinds_of[task.backend][0];
    const Order order = task.is_window ? Order() : operand.order;
    std::vector<PieceId>& known = values_[operand.value].others;
    for (const PieceId id : known) {
      if (schedule_.pieces[id].kind == kind &&
          has_layout(schedule_.pieces[id], order, operand.stride_multiples))
        return id;
    }
    return known.emplace_back(add_piece({.value = operand.value,
                                         .kind = kind,
                                         .order = order,
                                         .multiples = operand.stride_multiples,
                                         .home = Piece::Home::kConstant}));
  }

  [[noreturn]] void refuse(ValueId value, const std::string& reader, std::span<const KindId> kinds) const {
    std::vector<std::string> names;
    for (const KindId kind : kinds) names.push_back(compiler_.traits(kind).id);
    const ValueState& state = values_[value];
    const std::string writer = state.producer == kNone
                                   ? "the caller"
                                   : compiler_.backends[schedule_.tasks[state.producer].backend].name;
    unsupported(
        "tensor {} can't pass from {} (memory kind {}) to {} ({}): the memory can't be shared, mapped or "
        "transferred",
        Quoted{name_of(schedule_.graph, value)}, writer, Quoted{compiler_.traits(state.kind).id}, reader,
        quoted_list(names));
  }

  Purpose purpose_of(const ValueState& state, const Demand& demand) const {
    const BackendId reader = schedule_.tasks[demand.task].backend;
    if (state.producer != kNone)
      return schedule_.tasks[state.producer].backend == reader ? Purpose::kReorder : Purpose::kEdge;
    const bool plain = schedule_.inputs[state.port].buffer.strides.empty() && state.kind == kHostKind;
    return plain && demand.way == Way::kCopy && demand.kind == kHostKind ? Purpose::kReorder
                                                                         : Purpose::kBuffer;
  }

  // The piece that a demand reads, made now if no earlier reader needed the same.
  PieceId piece_for(ValueId value, const Demand& demand) {
    ValueState& state = values_[value];
    const BackendId reader = schedule_.tasks[demand.task].backend;
    if (demand.way == Way::kNoWay) refuse(value, compiler_.backends[reader].name, compiler_.kinds_of[reader]);
    // A caller's buffer is read through a link even when that is direct, since its layout may not do.
    if (demand.way == Way::kDirect && state.producer != kNone) return state.home;
    for (const PieceId id : state.others) {
      const Piece& piece = schedule_.pieces[id];
      const bool copied = !schedule_.links[piece.maker].reason.empty();
      if (piece.kind == demand.kind && has_layout(piece, demand.order, demand.multiples) &&
          copied == (demand.way == Way::kCopy))
        return id;
    }
    const PieceId piece = add_piece(
        {.value = value, .kind = demand.kind, .order = demand.order, .multiples = demand.multiples});
    Link link{.purpose = purpose_of(state, demand),
              .from = state.home,
              .to = piece,
              .backend = reader,
              .node = schedule_.tasks[demand.task].step.nodes[0]};
    if (demand.way == Way::kCopy)
      link.reason = why_copied(schedule_, compiler_, source_of(value, state.kind), demand);
    add_link(std::move(link));
    return state.others.emplace_back(piece);
  }

  void note_edge(ValueId value, BackendId reader, PieceId piece) {
    ValueState& state = values_[value];
    if (state.producer == kNone || schedule_.tasks[state.producer].backend == reader) return;
    const LinkId link = piece == state.home ? kNone : schedule_.pieces[piece].maker;
    bool shared = link != kNone && schedule_.links[link].purpose != Purpose::kEdge;
    for (const int32_t known : state.edges) {
      if (schedule_.edges[known].link != link) continue;
      if (schedule_.edges[known].to == reader) return;
      shared = link != kNone;
    }
    state.edges.push_back(static_cast<int32_t>(schedule_.edges.size()));
    schedule_.edges.push_back({value, schedule_.tasks[state.producer].backend, reader, link, shared});
  }

  // For the latest operand.
  Need need_of(const Task& task, const Operand& operand, KindId kind, bool written) const {
    const MemoryKind::Traits& traits = compiler_.traits(kind);
    const int64_t alignment =
        std::max<int64_t>(operand.alignment, traits.views ? traits.view_alignment : traits.alignment);
    const auto bound = bound_.find(static_cast<int32_t>(schedule_.operands.size()) - 1);
    return {.order = operand.order,
            .strided = operand.strided,
            .multiples = operand.stride_multiples,
            .alignment = static_cast<int32_t>(alignment),
            .padding = padding_for(schedule_, compiler_, task, operand, kind),
            .written = written,
            .strides = bound == bound_.end() ? nullptr : &bound->second};
  }

  void add_task(int32_t index) {
    const Task& task = schedule_.tasks[index];
    for (const Operand& operand : task.step.inputs) {
      const Demand& demand = demands_[demand_at_[next_operand_++]];
      const bool constant = schedule_.selection->is_constant(operand.value);
      const PieceId piece = constant ? constant_piece(task, operand) : piece_for(operand.value, demand);
      schedule_.operands.push_back(piece);
      if (!constant) note_edge(operand.value, task.backend, piece);
      if (task.is_window) continue;
      const Need need = need_of(task, operand, schedule_.pieces[piece].kind, false);
      schedule_.pieces[piece].needs.push_back(need);
      // An import stays one only if the tensor that it shares has a layout that its readers accept.
      if (!constant && demand.way == Way::kImport && values_[operand.value].producer != kNone) {
        schedule_.pieces[values_[operand.value].home].needs.push_back(need);
      }
    }
    for (const Operand& operand : task.step.outputs) {
      const ValueState& state = values_[operand.value];
      Piece piece{
          .value = operand.value, .kind = state.kind, .order = operand.order, .multiples = state.multiples};
      schedule_.operands.push_back(static_cast<PieceId>(schedule_.pieces.size()));
      if (!task.is_window) piece.needs.push_back(need_of(task, operand, piece.kind, true));
      add_home(std::move(piece));
    }
    if (task.is_window) {
      add_window_links(index);
    } else {
      schedule_.events.push_back({false, index});
    }
    send_outputs(task);
  }

  void send_outputs(const Task& task) {
    const LaneId lane = lane_of(task.backend, compiler_);
    if (lane == kHostLane) return;
    for (const Operand& output : task.step.outputs) {
      const KindId kind = values_[output.value].kind;
      for (const Demand& demand : demands_of(output.value)) {
        if (kind == kHostKind || demand.kind == kind ||
            lane_of(schedule_.tasks[demand.task].backend, compiler_) == lane) {
          continue;
        }
        const PieceId piece = piece_for(output.value, demand);
        schedule_.links[schedule_.pieces[piece].maker].sender = task.backend;
      }
    }
  }

  std::string why_no_view(const Node& node, PieceId from, PieceId to) const {
    const Piece& source = schedule_.pieces[from];
    if (node.op != Op::kReinterpret &&
        !same_quantization(graph_.type(source.value), graph_.type(schedule_.pieces[to].value))) {
      return "the quantisation differs";
    }
    if (!compiler_.views) return "views are turned off";
    if (source.home == Piece::Home::kConstant) return "it is a constant";
    if (source.kind != schedule_.pieces[to].kind) return "the memory kinds differ";
    if (!compiler_.traits(source.kind).views)
      return formatted("memory kind {} has no views", Quoted{compiler_.traits(source.kind).id});
    return {};
  }

  void add_window_links(int32_t index) {
    const Task& task = schedule_.tasks[index];
    const NodeId id = task.step.nodes[0];
    const Node& node = graph_.nodes[id];
    const auto link = [&](Form form, PieceId from, PieceId to, int32_t placing) {
      return add_link(
          {form, Purpose::kWindow, from, to, task.backend, id, placing, why_no_view(node, from, to)});
    };
    const std::span<const PieceId> pieces = schedule_.pieces_of(task);
    if (task.run_lengths.empty()) {
      link(node.def->is(kReshapes) ? Form::kReshape : Form::kTranspose, pieces[0], pieces[1], kNone);
      return;
    }
    const bool gathers = is_concat(task);
    auto part = gathers ? node.inputs.begin() : node.outputs.begin();
    for (int32_t i = 0; i < std::ssize(task.run_lengths); ++i) {
      const LinkId made = gathers ? link(Form::kGather, pieces[i], pieces.back(), task.first_placing + i)
                                  : link(Form::kPart, pieces[0], pieces[i + 1], task.first_placing + i);
      for (size_t member = 0; member < task.run_lengths[i]; ++member)
        schedule_.windows.push_back({id, *part++, made});
    }
  }

  void add_output(int32_t port) {
    const ValueId value = graph_.outputs[port];
    if (graph_.constant(value)) return;
    const ValueState& state = values_[value];
    const KindId kind = schedule_.outputs[port].buffer.memory.kind;
    if (!is_reachable(compiler_.traits(state.kind)) && !reaches_output(state.kind, port))
      refuse(value, "the caller", {&kind, 1});
    const Task& producer = schedule_.tasks[state.producer];
    const PieceId buffer =
        add_piece({.value = value, .kind = kind, .home = Piece::Home::kOutput, .port = port});
    add_link({Form::kOutput, Purpose::kBuffer, state.home, buffer, producer.backend, producer.step.nodes[0]});
  }

  Schedule& schedule_;
  const Graph& graph_;
  const BoundStrides& bound_;
  const Compiler& compiler_;
  std::vector<ValueState> values_;
  std::vector<Demand> demands_;     // Grouped by value.
  std::vector<int32_t> demand_at_;  // For every task's inputs in turn.
  size_t next_operand_ = 0;
};

}  // namespace

void connect(Schedule& schedule, const BoundStrides& bound, const Compiler& compiler) {
  Connector(schedule, bound, compiler).run();
}

}  // namespace marquet
