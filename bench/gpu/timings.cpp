#include "timings.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <iostream>

#include "race.hpp"
#include "text/format.hpp"

namespace gpu_check {
namespace {

using marquet::formatted;

// No row may take more than this part of the budget, so that one which hangs leaves time for others.
constexpr double kLongestRowShare = 0.25;
constexpr double kMostTimingSeconds = 2;
constexpr size_t kMostDriverLines = 20;

// The worker's own lines start with one of these. Any other comes from a driver.
constexpr char kNote = '\x01';
constexpr char kDone = '\x02';

void send(char kind, std::string text) {
  std::ranges::replace(text, '\n', ' ');
  std::cout << '\n' << kind << text << std::endl;  // NOLINT(performance-avoid-endl): it must be flushed.
}

// With three significant digits, or all of the whole ones.
std::string figure(double number) {
  if (number == 0) return "-";
  return marquet::decimals(number, number >= 100 ? 0 : number >= 10 ? 1 : number >= 1 ? 2 : 3);
}

std::string table_line(const std::string& name, const std::vector<std::string>& cells) {
  std::string line = formatted("{:<40}", name);
  for (const std::string& cell : cells) line += formatted("{:>9}", cell);
  return line;
}

std::string line_of(const Row& row, const Result& result) {
  const auto milliseconds = [&](Engine engine) { return figure(result.seconds[engine] * 1e3); };
  const double taken = result.seconds[kOpencl];
  return table_line(row.name, {result.failed ? "FAILED" : milliseconds(kOpencl), milliseconds(kClblast),
                               milliseconds(kPytorch), milliseconds(kCpu),
                               figure(taken == 0 ? 0 : result.flops / taken / 1e9), figure(result.first_run),
                               result.first_run == 0 ? "-" : marquet::significant(result.error, 2)});
}

// One worker process does all rows, since a driver and its peers take long to start. After a crash or a
// deadline, another takes over.
class Timings {
 public:
  Timings(const Settings& settings, double deadline, Report& report)
      : settings_(settings), deadline_(deadline), report_(report), rows_(all_rows()) {
    std::erase_if(rows_, [&](const Row& row) {
      return (settings.is_short && !row.in_short_form) || row.name.find(settings.only) == std::string::npos;
    });
    void* page = mmap(nullptr, sizeof(Result), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED) throw std::bad_alloc();
    result_ = new (page) Result;
  }

  Tally run() && {
    if (rows_.empty()) return {};
    report_.add(
        "\nTimings, in ms. Each is the median of runs that are waited for, with operands on the device.");
    report_.add(
        "GFLOP/s, the first run's seconds and the error against cpu are opencl's. cpu is always float32.\n");
    report_.add(table_line("", {"opencl", "CLBlast", "PyTorch", "cpu", "GFLOP/s", "first", "error"}));
    for (size_t index = 0; index < rows_.size();) {
      if (now() >= deadline_) {
        leave_out(rows_[index++], "left out: the time is up");
      } else if (attempt(index)) {
        ++index;
      }
    }
    if (!notes_.empty()) report_.add();
    for (const std::string& note : notes_) report_.add(note);
    return tally_;
  }

 private:
  int work() const {
    Race race(settings_, left_out_, [](const std::string& text) { send(kNote, text); });
    size_t index = 0;
    for (double seconds = 0; std::cin >> index >> seconds; send(kDone, ""))
      race.run(rows_[index], seconds, *result_);
    return 0;
  }

  // Says whether the worker finished the row.
  bool listen(double deadline) {
    while (const std::optional<std::string> line = worker_->read_line(deadline)) {
      if (line->starts_with(kDone)) return true;
      if (line->starts_with(kNote)) {
        note(line->substr(1));
      } else if (!line->empty() && driver_lines_++ < kMostDriverLines) {
        note("A library printed: " + *line);
      }
    }
    return false;
  }

  // False if the row is to be tried again, without a peer that spoilt it.
  bool attempt(size_t index) {
    const Row& row = rows_[index];
    *result_ = {};
    if (!worker_) worker_.emplace([this] { return work(); });
    const double left = deadline_ - now();
    const double fair_share = left / static_cast<double>(rows_.size() - index);
    const double allowed = std::min(left, settings_.seconds * kLongestRowShare);
    const double row_deadline = now() + allowed;
    const double timing = settings_.is_short ? 0 : std::min(kMostTimingSeconds, fair_share / 3);
    worker_->write(formatted("{} {}\n", index, timing));
    if (listen(row_deadline)) {
      report_.add(line_of(row, *result_));
      ++(result_->failed ? tally_.failed : tally_.timed);
      return true;
    }
    const bool is_late = now() >= row_deadline;
    const std::string what = is_late ? formatted("still ran after {} s", marquet::decimals(allowed, 0))
                                     : formatted("crashed ({})", worker_->outcome());
    worker_.reset();
    const Engine culprit = result_->running;
    const std::string event = formatted("{} {}", kEngineNames[culprit], what);
    if (culprit > kOpencl && !left_out_[culprit] && !result_->failed && now() < deadline_) {
      note(formatted("{}: {}, and is left out from there on.", row.name, event));
      left_out_.set(culprit);
      return false;
    }
    if (is_late && !result_->failed) {
      leave_out(row, "left out: " + event);
    } else {
      report_.add(table_line(row.name, {"FAILED"}) + ": " + event);
      ++tally_.failed;
    }
    return true;
  }

  void leave_out(const Row& row, const std::string& reason) {
    report_.add(table_line(row.name, {reason}));
    ++tally_.left_out;
  }

  void note(const std::string& text) {
    if (std::ranges::count(notes_, text) == 0) notes_.push_back(text);
  }

  const Settings& settings_;
  double deadline_;
  Report& report_;
  std::vector<Row> rows_;
  Result* result_;
  std::bitset<kEngines> left_out_;
  std::optional<Child> worker_;
  std::vector<std::string> notes_;
  size_t driver_lines_ = 0;
  Tally tally_;
};

}  // namespace

Tally time_rows(const Settings& settings, double deadline, Report& report) {
  return Timings(settings, deadline, report).run();
}

}  // namespace gpu_check
