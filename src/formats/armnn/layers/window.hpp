#pragma once

// What convolutions and pools share.

#include "formats/armnn/site.hpp"

namespace marquet::armnn {

// The fields PREFIX_z, PREFIX_y and PREFIX_x, or the last two.
inline Ints per_axis(const Site& site, int axes, std::string_view prefix) {
  Ints values;
  for (const char axis : std::string_view("zyx").substr(3 - axes))
    values.push_back(site.integer(formatted("{}_{}", prefix, std::string(1, axis))));
  return values;
}

// Before each spatial axis, and then after each.
inline Ints window_pads(const Site& site, int axes) {
  Ints pads;
  for (const std::string_view side : {"front", "top", "left", "back", "bottom", "right"}) {
    if (axes == 3 || (side != "front" && side != "back")) pads.push_back(site.integer(side));
  }
  return pads;
}

inline Attributes window_attributes(const Site& site, Ints pads, Ints strides) {
  site.require_rank(site.inputs[0], static_cast<int>(strides.size()) + 2);
  return {{"pads", std::move(pads)},
          {"strides", std::move(strides)},
          {"channels_last", int64_t{site.has_channels_last()}}};
}

}  // namespace marquet::armnn
