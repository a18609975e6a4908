// Arm NN's options as Marquet's.
#include <filesystem>

#include "compat/common/cached_network.hpp"
#include "device.hpp"
#include "values.hpp"

namespace armnn {
namespace detail {
namespace {

// Applications repeat the optimiser's own switches under these ids, as Arm NN's Optimize does for its
// backends.
bool repeats_a_switch(const BackendId& id, const std::string& name) {
  return id == "AllowExpandedDims" || id == "ShapeInferenceMethod" ||
         (id == "Global" && (name == "ImportEnabled" || name == "ExportEnabled"));
}

bool is_set(const BackendOptions::Var& value) {
  return value.IsString() ? !value.AsString().empty() : value.AsBool();
}

// Empty, with a warning, unless the descriptor's file has a name.
std::string file_of(int descriptor, const marquet::compat::Warn& report) {
  std::error_code error;
  const std::filesystem::path path =
      std::filesystem::canonical(formatted("/proc/self/fd/{}", descriptor), error);
  if (std::filesystem::is_regular_file(path, error)) return path;
  report(
      formatted("CachedFileDescriptor {} is of no file with a name, so the usual cache is used", descriptor));
  return {};
}

}  // namespace

void apply(const ModelOptions& groups, marquet::Options& options, const marquet::compat::Warn& report) {
  std::string cached_network;
  bool saves = false;
  for (const BackendOptions& group : groups) {
    const BackendId& id = group.GetBackendId();
    for (size_t i = 0; i < group.GetOptionCount(); ++i) {
      const std::string name = group.GetOption(i).GetName();
      const BackendOptions::Var value = group.GetOption(i).GetValue();
      if (repeats_a_switch(id, name)) continue;
      if (!is_compute(id) && id != "Global" && id != "AllBackends") {
        options.backend_options[marquet::compat::marquet_backend(id.Get())][name] = value.ToString();
      } else if (id.IsCpuAcc() && name == "NumberOfThreads") {
        options.threads = value.AsInt();
      } else if (id.IsCpuAcc() && name == "FastMathEnabled") {
        options.precision = value.AsBool() ? marquet::Precision::kBf16 : marquet::Precision::kF32;
      } else if (name == "SaveCachedNetwork") {
        saves = value.AsBool();
      } else if (name == "CachedNetworkFilePath") {
        if (is_set(value)) cached_network = value.AsString();
      } else if (name == "CachedFileDescriptor") {
        if (value.AsInt() >= 0) cached_network = file_of(value.AsInt(), report);
      } else if (is_set(value)) {
        report("the option " + name + " of " + id.Get() + " has no meaning in Marquet");
      }
    }
  }
  if (!cached_network.empty()) options.cache = marquet::compat::cache_for(cached_network, saves, report);
}

marquet::Options options_for(const std::vector<BackendId>& backends, const Device& device,
                             const OptimizerOptionsOpaque& wishes, const marquet::compat::Warn& report) {
  if (wishes.GetReduceFp32ToFp16() && wishes.GetReduceFp32ToBf16()) {
    throw InvalidArgumentException("Float32 can be reduced to Float16 or to BFloat16, not to both");
  }
  if (device.is_protected())
    throw InvalidArgumentException("none of the preferred backends is available in protected mode");
  marquet::Options options = device.options();
  std::vector<std::string> names;
  names.reserve(backends.size());
  for (const BackendId& id : backends) names.push_back(id.Get());
  const auto has_plugin = [&](const std::string& name) {
    return device.GetSupportedBackends().contains(marquet::compat::armnn_backend(name));
  };
  options.backends = marquet::compat::backends_for(names, has_plugin, report);
  if (options.backends.empty()) {
    throw InvalidArgumentException("none of the preferred backends is available; this machine has " +
                                   list_of(device.GetSupportedBackends()));
  }
  apply(wishes.GetModelOptions(), options, report);
  if (wishes.GetReduceFp32ToBf16()) options.precision = marquet::Precision::kBf16;
  if (wishes.GetReduceFp32ToFp16()) options.precision = marquet::Precision::kF16;
  return options;
}

}  // namespace detail

std::string OptimizerOptions::ToString() const {
  const std::pair<const char*, bool> switches[] = {
      {"ReduceFp32ToFp16", m_ReduceFp32ToFp16},
      {"ReduceFp32ToBf16", m_ReduceFp32ToBf16},
      {"Debug", m_Debug},
      {"DebugToFile", m_DebugToFile},
      {"ImportEnabled", m_ImportEnabled},
      {"ExportEnabled", m_ExportEnabled},
      {"ProfilingEnabled", m_ProfilingEnabled},
      {"AllowExpandedDims", m_AllowExpandedDims},
      {"InferAndValidate", m_shapeInferenceMethod == ShapeInferenceMethod::InferAndValidate}};
  std::ostringstream text;
  for (const auto& [name, is_on] : switches) text << name << ": " << is_on << '\n';
  for (const BackendOptions& group : m_ModelOptions) {
    for (size_t i = 0; i < group.GetOptionCount(); ++i) {
      const BackendOptions::BackendOption& option = group.GetOption(i);
      text << group.GetBackendId() << ' ' << option.GetName() << ": " << option.GetValue().ToString() << '\n';
    }
  }
  return text.str();
}

}  // namespace armnn
