#include "formats/armnn/site.hpp"

namespace marquet::armnn {

std::span<const Translation> recurrent_layers() { return {}; }

}  // namespace marquet::armnn
