// Makes the delegate through Arm NN's C++ interface, for tests/python/test_delegate.py to give to an
// interpreter.
#include <armnn_delegate.hpp>

// Null if the backend is refused.
extern "C" __attribute__((visibility("default"))) TfLiteDelegate* make_delegate(const char* backend,
                                                                                bool may_fall_back) try {
  armnn::OptimizerOptionsOpaque optimizer;
  optimizer.AddModelOption({"CpuAcc", {{"NumberOfThreads", 1U}}});
  const std::vector<armnn::BackendId> backends{backend};
  armnnDelegate::DelegateOptions options(backends, optimizer);
  options.SetLoggingSeverity("info");
  options.DisableTfLiteRuntimeFallback(!may_fall_back);
  return armnnDelegate::TfLiteArmnnDelegateCreate(options);
} catch (const armnn::InvalidArgumentException& error) {
  std::cerr << error.what() << '\n';
  return nullptr;
}

extern "C" __attribute__((visibility("default"))) void delete_delegate(TfLiteDelegate* delegate) {
  armnnDelegate::TfLiteArmnnDelegateDelete(delegate);
}
