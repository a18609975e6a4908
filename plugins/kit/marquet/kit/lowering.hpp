#pragma once

// Turning a partition's nodes into steps.

#include <functional>

#include "marquet/kit/graph.hpp"
#include "marquet/kit/kernel.hpp"

namespace marquet::kit {

// How a step reads or writes a value, as in marquet_operand. With only `value` set, that is row-major and
// dense.
struct Operand {
  Value value{};
  Order order{};
  uint32_t strided = 0;      // One bit for each axis that may have any stride.
  int32_t alignment = 0;     // In bytes.
  int64_t padding = 0;       // Bytes past the last element that may be touched.
  Sizes stride_multiples{};  // Empty, or for each axis a number of elements; 0 is any.
};

struct Step {
  std::string name{};         // Of the kernel, for reports and profiles.
  std::vector<Node> nodes{};  // The main one first.
  std::vector<Operand> inputs{};
  std::vector<Operand> outputs{};
  std::vector<marquet_in_place> in_place{};
  int64_t scratch_bytes = 0;
};

// Names what is made once from constants, and shared by the plans for all shapes.
struct Packing {
  std::vector<Value> constants{};  // May hold null.
  std::string tag{};               // All else that the result depends on.
};

// One call of Backend::lower(): nodes that were all placed on the backend, with every shape known.
class Lowering {
 public:
  Lowering(const marquet_partition& partition, marquet_lowering* handle)
      : given_(partition), handle_(handle) {}
  operator marquet_lowering*() const { return handle_; }

  // In an order in which they can run.
  std::vector<Node> nodes() const { return {given_.nodes, given_.nodes + given_.node_count}; }
  // What they read from elsewhere, constants aside, and what they make that is needed elsewhere.
  std::vector<Value> inputs() const { return {given_.inputs, given_.inputs + given_.input_count}; }
  std::vector<Value> outputs() const { return {given_.outputs, given_.outputs + given_.output_count}; }
  // Stands for the graph, shapes, scales and weights, in every process. It reads all the weights.
  std::string fingerprint() const { return checked(host->fingerprint(handle_)); }

  bool is_open(Node node) const { return host->is_open(handle_, node) != 0; }
  Node sole_consumer(Value value) const { return host->sole_consumer(handle_, value); }
  Group group(Node node) const { return host->group(handle_, node); }
  // The order in which the value is written.
  Order order(Value value) const {
    Order axes(value->rank);
    host->order(handle_, value, axes.data());
    return axes;
  }
  Value temporary(int32_t dtype, std::span<const int64_t> shape) const {
    return checked(host->temporary(handle_, dtype, std::ssize(shape), shape.data()));
  }

  void window(Node node) const { host->window(handle_, node); }
  void leave(Node node) const { host->leave(handle_, node); }
  void fail(Node node, const std::string& reason) const { host->fail(handle_, node, reason.c_str()); }

  // Calls the body, and says whether it returned. If it refuses, or meets a fault that other backends might
  // not have, the node goes to the next backend, and what is left of the partition is lowered again.
  template <class Body>
  bool attempt(Node node, const Body& body) const {
    try {
      body();
      return true;
    } catch (const Failure& failure) {
      if (failure.fault != MARQUET_FAULT_UNSUPPORTED && (failure.fault & MARQUET_FAULT_TRY_OTHERS) == 0)
        throw;
      fail(node, failure.what());
      return false;
    }
  }
  // Attempts lower(node) on each node that is still open when its turn comes.
  template <class Lower>
  void for_each_open(const Lower& lower) const {
    for (const Node node : nodes()) {
      if (is_open(node)) attempt(node, [&] { lower(node); });
    }
  }

  void add(const Step& step, std::unique_ptr<Kernel> kernel) const {
    const std::vector<const marquet_node*> listed(step.nodes.begin(), step.nodes.end());
    const std::vector<marquet_operand> read = describe(step.inputs);
    const std::vector<marquet_operand> written = describe(step.outputs);
    const marquet_kernel table = Kernel::hand_over(std::move(kernel), read.size(), written.size());
    marquet_step given{};
    given.size = sizeof given;
    given.name = step.name.c_str();
    given.node_count = std::ssize(listed);
    given.nodes = listed.data();
    given.input_count = std::ssize(read);
    given.inputs = read.data();
    given.output_count = std::ssize(written);
    given.outputs = written.data();
    given.in_place_count = std::ssize(step.in_place);
    given.in_place = step.in_place.data();
    given.scratch_bytes = step.scratch_bytes;
    given.kernel = &table;
    host->add_step(handle_, &given);
  }

  // The object that make() returns, or returned before. Like those below, it lasts as long as any kernel of
  // this lowering. One tag must always stand for one type.
  template <class Make, class Packed = std::invoke_result_t<Make>>
  const Packed& packed(const Packing& packing, const Make& make) const {
    Call<void**> call(packing, [&](void** made) { *made = new Packed(make()); });
    auto table = call.describe<marquet_packing>();
    table.make = call.trampoline;
    table.destroy = [](void* made) { delete static_cast<Packed*>(made); };
    void* made = nullptr;
    call.relay.check(host->packed(handle_, &table, &made));
    return *static_cast<const Packed*>(made);
  }

  // Where the packing lies in the backend's memory kind of this index. fill() gets zeroed host memory.
  Address packed_bytes(const Packing& packing, int64_t bytes, std::function<void(void*)> fill,
                       int64_t memory_kind = 0) const {
    return pack_into(packing, bytes, memory_kind, std::move(fill), &marquet_buffer_packing::fill);
  }
  // The same, but fill() writes the buffer itself, as with a kernel on the device.
  Address packed_buffer(const Packing& packing, int64_t bytes, std::function<void(Address)> fill,
                        int64_t memory_kind = 0) const {
    return pack_into(packing, bytes, memory_kind, std::move(fill), &marquet_buffer_packing::fill_buffer);
  }

 private:
  // What a packing's `self` points to.
  template <class Argument>
  struct Call {
    Call(const Packing& packing, std::function<void(Argument)> function)
        : constants(packing.constants.begin(), packing.constants.end()),
          tag(packing.tag.c_str()),
          body(std::move(function)) {}

    static marquet_error* trampoline(void* self, Argument argument) {
      Call& call = *static_cast<Call*>(self);
      return call.relay.call([&] { call.body(argument); });
    }

    template <class Table>
    Table describe() {
      Table table{};
      table.size = sizeof table;
      table.constant_count = std::ssize(constants);
      table.constants = constants.data();
      table.tag = tag;
      table.self = this;
      return table;
    }

    std::vector<const marquet_value*> constants;
    const char* tag;
    std::function<void(Argument)> body;
    Relay relay;
  };

  template <class Argument, class Member>
  Address pack_into(const Packing& packing, int64_t bytes, int64_t memory_kind,
                    std::function<void(Argument)> fill, Member member) const {
    Call<Argument> call(packing, std::move(fill));
    auto table = call.template describe<marquet_buffer_packing>();
    table.memory_kind = memory_kind;
    table.bytes = bytes;
    table.*member = call.trampoline;
    Address place{};
    call.relay.check(host->packed_buffer(handle_, &table, &place));
    return place;
  }

  // After a wrong call the host gives null, and reports the cause itself when lower() returns.
  template <class T>
  static const T* checked(const T* result) {
    if (result == nullptr) kit::fail(MARQUET_FAULT_BACKEND, "a call to the host was wrong");
    return result;
  }

  static std::vector<marquet_operand> describe(const std::vector<Operand>& operands) {
    std::vector<marquet_operand> tables(operands.size());
    for (size_t i = 0; i < operands.size(); ++i) {
      const Operand& operand = operands[i];
      // The host takes the lengths of these arrays from the rank.
      const auto by_axis = [&](const auto& entries, const char* name) {
        if (!entries.empty() && (!operand.value || std::ssize(entries) != operand.value->rank))
          kit::fail(MARQUET_FAULT_BACKEND, "an operand's {} must have one entry for each axis", name);
        return entries.empty() ? nullptr : entries.data();
      };
      marquet_operand& table = tables[i];
      table.size = sizeof table;
      table.value = operand.value;
      table.order = by_axis(operand.order, "order");
      table.strided = operand.strided;
      table.alignment = operand.alignment;
      table.padding = operand.padding;
      table.stride_multiples = by_axis(operand.stride_multiples, "stride_multiples");
    }
    return tables;
  }

  const marquet_partition& given_;
  marquet_lowering* handle_;
};

}  // namespace marquet::kit
