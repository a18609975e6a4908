// Weights of 4 and 8 bits that stay so on the device, in products with floats and in tables of embeddings.

#include <climits>
#include <cstring>

#include "tiling.hpp"
#include "window.hpp"

namespace opencl {
namespace {

constexpr int kWordBits = 32;

bool is_nibbles(Value value) {
  return value->dtype == MARQUET_ELEMENT_INT4 || value->dtype == MARQUET_ELEMENT_UINT4;
}

template <class T>
size_t hash_of(const T* entries, int64_t count) {
  return std::hash<std::string_view>()({reinterpret_cast<const char*>(entries), count * sizeof(T)});
}

class CodePacker {
 public:
  CodePacker(Value weights, int depth_axis)
      : weights_(weights),
        depth_axis_(depth_axis),
        depth_(weights->shape[depth_axis]),
        columns_(weights->shape[1 - depth_axis]),
        codes_(codes_of(weights, depth_axis)),
        sign_bit_(weights->dtype == MARQUET_ELEMENT_INT4 || weights->dtype == kInt8
                      ? 1U << (codes_.code_bits - 1)
                      : 0) {}

  int64_t words() const {
    return codes_.blocks_at + divide_up(columns_, PANEL_COLUMNS) * codes_.blocks * BLOCK_WORDS;
  }

  // The words must be zero.
  void write(uint32_t* words) const {
    const int terms = kWordBits / codes_.code_bits;
    for (int64_t column = 0; column < columns_; ++column) {
      const int64_t panel = column / PANEL_COLUMNS;
      const int64_t in_panel = column % PANEL_COLUMNS;
      uint32_t* word = words + panel * codes_.panel_words + in_panel;
      for (int64_t k = 0; k < depth_; k += terms, word += PANEL_COLUMNS)
        *word = word_at(index_of(column, k, depth_), static_cast<int>(std::min<int64_t>(terms, depth_ - k)));

      const marquet_quantization& scaling = *weights_->quantization;
      uint32_t* block = words + codes_.blocks_at + panel * codes_.blocks * BLOCK_WORDS;
      for (int64_t i = 0; i < codes_.blocks; ++i, block += BLOCK_WORDS) {
        const int64_t entry = scaling.count == 1 ? 0 : index_of(column, i, codes_.blocks);
        std::memcpy(block + in_panel, scaling.scales + entry, sizeof(float));
        reinterpret_cast<uint8_t*>(block + PANEL_COLUMNS)[in_panel] = scaling.zero_points[entry] + sign_bit_;
      }
    }
  }

 private:
  // In a row-major matrix that has `depth` entries for each column.
  int64_t index_of(int64_t column, int64_t k, int64_t depth) const {
    return depth_axis_ == 1 ? column * depth + k : k * columns_ + column;
  }

  // Of `count` terms of one column, from this element on.
  uint32_t word_at(int64_t index, int count) const {
    const auto* bytes = static_cast<const uint8_t*>(weights_->constant);
    const int bits = codes_.code_bits;
    const uint32_t mask = (1U << bits) - 1;
    const int64_t stored_bits =
        MARQUET_HAS(static_cast<const marquet_value*>(weights_), constant_bits) ? weights_->constant_bits : 8;
    const int64_t step = (depth_axis_ == 1 ? 1 : columns_) * stored_bits;
    int64_t bit = index * stored_bits;
    uint32_t word = 0;
    // MatMulNBits stores whole words.
    if (step == bits && bit % 8 == 0 && count * bits == kWordBits) {
      std::memcpy(&word, bytes + bit / 8, sizeof word);
      return word ^ (UINT32_MAX / mask * sign_bit_);
    }
    for (int i = 0; i < count; ++i, bit += step)
      word |= ((bytes[bit / 8] >> bit % 8 & mask) ^ sign_bit_) << (i * bits);
    return word;
  }

  Value weights_;
  int depth_axis_;
  int64_t depth_;
  int64_t columns_;
  Codes codes_;
  uint32_t sign_bit_;  // Adding it makes a code unsigned.
};

bool gathers_codes(Node node) {
  return node.is("Gather") && node->inputs[0]->quantization != nullptr &&
         node->outputs[0]->quantization == nullptr;
}

void check_code_gather(Node node) {
  codes_of(node->inputs[0], 1);
  need(node.axis() == 0 && node.integer("batch_dims") == 0,
       "only whole rows can be gathered from a quantised table");
  need(node->inputs[1]->dtype == kInt32 || node->inputs[1]->dtype == kInt64,
       "indices must be int32 or int64");
}

// A table that is tied to a product's weights shares their packing.
void lower_code_gather(Step& step) {
  const Node node = step.nodes[0];
  const Value table = node->inputs[0];
  step.values[kC] = node->inputs[1];
  CodeGather parameters{.nest = {},
                        .codes = codes_of(table, 1),
                        .rows = static_cast<int>(table->shape[0]),
                        .index_dtype = node->inputs[1]->dtype,
                        .output_dtype = step.values[kY]->dtype};
  std::unique_ptr<Launch> launch = step.target.launch("code_gather");
  launch->packed_weights = pack_codes(step, table, 1);
  launch->complaint = index_complaint(node, table->shape[0]);
  launch->on_bind = [parameters, shapes = step.shapes()](Launch& bound, const Strides& given) mutable {
    const size_t rank = shapes[kY].size();
    std::array<Sizes, kSlots> strides;
    strides[kA].resize(rank);
    strides[kA].back() = 1;
    strides[kC] = broadcast(shapes[kC], given[kC], rank - 1);
    strides[kC].push_back(0);
    strides[kY] = broadcast(shapes[kY], given[kY], rank);
    parameters.nest = make_nest(shapes[kY], strides);
    bound.configure(parameters, parameters.nest.count);
  };
  step.add(message("gather_q{}", parameters.codes.code_bits), std::move(launch));
}

}  // namespace

Codes codes_of(Value weights, int depth_axis) {
  need(weights->constant != nullptr && weights->rank == 2 && count_of(weights.shape()) > 0,
       "quantised weights that meet floats must be a constant matrix");
  need(is_nibbles(weights) || weights->dtype == kInt8 || weights->dtype == kUint8,
       "quantised weights must have 4 or 8 bits");
  const marquet_quantization& scaling = *weights->quantization;
  const int bits = is_nibbles(weights) ? 4 : 8;
  const int terms = kWordBits / bits;
  const int64_t depth = weights->shape[depth_axis];
  const bool has_blocks = scaling.count > 1 && scaling.block_size > 0;
  need(scaling.count == 1 || has_blocks == (scaling.axis == depth_axis),
       "the weights' scales must be per column, or in blocks along the depth");
  const int64_t block = has_blocks ? std::min(scaling.block_size, depth) : depth;
  need(block == depth || block % terms == 0, "the weights' block size must be a multiple of {}", terms);
  const int64_t panels = divide_up(weights->shape[1 - depth_axis], PANEL_COLUMNS);
  const int64_t panel_words = divide_up(depth, terms) * PANEL_COLUMNS;
  const int64_t blocks = divide_up(depth, block);
  need(panels * (panel_words + blocks * BLOCK_WORDS) <= INT_MAX / 2 && depth * bits <= INT_MAX,
       "the packed weights are too large for the device");
  return {.code_bits = bits,
          .panel_words = static_cast<int>(panel_words),
          .block = divisor_of(block),
          .blocks = static_cast<int>(blocks),
          .blocks_at = static_cast<int>(panels * panel_words)};
}

Place pack_codes(const Step& step, Value weights, int depth_axis) {
  const CodePacker packer(weights, depth_axis);
  const int64_t bytes = packer.words() * int64_t{sizeof(uint32_t)};
  need(bytes <= step.target.device.traits().largest_buffer,
       "the packed weights are too large for the device");
  // Two values may share their codes and differ in their scales.
  const marquet_quantization& scaling = *weights->quantization;
  const std::string tag =
      message("codes {} {} {} {}", depth_axis, scaling.block_size, hash_of(scaling.scales, scaling.count),
              hash_of(scaling.zero_points, scaling.count));
  return place_of(step.lowering.packed_bytes({.constants = {weights}, .tag = tag}, bytes, [&](void* words) {
    packer.write(static_cast<uint32_t*>(words));
  }));
}

constexpr Family kCodeGather{gathers_codes, check_code_gather, lower_code_gather};

}  // namespace opencl
