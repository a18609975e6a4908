// One call of a plugin's lower(), and the services that it may use.

#include <algorithm>
#include <unordered_set>

#include "backends/plugin_host/description.hpp"
#include "backends/plugin_host/fingerprint.hpp"
#include "backends/plugin_host/group_description.hpp"
#include "backends/plugin_host/packings.hpp"
#include "backends/plugin_host/parts.hpp"
#include "graph/names.hpp"

namespace marquet::plugin {
namespace {

constexpr int64_t kMostPadding = 1 << 20;

Order read_order(const int32_t* given, int rank) {
  if (given == nullptr) return {};
  Dims axes;
  AxisMask seen = 0;
  for (const int32_t axis : std::span(given, rank)) {
    expect(axis >= 0 && axis < rank && (seen >> axis & 1) == 0,
           "an operand's order is no permutation of its {} axes", rank);
    seen |= 1U << axis;
    axes.push_back(axis);
  }
  return Order(axes);
}

std::vector<int64_t> read_multiples(const int64_t* given, int rank) {
  if (given == nullptr) return {};
  constexpr int64_t kMostMultiple = 1 << 16;
  std::vector<int64_t> multiples;
  for (const int64_t multiple : std::span(given, rank)) {
    expect(multiple >= 0 && multiple <= kMostMultiple, "an operand has stride multiple {}, not from 0 to {}",
           multiple, kMostMultiple);
    multiples.push_back(std::max<int64_t>(multiple, 1));
  }
  if (std::ranges::count(multiples, 1) == rank) multiples.clear();
  return multiples;
}

class Session {
 public:
  Session(const InstancePtr& instance, Lowering& lowering, std::span<const MemoryKindPtr> kinds,
          int64_t alignment)
      : instance_(instance),
        lowering_(lowering),
        alignment_(alignment),
        description_(lowering.graph(), instance->table),
        packings_(instance, lowering, description_, kinds) {
    for (const NodeId id : lowering.nodes()) {
      const Node& node = lowering.node(id);
      nodes_.push_back(description_.node(node));
      unwritten_.insert(node.outputs.begin(), node.outputs.end());
    }
    find_boundary();
  }

  Guard guard;

  marquet_partition partition() const {
    return {sizeof(marquet_partition), std::ssize(nodes_), nodes_.data(), std::ssize(inputs_), inputs_.data(),
            std::ssize(outputs_),      outputs_.data()};
  }

  void finish() const {
    guard.rethrow();
    if (failed_) return;
    for (const NodeId id : lowering_.nodes())
      expect(!lowering_.is_open(id), "{} was neither lowered nor failed", lowering_.node(id).label());
    for (const marquet_value* output : outputs_) {
      const ValueId id = description_.id_of(output);
      expect(!unwritten_.contains(id), "no step writes {}", Quoted{name_of(lowering_.graph(), id)});
    }
  }

  int32_t is_open(const marquet_node* node) { return lowering_.is_open(id_of(node)); }

  const marquet_node* sole_consumer(const marquet_value* value) {
    const NodeId id = lowering_.sole_consumer(description_.id_of(value));
    return id == kNone ? nullptr : description_.node(lowering_.node(id));
  }

  const marquet_group* group(const marquet_node* node) {
    const Group* found = lowering_.group(id_of(node));
    if (found == nullptr) return nullptr;
    return &groups_.try_emplace(found, lowering_.graph(), *found, description_).first->second;
  }

  void order(const marquet_value* value, int32_t* axes) {
    const ValueId id = description_.id_of(value);
    expect(axes != nullptr || value->rank == 0, "the array for an order is NULL");
    for (int place = 0; place < value->rank; ++place) axes[place] = lowering_.order(id)[place];
  }

  const marquet_value* temporary(int32_t dtype, int64_t rank, const int64_t* shape) {
    TensorType type = read_type(dtype, rank, shape);
    expect(type.is_static() && type.bytes() >= 0, "a temporary's shape must be known");
    const ValueId id = lowering_.temporary(std::move(type));
    unwritten_.insert(id);
    return description_.value(id);
  }

  // A plugin won't test it for null, so after a fault, when nothing of its work is kept, it gets zeros.
  const char* fingerprint() noexcept {
    guard([&] {
      if (fingerprint_.empty()) fingerprint_ = fingerprint_of(partition());
    });
    return fingerprint_.empty() ? "00000000000000000000000000000000" : fingerprint_.c_str();
  }

  Packings& packings() { return packings_; }

  // Unlike the others, it runs after a fault too, in order to end the kernel.
  void add_step(const marquet_step* given) noexcept {
    marquet_step table{};
    Step step;
    Guard reading;
    reading([&] {
      table = read_tagged(given, "a step");
      step.kernel = adapt_kernel(instance_, table.kernel, table.scratch_bytes > 0, packings_.owner());
    });
    guard([&] {
      reading.rethrow();
      read_step(table, step);
      lowering_.add(std::move(step));
    });
  }

  void window(const marquet_node* node) { lowering_.window(close(node)); }
  void leave(const marquet_node* node) { lowering_.leave(close(node)); }

  void fail(const marquet_node* node, const char* reason) {
    const NodeId id = id_of(node);
    failed_ = true;
    lowering_.fail({&id, 1}, reason == nullptr || reason[0] == 0 ? "it gives no reason" : reason);
  }

 private:
  void find_boundary() {
    std::unordered_set<ValueId> seen;
    for (const NodeId id : lowering_.nodes()) {
      for (const ValueId input : lowering_.node(id).inputs) {
        if (input != kNone && !lowering_.constant(input) && !unwritten_.contains(input) &&
            seen.insert(input).second) {
          inputs_.push_back(description_.value(input));
        }
      }
      for (const ValueId output : lowering_.node(id).outputs) {
        const std::span<const NodeId> readers = lowering_.uses().consumers(output);
        if (lowering_.uses().is_output(output) ||
            !std::all_of(readers.begin(), readers.end(),
                         [&](NodeId reader) { return lowering_.is_open(reader); }))
          outputs_.push_back(description_.value(output));
      }
    }
  }

  NodeId id_of(const marquet_node* node) const {
    return static_cast<NodeId>(&description_.source_of(node) - lowering_.graph().nodes.data());
  }

  // For a node that the host takes over whole.
  NodeId close(const marquet_node* node) {
    const NodeId id = id_of(node);
    expect(lowering_.is_open(id), "{} has already been dealt with", lowering_.node(id).label());
    for (const ValueId output : lowering_.node(id).outputs) unwritten_.erase(output);
    return id;
  }

  std::vector<Operand> read_operands(const marquet_operand* first, int64_t count) const {
    std::vector<Operand> operands;
    const auto* next = reinterpret_cast<const std::byte*>(read_array(first, count, "operands").data());
    for (int64_t i = 0; i < count; ++i, next += first->size) {
      const marquet_operand operand =
          read_tagged(reinterpret_cast<const marquet_operand*>(next), "an operand");
      const ValueId id = description_.id_of(operand.value);
      const int32_t alignment = operand.alignment == 0 ? 1 : operand.alignment;
      expect(is_power_of_two(alignment) && alignment <= alignment_,
             "an operand has alignment {}, not a power of two up to its memory kind's {}", alignment,
             alignment_);
      expect(operand.padding >= 0 && operand.padding <= kMostPadding,
             "an operand has padding {}, not from 0 to {}", operand.padding, kMostPadding);
      const int rank = lowering_.type(id).rank();
      operands.push_back({.value = id,
                          .order = read_order(operand.order, rank),
                          .strided = operand.strided,
                          .alignment = alignment,
                          .padding = static_cast<int32_t>(operand.padding),
                          .stride_multiples = read_multiples(operand.stride_multiples, rank)});
    }
    return operands;
  }

  void read_step(const marquet_step& given, Step& step) {
    for (const marquet_node* node : read_array(given.nodes, given.node_count, "nodes"))
      step.nodes.push_back(id_of(node));
    expect(!step.nodes.empty(), "a step has no node");
    expect(given.name != nullptr && given.name[0] != 0, "a step has no name");
    step.kernel_name = given.name;
    step.inputs = read_operands(given.inputs, given.input_count);
    step.outputs = read_operands(given.outputs, given.output_count);
    expect(!step.outputs.empty(), "step {} has no output", Quoted{given.name});
    for (const Operand& output : step.outputs) {
      expect(unwritten_.erase(output.value) == 1,
             "step {} writes {}, which is an input, a constant or already written", Quoted{given.name},
             Quoted{name_of(lowering_.graph(), output.value)});
    }
    for (const auto [input, output] : read_array(given.in_place, given.in_place_count, "in-place pairs")) {
      expect(input >= 0 && input < given.input_count && output >= 0 && output < given.output_count,
             "step {} has an in-place pair of operands that it lacks", Quoted{given.name});
      step.in_place.emplace_back(input, output);
    }
    expect(given.scratch_bytes >= 0, "step {} asks for {} bytes of scratch", Quoted{given.name},
           given.scratch_bytes);
    step.scratch_bytes = given.scratch_bytes;
  }

  const InstancePtr& instance_;
  Lowering& lowering_;
  int64_t alignment_;
  Description description_;
  std::unordered_map<const Group*, GroupDescription> groups_;
  std::vector<const marquet_node*> nodes_;
  std::vector<const marquet_value*> inputs_;
  std::vector<const marquet_value*> outputs_;
  std::unordered_set<ValueId> unwritten_;
  Packings packings_;
  std::string fingerprint_;
  bool failed_ = false;
};

}  // namespace
}  // namespace marquet::plugin

struct marquet_lowering {
  void* session;
};

namespace marquet::plugin {
namespace {

Session& session_of(marquet_lowering* lowering) { return *static_cast<Session*>(lowering->session); }

template <auto kMethod, class Result, class... Arguments>
void offer(Result (*&service)(marquet_lowering*, Arguments...)) {
  service = [](marquet_lowering* lowering, Arguments... arguments) {
    Session& session = session_of(lowering);
    return session.guard([&] { return (session.*kMethod)(arguments...); });
  };
}

template <auto kFind, class Packing, class Result>
marquet_error* packed(marquet_lowering* lowering, const Packing* packing, Result* result) {
  Session& session = session_of(lowering);
  marquet_error* error = nullptr;
  const bool called = session.guard([&] {
    error = (session.packings().*kFind)(packing, result);
    return true;
  });
  return called ? error : host().error(MARQUET_FAULT_BACKEND, "a call to the host was wrong");
}

}  // namespace

void offer_lowering(marquet_host& host) {
  offer<&Session::is_open>(host.is_open);
  offer<&Session::sole_consumer>(host.sole_consumer);
  offer<&Session::group>(host.group);
  offer<&Session::order>(host.order);
  offer<&Session::temporary>(host.temporary);
  offer<&Session::window>(host.window);
  offer<&Session::leave>(host.leave);
  offer<&Session::fail>(host.fail);
  host.packed = packed<&Packings::find>;
  host.packed_buffer = packed<&Packings::find_buffer>;
  host.fingerprint = [](marquet_lowering* lowering) { return session_of(lowering).fingerprint(); };
  host.add_step = [](marquet_lowering* lowering, const marquet_step* step) {
    session_of(lowering).add_step(step);
  };
}

void lower_with_plugin(const InstancePtr& instance, Lowering& lowering, std::span<const MemoryKindPtr> kinds,
                       int64_t alignment) {
  Session session(instance, lowering, kinds, alignment);
  marquet_lowering handle{&session};
  const marquet_partition partition = session.partition();
  marquet_error* error = instance->table.lower(instance->table.self, &partition, &handle);
  try {
    if (error != nullptr) {
      const Failure failure = take(error);
      session.guard.rethrow();
      fail(failure.fault, "{}", failure.message);
    }
    session.finish();
  } catch (const Error& fault) {
    fail(fault_of(fault), "backend {}, lowering the partition that starts at {}: {}", instance->name,
         lowering.node(lowering.nodes()[0]).label(), fault.what());
  }
}

}  // namespace marquet::plugin
