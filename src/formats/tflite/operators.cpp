// Finds an operator's translation, and says why when there is none.

#include "formats/tflite/operators.hpp"

#include <algorithm>

#include "base/os/locks.hpp"
#include "formats/tflite/call.hpp"
#include "formats/tflite/custom_options.hpp"

namespace marquet::tflite {
namespace {

// The builtins that have no translation, so that errors can name them.
constexpr std::pair<int, std::string_view> kOtherBuiltins[] = {{29, "CONCAT_EMBEDDINGS"},
                                                               {31, "CALL"},
                                                               {51, "DELEGATE"},
                                                               {162, "STABLEHLO_LOGISTIC"},
                                                               {164, "STABLEHLO_DIVIDE"},
                                                               {167, "STABLEHLO_RESHAPE"},
                                                               {168, "STABLEHLO_CLAMP"},
                                                               {169, "STABLEHLO_CONCATENATE"},
                                                               {170, "STABLEHLO_BROADCAST_IN_DIM"},
                                                               {171, "STABLEHLO_CONVOLUTION"},
                                                               {172, "STABLEHLO_SLICE"},
                                                               {173, "STABLEHLO_CUSTOM_CALL"},
                                                               {174, "STABLEHLO_REDUCE"},
                                                               {175, "STABLEHLO_ABS"},
                                                               {177, "STABLEHLO_COSINE"},
                                                               {178, "STABLEHLO_EXPONENTIAL"},
                                                               {179, "STABLEHLO_FLOOR"},
                                                               {180, "STABLEHLO_LOG"},
                                                               {182, "STABLEHLO_NEGATE"},
                                                               {183, "STABLEHLO_OR"},
                                                               {184, "STABLEHLO_POWER"},
                                                               {185, "STABLEHLO_REMAINDER"},
                                                               {186, "STABLEHLO_RSQRT"},
                                                               {187, "STABLEHLO_SELECT"},
                                                               {188, "STABLEHLO_SUBTRACT"},
                                                               {189, "STABLEHLO_TANH"},
                                                               {191, "STABLEHLO_COMPARE"},
                                                               {192, "STABLEHLO_CONVERT"},
                                                               {193, "STABLEHLO_DYNAMIC_SLICE"},
                                                               {194, "STABLEHLO_DYNAMIC_UPDATE_SLICE"},
                                                               {196, "STABLEHLO_IOTA"},
                                                               {197, "STABLEHLO_DOT_GENERAL"},
                                                               {199, "STABLEHLO_SORT"},
                                                               {200, "STABLEHLO_WHILE"},
                                                               {202, "STABLEHLO_TRANSPOSE"},
                                                               {204, "STABLEHLO_RNG_BIT_GENERATOR"},
                                                               {208, "STABLEHLO_CBRT"}};

const std::vector<const Operator*>& all_operators() {
  return made_once([] {
    std::vector<const Operator*> all;
    for (const auto family :
         {arithmetic_operators, control_flow_operators, convolution_operators, custom_operators,
          detection_operators, indexing_operators, movement_operators, recurrent_operators,
          stablehlo_operators, table_operators, unpooling_operators}) {
      for (const Operator& row : family()) all.push_back(&row);
    }
    return all;
  });
}

std::string_view reason_to_refuse(const FileOperator& op) {
  if (op.code != kCustomCode) return "this builtin operator is not supported";
  if (op.custom_name == "edgetpu-custom-op") {
    return "the model was compiled for an Edge TPU, and holds that chip's code in place of operators; "
           "use the file that it was compiled from";
  }
  if (op.custom_name == "ethos-u" || op.custom_name == "DISPATCH_OP") {
    return "the model was compiled for an NPU; use the file that it was compiled from";
  }
  if (op.custom_name.starts_with("Flex")) {
    return "this is a TensorFlow (Flex) operator, which needs TensorFlow itself; "
           "convert the model without SELECT_TF_OPS";
  }
  return "no backend supplies this custom operator";
}

}  // namespace

const Operator* find_operator(const FileOperator& op) {
  for (const Operator* row : all_operators()) {
    if (row->code == op.code && (op.code != kCustomCode || row->name == op.custom_name)) return row;
  }
  return nullptr;
}

std::string operator_name(const FileOperator& op) {
  if (op.code == kCustomCode) return std::string(op.custom_name);
  if (const Operator* row = find_operator(op)) return std::string(row->name);
  for (const auto& [code, name] : kOtherBuiltins) {
    if (code == op.code) return std::string(name);
  }
  return formatted("builtin operator {}", op.code);
}

void translate_foreign(Call& call) {
  const auto& supplier = call.scope.import.options.custom_op;
  Node node;
  if (call.source.code == kCustomCode && supplier) node.def = supplier(call.source.custom_name);
  if (node.def == nullptr) unsupported("{}", reason_to_refuse(call.source));
  node.attributes = custom_attributes(call.source.custom_options);
  for (size_t i = 0; i < call.input_count(); ++i) node.inputs.push_back(call.optional(i));
  std::vector<TensorType> declared(call.output_count());
  for (size_t i = 0; i < declared.size(); ++i) declared[i] = call.declared(i);
  for (const ValueId output : call.builder.add(std::move(node), declared)) call.set(output);
}

}  // namespace marquet::tflite

namespace marquet {

std::vector<std::string_view> tflite_operator_names() {
  std::vector<std::string_view> names;
  for (const tflite::Operator* row : tflite::all_operators()) names.push_back(row->name);
  std::sort(names.begin(), names.end());
  return names;
}

}  // namespace marquet
