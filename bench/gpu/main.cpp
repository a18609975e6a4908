// Finds the device, runs the backend check, times layers and models, and writes a report, all within a fixed
// time. docs/opencl.md describes it.

#include <getopt.h>

#include <cmath>
#include <cstdlib>

#include "child.hpp"
#include "machine.hpp"
#include "text/format.hpp"
#include "timings.hpp"

namespace gpu_check {
namespace {

using marquet::formatted;

constexpr const char* kUsage =
    R"(Checks and times Marquet's opencl backend on this machine, and writes a report.

  --device TEXT   An index, or part of a name (default: the first GPU, or else the first device)
  --seconds N     The time for everything (default: 420). What doesn't fit is left out, and named.
  --only TEXT     Only the rows whose names hold this text; "check" is the check alone
  --short         A few of the check's cases and of the rows, each timed briefly
  --report FILE   Default: marquet-gpu-report.txt

PyTorch is timed too if python3 has it, or the Python that the variable PYTHON names.
The exit status is 1 if something failed, and 2 if nothing could be tried.
)";

enum Status : int { kPassed, kFailed, kNothingTried };

constexpr double kLongestDriverStart = 90;
// Parts of the budget, in which the check may start cases, and by when it must end.
constexpr double kCheckShare = 0.4;
constexpr double kCheckLimitShare = 0.6;
// A board's compiler is slow, and must not pass for a hang.
constexpr const char* kCheckTimeout = "60";
constexpr const char* kShortCases = "depthwise*stride 2";

// Nothing if only the usage was wanted.
std::optional<Settings> read_arguments(int count, char** arguments) {
  const option options[] = {{"device", required_argument, nullptr, 'd'},
                            {"seconds", required_argument, nullptr, 't'},
                            {"only", required_argument, nullptr, 'o'},
                            {"short", no_argument, nullptr, 's'},
                            {"report", required_argument, nullptr, 'r'},
                            {"help", no_argument, nullptr, 'h'},
                            {}};
  Settings settings;
  settings.root = std::filesystem::absolute(arguments[0]).lexically_normal().parent_path().parent_path();
  for (int flag = 0; (flag = getopt_long(count, arguments, "h", options, nullptr)) != -1;) {
    if (flag == 'h') return std::nullopt;
    if (flag == '?') throw std::invalid_argument("see --help");
    if (flag == 'd') settings.device = optarg;
    if (flag == 'o') settings.only = optarg;
    if (flag == 's') settings.is_short = true;
    if (flag == 'r') settings.report = optarg;
    if (flag != 't') continue;
    char* end = nullptr;
    settings.seconds = std::strtod(optarg, &end);
    if (*end != 0 || !std::isfinite(settings.seconds) || settings.seconds <= 0)
      throw std::invalid_argument(formatted("--seconds must be a number above 0, not \"{}\"", optarg));
  }
  if (optind < count) throw std::invalid_argument(formatted("\"{}\" is no option", arguments[optind]));
  return settings;
}

struct Relayed {
  std::string text;
  std::string trouble;  // Empty if it ended well.
};

// Runs the body in a child, and adds what that prints to the report.
Relayed relay(const std::function<int()>& body, double deadline, Report& report) {
  Child child(body);
  Relayed relayed;
  while (const std::optional<std::string> line = child.read_line(deadline)) {
    report.add(*line);
    relayed.text += *line;
  }
  relayed.trouble = now() >= deadline ? "it didn't end in time" : child.outcome();
  return relayed;
}

int run_check(const Settings& settings) {
  // A bundle's programs need the libraries that its script picks.
  const std::filesystem::path script = settings.root / "run";
  std::vector<std::string> command{settings.root / "bin/marquet"};
  if (exists(script)) command = {"/bin/sh", script, "marquet"};
  command.insert(command.end(), {"backends", "--check", "opencl", "--timeout", kCheckTimeout, "--seconds",
                                 marquet::decimals(settings.seconds * kCheckShare, 1)});
  if (settings.is_short) command.insert(command.end(), {"--case", kShortCases});
  if (!settings.device.empty()) command.push_back("--backend-option=opencl.device=" + settings.device);
  return Child::execute(command);
}

Status check_and_time(const Settings& settings, Report& report) {
  const double start = now();
  report.add(describe_host());
  const Relayed device = relay([&] { return std::puts(describe_device(settings.device).c_str()) < 0; },
                               start + std::min(settings.seconds, kLongestDriverStart), report);
  if (!device.trouble.empty()) {
    report.add(
        formatted("\nResult: nothing was tried, since no device could be opened ({}).", device.trouble));
    return kNothingTried;
  }

  std::string verdict;
  bool check_failed = false;
  if (settings.only.empty() || settings.only == "check") {
    report.add("\nmarquet backends --check opencl");
    auto [text, trouble] =
        relay([&] { return run_check(settings); }, start + settings.seconds * kCheckLimitShare, report);
    // To the check, that is a refusal like any other.
    if (text.find("kernel can't be built") != std::string::npos) trouble = "a kernel can't be built";
    check_failed = !trouble.empty();
    verdict = check_failed ? formatted("The check FAILED ({}). ", trouble) : "No case of the check failed. ";
  }

  const Tally rows = time_rows(settings, start + settings.seconds, report);
  report.add(formatted("\nResult, after {} s: {}Rows: {} timed, {} failed, {} left out for lack of time.",
                       marquet::decimals(now() - start, 0), verdict, rows.timed, rows.failed, rows.left_out));
  if (device.text.find(kCpuWarning) != std::string::npos) report.add(kCpuWarning);
  if (check_failed || rows.failed > 0) return kFailed;
  return verdict.empty() && rows.timed == 0 ? kNothingTried : kPassed;
}

}  // namespace
}  // namespace gpu_check

int main(int count, char** arguments) try {
  using namespace gpu_check;
  const std::optional<Settings> settings = read_arguments(count, arguments);
  if (!settings) {
    std::fputs(kUsage, stdout);
    return kPassed;
  }
  Report report(settings->report);
  const Status status = check_and_time(*settings, report);
  std::printf("\nThis report is in %s. Please send it to Marquet's developers.\n", settings->report.c_str());
  return status;
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return gpu_check::kNothingTried;
}
