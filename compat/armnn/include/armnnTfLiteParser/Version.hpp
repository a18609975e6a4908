// The version of the parser's API in the 24.x releases.
#pragma once

#include "armnn/Version.hpp"

#define TFLITE_PARSER_MAJOR_VERSION 24
#define TFLITE_PARSER_MINOR_VERSION 6
#define TFLITE_PARSER_PATCH_VERSION 0
#define TFLITE_PARSER_VERSION "24.6.0"
