// Marquet's C++ API.
#pragma once

#include "marquet/buffer.hpp"
#include "marquet/builder.hpp"
#include "marquet/decoder.hpp"
#include "marquet/error.hpp"
#include "marquet/model.hpp"
#include "marquet/options.hpp"
#include "marquet/subgraph.hpp"
#include "marquet/submission.hpp"
#include "marquet/tensor.hpp"
