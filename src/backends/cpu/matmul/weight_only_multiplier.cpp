// Float products whose weights stay quantised, from the file to the kernel.

#include <algorithm>
#include <bit>
#include <cstring>
#include <optional>
#include <vector>

#include "backends/cpu/common/weights.hpp"
#include "backends/cpu/matmul/multiplier.hpp"
#include "backends/cpu/microkernels/weight_only.hpp"
#include "ops/op.hpp"

namespace marquet::cpu {
namespace {

// Up to here, a row does better to read the codes than to wait for them to be expanded.
constexpr int64_t kMostVectorRows = 2;

// Quantised weights, whichever way the graph gives them: as the encoding of a constant, or as its type.
struct QuantizedSource {
  const Constant* codes = nullptr;
  const Blocks* blocks = nullptr;
  const Quantization* quantization = nullptr;
  int64_t block_size = 0;  // Along the depth.
  bool one_scale = false;
};

std::optional<QuantizedSource> source_of(const Lowering& lowering, const WeightMatrices& b) {
  const TensorType& type = lowering.type(b.value);
  const Constant& constant = *lowering.constant(b.value);
  if (b.count > 1 || type.rank() < 2) return std::nullopt;
  const int depth_axis = type.rank() - (b.transposed ? 1 : 2);
  const int column_axis = type.rank() - (b.transposed ? 2 : 1);
  const int64_t whole = round_up(b.depth, 2);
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
    source.block_size = by_blocks ? given.block_size : whole;
  } else {
    return std::nullopt;
  }
  if (source.block_size >= b.depth) source.block_size = whole;
  return source.block_size % 2 == 0 ? std::optional(source) : std::nullopt;
}

// All the panels of a matrix, and where each number lies in them.
struct QuantizedPanels {
  QuantizedPanelFormat format{};
  int64_t panel = 0;
  std::shared_ptr<void> memory;

  int64_t scale_bytes() const { return format.float16_scales ? sizeof(uint16_t) : sizeof(float); }
  int64_t header_bytes() const { return panel * (scale_bytes() + (format.has_zero_points ? 1 : 0)); }
  int64_t code_bytes(int64_t rows) const { return panel * (format.nibbles ? rows / 2 : rows); }
  int64_t panel_bytes() const {
    return divide_up(format.depth, format.block_size) * header_bytes() +
           code_bytes(round_up(format.depth, 2));
  }

  // The start of a quantisation block, in the panel that has column `n`.
  uint8_t* block_at(int64_t block, int64_t n) const {
    return static_cast<uint8_t*>(memory.get()) + n / panel * panel_bytes() +
           block * (header_bytes() + code_bytes(format.block_size));
  }
  uint8_t* scale_at(int64_t block, int64_t n) const { return block_at(block, n) + n % panel * scale_bytes(); }
  uint8_t* zero_point_at(int64_t block, int64_t n) const {
    return block_at(block, n) + panel * scale_bytes() + n % panel;
  }
  uint8_t code(int64_t k, int64_t n) const {
    const uint8_t both =
        block_at(k / format.block_size, n)[header_bytes() + code_bytes(k % format.block_size) + n % panel];
    return format.nibbles ? both >> 4 * (k % 2) & 15 : both;
  }
};

// The scales or zero points, as a matrix with a row for each quantisation block.
WeightMatrices parameters_of(const WeightMatrices& b, const QuantizedSource& source) {
  return {.depth = divide_up(b.depth, source.block_size), .columns = b.columns, .transposed = b.transposed};
}

// Packs one column after another. Codes and zero points are made unsigned by taking the lowest one off.
class Packer {
 public:
  Packer(const QuantizedSource& source, const WeightMatrices& b, const QuantizedPanels& panels)
      : source_(source),
        b_(b),
        parameters_(parameters_of(b, source)),
        panels_(panels),
        lowest_(static_cast<int>(lowest_of(source.codes->dtype()))),
        codes_(*source.codes) {
    if (source.blocks == nullptr) return;
    scales_.emplace(*source.blocks->scales);
    if (source.blocks->zero_points) zero_points_.emplace(*source.blocks->zero_points);
  }

  // `room` has a byte for each weight of a panel.
  void pack_panel(int64_t first, uint8_t* room) const {
    const int64_t columns = std::min(panels_.panel, b_.columns - first);
    std::memset(panels_.block_at(0, first), 0, panels_.panel_bytes());
    const uint8_t* file_bytes =
        paired_in_file() ? reinterpret_cast<const uint8_t*>(codes_.stored()) : nullptr;
    if (file_bytes == nullptr) read_codes(first, columns, room);
    for (int64_t block = 0; block < parameters_.depth; ++block) {
      const int64_t k = block * panels_.format.block_size;
      const int64_t rows = std::min(panels_.format.block_size, b_.depth - k);
      uint8_t* const start = panels_.block_at(block, first);
      for (int64_t n = 0; n < columns; ++n) {
        pack_parameters(block, first + n, start + n * panels_.scale_bytes(),
                        start + panels_.panel * panels_.scale_bytes() + n);
        uint8_t* const to = start + panels_.header_bytes() + n;
        if (file_bytes != nullptr) {
          pack_pairs(file_bytes + ((first + n) * b_.depth + k) / 2, rows / 2, to);
        } else {
          const int64_t step = b_.transposed ? 1 : columns;
          pack_codes(room + k * step + n * b_.column_stride(), step, rows, to);
        }
      }
    }
  }

 private:
  // Whether each byte of the source has the two rows that a byte of a panel has, as in MatMulNBits.
  bool paired_in_file() const {
    return source_.codes->stored_bits() == 4 && b_.transposed && b_.depth % 2 == 0;
  }

  void read_codes(int64_t first, int64_t columns, uint8_t* room) const {
    if (b_.transposed) return codes_.read(first * b_.depth, columns * b_.depth, room);
    for (int64_t k = 0; k < b_.depth; ++k) codes_.read(k * b_.columns + first, columns, room + k * columns);
  }

  void pack_pairs(const uint8_t* from, int64_t count, uint8_t* to) const {
    const uint8_t signs = lowest_ < 0 ? 0x88 : 0;
    for (const int64_t stride = panels_.panel; count > 0; --count, to += stride) *to = *from++ ^ signs;
  }

  void pack_codes(const uint8_t* from, int64_t step, int64_t rows, uint8_t* to) const {
    const int halved = panels_.format.nibbles ? 1 : 0;
    const int64_t stride = panels_.panel;
    const int lowest = lowest_;
    for (int64_t k = 0; k < rows; ++k)
      to[(k >> halved) * stride] |= static_cast<uint8_t>((from[k * step] - lowest) << 4 * (k & halved));
  }

  void pack_parameters(int64_t block, int64_t n, uint8_t* scale, uint8_t* zero_point) const {
    const int64_t entry =
        source_.one_scale ? 0 : block * parameters_.depth_stride() + n * parameters_.column_stride();
    float real = 0;
    if (!scales_) {
      std::memcpy(scale, &source_.quantization->scales[entry], sizeof(float));
    } else if (panels_.format.float16_scales) {
      std::memcpy(scale, scales_->stored() + entry * sizeof(uint16_t), sizeof(uint16_t));
    } else {
      scales_->read(entry, 1, &real);
      std::memcpy(scale, &real, sizeof(float));
    }
    if (!panels_.format.has_zero_points) return;
    uint8_t stored = 0;
    if (zero_points_) zero_points_->read(entry, 1, &stored);
    *zero_point =
        static_cast<uint8_t>((zero_points_ ? stored : source_.quantization->zero_points[entry]) - lowest_);
  }

  const QuantizedSource& source_;
  const WeightMatrices& b_;
  WeightMatrices parameters_;
  const QuantizedPanels& panels_;
  int lowest_;
  ConstantReader codes_;
  std::optional<ConstantReader> scales_;
  std::optional<ConstantReader> zero_points_;
};

// None if the zero points differ, and one doesn't fit the codes' range.
std::optional<QuantizedPanelFormat> format_of(const QuantizedSource& source, int64_t depth) {
  const DType dtype = source.codes->dtype();
  const auto lowest = static_cast<int64_t>(lowest_of(dtype));
  QuantizedPanelFormat format{};
  format.depth = depth;
  format.block_size = source.block_size;
  format.nibbles = dtype_bits(dtype) <= 4;
  if (source.blocks != nullptr) {
    format.float16_scales = source.blocks->scales->encoding() == Encoding::kFloat16;
    format.has_zero_points = source.blocks->zero_points != nullptr;
    format.zero_point = static_cast<float>(source.blocks->zero_point - lowest);
    return format;
  }
  const auto [least, most] = std::ranges::minmax(source.quantization->zero_points);
  format.has_zero_points = least != most;
  format.zero_point = static_cast<float>(least - lowest);
  const bool fits = least >= lowest && most <= static_cast<int64_t>(highest_of(dtype));
  return fits || !format.has_zero_points ? std::optional(format) : std::nullopt;
}

void release_source(const QuantizedSource& source, const WeightMatrices& b, const QuantizedPanels& panels) {
  const auto lowest = static_cast<int>(lowest_of(source.codes->dtype()));
  release_weights(*source.codes, [=](int64_t index) -> uint32_t {
    const WeightMatrices::Place place = b.place_of(index);
    return panels.code(place.k, place.n) + lowest;
  });
  if (source.blocks == nullptr) return;
  const WeightMatrices parameters = parameters_of(b, source);
  const int widening = source.blocks->scales->encoding() == Encoding::kBfloat16 ? 16 : 0;
  release_weights(*source.blocks->scales, [=](int64_t index) -> uint32_t {
    const WeightMatrices::Place place = parameters.place_of(index);
    uint32_t stored = 0;
    std::memcpy(&stored, panels.scale_at(place.k, place.n), panels.scale_bytes());
    return stored >> widening;
  });
  if (!source.blocks->zero_points) return;
  release_weights(*source.blocks->zero_points, [=](int64_t index) -> uint32_t {
    const WeightMatrices::Place place = parameters.place_of(index);
    return *panels.zero_point_at(place.k, place.n) + lowest;
  });
}

// Without memory if the weights have no format.
QuantizedPanels pack_quantized(const QuantizedSource& source, const WeightMatrices& b, int64_t panel,
                               Threads threads) {
  const std::optional<QuantizedPanelFormat> format = format_of(source, b.depth);
  if (!format) return {};
  QuantizedPanels panels{.format = *format, .panel = panel, .memory = nullptr};
  const int64_t count = divide_up(b.columns, panel);
  panels.memory = allocate_weights(checked_mul(count, panels.panel_bytes()));
  {
    const Packer packer(source, b, panels);
    std::vector<uint8_t> room(threads.count() * panel * b.depth);
    threads.for_each(count, [&](int64_t index, int worker) {
      packer.pack_panel(index * panel, &room[worker * panel * b.depth]);
    });
  }
  release_source(source, b, panels);
  return panels;
}

// A few rows multiply the codes in registers. More share panels that are expanded into the cache.
class WeightOnlyMultiplier final : public Multiplier {
 public:
  WeightOnlyMultiplier(Isa isa, const std::shared_ptr<const QuantizedPanels>& panels)
      : Multiplier({.name = "matmul_weight_only",
                    .isa = gemm_kernels(isa).isa,
                    .lanes = gemm_kernels(isa).lanes,
                    .panel = gemm_kernels(isa).panel,
                    .expands_b = true,
                    .overwrites_residual = true},
                   {panels, panels->memory.get()}),
        floats_(gemm_kernels(isa)),
        kernels_(weight_only_kernels(isa)),
        format_(panels->format),
        panel_bytes_(panels->panel_bytes()),
        // As many as stay in the cache while the rows go by.
        expanded_columns_(
            floats_.panel *
            std::max<int64_t>(cache_sizes().l2 / 4 / (format_.depth * floats_.panel * sizeof(float)), 1)) {}

  int64_t packed_bytes(int64_t, int64_t columns) const override {
    return divide_up(columns, floats_.panel) * panel_bytes_;
  }

  int64_t scratch_bytes(Extent block, int64_t depth) const override {
    if (block.rows <= kMostVectorRows) return 0;
    return std::min(expanded_columns_, round_up(block.columns, floats_.panel)) * depth * sizeof(float);
  }

  void multiply(const MatMulBlock& block) const override {
    block.rows <= kMostVectorRows ? multiply_codes(block) : multiply_expanded(block);
  }

 private:
  // Calls `body(panel, first column, columns)` for the panels of a range of the block's columns.
  template <class Body>
  void for_each_panel(const MatMulBlock& block, int64_t begin, int64_t end, Body body) const {
    const uint8_t* panel = block.b.data + (block.first_column + begin) / floats_.panel * panel_bytes_;
    for (int64_t n = begin; n < end; n += floats_.panel, panel += panel_bytes_)
      body(panel, n, std::min<int64_t>(floats_.panel, end - n));
  }

  void multiply_codes(const MatMulBlock& block) const {
    Epilogue rest = block.epilogue;
    for_each_panel(block, 0, block.columns, [&](const uint8_t* panel, int64_t n, int64_t columns) {
      for (int64_t row = 0; row < block.rows; ++row) {
        kernels_.multiply_row(format_, panel, columns, block.a.rows<const float>().from(row, 0).data,
                              rest.residual.from(row, n).data, block.float_c().from(row, n).data);
      }
    });
    rest.residual = {};
    floats_.finish(block.float_c(), block.rows, block.columns, rest);
  }

  void multiply_expanded(const MatMulBlock& block) const {
    auto* const expanded = reinterpret_cast<float*>(block.scratch);
    for (int64_t first = 0; first < block.columns; first += expanded_columns_) {
      const int64_t end = std::min(first + expanded_columns_, block.columns);
      for_each_panel(block, first, end, [&](const uint8_t* panel, int64_t n, int64_t columns) {
        kernels_.expand_panel(format_, panel, columns, expanded + (n - first) * block.depth);
      });
      multiply_rows(floats_, {.a = block.a.rows<const float>(),
                              .rows = block.rows,
                              .b = {expanded, block.depth, end - first},
                              .c = block.float_c().from(0, first),
                              .epilogue = block.epilogue.from(0, first)});
    }
  }

  const GemmKernels& floats_;
  const WeightOnlyKernels& kernels_;
  QuantizedPanelFormat format_;
  int64_t panel_bytes_;
  int64_t expanded_columns_;
};

}  // namespace

MultiplierPtr weight_only_multiplier(Lowering& lowering, const Target& target, const WeightMatrices& b) {
  const std::optional<QuantizedSource> source = source_of(lowering, b);
  if (!source) return nullptr;
  const std::string tag = "weight-only " + b.tag() + quantization_tag(lowering.type(b.value));
  const auto panels = lowering.packed<QuantizedPanels>({b.value}, tag, [&] {
    const Threads threads = packing_threads(b.depth * b.columns, Threads(target.threads));
    return std::make_shared<QuantizedPanels>(
        pack_quantized(*source, b, gemm_kernels(target.isa).panel, threads));
  });
  return panels->memory ? std::make_shared<WeightOnlyMultiplier>(target.isa, panels) : nullptr;
}

}  // namespace marquet::cpu
