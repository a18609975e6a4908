#include "compile/shape/copy.hpp"

#include <algorithm>
#include <cstring>

#include "compile/lasting_imports.hpp"
#include "graph/convert.hpp"
#include "ops/geometry/windows.hpp"

namespace marquet {
namespace {

bool host_sees(const MemoryKind& kind) { return kind.traits.addressable || kind.traits.mappable; }

Dims magnitudes(Dims strides) {
  for (int64_t& stride : strides) stride = std::abs(stride);
  return strides;
}

// One end of a copy.
struct End {
  MemoryKind* kind = nullptr;
  Dims strides;
  int64_t element_bytes = 0;
  bool owns_gaps = false;  // It has gaps, and nothing else lies in them, so a transfer may span them.
};

// A host pointer to an end's first element, for as long as this lives.
class Mapping {
 public:
  Mapping(const End& end, const Shape& shape, Address address, Access access)
      : kind_(*end.kind), start_(address) {
    if (kind_.traits.addressable) {
      first_ = static_cast<std::byte*>(address.buffer) + address.offset;
      return;
    }
    int64_t before = 0;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      before -= std::min<int64_t>(end.strides[axis], 0) * (shape[axis] - 1) * end.element_bytes;
    }
    start_.offset -= before;
    mapped_ = kind_.map(start_, extent_of(shape, magnitudes(end.strides)) * end.element_bytes, access);
    first_ = static_cast<std::byte*>(mapped_) + before;
  }
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;

  // Reached with a mapping only while another error is on its way out, which is the one to report.
  ~Mapping() {
    try {
      finish();
    } catch (...) {  // NOLINT(bugprone-empty-catch)
    }
  }

  std::byte* first() const { return first_; }
  void finish() {
    if (mapped_ != nullptr) kind_.unmap(start_, std::exchange(mapped_, nullptr));
  }

 private:
  MemoryKind& kind_;
  Address start_;
  void* mapped_ = nullptr;
  std::byte* first_ = nullptr;
};

// Uploads or downloads between a device's layout and a host's, in the longest runs that both have.
void transfer(const End& device, Address address, const Shape& shape, std::byte* host,
              const Dims& host_strides, Access access) {
  const Order order = order_of(shape, magnitudes(device.strides));
  Dims outer(shape);
  int64_t run = 1;
  for (size_t place = shape.size(); place-- > 0;) {
    const int axis = order[place];
    if (shape[axis] > 1 && (device.strides[axis] != run || host_strides[axis] != run)) break;
    run *= std::exchange(outer[axis], 1);
  }
  Dims index(shape.size());
  do {
    const Address at{address.buffer,
                     address.offset + offset_of(index, device.strides) * device.element_bytes};
    std::byte* place = host + offset_of(index, host_strides) * device.element_bytes;
    if (access == Access::kWrite) {
      device.kind->upload(at, place, run * device.element_bytes);
    } else {
      device.kind->download(place, at, run * device.element_bytes);
    }
  } while (next_index(index, outer));
}

// Copies through the host between any two kinds, layouts and per-tensor quantisations.
class HostCopy final : public Kernel {
 public:
  HostCopy(Shape shape, End from, End to, const TensorType& from_type, const TensorType& to_type,
           bool converts)
      : shape_(std::move(shape)), from_(from), to_(to), count_(element_count(shape_)), converts_(converts) {
    const Order from_order = order_of(shape_, magnitudes(from_.strides));
    const Order to_order = order_of(shape_, to_.strides);
    staged_ = dense_strides(shape_, host_sees(*from_.kind) ? to_order : from_order);
    // One transfer does it all when one end is seen by the host and both run in the same order.
    direct_ = !converts && from_order == to_order && from_.strides == magnitudes(from_.strides) &&
              host_sees(*from_.kind) != host_sees(*to_.kind);
    const auto spanned = [&](const End& end) {
      return end.owns_gaps && !host_sees(*end.kind) ? extent_of(shape_, end.strides) * end.element_bytes : 0;
    };
    download_bytes_ = spanned(from_);
    upload_bytes_ = spanned(to_);
    if (!converts) return;
    from_type_ = TensorType(from_type.dtype, {count_}, from_type.quantization);
    to_type_ = TensorType(to_type.dtype, {count_}, to_type.quantization);
    if (from_.element_bytes == 1 && to_.element_bytes == 1) make_table();
  }

  int64_t moved_bytes() const {
    if (download_bytes_ + upload_bytes_ > 0)
      return download_bytes_ + count_ * to_.element_bytes + upload_bytes_;
    const bool staged = !direct_ && !(host_sees(*from_.kind) && host_sees(*to_.kind));
    return count_ * (to_.element_bytes + (staged ? from_.element_bytes : 0));
  }

  void run(const Frame& frame) const override {
    frame.unplanned->release();
    if (host_sees(*from_.kind)) {
      Mapping source(from_, shape_, frame.address(0), Access::kRead);
      write(source.first(), from_.strides, frame);
      source.finish();
    } else if (download_bytes_ > 0) {
      std::byte* staging = frame.unplanned->take<std::byte>(download_bytes_).data();
      from_.kind->download(staging, frame.address(0), download_bytes_);
      write(staging, from_.strides, frame);
    } else if (direct_) {
      Mapping target(to_, shape_, frame.address(1), Access::kWrite);
      transfer(from_, frame.address(0), shape_, target.first(), to_.strides, Access::kRead);
      target.finish();
    } else {
      std::byte* staging = frame.unplanned->take<std::byte>(count_ * from_.element_bytes).data();
      transfer(from_, frame.address(0), shape_, staging, staged_, Access::kRead);
      write(staging, staged_, frame);
    }
  }

 private:
  void make_table() {
    uint8_t stored[256];
    float real[256];
    for (int i = 0; i < 256; ++i) stored[i] = static_cast<uint8_t>(i);
    table_.resize(256);
    const TensorType from(from_type_.dtype, {256}, from_type_.quantization);
    const TensorType to(to_type_.dtype, {256}, to_type_.quantization);
    to_real({&from, stored}, real);
    from_real(real, {&to, table_.data()});
  }

  std::byte* convert_to_staging(const std::byte* source, const Dims& strides, Scratch& scratch) const {
    const std::span<uint8_t> dense =
        scratch.take<uint8_t>(count_ * std::max(from_.element_bytes, to_.element_bytes));
    copy_strided(shape_, from_.element_bytes, source, strides, dense.data(), staged_);
    if (table_.empty()) {
      float* real = scratch.take<float>(count_).data();
      to_real({&from_type_, dense.data()}, real);
      from_real(real, {&to_type_, dense.data()});
    } else {
      const uint8_t* table = table_.data();
      for (uint8_t& element : dense) element = table[element];
    }
    return reinterpret_cast<std::byte*>(dense.data());
  }

  void write(std::byte* source, Dims strides, const Frame& frame) const {
    if (converts_) {
      source = convert_to_staging(source, strides, *frame.unplanned);
      strides = staged_;
    }
    // A mapping keeps the bytes that are not written, so a device would first send them all to the host.
    if (to_.kind->traits.transfers && strides == to_.strides && extent_of(shape_, strides) == count_) {
      to_.kind->upload(frame.address(1), source, count_ * to_.element_bytes);
      return;
    }
    if (host_sees(*to_.kind)) {
      Mapping target(to_, shape_, frame.address(1), Access::kWrite);
      copy_strided(shape_, to_.element_bytes, source, strides, target.first(), to_.strides);
      target.finish();
      return;
    }
    if (upload_bytes_ > 0) {
      std::byte* staging = frame.unplanned->take<std::byte>(upload_bytes_).data();
      copy_strided(shape_, to_.element_bytes, source, strides, staging, to_.strides);
      to_.kind->upload(frame.address(1), staging, upload_bytes_);
      return;
    }
    if (!direct_ && !converts_ && host_sees(*from_.kind)) {
      std::byte* staging = frame.unplanned->take<std::byte>(count_ * to_.element_bytes).data();
      copy_strided(shape_, to_.element_bytes, source, strides, staging, staged_);
      source = staging;
      strides = staged_;
    }
    transfer(to_, frame.address(1), shape_, source, strides, Access::kWrite);
  }

  Shape shape_;
  End from_;
  End to_;
  int64_t count_;
  bool converts_;
  bool direct_ = false;
  // Of the one transfer that spans an end's gaps, if any does.
  int64_t download_bytes_ = 0;
  int64_t upload_bytes_ = 0;
  Dims staged_;
  TensorType from_type_;
  TensorType to_type_;
  std::vector<uint8_t> table_;
};

class Handover final : public Kernel {
 public:
  // `imports` is null unless the bytes are a caller's input.
  Handover(MemoryKind& from, MemoryKind& to, int64_t bytes, LastingImports* imports)
      : from_(from), to_(to), bytes_(bytes), imports_(imports) {}

  void run(const Frame& frame) const override {
    from_.publish(frame.address(0), bytes_);
    if (imports_ != nullptr) return imports_->refresh(to_, frame.address(1), bytes_);
    to_.refresh(frame.address(1), bytes_);
  }

 private:
  MemoryKind& from_;
  MemoryKind& to_;
  int64_t bytes_;
  LastingImports* imports_;
};

bool is_misaligned(const Schedule& schedule, PieceId id) {
  const Boundary* boundary = schedule.boundary_of(schedule.root_of(id));
  return boundary != nullptr && boundary->buffer.alignment < dtype_size(schedule.dtype(id));
}

// The end of a copy that has this piece's type and these strides.
End end_of(const Schedule& schedule, PieceId id, const Dims& shape, const Dims& strides,
           std::span<const int64_t> values, const Compiler& compiler) {
  const PieceId root = schedule.pieces[id].root;
  const int64_t count = element_count(shape);
  return {.kind = compiler.kinds[schedule.pieces[id].kind].get(),
          .strides = strides,
          .element_bytes = dtype_size(schedule.dtype(id)),
          .owns_gaps = schedule.pieces[root].home == Piece::Home::kArena && strides == magnitudes(strides) &&
                       extent_of(shape, strides) > count &&
                       element_count(values_of(schedule.shape(root), values)) == count};
}

}  // namespace

LinkGeometry geometry_of(const Schedule& schedule, const Link& link) {
  const Sizes& from_shape = schedule.shape(link.from);
  const Sizes& from_strides = schedule.pieces[link.from].strides;
  if (link.is_view) return {.shape = from_shape, .from = from_strides, .to = from_strides};
  LinkGeometry copy{
      .shape = schedule.shape(link.to), .from = from_strides, .to = schedule.pieces[link.to].strides};
  if (link.form == Link::Form::kPart) {
    const SizedPlacing& placing = schedule.selection->placings[link.placing];
    copy.from_offset = offset_of(placing.origin, copy.from) * dtype_size(schedule.dtype(link.from));
    for (size_t axis = 0; axis < copy.from.size(); ++axis)
      copy.from[axis] = copy.from[axis] * placing.step[axis];
  } else if (link.form == Link::Form::kGather) {
    copy.to_offset = offset_of(schedule.selection->placings[link.placing].origin, copy.to) *
                     dtype_size(schedule.dtype(link.to));
    copy.shape = from_shape;
  } else if (link.form == Link::Form::kTranspose) {
    copy.from.clear();
    for (const int64_t axis :
         permutation_of(schedule.graph.nodes[link.node], static_cast<int>(from_shape.size())))
      copy.from.push_back(from_strides[axis]);
  } else if (link.form == Link::Form::kReshape) {
    copy.to = reshaped_strides(copy.shape, copy.to, from_shape).value();
    copy.shape = from_shape;
  }
  return copy;
}

LinkKernel make_link_kernel(const Schedule& schedule, const Link& link, const LinkGeometry& geometry,
                            std::span<const int64_t> values, const Compiler& compiler) {
  const Piece& from = schedule.pieces[link.from];
  const Piece& to = schedule.pieces[link.to];
  const TensorType& from_type = schedule.graph.type(from.value);
  const TensorType& to_type = schedule.graph.type(to.value);
  const StridedCopy copy{.shape = values_of(geometry.shape, values),
                         .element_bytes = dtype_size(to_type.dtype),
                         .from = values_of(geometry.from, values),
                         .to = values_of(geometry.to, values)};
  if (link.is_view) {
    const bool is_input = schedule.root_of(link.to).home == Piece::Home::kInput;
    return {std::make_unique<Handover>(*compiler.kinds[from.kind], *compiler.kinds[to.kind],
                                       extent_of(copy.shape, copy.from) * copy.element_bytes,
                                       is_input ? compiler.imports.get() : nullptr)};
  }
  const bool converts =
      !same_quantization(from_type, to_type) && schedule.graph.nodes[link.node].op != Op::kReinterpret;
  if (!converts && compiler.sharing.writer_of(from.kind) == compiler.sharing.writer_of(to.kind) &&
      compiler.can_use(link.backend, from.kind) && !is_misaligned(schedule, link.from) &&
      !is_misaligned(schedule, link.to)) {
    if (std::unique_ptr<Kernel> kernel = compiler.backends[link.backend].backend->copy_kernel(copy))
      return {std::move(kernel), link.backend, element_count(copy.shape) * copy.element_bytes};
  }
  for (const KindId kind : {from.kind, to.kind}) {
    if (host_sees(*compiler.kinds[kind]) || compiler.traits(kind).transfers) continue;
    unsupported(
        "tensor {} must be copied ({}), but memory kind {} of backend {} can't be mapped or transferred",
        Quoted{name_of(schedule.graph, from.value)}, link.reason, Quoted{compiler.traits(kind).id},
        compiler.backends[link.backend].name);
  }
  Shape shape(copy.shape.begin(), copy.shape.end());
  End source = end_of(schedule, link.from, copy.shape, copy.from, values, compiler);
  End target = end_of(schedule, link.to, copy.shape, copy.to, values, compiler);
  // Between equal layouts, the gaps go along in one run of bytes.
  if (!converts && source.owns_gaps && target.owns_gaps && copy.from == copy.to) {
    shape = {extent_of(copy.shape, copy.from)};
    source.strides = target.strides = {1};
    source.owns_gaps = target.owns_gaps = false;
  }
  auto kernel = std::make_unique<HostCopy>(std::move(shape), source, target, from_type, to_type, converts);
  const int64_t moved_bytes = kernel->moved_bytes();
  return {.kernel = std::move(kernel), .moved_bytes = moved_bytes};
}

void copy_through_host(const Shape& shape, DType dtype, const CopySide& from, const CopySide& to) {
  const TensorType type(dtype);
  const HostCopy kernel(shape, {from.kind, from.strides, dtype_size(dtype)},
                        {to.kind, to.strides, dtype_size(dtype)}, type, type, false);
  void* const slots[] = {from.address.buffer, to.address.buffer};
  const Location operands[] = {{.slot = 0, .offset = from.address.offset},
                               {.slot = 1, .offset = to.address.offset}};
  Scratch staging(INT64_MAX);
  kernel.run({.slots = slots,
              .operands = operands,
              .input_count = 1,
              .output_count = 1,
              .threads = Threads(),
              .unplanned = &staging});
}

std::shared_ptr<void> upload_constant(const Constant& constant, MemoryKind& kind, const Dims& strides,
                                      int64_t padding) {
  const Shape& shape = constant.shape();
  const int64_t element = dtype_size(constant.dtype());
  const int64_t bytes = checked_mul(extent_of(shape, strides), element);
  std::shared_ptr<void> buffer = kind.allocate(std::max<int64_t>(bytes + padding, 1));
  if (constant.count() == 0) return buffer;
  if (!host_sees(kind) && !kind.traits.transfers) {
    unsupported("a constant must be copied into memory kind {}, which can't be mapped or transferred",
                Quoted{kind.traits.id});
  }
  const End end{&kind, strides, element};
  if (host_sees(kind)) {
    Mapping target(end, shape, {buffer.get(), 0}, Access::kWrite);
    copy_strided(shape, element, constant.bytes(), row_major_strides(shape), target.first(), end.strides);
    target.finish();
  } else {
    const std::shared_ptr<void> staging = allocate_aligned(bytes);
    copy_strided(shape, element, constant.bytes(), row_major_strides(shape), staging.get(), end.strides);
    kind.upload({buffer.get(), 0}, staging.get(), bytes);
  }
  return buffer;
}

}  // namespace marquet
