// The two forms in which a network can be written, and the choice between them.
#pragma once

#include "records.hpp"

namespace armnn::detail {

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
