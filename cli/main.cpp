// The command line's grammar and help.
#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <cmath>
#include <cstdio>

#include "commands/commands.hpp"
#include "marquet/model.hpp"
#include "shapes.hpp"
#include "terminal.hpp"
#include "text.hpp"

namespace marquet::cli {
namespace {

using Names = std::vector<std::string>;
using Take = std::function<void(const std::string&)>;

// Every option's value is handed over as text: each other type would cost seconds of compile time.
CLI::Option* add(CLI::App& command, const char* flag, const char* value, const char* help, const Take& take) {
  const auto take_each = [take](const CLI::results_t& values) {
    for (const std::string& text : values) take(text);
    return true;
  };
  return command.add_option(flag, CLI::callback_t(take_each), help)->type_name(value);
}

CLI::Option* add_repeated(CLI::App& command, const char* flag, const char* value, const char* help,
                          const Take& take) {
  return add(command, flag, value, help, take)->take_all();
}

Take store(std::string& target) {
  return [&target](const std::string& text) { target = text; };
}

Take append(Names& target) {
  return [&target](const std::string& text) { target.push_back(text); };
}

void add_choice(CLI::App& command, const char* flag, const char* choices, const char* help,
                const std::function<void(size_t, const std::string&)>& take) {
  add(command, flag, choices, help, [=](const std::string& text) {
    const auto names = split(choices, '|');
    const auto found = std::find(names.begin(), names.end(), text);
    if (found == names.end()) throw UsageError(formatted("{} takes {}, not {}", flag, choices, quote(text)));
    take(found - names.begin(), text);
  });
}

template <class Enum>
auto store_choice(Enum& target) {
  return [&target](size_t index, const std::string& text) {
    if constexpr (std::is_enum_v<Enum>) {
      target = static_cast<Enum>(index);
    } else {
      target = text;
    }
  };
}

template <class Number>
void add_number(CLI::App& command, const char* flag, const char* help, int least, Number& target) {
  constexpr bool kWhole = !std::is_same_v<Number, double>;
  add(command, flag, kWhole ? "N" : "X", help, [flag, least, &target](const std::string& text) {
    const double value = parse_real(text).value_or(NAN);
    if (!(value >= least && value <= 1e9) || (kWhole && value != std::floor(value))) {
      throw UsageError(formatted("{} takes a {}number from {} up, not {}", flag, kWhole ? "whole " : "",
                                 least, quote(text)));
    }
    target = value;
  });
}

// Takes numbers and fractions, such as 1/255, with commas between.
void add_per_channel(CLI::App& command, const char* flag, const char* help, std::vector<double>& target) {
  add(command, flag, "X[,X,X]", help, [flag, &target](const std::string& text) {
    for (const std::string_view item : split(text, ',')) {
      const auto parts = split(item, '/');
      const double divisor = parts.size() == 1 ? 1 : parse_real(trim(parts[1])).value_or(NAN);
      target.push_back(parse_real(trim(parts[0])).value_or(NAN) / divisor);
      if (parts.size() > 2 || !std::isfinite(target.back())) {
        throw UsageError(formatted("{} takes numbers or fractions such as 1/255, not {}", flag, quote(item)));
      }
    }
  });
}

// Splits at the last '=', since a node's name may hold one.
std::pair<std::string, std::string> assignment(const char* flag, const char* form, const std::string& text) {
  const size_t equals = text.rfind('=');
  if (equals == std::string::npos || equals == 0)
    throw UsageError(formatted("{} takes {}, not {}", flag, form, quote(text)));
  return {text.substr(0, equals), text.substr(equals + 1)};
}

Names names_in(const std::string& list) {
  Names names;
  for (const std::string_view name : split(list, ',')) names.emplace_back(trim(name));
  return names;
}

void set_limit(Arguments& arguments, const std::string& text) {
  Limits& limits = arguments.options.limits;
  const std::pair<const char*, int64_t*> known[] = {
      {"memory_bytes", &limits.memory_bytes},
      {"rank", &limits.rank},
      {"nodes", &limits.nodes},
      {"nesting", &limits.nesting},
      {"function_nodes", &limits.function_nodes},
      {"folded_bytes", &limits.folded_bytes},
      {"device_seconds", &limits.device_seconds},
      {"picture_pixels", &arguments.inputs.picture.most_pixels}};
  const auto [name, value] = assignment("--limit", "NAME=N", text);
  const double number = parse_real(value).value_or(NAN);
  if (!(number >= 0 && number < 9e18))
    throw UsageError(formatted("--limit takes a count, not {}", quote(value)));
  Names names;
  for (const auto& [key, limit] : known) {
    names.emplace_back(key);
    if (name != key) continue;
    *limit = static_cast<int64_t>(number);
    return;
  }
  throw UsageError(formatted("there is no limit {}, only {}", quote(name), quote_all(names)));
}

void add_backend_options(CLI::App& command, Arguments& arguments) {
  Options& options = arguments.options;
  command.add_flag("--json", arguments.json, "Print the result as JSON");
  add_repeated(command, "--plugin", "PATH", "Load a plugin file, or a folder of them",
               append(options.plugins));
  add(command, "--cache", "FOLDER", "Where backends keep what they compile (default: ~/.cache/marquet)",
      [&options](const std::string& text) { options.cache = text; });
  add_repeated(
      command, "--backend-option", "BACKEND.KEY=VALUE", "Such as opencl.device=1",
      [&options](const std::string& text) {
        const size_t dot = text.find('.');
        const size_t equals = text.find('=');
        if (equals == std::string::npos || dot > equals) {
          throw UsageError(formatted("--backend-option takes BACKEND.KEY=VALUE, not {}", quote(text)));
        }
        options.backend_options[text.substr(0, dot)][text.substr(dot + 1, equals - dot - 1)] =
            text.substr(equals + 1);
      });
}

void add_precision(CLI::App& command, Options& options) {
  add_choice(command, "--precision", "f32|bf16|f16", "The least precision to compute in",
             store_choice(options.precision));
}

void add_model_options(CLI::App& command, Arguments& arguments) {
  Options& options = arguments.options;
  add(command, "MODEL", "", "An ONNX, TFLite or Arm NN file", store(arguments.model))->required();
  command.option_defaults()->group("Loading the model");
  add_repeated(command, "--shape,--shapes", "[NAME=]1x3x224x224",
               "An input's shape, where the model leaves it open or in place of its own; ? opens a size",
               append(arguments.inputs.shapes));
  add(command, "--backends", "A,B", "Backends, best first (default: cpu)",
      [&options](const std::string& text) { options.backends = names_in(text); });
  add_number(command, "--threads", "Threads (default: what the process may use)", 0, options.threads);
  add_precision(command, options);
  add(command, "--isa", "NAME", "Cap the cpu backend's instruction set, such as scalar, avx2 or neon",
      [&options](const std::string& text) { options.backend_options["cpu"]["isa"] = text; });
  add_choice(command, "--placement", "preference|measured", "Follow the backends' order, or time them",
             store_choice(options.placement));
  add_repeated(command, "--pin", "NODE=BACKEND", "Run a node, or all that match a glob, on this backend",
               [&options](const std::string& text) {
                 options.pin.push_back(assignment("--pin", "NODE=BACKEND", text));
               });
  add_repeated(command, "--carry", "OUTPUT=INPUT",
               "Make state of an output and an input, or of all that match with a *",
               [&options](const std::string& text) {
                 options.carry.push_back(assignment("--carry", "OUTPUT=INPUT", text));
               });
  add_choice(command, "--zero-copy", "prefer|require", "With require, a copy between backends is an error",
             store_choice(options.zero_copy));
  add(command, "--signature", "NAME", "The signature of a TFLite model", store(options.signature));
  add(command, "--member", "NAME", "The model to take from a zip bundle, such as a .task file",
      store(options.member));
  command.add_flag("--map-weights", options.map_weights,
                   "Leave the weights in the mapped file, which must then not be written to");
  add_repeated(command, "--limit", "NAME=N", "Change a limit, such as memory_bytes=1e9",
               [&arguments](const std::string& text) { set_limit(arguments, text); });
  command.option_defaults()->group("Options");
}

void add_input_options(CLI::App& command, InputOptions& inputs) {
  command.option_defaults()->group("Inputs");
  add_repeated(command, "-i,--input", "[NAME=]FILE",
               ".npy, .npz, ONNX .pb, raw bytes, text, CSV, PNG, JPEG or BMP files, or a folder of them",
               append(inputs.files))
      ->expected(1, -1)
      ->allow_extra_args();
  add_repeated(command, "--text", "[NAME=]TEXT", "A string for an input that takes them; each use adds one",
               append(inputs.texts));
  add_choice(command, "--format", "raw|text|pb", "The files' format, where their names don't tell",
             store_choice(inputs.format));
  add_number(command, "--skip-rows", "Lines to pass over at the top of a text file", 0, inputs.skip_rows);
  command.add_flag("--quantize", inputs.quantize, "The files hold real numbers: quantise them for the model");
  command.option_defaults()->group("Pictures, which become (pixel - mean) * scale");
  PictureOptions& picture = inputs.picture;
  add_per_channel(command, "--mean", "One for all channels, or one each (default: 0)", picture.mean);
  add_per_channel(command, "--scale", "Likewise; may be a fraction such as 1/255 (default: 1)",
                  picture.scale);
  add_choice(command, "--pixel-range", "255|65535",
             "A pixel's value for white (default: 255, or for 16-bit grey 65535)",
             [&picture](size_t, const std::string& text) { picture.range = std::stoi(text); });
  add_choice(command, "--resize", "stretch|crop",
             "Stretch to the input's size, or keep the aspect and crop the middle",
             store_choice(picture.resize));
  add_choice(command, "--layout", "nchw|nhwc", "Where the channels go, if the input's shape doesn't tell",
             store_choice(picture.layout));
  command.add_flag("--bgr", picture.bgr, "Blue first, as OpenCV has it");
  command.option_defaults()->group("Options");
}

void add_run_options(CLI::App& command, RunArguments& run) {
  add(command, "-o,--output", "DIR", "Write DIR/<output>.npy", store(run.folder));
  add_repeated(command, "--tensor", "NAME", "Give this tensor, intermediate or not, instead of the outputs",
               append(run.tensors));
  add(command, "--labels", "FILE", "Print the top classes, with names from a file of one per line",
      store(run.labels));
  add_number(command, "--top", "How many classes to print (default with labels: 5)", 1, run.top);
  command.add_flag("--dequantize", run.dequantize, "Give quantised outputs as real numbers");
  command.add_flag("--keep-state", run.keep_state, "Carry a model's state on from one file to the next");
  command.add_flag("--zeros", run.zeros, "Give zeros to the inputs that have no file");
}

void add_bench_options(CLI::App& command, BenchArguments& bench) {
  add_number(command, "--seconds", "How long to measure (default: 2)", 0, bench.seconds);
  add_number(command, "--runs", "Measure this many runs instead", 1, bench.runs);
  add_number(command, "--warmup", "Runs between the first and the measured ones (default: 3)", 0,
             bench.warmup);
  command.add_flag("--profile", bench.profile, "Print each node's time and GFLOP/s");
  add(command, "--trace", "FILE", "Write a trace that ui.perfetto.dev opens", store(bench.trace));
}

// What the second side of a comparison changes.
struct Against {
  std::string backends;
  std::optional<Precision> precision;
  std::string isa;
  double tolerance = -1;
  double steps = -1;
};

void add_compare_options(CLI::App& command, CompareArguments& compare, Against& against) {
  add(command, "--against", "A,B", "The other side's backends (default: reference)", store(against.backends));
  add_choice(
      command, "--against-precision", "f32|bf16|f16", "The other side's precision (default: f32)",
      [&against](size_t index, const std::string&) { against.precision = static_cast<Precision>(index); });
  add(command, "--against-isa", "NAME", "The other side's instruction set", store(against.isa));
  add_number(
      command, "--tolerance",
      "The largest difference, as a share of a tensor's largest value (default: 1e-4; below f32, 5e-2)", 0,
      against.tolerance);
  add_number(command, "--steps", "The largest difference in a quantised tensor, in its steps (default: 1)", 0,
             against.steps);
  command.add_flag("--all", compare.all, "List every tensor, not only the outputs and those that differ");
}

void settle_comparison(Arguments& arguments, const Against& against) {
  Options other = arguments.options;
  if (!against.backends.empty() || (!against.precision && against.isa.empty())) {
    other.backends = names_in(against.backends.empty() ? "reference" : against.backends);
    other.placement = Placement::kPreference;
    other.zero_copy = ZeroCopy::kPrefer;
    other.pin.clear();
    std::erase_if(other.backend_options, [&](const auto& entry) {
      return entry.first == "cpu" ||
             std::count(other.backends.begin(), other.backends.end(), entry.first) == 0;
    });
  }
  other.precision = against.precision.value_or(Precision::kF32);
  if (!against.isa.empty()) other.backend_options["cpu"]["isa"] = against.isa;
  const bool exact = other.precision == Precision::kF32 && arguments.options.precision == Precision::kF32;
  arguments.compare.tolerance = against.tolerance >= 0 ? against.tolerance : (exact ? 1e-4 : 5e-2);
  // A tolerance that is given holds for quantised tensors too: as steps where a share would allow anything.
  if (against.steps >= 0) {
    arguments.compare.steps = against.steps;
  } else if (against.tolerance == 0 || against.tolerance >= 1) {
    arguments.compare.steps = against.tolerance;
  } else if (against.tolerance > 0) {
    arguments.compare.quantized_share = against.tolerance;
  }
  arguments.compare.against = std::move(other);
}

void add_check_options(CLI::App& command, CheckArguments& check, Options& options) {
  command.option_defaults()->group("The check");
  add(command, "--check", "NAME", "Run the conformance suite on this backend",
      [&check](const std::string& name) { check.backend = name; });
  add_repeated(command, "--case", "NAME", "Only this case, or those with this text or glob in their names",
               append(check.cases));
  command.add_flag("--fail-fast", check.fails_fast, "Stop at the first failure");
  command.add_flag("--every-form", check.every_form, "Try each case in every form that the backend takes");
  add_number(command, "--seconds", "Start no case after this long", 0, check.seconds);
  add_number(command, "--timeout", "Seconds after which a load or a run counts as hung (default: 30)", 1,
             check.timeout);
  add_number(command, "--threads", "Threads for the check; with 1, no two runs overlap", 0, options.threads);
  add_precision(command, options);
}

int dispatch(int argc, char** argv) {
  Arguments arguments;
  Against against;
  CLI::App app("Runs, measures and explains ONNX, TFLite and Arm NN models.", "marquet");
  app.set_version_flag("--version", formatted("marquet {}", version()));
  app.require_subcommand(0, 1);
  app.get_formatter()->column_width(36);

  std::string examples = "Examples:";
  int (*chosen)(const Arguments&) = nullptr;
  const auto add_command = [&](const char* name, const char* help, auto* function,
                               const Names& uses) -> CLI::App& {
    CLI::App& command = *app.add_subcommand(name, help)->callback([&chosen, function] { chosen = function; });
    std::string footer = "Examples:";
    for (const std::string& use : uses) footer += formatted("\n  marquet {} {}", name, use);
    examples += formatted("\n  marquet {} {}", name, uses.front());
    command.footer(footer);
    add_backend_options(command, arguments);
    return command;
  };

  CLI::App& run = add_command(
      "run", "Run a model on files", run_command,
      {"model.onnx -i input.npy -o results",
       "model.onnx -i cat.jpg --mean 127.5 --scale 1/127.5 --labels labels.txt",
       "model.onnx -i input_ids=ids.csv -i attention_mask=mask.csv --json",
       "pipeline.onnx -i table.csv -o results", "model.tflite -i photos/ -o results --dequantize"});
  add_run_options(run, arguments.run);
  add_number(run, "--timeout", "Seconds after which loading, or any one run, is stopped", 0,
             arguments.options.timeout);
  CLI::App& bench = add_command(
      "bench", "Measure a model's speed and memory", bench_command,
      {"model.onnx --threads 2 --profile", "model.onnx --shape image=1x3x224x224 --trace trace.json"});
  add_bench_options(bench, arguments.bench);
  CLI::App& inspect =
      add_command("inspect", "Describe a model, also one that can't run", inspect_command, {"model.tflite"});
  CLI::App& explain = add_command("explain", "Show where each node runs, each copy and the memory plan",
                                  explain_command, {"model.onnx --backends sample,cpu --html plan.html"});
  explain.add_flag("--all", arguments.explain.all,
                   "List every node and copy in full, however many there are");
  add(explain, "--html", "FILE", "Write a self-contained page", store(arguments.explain.html));
  add(explain, "--dot", "FILE", "Write the graph for Graphviz", store(arguments.explain.dot));
  add_repeated(explain, "--descriptor", "NAME",
               "Plan for an input or output that runs will bring in a dma-buf",
               append(arguments.explain.descriptors));
  CLI::App& compare = add_command(
      "compare", "Find the first node at which two ways of running a model differ", compare_command,
      {"model.onnx --against reference", "model.onnx -i input.npy --precision bf16 --against-precision f32",
       "model.onnx --against-isa scalar"});
  add_compare_options(compare, arguments.compare, against);
  CLI::App& backends =
      add_command("backends", "List the backends, and why any can't be used", backends_command,
                  {"--plugin ./my_plugins", "--plugin ./mine.so --check mine",
                   "--check opencl --case depthwise --fail-fast"});
  add_check_options(backends, arguments.check, arguments.options);
  for (CLI::App* command : {&run, &bench, &compare}) add_input_options(*command, arguments.inputs);
  for (CLI::App* command : {&run, &bench, &inspect, &explain, &compare})
    add_model_options(*command, arguments);
  app.footer(examples + "\n\nExit status: 0 done, 1 failed or differing, 2 wrong usage.");

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app.exit(error);
    const bool lacks_command = app.get_subcommands().empty() && argc > 1 && argv[1][0] != '-';
    throw UsageError(lacks_command ? formatted("there is no command {}", quote(argv[1])) : error.what());
  }
  if (chosen == nullptr) {
    std::fputs(app.help().c_str(), stderr);
    return 2;
  }
  settle_shapes(arguments);
  settle_comparison(arguments, against);
  const int status = chosen(arguments);
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) throw Error("standard output can't be written");
  return status;
}

}  // namespace
}  // namespace marquet::cli

int main(int argc, char** argv) {
  using namespace marquet::cli;
  try {
    return dispatch(argc, argv);
  } catch (const UsageError& error) {
    print_error(error.what());
    print_note("--help lists the options, with examples");
    return 2;
  } catch (const std::bad_alloc&) {
    print_error("out of memory");
  } catch (const std::exception& error) {
    print_error(error.what());
  }
  return 1;
}
