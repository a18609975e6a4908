// What the Python tests can't reach: a backend's own operators, and what is reported of a refused model.

#include <gtest/gtest.h>

#include "formats/import.hpp"
#include "ops/op.hpp"

namespace marquet {
namespace {

// Protobuf fields, for tags below 16 and values below 128.
std::string text(int tag, const std::string& bytes) {
  return std::string{static_cast<char>(tag << 3 | 2), static_cast<char>(bytes.size())} + bytes;
}
std::string number(int tag, char value) { return {static_cast<char>(tag << 3), value}; }

// y = Relu(acme.Twist(x, turns=3)), of a float32 x.
ImportedModel import_twist(const ImportOptions& options) {
  const std::string twist = text(1, "x") + text(2, "t") + text(4, "Twist") + text(7, "acme") +
                            text(5, text(1, "turns") + number(3, 3));
  const std::string relu = text(1, "t") + text(2, "y") + text(4, "Relu");
  const std::string graph = text(1, twist) + text(1, relu) +
                            text(11, text(1, "x") + text(2, text(1, number(1, 1)))) + text(12, text(1, "y"));
  const std::string model = number(1, 8) + text(7, graph) + text(8, number(2, 17));
  return import_model(FileBytes::copy(std::as_bytes(std::span(model))), options);
}

TEST(OnnxImport, TakesABackendsOwnOperator) {
  const OpDef twist{.name = "acme.Twist", .attributes = "turns:int", .infer = [](const Inference&) {}};
  ImportOptions options;
  options.custom_op = [&](std::string_view name) { return name == twist.name ? &twist : nullptr; };
  const ImportedModel model = import_twist(options);
  EXPECT_TRUE(model.unsupported.empty());
  ASSERT_EQ(model.graph.nodes.size(), 2);
  EXPECT_EQ(model.graph.nodes[0].def, &twist);
  EXPECT_EQ(model.graph.nodes[0].integer("turns"), 3);
  EXPECT_EQ(model.graph.nodes[0].name, "t");
}

TEST(OnnxImport, DescribesAModelThatItRefuses) {
  const ImportedModel model = import_twist({});
  EXPECT_EQ(model.unsupported, std::vector<std::string>{"acme.Twist \"t\": the operator is not supported"});
  EXPECT_EQ(model.format, "ONNX opset 17");
  EXPECT_EQ(model.operator_counts, (std::map<std::string, int64_t>{{"Relu", 1}, {"acme.Twist", 1}}));
  EXPECT_EQ(model.inputs.at(0).declared.dtype, DType::kFloat32);
  EXPECT_EQ(model.outputs.at(0).name, "y");
}

}  // namespace
}  // namespace marquet
