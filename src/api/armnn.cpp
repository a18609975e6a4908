#include "api/armnn.hpp"

#include "api/model.hpp"
#include "formats/armnn/import.hpp"

namespace marquet::armnn {

Builder translate(const Network& network, const Checks& checks, std::vector<Outcome>& outcomes) {
  const auto constant_of = [](const Weights& weights) {
    const DType dtype = dtype_of(weights.info.type);
    const bool is_aligned = reinterpret_cast<uintptr_t>(weights.bytes.data()) % dtype_size(dtype) == 0;
    // The file's way takes any alignment, and any byte for true.
    if (dtype == DType::kBool || !is_aligned) {
      const FileBytes copy = FileBytes::copy(weights.bytes);
      ConstantPtr constant = copy.constant(copy.bytes, dtype, *weights.info.shape);
      copy.seal();
      return constant;
    }
    return ConstantPtr(std::make_shared<Constant>(
        Tensor({dtype, weights.bytes.data(), *weights.info.shape}, weights.owner)));
  };
  Builder builder;
  ImportedModel& model = Builder::Impl::model_of(builder) =
      import_network(network, checks, {}, constant_of, outcomes);
  std::string reasons;
  for (const std::string& reason : model.unsupported) reasons += (reasons.empty() ? "" : "; ") + reason;
  if (!reasons.empty()) unsupported("{}", reasons);
  return builder;
}

}  // namespace marquet::armnn
