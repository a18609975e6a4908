#pragma once

#include <memory>

#include "backend_api/backend.hpp"

namespace marquet {

std::unique_ptr<Backend> make_reference_backend(const BackendSettings& settings);
std::unique_ptr<Backend> make_cpu_backend(const BackendSettings& settings);

}  // namespace marquet
