#pragma once

#include <cstdint>

namespace marquet {

// A function of one value that kernels apply before they store it.
struct Activation {
  enum class Kind : uint8_t {
    kNone,
    kClamp,      // To [alpha, beta]; Relu is [0, infinity].
    kLeakyRelu,  // x < 0 ? alpha * x : x
    kSigmoid,
    kTanh,
    kSilu,         // x * sigmoid(x)
    kHardSigmoid,  // alpha * x + beta, clamped to [0, 1]
    kHardSwish,    // x times the above
    kGelu,
    kGeluTanh,
  };

  Kind kind = Kind::kNone;
  float alpha = 0;
  float beta = 0;
};

}  // namespace marquet
