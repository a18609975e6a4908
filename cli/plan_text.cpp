#include "plan_text.hpp"

#include <algorithm>
#include <map>

#include "columns.hpp"
#include "terminal.hpp"
#include "text.hpp"

namespace marquet::cli {
namespace {

using Cells = std::vector<std::string>;

// With these, a large model's text is about a screen and a half.
constexpr size_t kMostNodes = 32;
constexpr size_t kMostRows = 6;
constexpr size_t kMostLines = 2;

void print_wrapped(std::string_view text, void (*print)(std::string_view)) {
  for (const std::string& line : wrapped(printable(text), terminal_width())) print(line);
}

// Rows that are alike, counted in the order in which they first come.
class Tally {
 public:
  struct Entry {
    Cells key;
    std::string first;  // The first node's name.
    int64_t count = 0;
  };

  void add(const Cells& key, const std::string& node) {
    const auto [place, is_new] = places_.emplace(key, entries_.size());
    if (is_new) entries_.push_back({.key = key, .first = node});
    ++entries_[place->second].count;
  }

  std::vector<Entry> commonest_first() const {
    std::vector<Entry> sorted = entries_;
    std::ranges::stable_sort(sorted, std::greater(), &Entry::count);
    return sorted;
  }

 private:
  std::map<Cells, size_t> places_;
  std::vector<Entry> entries_;
};

// Such as "1-3, 7".
std::string ranges_text(const std::vector<Json>& numbers) {
  Cells ranges;
  for (size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
    while (last + 1 < numbers.size() && numbers[last + 1].integer() == numbers[last].integer() + 1) ++last;
    ranges.push_back(numbers[first].text() + (last == first ? "" : "-" + numbers[last].text()));
  }
  return join(ranges, ", ");
}

class PlanText {
 public:
  PlanText(const Json& report, bool in_full)
      : report_(report), nodes_(report["nodes"].items()), in_full_(in_full) {}

  void print() {
    const bool lists_nodes = in_full_ || nodes_.size() <= kMostNodes;
    lists_nodes ? print_nodes() : print_kernels();
    print_partitions(lists_nodes);
    print_refusals();
    print_transfers();
    if (has_left_out_ || !lists_nodes)
      print_wrapped("--all lists everything in full, and so do --json and --html.", print_line);
  }

 private:
  // An 'n' among the alignments is a column of names.
  void print_table(const char* heading, std::string alignments, const Cells& header,
                   const std::vector<Cells>& rows, size_t most_rows = kMostRows) {
    if (rows.empty()) return;
    std::ranges::replace(alignments, 'n', in_full_ ? 'w' : 'l');
    Table table(alignments, header);
    const size_t shown = in_full_ || rows.size() <= most_rows + 1 ? rows.size() : most_rows;
    for (const Cells& row : std::span(rows).first(shown)) table.add(row);
    print_wrapped(heading, print_heading);
    table.print(terminal_width(),
                in_full_ ? SIZE_MAX : (rows.size() > kMostRows / 2 ? kMostLines : 2 * kMostLines));
    if (shown == rows.size()) return;
    print_wrapped(formatted("  and {} more", rows.size() - shown), print_line);
    has_left_out_ = true;
  }

  void print_nodes() {
    std::vector<Cells> rows;
    rows.reserve(nodes_.size());
    for (const Json& node : nodes_) {
      rows.push_back({node["partition"].text(), node["backend"].text(), node["op"].text(),
                      node["kernel"].text(), node["name"].text()});
    }
    print_table("Nodes", "rnnnn", {"part", "backend", "op", "kernel", "node"}, rows, kMostNodes);
  }

  void print_kernels() {
    Tally tally;
    for (const Json& node : nodes_)
      tally.add({node["backend"].text(), node["op"].text(), node["kernel"].text()}, {});
    std::vector<Cells> rows;
    for (const Tally::Entry& entry : tally.commonest_first())
      rows.push_back({formatted("{}", entry.count), entry.key[0], entry.key[1], entry.key[2]});
    print_table("Nodes, by kernel", "rnnn", {"nodes", "backend", "op", "kernel"}, rows);
  }

  void print_partitions(bool lists_nodes) {
    const std::vector<Json> partitions = report_["partitions"].items();
    std::vector<Cells> rows;
    bool any_overlap = false;
    for (const Json& partition : partitions) {
      const Cells names = partition["nodes"].texts();
      const std::string others = ranges_text(partition["concurrent"].items());
      any_overlap |= !others.empty();
      rows.push_back({formatted("{}", rows.size()), partition["backend"].text(),
                      formatted("{}", names.size()), names.empty() ? "" : names[0], others});
    }
    if (!any_overlap && (lists_nodes || rows.size() < 2)) return;
    Cells header{"part", "backend", "nodes", "first node", "at once with"};
    header.resize(header.size() - !any_overlap);
    print_table("Partitions", any_overlap ? "rnrnn" : "rnrn", header, rows);
  }

  void print_refusals() {
    Tally tally;
    for (const Json& node : nodes_) {
      for (const Json& refusal : node["refusals"].items()) {
        tally.add({refusal["backend"].text(), node["op"].text(), refusal["reason"].text(),
                   in_full_ ? node["name"].text() : ""},
                  node["name"].text());
      }
    }
    std::vector<Cells> rows;
    for (const Tally::Entry& entry : tally.commonest_first()) {
      rows.push_back({entry.key[0],
                      entry.count == 1 ? formatted("{} {}", entry.key[1], entry.first)
                                       : formatted("{} {} nodes", entry.count, entry.key[1]),
                      entry.key[2]});
    }
    print_table("Refusals", "nnw", {"backend", "refuses", "because"}, rows);
  }

  void print_transfers() {
    struct Transfer {
      bool moves = false;
      double bytes = 0;
      Cells cells;
    };
    std::vector<Transfer> transfers;
    const auto add = [&](const std::string& how, const Json& row, const std::string& where) {
      transfers.push_back(
          {.moves = how == "copy" || how == "reorder",
           .bytes = row["bytes"].number(),
           .cells = {how, bytes_text(row["bytes"].number()), where, row["tensor"].text(),
                     how == "reorder" ? "it is needed in another layout" : row["reason"].text()}});
    };
    for (const Json& edge : report_["edges"].items())
      add(edge["strategy"].text(), edge, formatted("{} -> {}", edge["from"].text(), edge["to"].text()));
    for (const Json& view : report_["views"].items()) {
      if (!view["zero_copy"].is_true())
        add("copy", view, formatted("{} {}", view["op"].text(), view["node"].text()));
    }
    for (const Json& buffer : report_["buffers"].items()) {
      if (buffer["strategy"].text() == "copy") add("copy", buffer, "the caller's buffer");
    }
    for (const Json& reorder : report_["reorders"].items())
      add("reorder", reorder, reorder["backend"].text());
    std::ranges::stable_sort(transfers, std::greater(), [](const Transfer& transfer) {
      return std::pair(transfer.moves, transfer.bytes);
    });
    std::vector<Cells> rows;
    Tally causes;
    for (const Transfer& transfer : transfers) {
      rows.push_back(transfer.cells);
      if (transfer.moves) causes.add({transfer.cells.back()}, {});
    }
    // A reason beside each would leave little room for the names.
    Cells header{"how", "bytes", "where", "tensor", "why"};
    header.resize(header.size() - !in_full_);
    print_table("Copies and edges between backends, largest first", in_full_ ? "lrnnw" : "lrnn", header,
                rows);
    if (in_full_) return;
    rows.clear();
    for (const Tally::Entry& entry : causes.commonest_first())
      rows.push_back({formatted("{}", entry.count), entry.key[0]});
    print_table("Why they are copied", "rw", {"copies", "because"}, rows);
  }

  const Json& report_;
  std::vector<Json> nodes_;
  bool in_full_;
  bool has_left_out_ = false;
};

}  // namespace

void print_plan(const Json& report, bool in_full) { PlanText(report, in_full).print(); }

void print_plan_summary(const Json& report) {
  std::map<std::string, std::pair<int64_t, int64_t>> backends;  // Nodes and partitions.
  for (const Json& node : report["nodes"].items()) ++backends[node["backend"].text()].first;
  int64_t overlapping = 0;
  for (const Json& partition : report["partitions"].items()) {
    ++backends[partition["backend"].text()].second;
    overlapping += !partition["concurrent"].items().empty();
  }
  Table table("ww");
  for (const auto& [name, counts] : backends)
    table.add(
        {name, formatted("{} in {}", counted(counts.first, "node"), counted(counts.second, "partition"))});
  if (overlapping > 0)
    table.add({"overlap", formatted("{} may run at once with another", counted(overlapping, "partition"))});
  const std::vector<Json> views = report["views"].items();
  const auto free_views =
      std::ranges::count_if(views, [](const Json& view) { return view["zero_copy"].is_true(); });
  if (!views.empty())
    table.add(
        {"views", formatted("{} of {} need no copy", free_views, counted(std::ssize(views), "window"))});
  table.add({"copied", bytes_text(report["copied_bytes"].number()) + " a run"});
  table.add({"reordered", bytes_text(report["reordered_bytes"].number()) + " a run"});
  table.add({"arenas", formatted("{}, for at most {} live", bytes_text(report["arena_bytes"].number()),
                                 bytes_text(report["peak_live_bytes"].number()))});
  print_heading("Summary");
  table.print(terminal_width());
}

}  // namespace marquet::cli
