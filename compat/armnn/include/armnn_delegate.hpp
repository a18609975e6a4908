// Makes the TFLite delegate in C++. A program that includes this also links marquet::delegate.
#pragma once

#include "DelegateOptions.hpp"

struct TfLiteDelegate;

extern "C" TfLiteDelegate* tflite_plugin_create_delegate(const char* const* keys, const char* const* values,
                                                         size_t count, void (*report_error)(const char*));
extern "C" void tflite_plugin_destroy_delegate(TfLiteDelegate* delegate);

namespace armnnDelegate {

inline DelegateOptions TfLiteArmnnDelegateOptionsDefault() { return {}; }

// Throws InvalidArgumentException for a bad option, or if none of the backends is available.
inline TfLiteDelegate* TfLiteArmnnDelegateCreate(const DelegateOptions& options) {
  const auto pairs = options.external();
  std::vector<const char*> keys, values;
  for (const auto& pair : pairs) {
    keys.push_back(pair.first.c_str());
    values.push_back(pair.second.c_str());
  }
  static thread_local std::string reason;
  TfLiteDelegate* delegate = tflite_plugin_create_delegate(keys.data(), values.data(), keys.size(),
                                                           [](const char* text) { reason = text; });
  if (delegate == nullptr) throw armnn::InvalidArgumentException("the delegate: " + reason);
  return delegate;
}

inline void TfLiteArmnnDelegateDelete(TfLiteDelegate* delegate) { tflite_plugin_destroy_delegate(delegate); }

}  // namespace armnnDelegate
