// marquet backends --check: runs the conformance suite on one backend, against the reference backend.

#include <fnmatch.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <map>
#include <numbers>
#include <span>

#include "commands/commands.hpp"
#include "conformance/runs.hpp"
#include "conformance/survey.hpp"
#include "terminal.hpp"
#include "text.hpp"

namespace marquet::cli {
namespace {

using conformance::Case;
using conformance::Deadline;
using conformance::Finding;
using conformance::Outcome;
using Names = std::vector<std::string>;

// Each hang costs seconds, so a backend that keeps hanging is given up.
constexpr int kMostHangs = 8;
// Of the time that --seconds gives.
constexpr double kShareForLimits = 0.2;

// A backend's cache starts empty, so that all is compiled, and nothing wrong stays behind.
class TemporaryFolder {
 public:
  TemporaryFolder() {
    std::error_code error;
    path_ = std::filesystem::temp_directory_path(error) / "marquet-XXXXXX";
    if (error || mkdtemp(path_.data()) == nullptr) path_.clear();
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code error;
    if (!path_.empty()) std::filesystem::remove_all(path_, error);
  }

  // Empty if none could be made.
  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

// A pattern is a whole name, or else a glob for any part of one.
void keep_chosen(const Names& patterns, std::vector<Case>& fixed, std::vector<Finding>& findings) {
  if (patterns.empty()) return;
  std::vector<std::vector<Case>*> lists{&fixed};
  for (Finding& finding : findings) lists.push_back(&finding.cases);
  const auto any_matches = [&](const std::string& glob) {
    return std::ranges::any_of(lists, [&](const std::vector<Case>* cases) {
      return std::ranges::any_of(
          *cases, [&](const Case& tried) { return fnmatch(glob.c_str(), tried.name.c_str(), 0) == 0; });
    });
  };
  Names globs;
  for (const std::string& pattern : patterns) {
    globs.push_back(any_matches(pattern) ? pattern : formatted("*{}*", pattern));
    if (!any_matches(globs.back()))
      throw UsageError(formatted("no case for this backend matches {}", quote(pattern)));
  }
  for (std::vector<Case>* cases : lists) {
    std::erase_if(*cases, [&](const Case& tried) {
      return std::ranges::none_of(
          globs, [&](const std::string& glob) { return fnmatch(glob.c_str(), tried.name.c_str(), 0) == 0; });
    });
  }
}

struct Row {
  std::string name;
  const Case* tried = nullptr;
  const Finding* finding = nullptr;
  size_t place = 0;  // Among the finding's cases, or the fixed ones.
  std::string result = "skipped";
  std::string reason{};
  Names adapted{};
};

void add_once(Names& names, const std::string& name) {
  if (!name.empty() && std::ranges::count(names, name) == 0) names.push_back(name);
}

// What the backend takes of a family: for each type, and then at all.
Json as_json(const Finding& finding, const std::vector<Row>& rows) {
  const conformance::Family& family = *finding.family;
  Json types = Json::array();
  for (auto first = finding.forms.begin(); first != finding.forms.end();) {
    Names layouts;
    Names roundings;
    Names weights;
    const DType dtype = first->dtype;
    bool symmetric = true;
    for (; first != finding.forms.end() && first->dtype == dtype; ++first) {
      add_once(layouts, layout_name(*first, family.layouts));
      add_once(roundings, rounding_name(*first));
      if (family.has_weights) add_once(weights, weights_name(*first));
      symmetric &= first->symmetric;
    }
    types.push(Json::object({{"dtype", dtype_name(dtype)},
                             {"layouts", layouts},
                             {"roundings", roundings},
                             {"weights", weights},
                             {"symmetric", symmetric}}));
  }
  Names needs = phrases_of(finding.limits);
  if (finding.needs_constant_weights) needs.emplace_back("constant weights");
  // A case's name is its family's, its pattern's and its form's.
  Names refused;
  Names taken;
  for (const Row& row : rows) {
    if (row.finding != &finding) continue;
    const size_t start = family.name.size() + 2;
    add_once(row.result == "refused" ? refused : taken, row.name.substr(start, row.name.rfind(" (") - start));
  }
  std::erase_if(refused, [&](const std::string& name) { return std::ranges::count(taken, name) > 0; });
  return Json::object({{"operator", family.name}, {"types", types}, {"needs", needs}, {"refuses", refused}});
}

// Neighbours that are taken alike share a line.
void add_merged(std::vector<std::pair<Names, Names>>& groups, const std::string& name, const Names& lines) {
  if (groups.empty() || groups.back().second != lines) groups.emplace_back(Names(), lines);
  groups.back().first.push_back(name);
}

Names lines_of(const Json& takes) {
  std::vector<std::pair<Names, Names>> types;
  for (const Json& type : takes["types"].items()) {
    Names parts;
    if (type["symmetric"].is_true()) parts.emplace_back("symmetric");
    for (const auto& [key, lead] :
         {std::pair{"layouts", ""}, {"roundings", "rounding as "}, {"weights", "weights "}}) {
      if (!type[key].items().empty()) parts.push_back(lead + join(type[key].texts(), " or "));
    }
    add_merged(types, type["dtype"].text(), parts);
  }
  Names lines;
  for (const auto& [names, parts] : types)
    lines.push_back(join(names, ", ") + (parts.empty() ? "" : ": ") + join(parts, "; "));
  if (!takes["needs"].items().empty()) lines.push_back("only with " + join(takes["needs"].texts(), " and "));
  if (!takes["refuses"].items().empty()) lines.push_back("refuses " + join(takes["refuses"].texts(), "; "));
  return lines;
}

// A kernel that a driver can't compile is only a refusal, and its reason has the compiler's log.
void print_refusals(const Json& cases) {
  constexpr size_t kMostShown = 10;
  std::map<std::string, int> counts;
  for (const Json& row : cases.items()) {
    if (row["result"].text() == "refused") ++counts[row["reason"].text()];
  }
  std::vector<std::pair<std::string, int>> reasons(counts.begin(), counts.end());
  std::ranges::stable_sort(reasons, std::greater(), &std::pair<std::string, int>::second);
  if (!reasons.empty()) print_heading("Why it refused cases");
  for (const auto& [reason, count] : std::span(reasons).first(std::min(reasons.size(), kMostShown)))
    print_line(formatted("  {:>4}  {}", count, reason));
  if (reasons.size() > kMostShown) print_line("  --json gives the other reasons");
}

void print_report(const Json& report) {
  std::vector<std::pair<Names, Names>> operators;
  for (const Json& takes : report["takes"].items())
    add_merged(operators, takes["operator"].text(), lines_of(takes));
  Table table("ww");
  for (const auto& [names, lines] : operators) {
    for (const std::string& line : lines) table.add({&line == lines.data() ? join(names, ", ") : "", line});
  }
  if (!operators.empty()) print_heading("It takes");
  table.print(terminal_width());
  print_refusals(report["cases"]);
  for (const Json& row : report["cases"].items()) {
    if (row["result"].text() != "failed") continue;
    print_heading(formatted("failed  {}", row["name"].text()));
    print_line(formatted("  {}", row["reason"].text()));
  }
  const int64_t skipped = report["skipped"].integer();
  print_line(formatted("{}: {} passed, {} failed, {} refused{}", report["backend"].text(),
                       report["passed"].integer(), report["failed"].integer(), report["refused"].integer(),
                       skipped > 0 ? formatted(", {} skipped", skipped) : ""));
}

Json report_of(const std::string& backend, const std::vector<Finding>& findings,
               const std::vector<Row>& rows) {
  Json report = Json::object({{"backend", backend}});
  for (const char* result : {"passed", "failed", "refused", "skipped"})
    report.set(result, static_cast<int64_t>(std::ranges::count(rows, result, &Row::result)));
  Json takes = Json::array();
  for (const Finding& finding : findings) {
    // A backend may accept what it then fails to compile.
    if (std::ranges::any_of(
            rows, [&](const Row& row) { return row.finding == &finding && row.result != "refused"; }))
      takes.push(as_json(finding, rows));
  }
  report.set("takes", takes);
  Json cases = Json::array();
  for (const Row& row : rows)
    cases.push(Json::object(
        {{"name", row.name}, {"result", row.result}, {"reason", row.reason}, {"adapted", row.adapted}}));
  report.set("cases", cases);
  return report;
}

// Each list's first case comes first, and those that try many ways to run come early. All are spread so that
// a check which is cut short has seen some of everything.
std::vector<Row*> in_running_order(std::vector<Row>& rows) {
  constexpr double kEarlyShare = 0.1;
  const auto turn = [](const Row* row) {
    const bool is_early = row->finding != nullptr && row->tried->effort > conformance::Effort::kRuns;
    return std::fmod(static_cast<double>(row->place) * std::numbers::phi, 1) * (is_early ? kEarlyShare : 1);
  };
  std::vector<Row*> order;
  for (Row& row : rows) {
    if (row.tried != nullptr) order.push_back(&row);
  }
  std::ranges::stable_sort(order, {}, turn);
  return order;
}

void run_cases(const std::vector<Row*>& rows, const Options& options, bool fails_fast,
               const Deadline& deadline, conformance::Isolation& isolation) {
  const auto task = [&](size_t index, const conformance::Announce& announce) {
    if (deadline.has_passed()) return Json();
    const conformance::Verdict verdict = try_case(*rows[index]->tried, options, announce);
    return Json::object({{"refusal", verdict.refusal}, {"adapted", phrases_of(verdict.concessions)}});
  };
  int hangs = 0;
  isolation.run(rows.size(), task, [&](size_t index, const Outcome& outcome) {
    Row& row = *rows[index];
    show_progress(index + 1, rows.size());
    if (outcome.failure.empty()) {
      if (outcome.value.is_null()) return true;
      row.reason = outcome.value["refusal"].text();
      row.result = row.reason.empty() ? "passed" : "refused";
      row.adapted = outcome.value["adapted"].texts();
      return true;
    }
    row.result = "failed";
    row.reason = outcome.failure;
    hangs += outcome.hung;
    if (hangs == kMostHangs)
      print_note(formatted("the backend hung {} times, so the other cases are skipped", hangs));
    return !fails_fast && hangs < kMostHangs;
  });
}

}  // namespace

int check_command(const Arguments& arguments) {
  const CheckArguments& check = arguments.check;
  const TemporaryFolder folder;
  Options options = arguments.options;
  options.backends = {*check.backend, "reference"};
  if (!options.cache) options.cache = folder.path();

  const Deadline deadline(check.seconds);
  conformance::Isolation isolation(check.timeout);
  const std::vector<conformance::Family> families = conformance::all_families();
  conformance::Survey survey = find_forms(families, check.every_form, options, isolation);
  std::vector<Case> fixed = conformance::fixed_cases();
  for (Case& tried : fixed) tried.enclosed = survey.needs_neighbours;
  keep_chosen(check.cases, fixed, survey.findings);
  find_limits(survey, options, Deadline(check.seconds * kShareForLimits), isolation);

  std::vector<Row> rows;
  rows.reserve(survey.failures.size());
  for (const auto& [name, reason] : survey.failures)
    rows.push_back({.name = name, .result = "failed", .reason = reason});
  const auto add = [&](const std::vector<Case>& more, const Finding* finding) {
    for (size_t i = 0; i < more.size(); ++i)
      rows.push_back({.name = more[i].name, .tried = &more[i], .finding = finding, .place = i});
  };
  for (const Finding& finding : survey.findings) add(finding.cases, &finding);
  add(fixed, nullptr);
  if (survey.failures.empty() || !check.fails_fast)
    run_cases(in_running_order(rows), options, check.fails_fast, deadline, isolation);

  const Json report = report_of(*check.backend, survey.findings, rows);
  arguments.json ? print_json(report) : print_report(report);
  const int64_t passed = report["passed"].integer();
  const int64_t failed = report["failed"].integer();
  if (passed + failed == 0)
    print_error(formatted("backend {} {}, so nothing was checked", *check.backend,
                          report["skipped"].integer() > 0 ? "took no case in time" : "refused every case"));
  return passed > 0 && failed == 0 ? 0 : 1;
}

}  // namespace marquet::cli
