#include "profiler.hpp"

namespace armnn::detail {
namespace {

// Made from whole numbers, so that no locale changes the decimal point.
std::string microseconds(double seconds) {
  const auto nanoseconds = static_cast<int64_t>(seconds * 1e9);
  return formatted("{}.{:03}", nanoseconds / 1000, nanoseconds % 1000);
}

std::string event_name(const marquet::StepTime& step) {
  return step.backend + " " + step.op + " (" + step.kernel + ") " + step.name;
}

}  // namespace

Profiler::Profiler(marquet::Model model, const std::vector<Port>& inputs) : model_(std::move(model)) {
  for (const Port& port : inputs) shapes_[port.name] = shape_of(port.info.GetShape());
}

void Profiler::record(const marquet::Bindings& inputs, double seconds) {
  std::vector<marquet::Outputs::Entry> copies;
  for (const marquet::Binding& input : inputs)
    copies.emplace_back(input.name, marquet::Tensor::copy_of(input.tensor));
  const std::lock_guard lock(mutex_);
  last_inputs_ = std::move(copies);
  runs_.push_back(seconds);
}

void Profiler::Print(std::ostream& out) const {
  const std::lock_guard lock(mutex_);
  const ProfilingDetailsMethod details = details_;
  const bool has_events = !runs_.empty() && details != ProfilingDetailsMethod::DetailsOnly;
  out << "{\n\"ArmNN\": {\n";
  if (details != ProfilingDetailsMethod::Undefined) {
    out << "\"layer_details\": " << throwing<RuntimeException>("the profiler", [&] {
      return model_.explain(shapes_);
    }) << (has_events ? ",\n" : "\n");
  }
  if (has_events) print_events(out);
  out << "}\n}\n";
}

void Profiler::AnalyzeEventsAndWriteResults(std::ostream& out) const {
  const std::lock_guard lock(mutex_);
  out << "Event\tMicroseconds\n";
  for (const double run : runs_) out << "EnqueueWorkload\t" << microseconds(run) << "\n";
  for (const marquet::StepTime& step : steps())
    out << quote(event_name(step)) << "\t" << microseconds(step.seconds) << "\n";
}

std::vector<marquet::StepTime> Profiler::steps() const {
  if (runs_.empty()) return {};
  marquet::Bindings inputs;
  for (const auto& [name, tensor] : last_inputs_) inputs.push_back({name, tensor});
  return throwing<RuntimeException>("the profiler", [&] { return model_.profile(inputs); });
}

void Profiler::print_events(std::ostream& out) const {
  int events = 0;
  // The caller closes the event.
  const auto open_event = [&](const std::string& name, const std::vector<double>& times) {
    const std::string number = formatted("_#{}", ++events);
    out << quote(name + number) << R"(: {"type": "Event", )" << quote("Wall clock time" + number)
        << R"(: {"type": "Measurement", "raw": [)";
    for (size_t i = 0; i < times.size(); ++i) out << (i > 0 ? ", " : "") << microseconds(times[i]);
    out << R"(], "unit": "us"})";
  };
  const std::vector<marquet::StepTime> timed = steps();
  open_event("inference_measurements", runs_);
  out << ",\n";
  open_event("Execute", runs_);
  for (const marquet::StepTime& step : timed) {
    out << ",\n  ";
    open_event(event_name(step), {step.seconds});
    out << "}";
  }
  out << "\n}}\n";
}

}  // namespace armnn::detail
