// An application for Arm NN 20.08 and later, with no line that is Marquet's own.
//
//   application BACKEND layers [FAMILY...]      builds networks by hand, prints each as a file, and runs it
//   application BACKEND files                   runs the files that another build printed, from standard
//   input application BACKEND runtime                 tries the rest of the runtime application BACKEND model
//   FILE [INPUT...]   runs a TFLite model on files of raw bytes
//   application BACKEND convert FILE TARGET     saves a TFLite model as a .armnn file
//
// Each result is a line of tab-separated fields, of which the first is its kind.
#include <algorithm>

#include "application.hpp"

IRuntime* runtime = nullptr;
const char* backend = nullptr;

namespace {

// None means all.
void try_layers(const std::vector<std::string>& wanted) {
  const std::pair<const char*, void (*)()> families[] = {
      {"arithmetic", try_arithmetic},
      {"detection", try_detection},
      {"idle", try_idle},
      {"indexing", try_indexing},
      {"later", try_later},
      {"movement", try_movement},
      {"newest", try_newest},
      {"normalizations", try_normalizations},
      {"products", try_products},
      {"recurrent", try_recurrent},
      {"resampling", try_resampling},
      {"traps", try_traps},
  };
  for (const auto& family : families) {
    if (wanted.empty() || std::count(wanted.begin(), wanted.end(), family.first) > 0) family.second();
  }
}

}  // namespace

int main(int count, char** arguments) try {
  if (count < 3) throw Exception("the backend and the task are needed");
  ConfigureLogging(false, false, LogSeverity::Fatal);
  const IRuntimePtr owner = IRuntime::Create(IRuntime::CreationOptions());
  runtime = owner.get();
  backend = arguments[1];
  const std::string task = arguments[2];
  if (task == "layers") try_layers({arguments + 3, arguments + count});
  if (task == "files") run_files(std::cin);
  if (task == "convert" && count > 4) convert_model(arguments[3], arguments[4]);
  if (task == "runtime") try_runtime();
  if (task == "model" && count > 3) run_model(arguments[3], {arguments + 4, arguments + count});
  return 0;
} catch (const Exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
