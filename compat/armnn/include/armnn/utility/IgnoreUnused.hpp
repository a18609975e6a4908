#pragma once

namespace armnn {

template <class... Anything>
void IgnoreUnused(const Anything&...) {}

}  // namespace armnn
