#include "marquet/model.hpp"

namespace marquet {

const char* version() { return MARQUET_VERSION; }

}  // namespace marquet
