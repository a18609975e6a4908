#pragma once

#include "formats/import.hpp"
#include "formats/onnx/converters.hpp"

namespace marquet::onnx {

// What gives a node its meaning: at most one of these.
struct Meaning {
  const FunctionProto* function = nullptr;
  const Converter* converter = nullptr;
  const OpDef* custom = nullptr;

  explicit operator bool() const { return function != nullptr || converter != nullptr || custom != nullptr; }
};

// A backend's own operator comes before a function of the model, which may be its portable form.
Meaning meaning_of(const NodeProto& node, const ModelProto& model, const ImportOptions& options);

// Before anything is built: counts the operators in use, lists those that have no meaning, and throws if
// functions call themselves or would expand past the limits.
void survey(const ModelProto& model, const ImportOptions& options, ImportedModel& result);

}  // namespace marquet::onnx
