// PyTorch, in the system's Python. pytorch_side.py is the other end.

#include <cmath>
#include <cstdlib>
#include <cstring>
#include <stdexcept>

#include "side.hpp"
#include "text/format.hpp"

namespace gpu_check {

// The text of pytorch_side.py. The build generates this function.
const char* pytorch_script();

namespace {

using marquet::formatted;

// The process above this one keeps the time.
constexpr double kNever = INFINITY;

int run_python() {
  if (const char* chosen = std::getenv("PYTHON")) return Child::execute({chosen, "-c", pytorch_script()});
  Child::execute({"python3", "-c", pytorch_script()});
  return Child::execute({"python", "-c", pytorch_script()});
}

// An answer starts with "+", and an error with "-".
std::string answer(Child& python) {
  const std::optional<std::string> line = python.read_line(kNever);
  if (!line) throw std::runtime_error("there is no Python, or it ended (" + python.outcome() + ")");
  if (!line->starts_with('+')) throw std::runtime_error(line->substr(line->empty() ? 0 : 1));
  return line->substr(1);
}

class PytorchSide : public Side {
 public:
  PytorchSide(Child& python, const Shape& shape)
      : python_(python), result_(marquet::DType::kFloat32, shape) {}

  double time(double seconds) override {
    python_.write(formatted("time {}\n", seconds));
    return std::stod(answer(python_));
  }

  Tensor result() override {
    python_.write("result\n");
    const std::optional<std::string> bytes = python_.read_bytes(std::stoul(answer(python_)), kNever);
    if (!bytes || std::ssize(*bytes) != result_.bytes())
      throw std::runtime_error("its result has another size");
    std::memcpy(result_.address(), bytes->data(), bytes->size());
    return result_;
  }

 private:
  Child& python_;
  Tensor result_;
};

}  // namespace

Pytorch::Pytorch() : python_(run_python, Child::Errors::kInherited), description_(answer(python_)) {}

std::unique_ptr<Side> Pytorch::side(const Net& net, marquet::Precision precision) {
  if (net.four_bit) return nullptr;
  python_.write(formatted("start {}\n", precision == marquet::Precision::kF16 ? "float16" : "float32"));
  if (answer(python_) != "yes") return nullptr;
  for (const auto& [name, values] : net.arrays) {
    std::string request = "array " + name;
    for (const int64_t size : values.shape()) request += formatted(" {}", size);
    python_.write(request + "\n");
    python_.write({static_cast<const char*>(values.address()), static_cast<size_t>(values.bytes())});
    answer(python_);
  }
  python_.write("define " + net.pytorch_source + "\n");
  answer(python_);
  return std::make_unique<PytorchSide>(python_, net.result_shape);
}

}  // namespace gpu_check
