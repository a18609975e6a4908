#include <algorithm>
#include <set>

#include "commands/commands.hpp"
#include "files/destinations.hpp"
#include "files/disk.hpp"
#include "inputs.hpp"
#include "plan_text.hpp"
#include "terminal.hpp"
#include "text.hpp"

namespace marquet::cli {

// page/explain.html, whose {{report}} stands for the data.
const char* explain_page();

namespace {

// The report, and what a picture needs besides.
Json drawing_of(const std::string& report, const Model& model, const std::string& path) {
  const auto names = [](const std::vector<TensorInfo>& infos) {
    Json array = Json::array();
    for (const TensorInfo& info : infos) array.push(info.name);
    return array;
  };
  Json drawing = Json::parse(report);
  drawing.set("model", Json::object({{"name", file_name(path)},
                                     {"inputs", names(model.inputs())},
                                     {"outputs", names(model.outputs())}}));
  return drawing;
}

// With no '<' in the data, no name can end the script element that holds it.
std::string html_of(const Json& drawing) {
  return replace_all(explain_page(), "{{report}}", replace_all(drawing.dump(), "<", "\\u003c"));
}

// Graphviz reads backslash escapes and HTML entities inside quotes.
std::string dot_label(const std::vector<std::string>& lines) {
  constexpr size_t kLongest = 200;
  std::vector<std::string> escaped;
  for (const std::string& line : lines) {
    const std::string text = printable(line.substr(0, kLongest));
    escaped.push_back(replace_all(replace_all(replace_all(text, "\\", "\\\\"), "\"", "\\\""), "&", "&amp;"));
  }
  return formatted("label=\"{}\"", join(escaped, "\\n"));
}

std::string dot_of(const Json& drawing) {
  constexpr const char* kFills[] = {"#dbe9fb", "#fde7c4", "#d5f0dd", "#eadcf8", "#d2f0f2", "#f1ecc8"};
  std::string dot =
      "digraph model {\n  node [shape=box, style=\"rounded,filled\", fillcolor=white, fontname=Helvetica];\n";
  std::map<std::string, std::string> makers;
  std::map<std::string, size_t> fills;
  std::map<std::pair<std::string, std::string>, std::string> copies;
  for (const Json& edge : drawing["edges"].items()) {
    if (edge["strategy"].text() != "copy") continue;
    copies[{edge["tensor"].text(), edge["to"].text()}] =
        dot_label({"copy " + bytes_text(edge["bytes"].number()), edge["reason"].text()});
  }
  size_t count = 0;
  const auto add_node = [&](const std::string& attributes) {
    dot += formatted("  n{} [{}];\n", count, attributes);
    return formatted("n{}", count++);
  };
  const auto add_edge = [&](const std::string& tensor, const std::string& reader,
                            const std::string& backend) {
    if (!makers.contains(tensor)) return;
    const auto copy = copies.find({tensor, backend});
    dot += formatted("  {} -> {}{};\n", makers[tensor], reader,
                     copy == copies.end() ? "" : " [color=red, fontcolor=red, " + copy->second + "]");
  };

  for (const std::string& name : drawing["model"]["inputs"].texts())
    makers[name] = add_node("shape=oval, " + dot_label({name}));
  const std::vector<Json> nodes = drawing["nodes"].items();
  std::vector<std::string> ids;
  for (const Json& node : nodes) {
    const size_t fill = fills.emplace(node["backend"].text(), fills.size()).first->second;
    ids.push_back(add_node(formatted(
        "fillcolor=\"{}\", {}", kFills[fill % std::size(kFills)],
        dot_label({formatted("{} on {}", node["op"].text(), node["backend"].text()), node["name"].text()}))));
    for (const std::string& name : node["outputs"].texts()) makers[name] = ids.back();
  }
  makers.erase("");
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const std::string& name : nodes[i]["inputs"].texts())
      add_edge(name, ids[i], nodes[i]["backend"].text());
  }
  for (const std::string& name : drawing["model"]["outputs"].texts())
    add_edge(name, add_node("shape=oval, " + dot_label({name})), "");
  return dot + "}\n";
}

}  // namespace

int explain_command(const Arguments& arguments) {
  const ExplainArguments& files = arguments.explain;
  const Model model = Model::load(arguments.model, arguments.options);
  check_destinations({files.html, files.dot}, files_read(arguments, model));
  const std::string text =
      model.explain(given_shapes(model.inputs(), arguments.inputs), {}, arguments.explain.descriptors);
  const Json report = Json::parse(text);
  if (!files.html.empty()) write_file(files.html, {html_of(drawing_of(text, model, arguments.model))});
  if (!files.dot.empty()) write_file(files.dot, {dot_of(drawing_of(text, model, arguments.model))});
  if (!report["complete"].is_true())
    print_note("some shapes depend on data, so part of the model is planned only when it runs");
  if (arguments.json) {
    print_json(report);
    return 0;
  }
  if (files.html.empty() && files.dot.empty()) print_plan(report, files.all);
  print_plan_summary(report);
  return 0;
}

}  // namespace marquet::cli
