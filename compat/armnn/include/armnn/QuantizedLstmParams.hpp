#pragma once

#include "armnn/LstmParams.hpp"
