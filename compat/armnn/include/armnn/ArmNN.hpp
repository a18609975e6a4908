// Arm NN's API over Marquet: see docs/arm-nn.md. These headers need only C++14.
#pragma once

#include "armnn/BackendHelper.hpp"
#include "armnn/BackendId.hpp"
#include "armnn/BackendOptions.hpp"
#include "armnn/Descriptors.hpp"
#include "armnn/Exceptions.hpp"
#include "armnn/INetwork.hpp"
#include "armnn/IRuntime.hpp"
#include "armnn/Logging.hpp"
#include "armnn/Optional.hpp"
#include "armnn/Tensor.hpp"
#include "armnn/Types.hpp"
#include "armnn/TypesUtils.hpp"
#include "armnn/Utils.hpp"
#include "armnn/Version.hpp"
#include "armnn/utility/IgnoreUnused.hpp"
