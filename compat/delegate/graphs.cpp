#include "compat/delegate/graphs.hpp"

#include <link.h>

#include <algorithm>
#include <cstring>
#include <set>
#include <utility>

#include "compat/delegate/parameters.hpp"
#include "src/api/delegation/tflite_parts.hpp"

namespace marquet::delegate {
namespace {

// Whether the runtime's Context has the functions that reach other subgraphs. It has no size or version to
// tell by, so this looks in the library that holds the runtime for the text of a check that came with them. A
// build that leaves out such texts is taken for an old one.
bool has_subgraph_access(const abi::Context* context) {
  struct Search {
    uintptr_t code;
    bool found = false;
  } search{reinterpret_cast<uintptr_t>(context->get_execution_plan)};
  const auto visit = [](dl_phdr_info* library, size_t, void* data) {
    constexpr std::string_view kText = "delegate_context_switch_count_";
    Search& state = *static_cast<Search*>(data);
    const std::span segments(library->dlpi_phdr, library->dlpi_phnum);
    const auto holds_code = [&](const auto& segment) {
      return segment.p_type == PT_LOAD && state.code - library->dlpi_addr - segment.p_vaddr < segment.p_memsz;
    };
    if (std::ranges::none_of(segments, holds_code)) return 0;
    // Only some linkers put texts among the code, which is much longer.
    for (const uint32_t flags : {PF_R, PF_R | PF_X}) {
      for (const auto& segment : segments) {
        if (state.found || segment.p_type != PT_LOAD || segment.p_flags != flags) continue;
        // NOLINTNEXTLINE(performance-no-int-to-ptr)
        const auto* start = reinterpret_cast<const void*>(library->dlpi_addr + segment.p_vaddr);
        state.found = memmem(start, segment.p_filesz, kText.data(), kText.size()) != nullptr;
      }
    }
    return 1;
  };
  dl_iterate_phdr(visit, &search);
  return search.found;
}

void report_nothing(abi::Context* /*context*/, const char* /*format*/, ...) {}

void expect_ok(abi::Status status) {
  if (status != abi::kOk) throw Error("TFLite doesn't show its graph");
}

Graph read_graph(abi::Context* context, bool is_recent) {
  Graph graph;
  for (const abi::Tensor& source : std::span(context->tensors, context->tensor_count)) {
    Form form{source.type, copy_of(source.dims), copy_of(source.dims_signature)};
    form.signature.resize(form.signature.size() == form.sizes.size() ? form.sizes.size() : 0);
    form.signature.resize(form.sizes.size());
    // The program may have resized it already.
    for (size_t axis = 0; axis < form.sizes.size(); ++axis)
      form.signature[axis] = form.signature[axis] < 0 ? -1 : form.sizes[axis];
    graph.tensors.push_back({.form = std::move(form), .source = source});
  }
  abi::IntArray* plan = nullptr;
  expect_ok(context->get_execution_plan(context, &plan));
  for (const int index : abi::items(plan)) {
    abi::Node* source = nullptr;
    abi::Registration* registration = nullptr;
    expect_ok(context->get_node(context, index, &source, &registration));
    GraphNode node{.index = index,
                   .code = registration->builtin_code,
                   .version = registration->version,
                   .inputs = copy_of(source->inputs),
                   .outputs = copy_of(source->outputs),
                   .intermediates = copy_of(source->intermediates)};
    for (const Indices* list : {&node.inputs, &node.outputs, &node.intermediates}) {
      if (std::ranges::any_of(*list,
                              [&](int tensor) { return tensor < -1 || tensor >= std::ssize(graph.tensors); }))
        throw InvalidModel("a node names a tensor that its subgraph lacks");
    }
    if (node.code == abi::kCustom) {
      if (registration->custom_name != nullptr) node.custom_name = registration->custom_name;
      if (source->custom_data != nullptr)
        node.custom_options = {static_cast<const uint8_t*>(source->custom_data),
                               static_cast<size_t>(source->custom_data_size)};
    } else if (source->builtin_data != nullptr) {
      const bool has_input = !node.inputs.empty() && node.inputs[0] >= 0;
      read_parameters(source->builtin_data, has_input ? graph.tensors[node.inputs[0]].form.sizes.size() : 0,
                      is_recent, node);
    }
    for (const int output : node.outputs) {
      if (output >= 0) graph.tensors[output].producer = static_cast<int>(graph.nodes.size());
    }
    graph.nodes.push_back(std::move(node));
  }
  return graph;
}

// Empty if no constant says where it is. The object is of one of TFLite's own classes.
[[gnu::no_sanitize("vptr")]] std::span<const std::byte> model_file(const std::vector<Graph>& graphs) {
  for (const Graph& graph : graphs) {
    for (const GraphTensor& tensor : graph.tensors) {
      if (!tensor.is_constant() || tensor.source.allocation == nullptr) continue;
      const auto* allocation = static_cast<const abi::Allocation*>(tensor.source.allocation);
      const std::span file(static_cast<const std::byte*>(allocation->base()), allocation->bytes());
      if (file.size() >= 8 && std::memcmp(&file[4], "TFL3", 4) == 0) return file;
    }
  }
  return {};
}

void add_ports(std::vector<Graph>& graphs) {
  const std::span<const std::byte> file = model_file(graphs);
  std::vector<std::pair<Indices, Indices>> ports;
  try {
    if (!file.empty()) ports = TfliteParts::ports(file);
  } catch (const InvalidModel&) {
    return;  // Our reader is stricter than TFLite's.
  }
  if (ports.size() != graphs.size()) return;
  for (size_t i = 0; i < graphs.size(); ++i) {
    Graph& graph = graphs[i];
    const auto exists = [&](int tensor) { return tensor >= 0 && tensor < std::ssize(graph.tensors); };
    graph.has_ports =
        std::ranges::all_of(ports[i].first, exists) && std::ranges::all_of(ports[i].second, exists);
    if (graph.has_ports) std::tie(graph.inputs, graph.outputs) = std::move(ports[i]);
  }
}

}  // namespace

Indices called_by(std::span<const GraphNode* const> nodes, std::span<const Graph> graphs) {
  std::set<int> found;
  std::vector<const GraphNode*> waiting(nodes.begin(), nodes.end());
  while (!waiting.empty()) {
    const GraphNode* caller = waiting.back();
    waiting.pop_back();
    for (const int index : caller->calls) {
      if (!found.insert(index).second || index < 0 || index >= std::ssize(graphs)) continue;
      for (const GraphNode& node : graphs[index].nodes) waiting.push_back(&node);
    }
  }
  return {found.begin(), found.end()};
}

Interpreter::Interpreter(abi::Context* context) : asking_(context), shows_all_(has_subgraph_access(context)) {
  if (!shows_all_) {
    contexts_ = {context};
    return;
  }
  // Only an error tells how many there are, and the program should not see it.
  const auto report = std::exchange(context->report_error, report_nothing);
  abi::Context* acquired = nullptr;
  int count = 0;
  while (context->acquire_subgraph(context, count, &acquired) == abi::kOk)
    context->release_subgraph(context, count++);
  context->report_error = report;
  contexts_.resize(count);
  for (int index = 0; index < count; ++index) context->acquire_subgraph(context, index, &contexts_[index]);
}

Interpreter::~Interpreter() {
  for (int index = 0; shows_all_ && index < std::ssize(contexts_); ++index)
    asking_->release_subgraph(asking_, index);
}

std::vector<Graph> Interpreter::read() const {
  std::vector<Graph> graphs;
  graphs.reserve(contexts_.size());
  for (abi::Context* context : contexts_) graphs.push_back(read_graph(context, shows_all_));
  if (shows_all_) add_ports(graphs);
  for (Graph& graph : graphs) {
    for (GraphTensor& tensor : graph.tensors) {
      tensor.is_given =
          !tensor.is_constant() && (!graph.has_ports || tensor.producer >= 0 || tensor.source.is_variable);
    }
    for (const int input : graph.inputs) graph.tensors[input].is_given = !graph.tensors[input].is_constant();
  }
  return graphs;
}

std::vector<Preview> Interpreter::partitions(int subgraph, const Indices& nodes) const {
  abi::Context* context = contexts_[subgraph];
  abi::DelegateParams* found = nullptr;
  int count = 0;
  expect_ok(context->preview_partitions(context, LentArray(nodes).get(), &found, &count));
  std::vector<Preview> previews;
  previews.reserve(count);
  for (int i = 0; i < count; ++i) previews.push_back({copy_of(found[i].nodes), copy_of(found[i].outputs)});
  return previews;
}

}  // namespace marquet::delegate
