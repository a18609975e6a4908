#include "DelegateOptions.hpp"
#include "values.hpp"

namespace armnnDelegate {
namespace {

using Pairs = std::vector<std::pair<std::string, std::string>>;

// The backends' options that have an effect, with their keys.
constexpr std::pair<std::string_view, const char*> kDelegateKeys[] = {
    {"NumberOfThreads", "number-of-threads"},
    {"FastMathEnabled", "enable-fast-math"},
    {"SaveCachedNetwork", "save-cached-network"},
    {"CachedNetworkFilePath", "cached-network-filepath"}};

void add_groups(const armnn::ModelOptions& groups, Pairs& pairs) {
  for (const armnn::BackendOptions& group : groups) {
    for (size_t i = 0; i < group.GetOptionCount(); ++i) {
      const std::string name = group.GetOption(i).GetName();
      const auto* found = std::ranges::find(kDelegateKeys, name, [](const auto& row) { return row.first; });
      // Only CpuAcc's fast math allows less precision.
      if (found != std::end(kDelegateKeys) &&
          (name != "FastMathEnabled" || group.GetBackendId().IsCpuAcc())) {
        pairs.emplace_back(found->second, group.GetOption(i).GetValue().ToString());
      } else {
        armnn::detail::warn("the option " + name + " of " + group.GetBackendId().Get() +
                            " has no meaning in the delegate");
      }
    }
  }
}

}  // namespace

Pairs DelegateOptions::external() const {
  std::string backends;
  for (const armnn::BackendId& id : backends_) backends += id.Get() + ",";
  Pairs pairs{{"backends", backends}, {"dynamic-backends-path", runtime_.m_DynamicBackendsPath}};
  if (severity_) pairs.emplace_back("logging-severity", armnn::LevelToString(severity_.value()));
  if (!dot_file_.empty()) pairs.emplace_back("serialize-to-dot", dot_file_);
  const std::pair<const char*, bool> switches[] = {
      {"reduce-fp32-to-fp16", optimizer_.GetReduceFp32ToFp16()},
      {"reduce-fp32-to-bf16", optimizer_.GetReduceFp32ToBf16()},
      {"disable-tflite-runtime-fallback", forbids_fallback_},
      {"debug-data", optimizer_.GetDebugEnabled() || callback_.has_value()},
      {"enable-internal-profiling", profiles_},
      {"enable-external-profiling", runtime_.m_ProfilingOptions.m_EnableProfiling},
      {"gpu-enable-profiling", runtime_.m_EnableGpuProfiling}};
  for (const auto& [key, is_on] : switches) {
    if (is_on) pairs.emplace_back(key, "true");
  }
  add_groups(runtime_.m_BackendOptions, pairs);
  add_groups(optimizer_.GetModelOptions(), pairs);
  pairs.insert(pairs.end(), texts_.begin(), texts_.end());
  return pairs;
}

}  // namespace armnnDelegate
