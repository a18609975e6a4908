#include "backends/plugin_host/digest.hpp"

#define XXH_INLINE_ALL
// Its forced inlining fails to build at -Og.
#define XXH_NO_INLINE_HINTS 1
#include <xxhash.h>

#include "text/format.hpp"

namespace marquet::plugin {

struct Digest::State : XXH3_state_t {};

Digest::Digest() : state_(std::make_unique<State>()) { XXH3_128bits_reset(state_.get()); }
Digest::~Digest() = default;

Digest& Digest::append(const void* bytes, size_t count) {
  if (count > 0) XXH3_128bits_update(state_.get(), bytes, count);
  return *this;
}

std::string Digest::text() const {
  const XXH128_hash_t hash = XXH3_128bits_digest(state_.get());
  return formatted("{:016x}{:016x}", hash.high64, hash.low64);
}

}  // namespace marquet::plugin
