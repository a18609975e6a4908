// What the user typed, checked as far as it can be without the model.
#pragma once

#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "marquet/options.hpp"

namespace marquet::cli {

// Ends the program with status 2.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct PictureOptions {
  std::string resize = "stretch";  // Or "crop".
  std::string layout;              // "nchw", "nhwc", or empty to go by the input's shape.
  std::vector<double> mean;        // None, one, or one per channel.
  std::vector<double> scale;
  bool bgr = false;
  int range = 0;  // The value of white: 255, 65535, or 0 to go by the file and the input.
  int64_t most_pixels = int64_t{1} << 28;
};

struct InputOptions {
  std::vector<std::string> files;   // Each [NAME=]FILE.
  std::vector<std::string> texts;   // Each [NAME=]TEXT.
  std::vector<std::string> shapes;  // Each [NAME=]SHAPE.
  std::string format;               // Empty to go by content and extension.
  std::optional<int> skip_rows;
  bool quantize = false;
  PictureOptions picture;
};

struct RunArguments {
  std::string folder;
  std::vector<std::string> tensors;
  std::string labels;
  int top = 0;
  bool dequantize = false;
  bool keep_state = false;
  bool zeros = false;
};

struct BenchArguments {
  int runs = 0;  // 0 goes by `seconds`.
  double seconds = 2;
  int warmup = 3;
  bool profile = false;
  std::string trace;
};

struct ExplainArguments {
  std::string html;
  std::string dot;
  std::vector<std::string> descriptors;
  bool all = false;
};

struct CompareArguments {
  Options against;
  double tolerance = 0;        // As a share of a tensor's largest value.
  double steps = 1;            // For quantised tensors,
  double quantized_share = 0;  // unless this share is more.
  bool all = false;
};

struct CheckArguments {
  std::optional<std::string> backend;
  std::vector<std::string> cases;
  bool fails_fast = false;
  bool every_form = false;
  double seconds = 0;  // After which no case starts; 0 is no limit.
  double timeout = 30;
};

struct Arguments {
  std::string model;
  Options options;
  bool json = false;
  InputOptions inputs;
  RunArguments run;
  BenchArguments bench;
  ExplainArguments explain;
  CompareArguments compare;
  CheckArguments check;
};

}  // namespace marquet::cli
