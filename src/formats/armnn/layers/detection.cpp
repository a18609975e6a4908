#include "formats/armnn/site.hpp"

namespace marquet::armnn {

std::span<const Translation> detection_layers() { return {}; }

}  // namespace marquet::armnn
