// The fixed cases for what a backend may do in special ways on a wide device: attention, products of one row
// or with narrow weights, long reductions, and the groups that fusion finds.

#include <cmath>

#include "conformance/cases.hpp"
#include "text.hpp"

namespace marquet::cli::conformance {
namespace {

using Cases = std::vector<Case>;

void add_layer(Cases& cases, std::string name, std::function<Symbol(Trial&)> build,
               Effort effort = Effort::kRuns) {
  cases.push_back({.name = std::move(name), .build = std::move(build), .effort = effort});
}

// Weights that keep their sums near 1.
Sample weights_of(Shape shape, int64_t depth) {
  const double range = std::sqrt(3.0 / static_cast<double>(depth));
  return {std::move(shape), DType::kFloat32, -range, range};
}

struct Sizes {
  int64_t rows = 1;
  int64_t depth = 1;
  int64_t columns = 1;
};

void add_products(Cases& cases) {
  for (const Sizes sizes :
       {Sizes{.rows = 1, .depth = 2053, .columns = 67}, Sizes{.rows = 1, .depth = 64, .columns = 1031},
        Sizes{.rows = 3, .depth = 1024, .columns = 36}, Sizes{.rows = 67, .depth = 131, .columns = 69}}) {
    for (const int transposed : {0, 1}) {
      const Shape shape = transposed ? Shape{sizes.columns, sizes.depth} : Shape{sizes.depth, sizes.columns};
      add_layer(cases, formatted("MatMul, {}x{} by a computed {}", sizes.rows, sizes.depth, shape),
                [=](Trial& t) {
                  return t.op("MatMul", {t.input({{sizes.rows, sizes.depth}}), t.input({shape})},
                              {{"transpose_b", transposed}});
                });
    }
  }
}

struct Codes {
  DType dtype = DType::kInt4;
  int64_t block = 32;  // 0 is a scale for each column.
  bool transposed = true;
  bool has_zero_points = false;
};

Sample codes_of(const Codes& codes, const Sizes& sizes) {
  const int count = codes.dtype == DType::kInt8 ? 256 : 16;
  const int lowest = codes.dtype == DType::kUint4 ? 0 : -count / 2;
  const int64_t depth_axis = codes.transposed ? 1 : 0;
  Sample sample{
      .shape = codes.transposed ? Shape{sizes.columns, sizes.depth} : Shape{sizes.depth, sizes.columns},
      .dtype = codes.dtype,
      .low = static_cast<double>(lowest),
      .high = static_cast<double>(lowest + count),
      .quantization = {.axis = codes.block > 0 ? depth_axis : 1 - depth_axis, .block_size = codes.block}};
  const int64_t blocks = codes.block > 0 ? (sizes.depth + codes.block - 1) / codes.block : 1;
  const double unit = weights_of({}, sizes.depth).high / count;
  for (int64_t i = 0; i < blocks * sizes.columns; ++i) {
    sample.quantization.scales.push_back(static_cast<float>(unit * (1 + 0.23 * static_cast<double>(i % 11))));
    sample.quantization.zero_points.push_back(lowest + count / 2 + (codes.has_zero_points ? i % 7 - 3 : 0));
  }
  return sample;
}

void add_narrow_products(Cases& cases) {
  const std::pair<const char*, Codes> encodings[] = {
      {"int4 in blocks of 32", {}},
      {"uint4 in blocks of 32 with zero points", {.dtype = DType::kUint4, .has_zero_points = true}},
      {"uint4 in blocks of 128", {.dtype = DType::kUint4, .block = 128, .transposed = false}},
      {"int4 in blocks of 16 with zero points", {.block = 16, .transposed = false, .has_zero_points = true}},
      {"int8 in blocks of 32", {.dtype = DType::kInt8}},
      {"int8 per channel", {.dtype = DType::kInt8, .block = 0}}};
  for (const auto& encoding : encodings) {
    // The depth of 200 ends within a block.
    for (const Sizes sizes :
         {Sizes{.rows = 1, .depth = 1152, .columns = 37}, Sizes{.rows = 2, .depth = 200, .columns = 64},
          Sizes{.rows = 19, .depth = 256, .columns = 35}}) {
      add_layer(cases, formatted("MatMul, {}x{} by {}", sizes.rows, sizes.depth, encoding.first),
                [sizes, codes = encoding.second](Trial& t) {
                  return t.op("MatMul",
                              {t.input({{sizes.rows, sizes.depth}}), t.fixed(codes_of(codes, sizes)),
                               t.fixed({{sizes.columns}})},
                              {{"transpose_b", codes.transposed ? 1 : 0}});
                });
    }
  }
}

void add_long_rows(Cases& cases) {
  for (const Shape& shape : {Shape{1, 50257}, Shape{3, 4099}, Shape{515, 7}}) {
    for (const char* op : {"Softmax", "LogSoftmax", "LayerNormalization", "RMSNormalization"}) {
      add_layer(cases, formatted("{}, {}", op, shape),
                [=](Trial& t) { return t.op(op, {t.input({shape, DType::kFloat32, -3, 5})}); });
    }
    for (const char* op : {"ReduceSum", "ReduceMean", "ReduceMax"}) {
      add_layer(cases, formatted("{}, the long axis of {}", op, shape), [=](Trial& t) {
        return t.op(op,
                    {t.input({shape, DType::kFloat32, -1, 2}), t.integers({shape[0] > shape[1] ? 0 : 1})});
      });
    }
  }
  add_layer(cases, "GroupNormalization, large groups", [](Trial& t) {
    return t.op("Swish",
                {t.op("GroupNormalization", {t.input({{1, 8, 33, 35}}), t.fixed({{8}}), t.fixed({{8}})},
                      {{"num_groups", 2}})});
  });
}

struct Heads {
  int64_t batch = 1;
  int64_t heads = 2;
  int64_t queries = 1;
  int64_t keys = 1;
  int64_t size = 1;

  Sample of_queries() const { return {{batch, heads, queries, size}}; }
  Sample of_keys(int64_t count) const { return {{batch, count, keys, size}}; }
};

Symbol exported_attention(Trial& t, const Heads& heads, std::string_view mask) {
  Symbol scores = t.op("MatMul", {t.input(heads.of_queries()), t.input(heads.of_keys(heads.heads))},
                       {{"transpose_b", 1}});
  scores = t.op("Mul", {scores, t.scalar(1 / std::sqrt(static_cast<float>(heads.size)))});
  if (mask == "an added mask")
    scores = t.op("Add", {scores, t.input({{heads.batch, 1, 1, heads.keys}, DType::kFloat32, -4, 0})});
  if (mask == "a mask of bools")
    scores =
        t.op("Where", {t.input({{heads.queries, heads.keys}, DType::kBool, 0, 2}), scores, t.scalar(-1e4F)});
  return t.op("MatMul", {t.op("Softmax", {scores}), t.input(heads.of_keys(heads.heads))});
}

void add_attention(Cases& cases) {
  for (const Heads heads : {Heads{.batch = 2, .heads = 2, .queries = 19, .keys = 21, .size = 10},
                            Heads{.heads = 4, .queries = 1, .keys = 517, .size = 64},
                            Heads{.heads = 2, .queries = 67, .keys = 67, .size = 32}}) {
    const std::string sizes =
        formatted("{} on {} keys", counted(heads.queries, "query", "queries"), heads.keys);
    for (const char* mask : {"no mask", "an added mask", "a mask of bools"}) {
      add_layer(
          cases, formatted("attention as exported, {}, {}", sizes, mask),
          [=](Trial& t) { return exported_attention(t, heads, mask); },
          heads.batch > 1 ? Effort::kSettings : Effort::kRuns);
    }
    add_layer(cases, formatted("Attention, {}, shared heads", sizes), [=](Trial& t) {
      const Sample keys = heads.of_keys(heads.heads / 2);
      return t.op("Attention", {t.input(heads.of_queries()), t.input(keys), t.input(keys)},
                  {{"is_causal", heads.queries > 1 ? 1 : 0}});
    });
  }
}

void add_groups(Cases& cases) {
  const auto conv = [](Trial& t, Symbol x) {
    return t.op("Conv", {x, t.weights(weights_of({12, 12, 1, 1}, 12)), t.weights({{12}})});
  };
  const Sample image{{2, 12, 5, 7}};
  for (const char* op : {"LeakyRelu", "Sigmoid", "Tanh", "Swish", "HardSigmoid", "HardSwish", "Gelu"})
    add_layer(cases, formatted("Conv and {}", op),
              [=](Trial& t) { return t.op(op, {conv(t, t.input(image))}); });
  add_layer(cases, "Conv and PRelu",
            [=](Trial& t) { return t.op("PRelu", {conv(t, t.input(image)), t.fixed({{12, 1, 1}})}); });
  add_layer(cases, "Conv between two residuals", [=](Trial& t) {
    const Symbol x = t.input(image);
    return t.op("Add", {t.op("Relu", {t.op("Add", {conv(t, x), t.input({{2, 12, 1, 1}})})}), x});
  });
  add_layer(cases, "Conv after a gate",
            [=](Trial& t) { return conv(t, t.op("Mul", {t.input(image), t.input({{2, 12, 1, 1}})})); });
  add_layer(cases, "Conv after a scale, a bias and Relu", [=](Trial& t) {
    const Symbol scaled = t.op("Mul", {t.input(image), t.fixed({{12, 1, 1}})});
    return conv(t, t.op("Relu", {t.op("Add", {scaled, t.fixed({{12, 1, 1}})})}));
  });
  add_layer(cases, "a channel shuffle", [=](Trial& t) {
    const Symbol both = t.op("Concat", {conv(t, t.input(image)), t.input(image)}, {{"axis", 1}});
    const Symbol halves = t.op("Reshape", {both, t.integers({2, 2, 12, 5, 7})});
    return t.op("Reshape",
                {t.op("Transpose", {halves}, {{"perm", Ints{0, 2, 1, 3, 4}}}), t.integers({2, 24, 5, 7})});
  });
  for (const char* op : {"LayerNormalization", "RMSNormalization"}) {
    add_layer(
        cases, formatted("Add and {}, both wanted", op),
        [=](Trial& t) {
          const Symbol sum = t.op("Add", {t.input({{2, 3, 388}}), t.input({{2, 3, 388}})});
          t.output(sum);
          return t.op("Add", {t.op("Mul", {t.op(op, {sum}), t.fixed({{388}})}), t.fixed({{388}})});
        },
        Effort::kSettings);
  }
  add_layer(cases, "a gated feed-forward block of one row", [](Trial& t) {
    const Symbol x = t.input({{1, 1, 136}});
    const auto project = [&](Symbol from, int64_t depth, int64_t columns) {
      return t.op("MatMul", {from, t.weights(weights_of({depth, columns}, depth))});
    };
    const Symbol gated = t.op("Mul", {t.op("Swish", {project(x, 136, 520)}), project(x, 136, 520)});
    return t.op("Add", {project(gated, 520, 136), x});
  });
  add_layer(
      cases, "a run of elementwise nodes",
      [](Trial& t) {
        const Symbol x = t.input({{3, 5, 37}});
        const Symbol y = t.input({{5, 1}});
        const Symbol chosen = t.op("Where", {t.op("Less", {x, y}), t.op("Tanh", {x}), t.op("Mul", {x, y})});
        return t.op("Sub", {t.op("Exp", {t.op("Neg", {t.op("Abs", {chosen})})}), t.weights({{37}})});
      },
      Effort::kSettings);
  for (const int interleaved : {0, 1}) {
    add_layer(cases, interleaved ? "RotaryEmbedding, interleaved" : "RotaryEmbedding", [=](Trial& t) {
      return t.op("RotaryEmbedding", {t.input({{2, 3, 5, 20}}), t.input({{2, 5, 10}}), t.input({{2, 5, 10}})},
                  {{"interleaved", interleaved}});
    });
  }
}

}  // namespace

void add_transformer_cases(std::vector<Case>& cases) {
  add_products(cases);
  add_narrow_products(cases);
  add_long_rows(cases);
  add_attention(cases);
  add_groups(cases);
}

}  // namespace marquet::cli::conformance
