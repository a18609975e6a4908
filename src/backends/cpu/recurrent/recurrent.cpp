#include "backends/cpu/recurrent/recurrent.hpp"

#include <algorithm>
#include <numeric>

#include "backends/cpu/common/operands.hpp"
#include "backends/cpu/matmul/gemm.hpp"
#include "backends/cpu/recurrent/gate_product.hpp"
#include "base/os/float_mode.hpp"
#include "graph/convert.hpp"

namespace marquet::cpu {
namespace {

using Part = RecurrentLayer::Part;
using LayerPtr = std::shared_ptr<const RecurrentLayer>;

constexpr int64_t kLineFloats = 16;
// Of a task. More would be no faster, and their gates would leave the cache.
constexpr int64_t kMostItems = 16 * kTileRows;

// How the work and the scratch are divided. A task is some items in one direction.
struct Division {
  Recurrent shape;
  int64_t width = 0;  // Of all the gates.
  int64_t groups = 1;
  int64_t items = 1;           // The most in a task.
  int64_t rows = 1;            // The most inputs that are multiplied at once.
  int workers = 1;             // Either this or `team` is 1.
  int team = 1;                // The threads that share each product.
  int64_t rounded_floats = 0;  // The room for a task's states in int8.

  int64_t list_floats() const { return round_up(4 * shape.batch, kLineFloats); }
  int64_t state_floats(int64_t size) const { return round_up(items * size, kLineFloats); }
  int64_t worker_floats(int64_t output_size) const {
    return rounded_floats + state_floats(output_size) + 2 * state_floats(shape.hidden) +
           round_up(width, kLineFloats) + round_up(checked_mul(rows, width), kLineFloats);
  }
};

class Task {
 public:
  Task(const RecurrentLayer& layer, const Division& division, const Frame& frame, int direction,
       const float* packed, float* scratch)
      : layer_(layer),
        division_(division),
        shape_(division.shape),
        frame_(frame),
        gemm_(gemm_kernels(layer.target.isa)),
        cells_(cells_kernels(layer.target.isa)),
        direction_(direction),
        weights_(layer.directions[direction]),
        cell_(weights_.cell),
        packed_(packed),
        rounded_(reinterpret_cast<uint8_t*>(scratch)),
        hidden_{scratch + division.rounded_floats, layer.output_size},
        state_{hidden_.data + division.state_floats(layer.output_size), shape_.hidden},
        spare_{state_.data + division.state_floats(shape_.hidden), shape_.hidden},
        bias_(spare_.data + division.state_floats(shape_.hidden)),
        gates_{bias_ + round_up(division.width, kLineFloats), division.width} {
    for (int gate = 0; gate < Cell::kGates; ++gate) {
      cell_.peepholes[gate] = weights_.peepholes[gate].in(frame);
      cell_.scales[gate] = weights_.scales[gate].in(frame);
      cell_.shifts[gate] = weights_.shifts[gate].in(frame);
    }
    std::fill_n(bias_, division.width, 0.0F);
    for (const Part& part : weights_.biases) {
      gemm_.finish({bias_ + part.first, 0}, 1, part.columns, adding(part.in(frame)));
    }
  }

  // The items come longest first.
  void run(std::span<const int64_t> items, std::span<const int64_t> lengths) {
    items_ = items;
    lengths_ = lengths;
    start();
    int64_t active = std::ssize(items);
    const auto count_active = [&](int64_t turn, int64_t count) {
      while (count > 0 && lengths[items[count - 1]] <= turn) --count;
      return count;
    };
    for (int64_t turn = 0; turn < lengths[items[0]];) {
      const float* inputs[kMaxBlockRows];
      int64_t rows = 0;
      int64_t end = turn;
      for (int64_t count = count_active(end, active); count > 0 && rows + count <= division_.rows;
           count = count_active(++end, count)) {
        for (const int64_t item : items.first(count))
          inputs[rows++] = frame_.input<float>(0) + shape_.x_row(time_of(item, end), item) * shape_.input;
      }
      for (const Part& part : weights_.input)
        multiply(inputs, rows, part, gates_.from(0, part.first), adding(bias_ + part.first));
      for (int64_t row = 0; turn < end; ++turn, row += active) {
        active = count_active(turn, active);
        step(turn, active, gates_.from(row, 0));
      }
    }
    finish();
  }

 private:
  static Epilogue adding(const float* bias, Rows<const float> residual = {}) {
    return {.bias = bias, .residual = residual, .activation = {}, .late_residual = {}};
  }

  int64_t time_of(int64_t item, int64_t turn) const {
    return shape_.runs_backwards(direction_) ? lengths_[item] - 1 - turn : turn;
  }
  float* y_of(int64_t time, int64_t item) const {
    return frame_.output<float>() + shape_.y_row(time, direction_, item) * hidden_.stride;
  }

  void start() const {
    for (int64_t i = 0; i < std::ssize(items_); ++i) {
      const int64_t item = items_[i];
      for (const auto& [first, rows] :
           {std::pair(&layer_.first_hidden, hidden_), std::pair(&layer_.first_cell, state_)}) {
        const float* given = first->in(frame_);
        if (given == nullptr || lengths_[item] == 0) {
          std::fill_n(rows.from(i, 0).data, rows.stride, 0.0F);
        } else {
          std::copy_n(given + shape_.state_row(direction_, item) * rows.stride, rows.stride,
                      rows.from(i, 0).data);
        }
      }
      for (int64_t time = lengths_[item]; time < shape_.steps; ++time)
        std::fill_n(y_of(time, item), hidden_.stride, 0.0F);
    }
  }

  void finish() const {
    for (int output = 1; output < frame_.output_count; ++output) {
      const Rows<float> rows = output == 1 ? hidden_ : state_;
      for (int64_t i = 0; i < std::ssize(items_); ++i) {
        std::copy_n(rows.from(i, 0).data, rows.stride,
                    frame_.output<float>(output) + shape_.state_row(direction_, items_[i]) * rows.stride);
      }
    }
  }

  // Calls `body(b, first)` for each thread's columns of a matrix.
  template <class Body>
  void share(const Part& part, int64_t rows, Body body) const {
    const PackedMatrix b{.data = part.floats.is_constant() ? part.in(frame_) : packed_ + part.packed_at,
                         .depth = part.depth,
                         .columns = part.columns};
    if (division_.team == 1) return body(b, 0);
    const int threads =
        threads_worth(product_operations(rows, b.depth, divide_up(b.columns, gemm_.lanes)), division_.team);
    const int64_t each = round_up(divide_up(b.columns, threads), gemm_.panel);
    Threads(threads).for_each(divide_up(b.columns, each), [&](int64_t task, int) {
      body(b.slice(task * each, std::min(each, b.columns - task * each)), task * each);
    });
  }

  void multiply(const float* const* a, int64_t rows, const Part& part, Rows<float> c,
                const Epilogue& epilogue) const {
    if (part.integers) {
      for (int64_t i = 0; i < rows; ++i) {
        std::copy_n(epilogue.bias, part.columns, c.from(i, 0).data);
        part.integers->add(a[i], c.from(i, 0).data);
      }
      return;
    }
    share(part, rows, [&](const PackedMatrix& b, int64_t first) {
      multiply_block(gemm_, {.a_rows = a,
                             .a_offsets = nullptr,
                             .a_depth_stride = 1,
                             .rows = rows,
                             .b = b,
                             .c = c.from(0, first),
                             .epilogue = epilogue.from(0, first)});
    });
  }

  void add_product(Rows<float> a, int64_t rows, const Part& part, Rows<float> sums) const {
    if (part.integers) {
      for (int64_t i = 0; i < rows; ++i) part.integers->add(a.from(i, 0).data, sums.from(i, 0).data);
    } else if (part.depth == 0) {
      for (int64_t i = 0; i < rows; ++i) {
        float* own = sums.from(i, 0).data;
        cells_.multiply_add(a.from(i, 0).data, part.in(frame_), own, own, part.columns);
      }
    } else if (rows == 1) {
      share(part, 1, [&](const PackedMatrix& b, int64_t first) {
        cells_.multiply({.row = a.data,
                         .b = static_cast<const float*>(b.data),
                         .depth = b.depth,
                         .columns = b.columns,
                         .sums = sums.data + first,
                         .backwards = backwards_});
      });
    } else {
      const float* each[kMostItems];
      for (int64_t i = 0; i < rows; ++i) each[i] = a.from(i, 0).data;
      multiply(each, rows, part, sums, adding(nullptr, {sums.data, sums.stride}));
    }
  }

  void add_integer_product(const Multiplier& multiplier, int64_t rows, Rows<float> gates) const {
    multiplier.prepare({hidden_.data, hidden_.stride}, rows, rounded_);
    const int64_t width = division_.width;
    const int threads =
        threads_worth(multiplier.traits().operations({rows, width}, hidden_.stride), division_.team);
    const int64_t each = round_up(divide_up(width, threads), multiplier.traits().panel);
    Threads(threads).for_each(divide_up(width, each), [&](int64_t task, int) {
      float* const sums = gates.data + task * each;
      multiplier.multiply({.frame = frame_,
                           .rows = rows,
                           .depth = hidden_.stride,
                           .first_column = direction_ * width + task * each,
                           .columns = std::min(each, width - task * each),
                           .all_columns = shape_.directions * width,
                           .a = {.data = rounded_},
                           .b = {.data = multiplier.weights()},
                           .c = {reinterpret_cast<uint8_t*>(sums), gates.stride * int64_t{sizeof(float)}},
                           .epilogue = adding(nullptr, {sums, gates.stride}),
                           .quantized_residual = {},
                           .scratch = nullptr});
    });
  }

  // c = a * second + its bias
  void multiply_second(Rows<float> a, int64_t rows, Rows<float> c) const {
    const float* bias = weights_.second_bias.in(frame_);
    for (int64_t i = 0; i < rows; ++i) {
      if (bias == nullptr) {
        std::fill_n(c.from(i, 0).data, c.stride, 0.0F);
      } else {
        std::copy_n(bias, c.stride, c.from(i, 0).data);
      }
    }
    add_product(a, rows, weights_.second, c);
  }

  void step(int64_t turn, int64_t rows, Rows<float> gates) {
    backwards_ = !backwards_;
    const std::vector<Part>& parts = weights_.recurrence;
    for (size_t i = 0; i < parts.size(); ++i) {
      const Part& part = parts[backwards_ ? parts.size() - 1 - i : i];
      add_product(hidden_, rows, part, gates.from(0, part.first));
    }
    if (layer_.integer_recurrence) add_integer_product(*layer_.integer_recurrence, rows, gates);
    if (shape_.gates == 4) {
      step_lstm(rows, gates);
    } else if (shape_.gates == 3) {
      step_gru(rows, gates);
    } else {
      cells_.activate(cell_.gates, cell_.gate_limit, gates.data, hidden_.data, rows * cell_.size);
    }
    for (int64_t i = 0; i < rows; ++i)
      std::copy_n(hidden_.from(i, 0).data, hidden_.stride, y_of(time_of(items_[i], turn), items_[i]));
  }

  void step_lstm(int64_t rows, Rows<float> gates) const {
    const bool projects = weights_.second.columns > 0;
    for (int64_t i = 0; i < rows; ++i) {
      cells_.lstm(cell_, gates.from(i, 0).data, state_.from(i, 0).data,
                  (projects ? spare_ : hidden_).from(i, 0).data);
    }
    if (!projects) return;
    multiply_second(spare_, rows, hidden_);
    constexpr GateActivation kIdentity{.kind = GateActivation::Kind::kAffine, .alpha = 1};
    cells_.activate(kIdentity, layer_.projection_limit, hidden_.data, hidden_.data, rows * hidden_.stride);
  }

  void step_gru(int64_t rows, Rows<float> gates) const {
    const int64_t size = cell_.size;
    const Rows<float> candidates = gates.from(0, 2 * size);
    if (layer_.resets_product) multiply_second(hidden_, rows, spare_);
    for (int64_t i = 0; i < rows; ++i) {
      float* own = gates.from(i, 0).data;
      float* spare = spare_.from(i, 0).data;
      cells_.activate(cell_.gates, cell_.gate_limit, own, own, 2 * size);
      if (layer_.resets_product) {
        cells_.multiply_add(own + size, spare, own + 2 * size, own + 2 * size, size);
      } else {
        cells_.multiply_add(own + size, hidden_.from(i, 0).data, nullptr, spare, size);
      }
    }
    if (!layer_.resets_product) add_product(spare_, rows, weights_.second, candidates);
    for (int64_t i = 0; i < rows; ++i)
      cells_.gru_update(cell_, gates.from(i, 0).data, candidates.from(i, 0).data, hidden_.from(i, 0).data);
  }

  const RecurrentLayer& layer_;
  const Division& division_;
  const Recurrent& shape_;
  const Frame& frame_;
  const GemmKernels& gemm_;
  const CellKernels& cells_;
  int direction_;
  const RecurrentLayer::Direction& weights_;
  Cell cell_;
  const float* packed_;
  uint8_t* rounded_;
  // These three have a row for each item, with no gaps.
  Rows<float> hidden_;
  Rows<float> state_;
  Rows<float> spare_;
  float* bias_;
  Rows<float> gates_;
  std::span<const int64_t> items_;
  std::span<const int64_t> lengths_;
  bool backwards_ = true;
};

class RecurrentKernel final : public Kernel {
 public:
  static bool fits(const LayerPtr& layer, const Shapes& shapes) {
    return shapes.of(layer->x)[2] == layer->shape.input;
  }

  RecurrentKernel(const LayerPtr& layer, const Shapes& shapes) : layer_(layer) {
    Recurrent& shape = division_.shape = layer->shape;
    shape.steps = shapes.of(layer->x)[shape.batch_first ? 1 : 0];
    shape.batch = shapes.of(layer->x)[shape.batch_first ? 0 : 1];
    const int64_t width = division_.width = shape.gates * shape.hidden;
    const int64_t vectors = divide_up(width, gemm_kernels(layer->target.isa).lanes);
    const int64_t depth = shape.input + layer->output_size;
    const int threads = threads_worth(
        product_operations(shape.batch, depth, vectors) * static_cast<double>(shape.steps * shape.directions),
        layer->target.threads);
    const int64_t weight_bytes = depth * width * int64_t{sizeof(float)};
    const bool stays_in_cache = weight_bytes <= cache_sizes().l2;
    // Threads with tasks of their own never wait for each other, but each reads all the weights.
    const int64_t most_groups = stays_in_cache ? shape.batch : shape.batch / kTileRows;
    division_.groups = std::max(divide_up(shape.batch, kMostItems),
                                std::min(divide_up(threads, shape.directions), most_groups));
    division_.items = divide_up(shape.batch, division_.groups);
    division_.groups = divide_up(shape.batch, division_.items);
    const int workers = static_cast<int>(std::min<int64_t>(threads, division_.groups * shape.directions));
    if (workers > 1 &&
        workers >= threads_worth(product_operations(division_.items, layer->output_size, vectors), threads)) {
      division_.workers = workers;
    } else {
      division_.team = threads;
    }
    if (const MultiplierPtr& integers = layer->integer_recurrence) {
      division_.rounded_floats =
          round_up(divide_up(integers->prepared_bytes(division_.items), sizeof(float)), kLineFloats);
    }
    // Few enough for their gates to stay in the cache, unless the weights must be fetched for each product.
    const int64_t rows = stays_in_cache && division_.team == 1 ? kMostItems / 2 : kMaxBlockRows / 2;
    division_.rows = std::max(std::min(rows, shape.steps * division_.items), division_.items);
  }

  int64_t scratch_bytes() const {
    return checked_mul(division_.list_floats() + layer_->packed_floats +
                           division_.workers * division_.worker_floats(layer_->output_size),
                       sizeof(float));
  }

  void run(const Frame& frame) const override {
    const SubnormalsAsZeros flushing;
    const int64_t batch = division_.shape.batch;
    const std::span<int64_t> lengths(frame.scratch<int64_t>(), batch);
    const std::span<int64_t> items(lengths.data() + batch, batch);
    read_lengths(frame, lengths, items);
    float* const packed = frame.scratch<float>() + division_.list_floats();
    if (layer_->packed_floats > 0) pack_inputs(frame, packed);
    const int64_t directions = division_.shape.directions;
    Threads(division_.workers).for_each(directions * division_.groups, [&](int64_t task, int worker) {
      const int64_t first = task / directions * division_.items;
      Task(*layer_, division_, frame, static_cast<int>(task % directions), packed,
           packed + layer_->packed_floats + worker * division_.worker_floats(layer_->output_size))
          .run(items.subspan(first, std::min(division_.items, batch - first)), lengths);
    });
  }

 private:
  void read_lengths(const Frame& frame, std::span<int64_t> lengths, std::span<int64_t> longest_first) const {
    const int64_t steps = division_.shape.steps;
    std::iota(longest_first.begin(), longest_first.end(), 0);
    if (layer_->lengths.index() < 0) return std::fill(lengths.begin(), lengths.end(), steps);
    convert(layer_->length_type, frame.input<std::byte>(layer_->lengths.index()), DType::kInt64,
            lengths.data(), std::ssize(lengths));
    for (const int64_t length : lengths) {
      if (length < 0 || length > steps)
        fail(Fault::kInvalidInput, "a sequence's length is {}, but there are {} steps", length, steps);
    }
    std::sort(longest_first.begin(), longest_first.end(),
              [&](int64_t a, int64_t b) { return std::pair(lengths[b], a) < std::pair(lengths[a], b); });
  }

  void pack_inputs(const Frame& frame, float* packed) const {
    const auto pack_part = [&](const Part& part) {
      if (part.depth == 0 || part.floats.is_constant() || part.integers) return;
      pack(gemm_kernels(layer_->target.isa),
           {.data = part.in(frame),
            .depth = part.depth,
            .columns = part.columns,
            .depth_stride = 1,
            .column_stride = part.depth},
           packed + part.packed_at, Threads(std::max(division_.workers, division_.team)));
    };
    for (const RecurrentLayer::Direction& direction : layer_->directions) {
      std::ranges::for_each(direction.input, pack_part);
      std::ranges::for_each(direction.recurrence, pack_part);
      pack_part(direction.second);
    }
  }

  LayerPtr layer_;
  Division division_;
};

}  // namespace

Resize resizing_recurrent(std::shared_ptr<const RecurrentLayer> layer) {
  return resizing<RecurrentKernel>(std::move(layer));
}

}  // namespace marquet::cpu
