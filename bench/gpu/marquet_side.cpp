#include <algorithm>

#include "marquet/buffer.hpp"
#include "side.hpp"

namespace gpu_check {
namespace {

class MarquetSide : public Side {
 public:
  MarquetSide(const Net& net, const marquet::Options& options)
      : model_(marquet::Model::build(net.builder, options)),
        result_(model_.allocate("y")),
        outputs_{{.name = "y", .tensor = result_}} {
    for (const auto& [name, values] : net.feeds) {
      const marquet::Buffer buffer = model_.allocate(name);
      buffer.write(values);
      inputs_.push_back({.name = name, .tensor = buffer});
    }
  }

  double time(double seconds) override {
    return time_runs(seconds, [&] { model_.run_into(inputs_, outputs_); });
  }
  Tensor result() override { return result_.read(); }

 private:
  marquet::Model model_;
  marquet::Bindings inputs_;
  marquet::Buffer result_;
  marquet::Bindings outputs_;
};

}  // namespace

double median(std::vector<double> numbers) {
  std::ranges::sort(numbers);
  return numbers[(numbers.size() - 1) / 2];
}

double time_runs(double seconds, const std::function<void()>& run) {
  std::vector<double> times;
  for (const double end = now() + seconds; times.empty() || now() < end;) {
    const double start = now();
    run();
    times.push_back(now() - start);
  }
  return median(std::move(times));
}

std::unique_ptr<Side> marquet_side(const Net& net, const marquet::Options& options) {
  return std::make_unique<MarquetSide>(net, options);
}

}  // namespace gpu_check
