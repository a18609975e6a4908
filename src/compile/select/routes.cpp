#include "compile/select/routes.hpp"

#include <algorithm>

#include "ops/op.hpp"

namespace marquet {
namespace {

using Way = Demand::Way;

constexpr int64_t kImpossible = 1 << 20;

bool host_sees(const MemoryKind::Traits& traits) { return traits.addressable || traits.mappable; }

// A copy between two kinds that the host can't see goes through the host, and moves the bytes twice.
int64_t copy_cost(const Compiler& compiler, KindId source, KindId to) {
  const KindId from = compiler.sharing.writer_of(source);
  if (from != to && !(is_reachable(compiler.traits(from)) && is_reachable(compiler.traits(to))))
    return kImpossible;
  return from == to || host_sees(compiler.traits(from)) || host_sees(compiler.traits(to)) ? 1 : 2;
}

// Whether the operand accepts its value in the order in which it is written, with these stride multiples.
bool layout_fits(const Schedule& schedule, Multiples multiples, const Operand& operand) {
  const Order written = schedule.orders[operand.value];
  const Sizes& shape = schedule.selection->shapes[operand.value];
  return (written == operand.order && std::ranges::equal(multiples, operand.stride_multiples)) ||
         strides_fit(shape, least_strides(shape, written, multiples), operand.order, operand.strided,
                     operand.stride_multiples);
}

bool can_write(const Schedule& schedule, const Task& producer, const Operand& output, Multiples multiples) {
  if (!producer.is_window || !schedule.graph.nodes[producer.step.nodes[0]].def->is(kReshapes))
    return layout_fits(schedule, multiples, output);
  // A reshape that is no view is one copy, in its input's shape.
  const Sizes& shape = schedule.selection->shapes[output.value];
  return reshaped_strides(shape, least_strides(shape, output.order, multiples),
                          schedule.selection->shapes[producer.step.inputs[0].value])
      .has_value();
}

// A schedule that borrows its kernels has the donor's orders, whatever order its own inputs come in.
bool buffer_fits(const Schedule& schedule, const Source& source, const Operand& operand) {
  return source.buffer != nullptr && !source.buffer->strides.empty() &&
         strides_fit(schedule.selection->shapes[operand.value], source.buffer->strides, operand.order, 0,
                     operand.stride_multiples);
}

// Why the reader can't import the source into this kind, or null.
const char* import_refusal(const Schedule& schedule, const Compiler& compiler, const Source& source,
                           const Demand& demand, KindId kind) {
  const MemoryKind::Traits& traits = compiler.traits(kind);
  if (source.buffer ? (source.buffer->buffer.memory.sources & traits.import_sources) == 0
                    : !compiler.sharing.shares(source.kind, kind))
    return "the one exports nothing that the other imports";
  if (source.buffer && source.buffer->buffer.memory.is_refused_by(kind))
    return "the backend has refused to import it";
  if (source.producer &&
      (traits.import_barred_at_boundary || compiler.traits(source.kind).import_barred_at_boundary)) {
    return "import is barred between backends";
  }
  const Task& reader = schedule.tasks[demand.task];
  const int64_t room = source.buffer ? std::max<int64_t>(source.buffer->buffer.memory.spare_bytes, 0) : 0;
  if (padding_for(schedule, compiler, reader, reader.step.inputs[demand.operand], kind) > room) {
    return "the reader needs padding";
  }
  for (const Operand& output : source.producer ? source.producer->step.outputs : std::span<const Operand>()) {
    if (output.value == source.value &&
        padding_for(schedule, compiler, *source.producer, output, source.kind) > 0) {
      return "the writer needs padding";
    }
  }
  return nullptr;
}

// Picks the cheapest set of kinds that holds one for each of the demands that are copied in the same layout
// as `like`.
int64_t share_copies(const Schedule& schedule, const Compiler& compiler, KindId from, Demand like,
                     std::span<Demand> demands) {
  constexpr size_t kMostKinds = 12;
  const auto is_member = [&](const Demand& demand) {
    return demand.way == Way::kNoWay && demand.order == like.order &&
           std::ranges::equal(demand.multiples, like.multiples);
  };
  std::vector<KindId> kinds;
  std::vector<uint32_t> choices;  // For each reading backend, as bits over `kinds`.
  for (const Demand& demand : demands) {
    if (!is_member(demand)) continue;
    uint32_t usable = 0;
    for (const KindId kind : compiler.kinds_of[schedule.tasks[demand.task].backend]) {
      const size_t index = std::find(kinds.begin(), kinds.end(), kind) - kinds.begin();
      if (index == kMostKinds || copy_cost(compiler, from, kind) == kImpossible) continue;
      if (index == kinds.size()) kinds.push_back(kind);
      usable |= 1U << index;
    }
    if (usable != 0 && std::find(choices.begin(), choices.end(), usable) == choices.end())
      choices.push_back(usable);
  }
  uint32_t best = 0;
  int64_t least = kImpossible;
  for (uint32_t set = 0; set < 1U << kinds.size(); ++set) {
    int64_t cost = 0;
    for (size_t index = 0; index < kinds.size(); ++index)
      cost += (set >> index & 1) * copy_cost(compiler, from, kinds[index]);
    if (cost < least &&
        std::all_of(choices.begin(), choices.end(), [&](uint32_t usable) { return (usable & set) != 0; })) {
      least = cost;
      best = set;
    }
  }
  for (Demand& demand : demands) {
    if (!is_member(demand)) continue;
    for (const KindId kind : compiler.kinds_of[schedule.tasks[demand.task].backend]) {
      const size_t index = std::find(kinds.begin(), kinds.end(), kind) - kinds.begin();
      if (demand.way == Way::kNoWay && (best >> index & 1) != 0) {
        demand.way = Way::kCopy;
        demand.kind = kind;
      }
    }
  }
  return least;
}

}  // namespace

bool is_reachable(const MemoryKind::Traits& traits) { return host_sees(traits) || traits.transfers; }

int32_t padding_for(const Schedule& schedule, const Compiler& compiler, const Task& task,
                    const Operand& operand, KindId kind) {
  int64_t bytes = operand.padding;
  if (kind == kHostKind || task.is_window) return operand.padding;
  for (const NodeId id : task.step.nodes) {
    bytes = std::max(bytes, compiler.kinds[kind]->padding(schedule.graph, schedule.graph.nodes[id]));
  }
  return static_cast<int32_t>(bytes);
}

Multiples choose_multiples(const Schedule& schedule, const Task& producer, const Operand& output,
                           std::span<const Demand> demands, bool is_graph_output) {
  const auto operand_of = [&](const Demand& demand) -> const Operand& {
    return schedule.tasks[demand.task].step.inputs[demand.operand];
  };
  const auto copies = [&](Multiples multiples) {
    return std::ranges::count_if(
               demands,
               [&](const Demand& demand) { return !layout_fits(schedule, multiples, operand_of(demand)); }) +
           (is_graph_output && !layout_fits(schedule, multiples, {output.value, output.order}));
  };
  Multiples best = output.stride_multiples;
  std::vector<Multiples> tried;
  for (const Demand& demand : demands) {
    const Multiples wanted = operand_of(demand).stride_multiples;
    if (wanted.empty() ||
        std::ranges::any_of(tried, [&](Multiples other) { return std::ranges::equal(other, wanted); }))
      continue;
    tried.push_back(wanted);
    if (can_write(schedule, producer, output, wanted) && copies(wanted) < copies(best)) best = wanted;
  }
  return best;
}

int64_t route(const Schedule& schedule, const Compiler& compiler, const Source& source,
              std::span<Demand> demands) {
  for (Demand& demand : demands) {
    const Task& reader = schedule.tasks[demand.task];
    const Operand& operand = reader.step.inputs[demand.operand];
    const bool order_fits = layout_fits(schedule, source.multiples, operand);
    const bool fits = order_fits || buffer_fits(schedule, source, operand);
    demand.order = order_fits ? schedule.orders[source.value] : operand.order;
    demand.multiples = order_fits ? source.multiples : operand.stride_multiples;
    demand.kind = source.kind;
    demand.way = fits && compiler.can_use(reader.backend, source.kind) ? Way::kDirect : Way::kNoWay;
    for (const KindId kind : compiler.kinds_of[reader.backend]) {
      if (fits && demand.way == Way::kNoWay &&
          import_refusal(schedule, compiler, source, demand, kind) == nullptr) {
        demand.way = Way::kImport;
        demand.kind = kind;
      }
    }
  }
  int64_t cost = 0;
  for (const Demand& demand : demands) {
    if (demand.way == Way::kNoWay) cost += share_copies(schedule, compiler, source.kind, demand, demands);
    if (demand.way == Way::kNoWay) return kImpossible;
  }
  return cost;
}

std::string why_copied(const Schedule& schedule, const Compiler& compiler, const Source& source,
                       const Demand& demand) {
  const Operand& operand = schedule.tasks[demand.task].step.inputs[demand.operand];
  if (!layout_fits(schedule, source.multiples, operand) && !buffer_fits(schedule, source, operand))
    return "the reader needs another layout";
  const std::string failure = source.producer ? compiler.sharing.failure(source.kind, demand.kind) : "";
  return formatted("memory kinds {} and {} differ, and {}", Quoted{compiler.traits(source.kind).id},
                   Quoted{compiler.traits(demand.kind).id},
                   failure.empty() ? import_refusal(schedule, compiler, source, demand, demand.kind)
                                   : formatted("they failed to share a buffer: {}", failure));
}

}  // namespace marquet
