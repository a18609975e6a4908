#include "flags.hpp"

#include <getopt.h>

#include <algorithm>
#include <climits>
#include <cmath>
#include <cstdio>
#include <cstdlib>

namespace marquet::execute_network {
namespace {

enum Form { kSwitch, kValue, kList };
enum Fate { kUsed, kIdle, kRefused };

struct Flag {
  char letter;
  const char* name;
  Form form;
  Fate fate;
  const char* note;  // What it does, or why it does nothing.
};

constexpr const char* kNoTuning = "Marquet reads no tuning files, and the opencl plugin keeps its own cache";
constexpr const char* kNoExternalProfiling = "there is no external profiling; use -e";
constexpr const char* kInTurn = "inferences run one after another; see --number-of-threads";
constexpr const char* kInPlace = "buffers are always reused, and used in place where they can be";
constexpr const char* kFromModel = "the model says what it is";

constexpr Flag kFlags[] = {
    {'h', "help", kSwitch, kUsed, "print this"},
    {'m', "model-path", kValue, kUsed, "a TFLite, ONNX or .armnn file"},
    {'c', "compute", kList, kUsed, "the backends, best first: CpuAcc, CpuRef, GpuAcc or a plugin's name"},
    {'b', "dynamic-backends-path", kValue, kUsed, "a folder of Marquet plugins"},
    {'i', "input-name", kList, kUsed, "the inputs, in the order of their files and shapes"},
    {'o', "output-name", kList, kUsed, "the outputs to show, in order"},
    {'s', "input-tensor-shape", kValue, kUsed, "the inputs' shapes, such as 1,3,8,8:1,4"},
    {'d', "input-tensor-data", kList, kUsed,
     "tables of numbers or .npy files: one per input, or sets that iterations take in turn"},
    {'w', "write-outputs-to-file", kList, kUsed,
     "a text or .npy file per output, or per output and iteration"},
    {'I', "iterations", kValue, kUsed, "how many inferences to run"},
    {'q', "quantize-input", kSwitch, kUsed, "the files hold real numbers for quantised inputs"},
    {'l', "dequantize-output", kSwitch, kUsed, "show quantised outputs as real numbers"},
    {'N', "do-not-print-output", kSwitch, kUsed, "print no output values"},
    {0, "number-of-threads", kValue, kUsed, "0 is all that the process may use"},
    {0, "enable-fast-math", kSwitch, kUsed, "let CpuAcc compute in bfloat16"},
    {0, "bf16-turbo-mode", kSwitch, kUsed, "let backends compute in bfloat16"},
    {0, "fp16-turbo-mode", kSwitch, kUsed, "let backends compute in float16"},
    {'e', "event-based-profiling", kSwitch, kUsed, "print the profiler's JSON"},
    {'p', "print-intermediate-layers", kSwitch, kUsed, "print each node's outputs"},
    {'F', "print-intermediate-layers-to-file", kSwitch, kUsed,
     "write them to ArmNNIntermediateLayerOutputs in the temporary folder"},
    {'v', "visualize-optimized-model", kSwitch, kUsed, "write a .dot file beside the model"},
    {'r', "threshold-time", kValue, kUsed, "fail if an inference takes more milliseconds than this"},
    {'C', "compare-output", kList, kUsed, "print the error against files that -w wrote"},
    {'B', "compare-output-with-backend", kList, kUsed, "print the error against other backends"},
    {0, "cached-network-filepath", kValue, kUsed,
     "keep what GpuAcc compiles in the folder of this name and .marquet"},
    {0, "save-cached-network", kSwitch, kUsed, "also write that file, if it is empty or missing"},
    {0, "output-network-details", kSwitch, kUsed, "add the plan to the profiler's JSON"},
    {0, "output-network-details-only", kSwitch, kUsed, "print the plan without the events"},
    {0, "skip-rows", kValue, kUsed, "how many lines of each text file to pass over, in place of its titles"},
    {'x', "subgraph-number", kValue, kUsed, "only 0"},
    {'T', "tflite-executor", kValue, kUsed, "only parser"},
    {'f', "model-format", kValue, kIdle, kFromModel},
    {'y', "input-type", kValue, kIdle, kFromModel},
    {'z', "output-type", kValue, kIdle, kFromModel},
    {0, "infer-output-shape", kSwitch, kIdle, "shapes are always inferred"},
    {0, "allow-expanded-dims", kSwitch, kIdle, "they are always allowed"},
    {0, "parse-unsupported", kSwitch, kIdle, "an operator that Marquet lacks is an error"},
    {'n', "concurrent", kSwitch, kIdle, kInTurn},
    {'P', "thread-pool-size", kValue, kIdle, kInTurn},
    {'R', "reuse-buffers", kSwitch, kIdle, kInPlace},
    {0, "import-inputs-if-aligned", kSwitch, kIdle, kInPlace},
    {0, "tuning-level", kValue, kIdle, kNoTuning},
    {0, "tuning-path", kValue, kIdle, kNoTuning},
    {0, "MLGOTuningFilePath", kValue, kIdle, kNoTuning},
    {'a', "enable-external-profiling", kSwitch, kIdle, kNoExternalProfiling},
    {'g', "file-only-external-profiling", kSwitch, kIdle, kNoExternalProfiling},
    {0, "file-format", kValue, kIdle, kNoExternalProfiling},
    {'j', "outgoing-capture-file", kValue, kIdle, kNoExternalProfiling},
    {'k', "incoming-capture-file", kValue, kIdle, kNoExternalProfiling},
    {0, "timeline-profiling", kSwitch, kIdle, kNoExternalProfiling},
    {'u', "counter-capture-period", kValue, kIdle, kNoExternalProfiling},
    {'A', "compare-with-tflite", kSwitch, kRefused, kDelegateScript},
    {'D', "armnn-tflite-delegate", kSwitch, kRefused, kDelegateScript},
    {0, "serialize-to-armnn", kSwitch, kRefused,
     "a TFLite or ONNX model is not turned into layers: run that file itself"},
    {'t', "test-cases", kValue, kRefused, "run the program once for each case"},
};

constexpr int kBareWord = 1;

int code_of(const Flag& flag) {
  return flag.letter != 0 ? flag.letter : 256 + static_cast<int>(&flag - kFlags);
}

}  // namespace

Flags::Flags(int count, char** arguments) {
  std::string letters = "-";
  std::vector<option> options;
  for (const Flag& flag : kFlags) {
    options.push_back(
        {flag.name, flag.form == kSwitch ? optional_argument : required_argument, nullptr, code_of(flag)});
    if (flag.letter != 0) letters += flag.letter;
    if (flag.letter != 0 && flag.form != kSwitch) letters += ':';
  }
  options.push_back({});

  const Flag* flag = nullptr;
  for (int code = 0;
       (code = getopt_long(count, arguments, letters.c_str(), options.data(), nullptr)) != -1;) {
    const std::string value = optarg != nullptr ? optarg : "true";
    if (code != kBareWord) {
      flag =
          std::find_if(kFlags, std::end(kFlags), [&](const Flag& known) { return code_of(known) == code; });
      if (flag == std::end(kFlags)) throw std::runtime_error("see --help for the flags");
    } else if (flag == nullptr || flag->form == kValue) {
      // A bare word may only go on with a list, as in `-c CpuAcc CpuRef`, or set a switch.
      throw std::runtime_error("\"" + value + "\" belongs to no flag");
    }
    if (flag->form == kList && has(flag->name)) {
      values_[flag->name] += "," + value;
    } else if (flag->form != kSwitch || value == "true" || value == "1") {
      values_[flag->name] = value;
    } else if (value == "false" || value == "0") {
      values_.erase(flag->name);
    } else {
      throw std::runtime_error(std::string("--") + flag->name + " is true or false, not \"" + value + "\"");
    }
  }
  if (optind < count)
    throw std::runtime_error(std::string("\"") + arguments[optind] + "\" belongs to no flag");

  for (const Flag& known : kFlags) {
    if (!has(known.name) || known.fate == kUsed) continue;
    if (known.fate == kRefused)
      throw std::runtime_error(std::string("--") + known.name + " is not offered: " + known.note);
    std::fprintf(stderr, "Warning: --%s has no effect: %s\n", known.name, known.note);
  }
}

std::string Flags::text(const std::string& name) const { return has(name) ? values_.at(name) : ""; }

std::vector<std::string> Flags::list(const std::string& name, char separator) const {
  return split(text(name), {separator});
}

double Flags::number(const std::string& name) const {
  return has(name) ? parse_number(text(name), "--" + name) : 0;
}

unsigned int Flags::count(const std::string& name, unsigned int otherwise) const {
  return has(name) ? parse_count(text(name), "--" + name) : otherwise;
}

void print_usage() {
  std::puts("ExecuteNetwork -m MODEL -c BACKENDS [FLAGS]\nRuns a model on Marquet, with Arm NN's flags.\n");
  constexpr const char* kFates[] = {"", "no effect: ", "not offered: "};
  for (const Flag& flag : kFlags) {
    const std::string letter = flag.letter != 0 ? std::string{'-', flag.letter, ','} : "";
    std::printf("  %-3s --%-34s %s%s\n", letter.c_str(), flag.name, kFates[flag.fate], flag.note);
  }
}

std::vector<std::string> split(const std::string& text, const std::string& separators) {
  std::vector<std::string> pieces;
  for (size_t start = 0; (start = text.find_first_not_of(separators + " ", start)) != std::string::npos;) {
    const size_t end = text.find_first_of(separators, start);
    std::string& piece = pieces.emplace_back(text.substr(start, end - start));
    piece.erase(piece.find_last_not_of(' ') + 1);
    start = end;
  }
  return pieces;
}

double parse_number(const std::string& text, const std::string& subject) {
  char* end = nullptr;
  const double value = std::strtod(text.c_str(), &end);
  if (text.empty() || end != text.c_str() + text.size()) {
    throw std::runtime_error(subject + ": \"" + text.substr(0, 40) + "\" is not a number");
  }
  return value;
}

unsigned int parse_count(const std::string& text, const std::string& subject) {
  const double value = parse_number(text, subject);
  if (value >= 0 && value <= INT_MAX && value == std::floor(value)) return static_cast<unsigned int>(value);
  throw std::runtime_error(subject + ": " + text + " is not a count");
}

}  // namespace marquet::execute_network
