// A network in the terms of 20.08 and in those of the last releases, and which of the two a file gets.
#pragma once

#include "records.hpp"

namespace armnn::detail {

// Whether the layer has held its weights in 20.08, and has had them as inputs since.
bool takes_weights(const format::Layer& layer);

// Rewrites a layer of the network as far as 20.08 can express it, and says whether that is all the way.
bool make_old(const format::Network& network, format::Layer& layer);
// Rewrites the network as the last releases read it.
void make_new(format::Network& network);

struct FileForm {
  format::Network network;
  // Otherwise, as in 20.08, each convolution and fully connected layer holds its own.
  bool weights_are_inputs = true;
  bool has_old_depthwise_layout = false;
};

// The form that most releases can read. All slots must be connected. Layers that the form makes needless
// are left in place with no slots.
FileForm file_form(format::Network network);

}  // namespace armnn::detail
