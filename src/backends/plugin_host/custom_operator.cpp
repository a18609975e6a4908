// An operator that a plugin supplies, with its shape rule.

#include "backends/plugin_host/description.hpp"
#include "backends/plugin_host/parts.hpp"

struct marquet_inference {
  std::span<marquet::TensorType> outputs;
  std::vector<bool> given;
  marquet::plugin::Guard guard;
};

namespace marquet::plugin {
namespace {

struct CustomOperator : OpDef {
  InstancePtr instance;
  std::string own_name;
  marquet_operator table{};
};

void apply_rule(const Inference& rule) {
  const auto& custom = *static_cast<const CustomOperator*>(rule.node.def->context);
  marquet_inference inference{rule.outputs, std::vector<bool>(rule.outputs.size()), {}};
  custom.instance->check(custom.table.infer(
      custom.table.self, Description(rule.graph, custom.instance->table).node(rule.node), &inference));
  try {
    inference.guard.rethrow();
    for (size_t i = 0; i < rule.outputs.size(); ++i)
      expect(inference.given[i], "it leaves output {} unset", i);
  } catch (const Error& error) {
    fail(fault_of(error), "the shape rule of backend {} is wrong: {}", custom.instance->name, error.what());
  }
}

}  // namespace

void offer_inference(marquet_host& host) {
  host.set_output = [](marquet_inference* inference, int64_t index, int32_t dtype, int64_t rank,
                       const int64_t* shape) {
    inference->guard([&] {
      expect(index >= 0 && index < std::ssize(inference->outputs), "the node has no output {}", index);
      inference->outputs[index] = read_type(dtype, rank, shape);
      inference->given[index] = true;
    });
  };
}

std::shared_ptr<const OpDef> adapt_operator(const InstancePtr& instance, const marquet_operator* given) {
  const marquet_operator table = read_tagged(given, "an operator");
  expect(table.name != nullptr && table.name[0] != 0, "an operator has no name");
  const std::string subject = formatted("operator {}", Quoted{table.name});
  expect(find_op(table.name) == nullptr, "{} has the name of one of Marquet's own", subject);
  expect(table.infer != nullptr, "{} has no shape rule", subject);
  expect(table.least_inputs >= 0 && table.least_inputs <= table.most_inputs && table.least_outputs >= 1 &&
             table.least_outputs <= table.most_outputs,
         "{} can't take {} to {} inputs and give {} to {} outputs", subject, table.least_inputs,
         table.most_inputs, table.least_outputs, table.most_outputs);
  expect(table.shape_inputs <= UINT32_MAX, "{} has shape_inputs past the first 32", subject);
  auto custom = std::make_shared<CustomOperator>();
  custom->instance = instance;
  custom->own_name = table.name;
  custom->table = table;
  custom->name = custom->own_name;
  custom->inputs = {table.least_inputs, table.most_inputs};
  custom->outputs = {table.least_outputs, table.most_outputs};
  custom->shape_inputs = static_cast<uint32_t>(table.shape_inputs);
  custom->infer = apply_rule;
  custom->context = custom.get();
  return custom;
}

}  // namespace marquet::plugin
