#pragma once

// A step whose shapes are new needs a new plan, and a cache that grows by one row makes them new at every
// token. GroupQueryAttention also takes a cache with spare rows, so it can grow by many at a time.

#include "api/decoder/ports.hpp"
#include "ops/graph_builder.hpp"

namespace marquet::decoding {

// Has each GroupQueryAttention read its lengths from new inputs of Role::kTotalLength and Role::kCacheRows,
// whose roles it appends. That leaves the builder's mask unread. It does nothing, and returns false, if
// anything else sees those caches.
bool allow_spare_rows(GraphBuilder& builder, std::vector<Role>& roles);

}  // namespace marquet::decoding
