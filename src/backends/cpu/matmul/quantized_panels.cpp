#include "backends/cpu/matmul/quantized_panels.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>
#include <optional>
#include <vector>

#include "backends/cpu/common/weights.hpp"
#include "backends/cpu/matmul/short_weights.hpp"
#include "graph/convert.hpp"
#include "ops/op.hpp"

namespace marquet::cpu {
namespace {

constexpr int64_t kWordBytes = sizeof(uint32_t);
constexpr int kWordBits = 32;

template <class T>
T read_at(const void* list, int64_t index) {
  T value;
  std::memcpy(&value, static_cast<const std::byte*>(list) + index * sizeof(T), sizeof(T));
  return value;
}

template <class T>
void write_at(void* list, int64_t index, T value) {
  std::memcpy(static_cast<std::byte*>(list) + index * sizeof(T), &value, sizeof(T));
}

// Quantised weights, whichever way the graph gives them: as the encoding of a constant, or as its type.
struct QuantizedSource {
  const Constant* codes = nullptr;
  const Blocks* blocks = nullptr;
  const Quantization* quantization = nullptr;
  int64_t block_size = 0;  // Along the depth.
  bool one_scale = false;

  int lowest() const { return static_cast<int>(lowest_of(codes->dtype())); }
};

std::optional<QuantizedSource> quantized_source_of(const Lowering& lowering, const WeightMatrices& b) {
  const TensorType& type = lowering.type(b.value);
  const Constant& constant = *lowering.constant(b.value);
  if (b.count > 1 || type.rank() < 2) return std::nullopt;
  const int depth_axis = type.rank() - (b.transposed ? 1 : 2);
  const int column_axis = type.rank() - (b.transposed ? 2 : 1);
  QuantizedSource source{
      .codes = &constant, .blocks = constant.blocks(), .quantization = type.quantization.get()};
  if (source.blocks != nullptr) {
    if (normalize_axis(source.blocks->axis, type.rank()) != depth_axis) return std::nullopt;
    source.codes = source.blocks->codes.get();
    source.block_size = source.blocks->block_size;
  } else if (source.quantization != nullptr && is_integer(type.dtype) && dtype_size(type.dtype) == 1) {
    const Quantization& given = *source.quantization;
    source.one_scale = given.scales.size() == 1;
    const bool by_blocks = !source.one_scale && given.block_size != 0;
    if (!source.one_scale &&
        normalize_axis(given.axis, type.rank()) != (by_blocks ? depth_axis : column_axis))
      return std::nullopt;
    source.block_size = by_blocks ? given.block_size : b.depth;
  } else {
    return std::nullopt;
  }
  // A lone block gets a size that the kernels do well.
  if (source.block_size >= b.depth) source.block_size = round_up(b.depth, kWordBits);
  return source;
}

// The scales or zero points, as a matrix with a row for each quantisation block.
WeightMatrices parameters_of(const WeightMatrices& b, const QuantizedSource& source) {
  return {.depth = divide_up(b.depth, source.block_size), .columns = b.columns, .transposed = b.transposed};
}

// The source's scales, and the narrowest type that holds them all exactly. Those made from 16-bit weights
// mostly fit 16 bits, though files store them in 32.
class Scales {
 public:
  Scales(const QuantizedSource& source, const GemmKernels& floats, Threads threads) : floats_(floats) {
    if (source.blocks == nullptr) {
      stored_ = source.quantization->scales.data();
      return;
    }
    const Constant& scales = *source.blocks->scales;
    stored_ = reader_.emplace(scales).stored();
    encoding_ = shortest_encoding(scales, floats, threads);
    narrows_ = encoding_ != scales.encoding();
  }

  ScaleType type() const {
    if (encoding_ == Encoding::kPlain) return ScaleType::kFloat32;
    return encoding_ == Encoding::kFloat16 ? ScaleType::kFloat16 : ScaleType::kBfloat16;
  }

  // Writes the `count` entries that lie `stride` apart from `first` on, and perhaps zeros to fill a vector.
  void copy(int64_t first, int64_t stride, int64_t count, uint8_t* row) const {
    const auto gather = [=, stored = stored_]<class Stored>(Stored, void* to) {
      for (int64_t n = 0; n < count; ++n) write_at(to, n, read_at<Stored>(stored, first + n * stride));
    };
    if (!narrows_) return encoding_ == Encoding::kPlain ? gather(uint32_t{}, row) : gather(uint16_t{}, row);
    float wide[kWidestCodePanel] = {};
    gather(uint32_t{}, wide);
    short_kernels(floats_, encoding_).narrow(wide, round_up(count, floats_.lanes), row);
  }

 private:
  const GemmKernels& floats_;
  std::optional<ConstantReader> reader_;
  const void* stored_ = nullptr;
  Encoding encoding_ = Encoding::kPlain;
  bool narrows_ = false;
};

// Some columns of a matrix of narrow integers, a byte each.
struct ByteColumns {
  ByteColumns(const ConstantReader& reader, const WeightMatrices& matrix, int64_t first, int64_t columns,
              uint8_t* room)
      : bytes(room), depth_stride(matrix.transposed ? 1 : columns), column_stride(matrix.column_stride()) {
    if (matrix.transposed) {
      reader.read(first * matrix.depth, columns * matrix.depth, room);
      return;
    }
    for (int64_t k = 0; k < matrix.depth; ++k)
      reader.read(k * matrix.columns + first, columns, room + k * columns);
  }

  uint8_t at(int64_t k, int64_t n) const { return bytes[k * depth_stride + n * column_stride]; }

  const uint8_t* bytes;
  int64_t depth_stride;
  int64_t column_stride;
};

class PanelPacker {
 public:
  PanelPacker(const QuantizedSource& source, const Scales& scales, const WeightMatrices& b,
              const QuantizedPanels& panels, const GemmKernels& floats)
      : floats_(floats),
        source_(source),
        scales_(scales),
        b_(b),
        parameters_(parameters_of(b, source)),
        panels_(panels),
        codes_(*source.codes) {
    if (source.blocks != nullptr && source.blocks->zero_points)
      zero_points_.emplace(*source.blocks->zero_points);
  }

  // `room` has a byte for each weight of a panel.
  void pack_panel(int64_t first, uint8_t* room) const {
    const QuantizedPanelFormat& format = panels_.format;
    const int64_t columns = std::min(panels_.panel, b_.columns - first);
    uint8_t* const panel = panels_.block_at(0, first);
    if (columns == panels_.panel && source_has_words()) {
      copy_words(codes_.stored() + first * b_.depth * format.bits / 8, panel, room);
    } else {
      std::memset(panel, 0, format.panel_bytes);
      assemble_words(ByteColumns(codes_, b_, first, columns, room), columns, panel);
    }
    pack_parameters(first, columns, panel, room);
  }

 private:
  // Whether a panel is its columns' words, transposed, as in MatMulNBits.
  bool source_has_words() const {
    const QuantizedPanelFormat& format = panels_.format;
    return b_.transposed && source_.codes->stored_bits() == format.bits && format.padded_depth == b_.depth &&
           format.block_size * format.bits % kWordBits == 0;
  }

  void copy_words(const std::byte* from, uint8_t* block, uint8_t* room) const {
    constexpr int64_t kLineBytes = 64;
    const QuantizedPanelFormat& format = panels_.format;
    const int64_t words = b_.depth * format.bits / kWordBits;
    const int64_t count = words * panels_.panel;
    const int64_t bytes = count * kWordBytes;
    // The transposition reads in an order that the processor doesn't foresee.
    for (int64_t at = 0; at < bytes; at += kLineBytes) __builtin_prefetch(from + at);
    floats_.pack_panel({.data = reinterpret_cast<const float*>(from),
                        .depth = words,
                        .columns = panels_.panel,
                        .depth_stride = 1,
                        .column_stride = words},
                       reinterpret_cast<float*>(room));
    if (source_.lowest() != 0) {
      const uint32_t signs = format.bits == 4 ? 0x88888888 : 0x80808080;
      for (int64_t i = 0; i < count; ++i) write_at(room, i, read_at<uint32_t>(room, i) ^ signs);
    }
    const int64_t code_bytes = format.block_bytes - format.header_bytes;
    for (int64_t at = 0; at < bytes; at += code_bytes, block += format.block_bytes)
      std::memcpy(block + format.header_bytes, room + at, std::min(code_bytes, bytes - at));
  }

  void assemble_words(ByteColumns codes, int64_t columns, uint8_t* block) const {
    const QuantizedPanelFormat format = panels_.format;
    const int lowest = source_.lowest();
    for (int64_t k = 0; k < b_.depth; block += format.block_bytes) {
      for (int64_t bit = 0, end = std::min(k + format.block_size, b_.depth); k < end;
           ++k, bit += format.bits) {
        uint8_t* const row = block + format.header_bytes + bit / kWordBits * panels_.panel * kWordBytes;
        for (int64_t n = 0; n < columns; ++n) {
          const uint32_t code = static_cast<uint8_t>(codes.at(k, n) - lowest);
          write_at(row, n, read_at<uint32_t>(row, n) | code << bit % kWordBits);
        }
      }
    }
  }

  void pack_parameters(int64_t first, int64_t columns, uint8_t* header, uint8_t* room) const {
    const QuantizedPanelFormat format = panels_.format;
    const int lowest = source_.lowest();
    const int64_t depth_stride = parameters_.depth_stride();
    const int64_t column_stride = source_.one_scale ? 0 : parameters_.column_stride();
    std::optional<ByteColumns> zero_points;
    if (zero_points_) zero_points.emplace(*zero_points_, parameters_, first, columns, room);
    for (int64_t block = 0; block < parameters_.depth; ++block, header += format.block_bytes) {
      const int64_t entry = block * depth_stride + first * column_stride;
      scales_.copy(entry, column_stride, columns, header);
      for (int64_t n = 0; format.has_zero_points && n < columns; ++n) {
        const int given = zero_points ? zero_points->at(block, n)
                                      : source_.quantization->zero_points[entry + n * column_stride];
        header[format.header_bytes - panels_.panel + n] = static_cast<uint8_t>(given - lowest);
      }
    }
  }

  const GemmKernels& floats_;  // Its packer moves words, whatever their bits.
  const QuantizedSource& source_;
  const Scales& scales_;
  const WeightMatrices& b_;
  WeightMatrices parameters_;
  const QuantizedPanels& panels_;
  ConstantReader codes_;
  std::optional<ConstantReader> zero_points_;
};

// None if a zero point lies too far outside the codes' range for a byte.
std::optional<QuantizedPanelFormat> format_of(const QuantizedSource& source, ScaleType scale_type,
                                              int64_t depth, int64_t panel) {
  const int32_t common = source.blocks == nullptr ? 0 : source.blocks->zero_point;
  const auto [least, most] = std::ranges::minmax(source.blocks == nullptr ? source.quantization->zero_points
                                                                          : std::span(&common, 1));
  if (least < source.lowest() || most > source.lowest() + UINT8_MAX) return std::nullopt;
  QuantizedPanelFormat format{
      .depth = depth,
      .block_size = source.block_size,
      .padded_depth = round_up(depth, std::gcd(source.block_size, kLongestRun)),
      .bits = dtype_bits(source.codes->dtype()) <= 4 ? 4 : 8,
      .scale_type = scale_type,
      .has_zero_points = least != most || (source.blocks != nullptr && source.blocks->zero_points != nullptr),
      .zero_point = static_cast<uint8_t>(least - source.lowest())};
  const int64_t scale_bytes = scale_type == ScaleType::kFloat32 ? sizeof(float) : sizeof(uint16_t);
  format.header_bytes = panel * (scale_bytes + (format.has_zero_points ? 1 : 0));
  const auto bytes_of_block = [&](int64_t size) {
    return size == 0 ? 0
                     : format.header_bytes + divide_up(size * format.bits, kWordBits) * panel * kWordBytes;
  };
  format.block_bytes = bytes_of_block(format.block_size);
  format.panel_bytes = format.padded_depth / format.block_size * format.block_bytes +
                       bytes_of_block(format.padded_depth % format.block_size);
  return format;
}

void release_source(const QuantizedSource& source, const WeightMatrices& b, const QuantizedPanels& panels) {
  const int lowest = source.lowest();
  release_weights(*source.codes, [=](int64_t index) -> uint32_t {
    const WeightMatrices::Place place = b.place_of(index);
    return panels.code(place.k, place.n) + lowest;
  });
  if (source.blocks == nullptr) return;
  const WeightMatrices parameters = parameters_of(b, source);
  const bool is_narrow = source.blocks->scales->encoding() != Encoding::kPlain;
  release_weights(*source.blocks->scales, [=](int64_t index) -> uint32_t {
    const WeightMatrices::Place place = parameters.place_of(index);
    return is_narrow ? read_at<uint16_t>(panels.block_at(place.k, place.n), place.n % panels.panel)
                     : std::bit_cast<uint32_t>(panels.scale(place.k, place.n));
  });
  if (!source.blocks->zero_points) return;
  release_weights(*source.blocks->zero_points, [=](int64_t index) -> uint32_t {
    const WeightMatrices::Place place = parameters.place_of(index);
    return panels.zero_point(place.k, place.n) + lowest;
  });
}

// Without memory if the weights have no format.
QuantizedPanels pack_panels(const QuantizedSource& source, const WeightMatrices& b, Isa isa,
                            Threads threads) {
  const int64_t panel = weight_only_kernels(isa).panel;
  const Scales scales(source, gemm_kernels(isa), threads);
  const std::optional<QuantizedPanelFormat> format = format_of(source, scales.type(), b.depth, panel);
  if (!format) return {};
  const int64_t count = divide_up(b.columns, panel);
  QuantizedPanels panels{.format = *format,
                         .panel = panel,
                         .memory = allocate_weights(checked_mul(count, format->panel_bytes), threads)};
  const PanelPacker packer(source, scales, b, panels, gemm_kernels(isa));
  std::vector<uint8_t> room(threads.count() * panel * b.depth);
  threads.for_each(count, [&](int64_t index, int worker) {
    packer.pack_panel(index * panel, &room[worker * panel * b.depth]);
  });
  release_source(source, b, panels);
  return panels;
}

// The code at `index` of a block, from a column's first word.
uint32_t code_in(const uint8_t* words, int64_t index, int bits, int64_t panel) {
  const int64_t bit = index * bits;
  return read_at<uint32_t>(words, bit / kWordBits * panel) >> bit % kWordBits & ((1U << bits) - 1);
}

}  // namespace

uint32_t QuantizedPanels::code(int64_t k, int64_t n) const {
  return code_in(block_at(k / format.block_size, n) + format.header_bytes + n % panel * kWordBytes,
                 k % format.block_size, format.bits, panel);
}

uint32_t QuantizedPanels::zero_point(int64_t block, int64_t n) const {
  return format.has_zero_points ? block_at(block, n)[format.header_bytes - panel + n % panel]
                                : format.zero_point;
}

float QuantizedPanels::scale(int64_t block, int64_t n) const {
  if (format.scale_type == ScaleType::kFloat32) return read_at<float>(block_at(block, n), n % panel);
  float real = 0;
  convert(format.scale_type == ScaleType::kFloat16 ? DType::kFloat16 : DType::kBfloat16,
          block_at(block, n) + n % panel * sizeof(uint16_t), DType::kFloat32, &real, 1);
  return real;
}

void QuantizedPanels::read_column(int64_t n, float* to) const {
  for (int64_t block = 0, k = 0; k < format.depth; ++block) {
    const uint8_t* words = block_at(block, n) + format.header_bytes + n % panel * kWordBytes;
    const auto zero = static_cast<float>(zero_point(block, n));
    const float step = scale(block, n);
    for (int64_t index = 0; index < format.block_size && k < format.depth; ++index, ++k)
      to[k] = (static_cast<float>(code_in(words, index, format.bits, panel)) - zero) * step;
  }
}

std::shared_ptr<const QuantizedPanels> quantized_panels(Lowering& lowering, const Target& target,
                                                        const WeightMatrices& b) {
  const std::optional<QuantizedSource> source = quantized_source_of(lowering, b);
  if (!source) return nullptr;
  const std::string tag = "quantised panels " + b.tag() + quantization_tag(lowering.type(b.value));
  const auto panels = lowering.packed<QuantizedPanels>({b.value}, tag, [&] {
    const Threads threads = packing_threads(b.depth * b.columns, Threads(target.threads));
    return std::make_shared<QuantizedPanels>(pack_panels(*source, b, target.isa, threads));
  });
  return panels->memory ? panels : nullptr;
}

}  // namespace marquet::cpu
