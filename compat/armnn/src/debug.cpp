#include "debug.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "armnn/backends/ITensorHandle.hpp"

namespace armnn::detail {
namespace {

class TensorHandle final : public ITensorHandle {
 public:
  explicit TensorHandle(const marquet::TensorView& tensor) : tensor_(marquet::Tensor::copy_of(tensor)) {}

  void* Map(bool /*blocking*/) const override { return tensor_.address(); }
  void CopyOutTo(void* memory) const override {
    std::copy_n(static_cast<const char*>(tensor_.address()), tensor_.bytes(), static_cast<char*>(memory));
  }
  TensorShape GetShape() const override { return armnn_shape(tensor_.shape()); }
  TensorShape GetStrides() const override {
    TensorShape strides = GetShape();
    unsigned int stride = dtype_size(tensor_.dtype());
    for (unsigned int axis = strides.GetNumDimensions(); axis-- > 0;)
      stride *= std::exchange(strides[axis], stride);
    return strides;
  }

 private:
  marquet::Tensor tensor_;
};

// The lists nest as the axes do.
void print_values(std::ostream& out, std::span<const double> values, std::span<const int64_t> sizes) {
  out << '[';
  const size_t count = sizes.size() > 1 ? sizes[0] : values.size();
  for (size_t i = 0; i < count; ++i) {
    out << (i > 0 ? ", " : "");
    if (sizes.size() > 1) {
      print_values(out, values.subspan(values.size() / count * i, values.size() / count), sizes.subspan(1));
    } else {
      out << values[i];
    }
  }
  out << ']';
}

// With the stored values.
std::string json_of(const Watch& watch, const marquet::Tensor& tensor) {
  const marquet::Tensor wide(marquet::DType::kFloat64, tensor.shape());
  cast(tensor, wide);
  const std::span<const double> values = wide.data<double>();
  std::ostringstream line;
  line.imbue(std::locale::classic());
  line.precision(9);
  line << R"({"layerGuid": )" << watch.layer << R"(, "layerName": )" << quote(watch.name)
       << R"(, "outputSlot": )" << watch.slot << R"(, "shape": )" << armnn_shape(tensor.shape());
  if (!values.empty())
    line << R"(, "min": )" << std::ranges::min(values) << R"(, "max": )" << std::ranges::max(values);
  print_values(line << R"(, "data": )", values, tensor.shape());
  return line.str() + "}\n";
}

// Everyone may write to the temporary folder, so ours must prove to be no link and no one else's.
bool make_own_folder(const std::filesystem::path& folder) {
  mkdir(folder.c_str(), S_IRWXU);
  struct stat status{};
  return lstat(folder.c_str(), &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == geteuid();
}

void write_debug_file(const Watch& watch, const std::string& content) {
  constexpr size_t kMostNameBytes = 200;
  std::string name = watch.name;
  if (name.size() > kMostNameBytes) name = formatted("{}_{}", name.substr(0, kMostNameBytes), watch.layer);
  std::ranges::replace_if(name, [](char letter) { return letter == '/' || letter == 0; }, '_');
  std::error_code error;
  const auto folder = std::filesystem::temp_directory_path(error) / "ArmNNIntermediateLayerOutputs";
  const auto path = folder / formatted("DebugLayerAfter{}_{}.numpy", name, watch.slot);
  if (error || !make_own_folder(folder) || !(std::ofstream(path) << content << std::flush))
    warn(path.string() + " can't be written");
}

}  // namespace

void show(const Watch& watch, const marquet::Tensor& tensor, const DebugCallbackFunction& callback,
          bool to_file) {
  if (dtype_size(tensor.dtype()) == 0 || tensor.dtype() == marquet::DType::kString) return;
  if (callback) {
    TensorHandle handle(tensor);
    callback(watch.layer, watch.slot, &handle);
  } else if (to_file) {
    write_debug_file(watch, json_of(watch, tensor));
  } else {
    std::cout << json_of(watch, tensor);
  }
}

}  // namespace armnn::detail
