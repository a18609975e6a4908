#include <algorithm>
#include <cmath>
#include <ctime>
#include <numeric>

#include "commands/commands.hpp"
#include "files/destinations.hpp"
#include "files/disk.hpp"
#include "inputs.hpp"
#include "terminal.hpp"
#include "text.hpp"

namespace marquet::cli {
namespace {

using Profile = std::vector<StepTime>;

double now() {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC, &time);
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) * 1e-9;
}

// getrusage would count the memory of the program that started this one too.
int64_t peak_memory() {
  const std::string status = read_file("/proc/self/status");
  const size_t field = status.find("VmHWM:");
  return field == std::string::npos ? 0 : std::stoll(status.substr(field + 6, 32)) * 1024;
}

double timed_run(const Model& model, const Bindings& inputs) {
  const double start = now();
  model.run(inputs);
  return now() - start;
}

std::vector<double> measure(const Model& model, const Bindings& inputs, const BenchArguments& bench) {
  constexpr size_t kLeastRuns = 5;
  constexpr size_t kMostRuns = 100'000;  // The times would otherwise show in the peak memory.
  for (int i = 0; i < bench.warmup; ++i) model.run(inputs);
  std::vector<double> times;
  const double end = now() + bench.seconds;
  while (bench.runs > 0 ? times.size() < bench.runs
                        : times.size() < kLeastRuns || (times.size() < kMostRuns && now() < end)) {
    times.push_back(timed_run(model, inputs));
  }
  return times;
}

Json latencies(std::vector<double> times) {
  std::sort(times.begin(), times.end());
  const auto count = static_cast<double>(times.size());
  const auto percentile = [&](int percent) { return times[(times.size() * percent + 99) / 100 - 1]; };
  return Json::object({{"min", times.front()},
                       {"p50", percentile(50)},
                       {"p90", percentile(90)},
                       {"p99", percentile(99)},
                       {"max", times.back()},
                       {"mean", std::accumulate(times.begin(), times.end(), 0.0) / count}});
}

double total_seconds(const Profile& profile) {
  double total = 0;
  for (const StepTime& step : profile) total += step.seconds;
  return total;
}

// Of a few runs, the one with the median time.
Profile typical_profile(const Model& model, const Bindings& inputs) {
  std::vector<Profile> profiles;
  for (const double end = now() + 1; profiles.size() < 9 && now() < end;)
    profiles.push_back(model.profile(inputs));
  std::sort(profiles.begin(), profiles.end(),
            [](const Profile& a, const Profile& b) { return total_seconds(a) < total_seconds(b); });
  return profiles[(profiles.size() - 1) / 2];
}

double gflops(double flops, double seconds) { return seconds > 0 ? flops / seconds * 1e-9 : 0; }

Json step_json(const StepTime& step) {
  return Json::object({{"name", step.name},
                       {"op", step.op},
                       {"backend", step.backend},
                       {"kernel", step.kernel},
                       {"start", step.start},
                       {"seconds", step.seconds},
                       {"flops", step.flops},
                       {"gflops", gflops(step.flops, step.seconds)}});
}

// Chrome's trace event format, with a track for each backend. Its times are microseconds.
Json trace_of(const Profile& profile) {
  Json events = Json::array();
  std::map<std::string, int64_t> tracks;
  for (const StepTime& step : profile) {
    const auto [track, is_new] = tracks.emplace(step.backend, std::ssize(tracks) + 1);
    const auto event = [&, id = track->second](const std::string& name, const char* phase,
                                               const Json& details) {
      return Json::object(
          {{"name", name}, {"ph", phase}, {"pid", int64_t{1}}, {"tid", id}, {"args", details}});
    };
    if (is_new) events.push(event("thread_name", "M", Json::object({{"name", step.backend}})));
    Json slice = event(step.name, "X", step_json(step));
    slice.set("cat", step.op);
    slice.set("ts", step.start * 1e6);
    slice.set("dur", step.seconds * 1e6);
    events.push(slice);
  }
  return Json::object({{"traceEvents", events}, {"displayTimeUnit", "ns"}});
}

void print_profile(const Profile& profile) {
  const double total = total_seconds(profile);
  const auto row = [&](const StepTime& step) -> std::vector<std::string> {
    return {seconds_text(step.seconds),
            decimals(total > 0 ? 100 * step.seconds / total : 0, 1) + "%",
            step.flops > 0 ? decimals(gflops(step.flops, step.seconds), 1) : "",
            step.op,
            step.backend,
            step.kernel,
            step.name};
  };
  Table nodes("rrrllll", {"time", "share", "GFLOP/s", "op", "backend", "kernel", "node"});
  std::map<std::string, StepTime> sums;
  for (const StepTime& step : profile) {
    nodes.add(row(step));
    sums[step.op].op = step.op;
    sums[step.op].seconds += step.seconds;
    sums[step.op].flops += step.flops;
  }
  print_heading("Nodes");
  nodes.print();

  Profile slowest;
  for (const auto& [op, sum] : sums) slowest.push_back(sum);
  std::sort(slowest.begin(), slowest.end(),
            [](const StepTime& a, const StepTime& b) { return a.seconds > b.seconds; });
  Table operators("rrrl", {"time", "share", "GFLOP/s", "op"});
  for (const StepTime& sum : slowest) operators.add(row(sum));
  print_heading("Operators");
  operators.print();
}

void print_summary(const Json& report, const Tensors& inputs) {
  Table table("ll");
  for (const auto& [name, tensor] : inputs)
    table.add({"input", formatted("{}: {} {}", name, tensor.dtype(), tensor.shape())});
  table.add({"load", seconds_text(report["load_seconds"].number())});
  table.add({"first run", seconds_text(report["first_run_seconds"].number())});
  table.add({"runs", report["runs"].text()});
  for (const auto& [name, seconds] : report["seconds"].members())
    table.add({name, seconds_text(seconds.number())});
  table.add({"peak memory", bytes_text(report["peak_memory_bytes"].number())});
  print_heading(report["model"].text());
  table.print();
}

}  // namespace

int bench_command(const Arguments& arguments) {
  const BenchArguments& bench = arguments.bench;
  const double start = now();
  const Model model = Model::load(arguments.model, arguments.options);
  const double load_seconds = now() - start;
  check_destinations({bench.trace}, files_read(arguments, model));
  const Tensors tensors = read_or_make_inputs(model, arguments);
  const Bindings inputs = bindings_of(tensors);
  const double first_seconds = timed_run(model, inputs);
  const std::vector<double> times = measure(model, inputs, bench);

  Json shapes = Json::object({});
  for (const auto& [name, tensor] : tensors) shapes.set(name, tensor.shape());
  Json report = Json::object({{"model", arguments.model},
                              {"shapes", shapes},
                              {"load_seconds", load_seconds},
                              {"first_run_seconds", first_seconds},
                              {"runs", std::ssize(times)},
                              {"seconds", latencies(times)},
                              {"peak_memory_bytes", peak_memory()}});
  const Profile profile = bench.profile || !bench.trace.empty() ? typical_profile(model, inputs) : Profile();
  if (!bench.trace.empty()) write_file(bench.trace, {trace_of(profile).dump(), "\n"});
  if (arguments.json) {
    Json steps = Json::array();
    for (const StepTime& step : profile) steps.push(step_json(step));
    if (bench.profile) report.set("profile", steps);
    print_json(report);
    return 0;
  }
  if (bench.profile) print_profile(profile);
  print_summary(report, tensors);
  return 0;
}

}  // namespace marquet::cli
