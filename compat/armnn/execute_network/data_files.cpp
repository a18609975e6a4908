#include "data_files.hpp"

#include <cmath>
#include <sstream>

#include "files/disk.hpp"
#include "files/number_table.hpp"
#include "files/numpy.hpp"
#include "tensors.hpp"

namespace marquet::execute_network {
namespace {

using cli::is_real;
using cli::numbers_of;

// Files get all the digits, so that they can be compared.
std::string text_of(const Port& port, const Tensor& tensor, bool exact) {
  std::ostringstream text;
  text.precision(!is_real(tensor.dtype()) ? 0 : exact ? 9 : 6);
  if (!exact || !is_real(tensor.dtype())) text << std::fixed;
  text << port.name << ": ";
  for (const double value : numbers_of(tensor)) text << value << ' ';
  return text.str() + "\n";
}

// What -w wrote is one line with the tensor's name and a colon in front, and may serve as an input too.
std::string without_name(const std::string& text) {
  const bool is_one_line = text.find('\n') >= text.find_last_not_of(" \t\n");
  return is_one_line ? text.substr(text.rfind(':') + 1) : text;
}

}  // namespace

Tensor tensor_of(const Numbers& numbers, DType dtype) {
  return cli::cast(cli::tensor_of(numbers, {std::ssize(numbers)}), dtype);
}

Numbers read_numbers(const std::string& path, const Port& port, const Flags& flags) {
  const std::string content = cli::read_file(path);
  const auto skip_rows =
      flags.has("skip-rows") ? std::optional<int>(flags.count("skip-rows", 0)) : std::nullopt;
  const size_t count = port.info.GetNumElements();
  Numbers numbers;
  cli::about(path, [&] {
    const Tensor tensor =
        cli::is_npy(content)
            ? cli::read_npy(content)
            : cli::read_number_table(without_name(cli::decode_text(content)), skip_rows, count).numbers;
    require(tensor.dtype() != DType::kString, "{} has strings, not numbers", path);
    numbers = numbers_of(tensor);
  });
  require(numbers.size() == count, "{} has {} numbers, but \"{}\" has {}", path, numbers.size(), port.name,
          count);
  return numbers;
}

Tensor read_input(const std::string& path, const Port& port, const Flags& flags) {
  Numbers numbers = read_numbers(path, port, flags);
  if (flags.has("quantize-input") && port.info.IsQuantized()) {
    const std::vector<float> scales = port.info.GetQuantizationScales();
    for (size_t i = 0; i < numbers.size(); ++i) {
      numbers[i] = std::round(static_cast<float>(numbers[i]) / scales[port.channel(i)]);
      numbers[i] += port.info.GetQuantizationOffset();
    }
    return tensor_of(numbers, port.dtype);
  }
  Tensor tensor = tensor_of(numbers, port.dtype);
  require(is_real(port.dtype) || numbers_of(tensor) == numbers,
          "{} has numbers that are not {}, as \"{}\" needs{}", path, dtype_name(port.dtype), port.name,
          port.info.IsQuantized() ? "; -q quantises them" : "");
  return tensor;
}

Tensor dequantized(const Tensor& tensor, const Port& port) {
  const std::vector<float> scales = port.info.GetQuantizationScales();
  Numbers numbers = numbers_of(tensor);
  for (size_t i = 0; i < numbers.size(); ++i) {
    numbers[i] = (numbers[i] - port.info.GetQuantizationOffset()) * scales[port.channel(i)];
  }
  return tensor_of(numbers, DType::kFloat32);
}

void print_output(const Port& port, const Tensor& tensor) { std::cout << text_of(port, tensor, false); }

void write_output(const std::string& path, const Port& port, const Tensor& tensor) {
  if (cli::extension(path) != ".npy") return cli::write_file(path, {text_of(port, tensor, true)});
  Shape shape(port.info.GetNumDimensions());
  for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] = port.info.GetShape()[axis];
  cli::write_npy(path, cli::reshape(tensor, shape));
}

}  // namespace marquet::execute_network
