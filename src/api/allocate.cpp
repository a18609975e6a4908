// Finds where a model wants an input or an output, and makes a buffer there.

#include "api/allocate.hpp"

#include <algorithm>

#include "api/preview.hpp"
#include "backend_api/kind_details.hpp"
#include "compile/select/routes.hpp"
#include "graph/views.hpp"
#include "runtime/caller_buffers.hpp"
#include "runtime/device_tensor.hpp"

namespace marquet {
namespace {

// Another model's steps may need padding that this one's don't. A few vectors cover most.
constexpr int64_t kLeastSpareBytes = 256;

// An input or an output, as the caller asks for it.
struct Wanted {
  TensorInfo info;                // With the shape to allocate, where that is known.
  Access access = Access::kRead;  // The model's.
  Register id = kNone;            // kNone for an overridable input.
};

// How the step that reads or writes it would have it.
struct Site {
  KindId kind = kHostKind;
  Order order{};
  std::vector<int64_t> multiples{};
  int64_t padding = 0;
};

Wanted find_port(const Model& model, const Program& program, const std::string& name) {
  std::vector<std::string> names;
  for (const auto* side : {&model.inputs(), &model.outputs(), &model.overridable_inputs()}) {
    for (size_t i = 0; i < side->size(); ++i) {
      const TensorInfo& info = (*side)[i];
      names.push_back(info.name);
      if (info.name != name) continue;
      if (side == &model.outputs()) return {.info = info, .access = Access::kWrite, .id = program.outputs[i]};
      return {.info = info, .id = side == &model.inputs() ? program.inputs[i] : kNone};
    }
  }
  fail(Fault::kInvalidInput, "there is no input or output {}; the model has {}", Quoted{name},
       quoted_list(names));
}

bool is_known(const TensorInfo& info) {
  return info.has_shape && std::ranges::count(info.shape, kUnknown) == 0;
}

void set_shape(TensorInfo& info, const Shape& shape) {
  const auto fits = [](int64_t size, int64_t declared) {
    return size >= 0 && (declared == kUnknown || size == declared);
  };
  if (info.has_shape && !std::ranges::equal(shape, info.shape, fits))
    fail(Fault::kInvalidInput, "tensor {} has shape {}, not {}", Quoted{info.name}, info.shape, shape);
  info.has_shape = true;
  info.shape = shape;
  info.axis_names.resize(shape.size());
}

// The shapes that a run with this buffer is likely to have, since a plan for them won't be wasted. An open
// size is the buffer's of the same name or, if it has none, of the same axis.
std::map<std::string, Shape> likely_shapes(const Model& model, const TensorInfo& buffer) {
  std::map<std::string, Shape> shapes;
  for (const TensorInfo& input : model.inputs()) {
    if (input.name == buffer.name) shapes[input.name] = buffer.shape;
    if (input.name == buffer.name || !input.has_shape || is_known(input)) continue;
    Shape& shape = shapes[input.name] = input.shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] != kUnknown) continue;
      const std::string& name = input.axis_names[axis];
      const size_t same =
          name.empty() ? axis : std::ranges::find(buffer.axis_names, name) - buffer.axis_names.begin();
      shape[axis] = same < buffer.shape.size() ? buffer.shape[same] : 1;
    }
  }
  return shapes;
}

Site site_in_plan(const Schedule& schedule, Piece::Home home, int32_t port, const Compiler& compiler) {
  Site site;
  bool is_found = false;
  for (const Link& link : schedule.links) {
    const bool is_input = home == Piece::Home::kInput;
    const Piece& buffer = schedule.pieces[is_input ? link.from : link.to];
    const Piece& piece = schedule.pieces[is_input ? link.to : link.from];
    // Of several readers, the first on a device has its way.
    if (buffer.home != home || buffer.port != port ||
        (is_found && (site.kind != kHostKind || piece.kind == kHostKind)))
      continue;
    is_found = true;
    site = {.kind = compiler.sharing.writer_of(piece.kind),
            .order = piece.order,
            .multiples = {piece.multiples.begin(), piece.multiples.end()}};
    for (const Need& need : piece.needs) site.padding = std::max<int64_t>(site.padding, need.padding);
  }
  return site;
}

// Without a plan, placement still tells the kind.
Site site_by_placement(const Stage& stage, ValueId value, const Compiler& compiler) {
  for (size_t id = 0; id < stage.graph.nodes.size(); ++id) {
    const Node& node = stage.graph.nodes[id];
    const BackendId backend = stage.assignments[id].backend;
    if (backend != kNone &&
        std::ranges::count(node.inputs, value) + std::ranges::count(node.outputs, value) > 0)
      return {.kind = compiler.kinds_of[backend][0]};
  }
  return {};
}

// Also fills in an output's shape, if the model fixes it.
Site find_site(const Model& model, Engine& engine, Wanted& wanted) {
  const bool is_input = wanted.access == Access::kRead;
  Preview preview(engine,
                  is_known(wanted.info) ? likely_shapes(model, wanted.info) : std::map<std::string, Shape>());
  for (const Stage& stage : engine.main()->program->stages) {
    std::shared_ptr<const Plan> plan;
    try {
      plan = preview.plan(stage);
    } catch (const Error& error) {
      if (fault_of(error) == Fault::kBackend) throw;  // Any other may be due to the guessed shapes.
    }
    const std::vector<Register>& ports = is_input ? stage.inputs : stage.outputs;
    const auto port = static_cast<int32_t>(std::ranges::find(ports, wanted.id) - ports.begin());
    if (port == std::ssize(ports)) continue;
    if (stage.dynamic || (is_input && stage.decides_shapes[port])) return {};
    if (plan && !is_input) {
      const Shape& shape = plan->outputs[port].type.shape;
      if (!is_known(wanted.info) && std::ranges::all_of(model.inputs(), is_known))
        set_shape(wanted.info, shape);
      if (shape.size() != wanted.info.shape.size()) plan = nullptr;
    }
    if (!plan)
      return site_by_placement(stage, (is_input ? stage.graph.inputs : stage.graph.outputs)[port],
                               engine.compiler());
    return site_in_plan(*plan->schedule, is_input ? Piece::Home::kInput : Piece::Home::kOutput, port,
                        engine.compiler());
  }
  return {};
}

// Whether other models' instances of the backend can use a buffer of its own without a copy.
bool serves_other_models(const MemoryKind& kind) {
  const bool shares = (kind.traits.export_sources & kind.traits.import_sources) != 0;
  return is_reachable(kind.traits) && (names_device(kind) || (shares && is_coherent(kind)));
}

// Memory of the system's that the kind has imported, as any instance of it can. No value if it refuses.
Tensor allocate_importable(const Wanted& wanted, const Shape& strides, int64_t spare, KindId kind,
                           const Compiler& compiler) {
  const TensorInfo& info = wanted.info;
  const MemoryKind::Traits& traits = compiler.traits(kind);
  Tensor tensor;
  if ((traits.import_sources & kDescriptor) != 0) {
    tensor = allocate_with_descriptor(info.dtype, info.shape, strides, spare);
  } else if ((traits.import_sources & kHostPointer) != 0) {
    tensor = allocate_in(host_memory(), info.dtype, info.shape, strides, spare);
  }
  const bool works = tensor.has_value() &&
                     reinterpret_cast<uintptr_t>(tensor.address()) % traits.alignment == 0 &&
                     import_once(tensor, kind, wanted.access, compiler)->buffer;
  return works ? tensor : Tensor();
}

Tensor allocate_at(const Site& site, const Wanted& wanted, const Compiler& compiler) {
  const TensorInfo& info = wanted.info;
  const int64_t bytes = checked_bytes(info.dtype, info.shape);
  if (bytes == 0) return allocate_in(host_memory(), info.dtype, info.shape);
  const Dims least = least_strides(info.shape, site.order, site.multiples);
  const Shape strides(least.begin(), least.end());
  const int64_t element = dtype_size(info.dtype);
  int64_t span = bytes;  // With the gaps after the last element.
  for (size_t axis = 0; axis < strides.size(); ++axis)
    span = std::max(span, checked_mul(checked_mul(strides[axis], info.shape[axis]), element));
  if (span > compiler.options.limits.memory_bytes) {
    fail(Fault::kLimit, "a buffer for {} needs {} bytes, past the memory_bytes limit of {}",
         Quoted{info.name}, span, compiler.options.limits.memory_bytes);
  }
  const MemoryKindPtr& kind = compiler.kinds[site.kind];
  const int64_t spare =
      span - extent_of(info.shape, strides) * element + std::max(site.padding, kLeastSpareBytes);
  if (site.kind != kHostKind && !serves_other_models(*kind)) {
    if (Tensor shared = allocate_importable(wanted, strides, spare, site.kind, compiler); shared.has_value())
      return shared;
  }
  return allocate_in(is_reachable(kind->traits) ? kind : host_memory(), info.dtype, info.shape, strides,
                     spare);
}

}  // namespace

Buffer allocate_buffer(const Model& model, Engine& engine, const std::string& name,
                       const std::optional<Shape>& shape) {
  Wanted wanted = find_port(model, *engine.main()->program, name);
  if (const DType dtype = wanted.info.dtype; dtype_size(dtype) == 0 || dtype == DType::kString)
    fail(Fault::kInvalidInput, "tensor {} is a {}, which no buffer can hold", Quoted{name}, dtype);
  if (shape) {
    checked_bytes(wanted.info.dtype, *shape);
    set_shape(wanted.info, *shape);
  }
  const bool may_be_known = is_known(wanted.info) || std::ranges::all_of(model.inputs(), is_known);
  const Site site = wanted.id != kNone && may_be_known ? find_site(model, engine, wanted) : Site();
  if (!is_known(wanted.info))
    fail(Fault::kInvalidInput, "the shape of tensor {} is open, so a buffer for it needs one", Quoted{name});
  return Buffer(allocate_at(site, wanted, engine.compiler()));
}

}  // namespace marquet
