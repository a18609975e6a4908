#pragma once

#include "marquet/error.hpp"

namespace marquet {

// A memory kind has broken its contract. Unlike a refusal, that is reported even where a copy could stand in.
class Breach final : public BackendError {
 public:
  explicit Breach(const std::string& message) : BackendError(message) {}
};

}  // namespace marquet
