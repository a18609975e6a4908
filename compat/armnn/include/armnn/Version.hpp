// The version of the API in the 24.x releases, so that applications which test it take their newer paths.
#pragma once

#define STRINGIFY_MACRO(s) #s
#define STRINGIFY_VALUE(s) STRINGIFY_MACRO(s)

#define ARMNN_MAJOR_VERSION 33
#define ARMNN_MINOR_VERSION 1
#define ARMNN_PATCH_VERSION 0
#define ARMNN_VERSION "33.1.0"

// Tells this layer from Arm NN itself.
#define MARQUET_ARMNN 1
