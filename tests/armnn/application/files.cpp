// Networks as .armnn files. A line of the kind "file" has a name, a file and its inputs' bytes.
#include <armnnDeserializer/IDeserializer.hpp>
#include <armnnSerializer/ISerializer.hpp>

#include <sstream>

#include "application.hpp"

namespace {

Bytes from_hexadecimal(const std::string& digits) {
  const auto value = [](char digit) { return digit <= '9' ? digit - '0' : digit - 'a' + 10; };
  Bytes bytes(digits.size() / 2);
  for (size_t i = 0; i < bytes.size(); ++i) bytes[i] = 16 * value(digits[2 * i]) + value(digits[2 * i + 1]);
  return bytes;
}

void run_file(const std::string& name, const std::vector<Bytes>& fields) try {
  const auto parser = armnnDeserializer::IDeserializer::Create();
  Net net;
  net.network = parser->CreateNetworkFromBinary(fields.at(0));
  for (size_t i = 1; i < fields.size(); ++i) {
    const auto binding = parser->GetNetworkInputBindingInfo(0, "in" + to_string(i - 1));
    net.inputs.emplace_back(binding.m_BindingId, const_tensor(binding.m_TensorInfo, fields[i]));
  }
  try {
    for (size_t i = 0;; ++i)
      net.outputs.push_back(parser->GetNetworkOutputBindingInfo(0, "out" + to_string(i)).m_BindingId);
  } catch (const ParseException&) {
    net.attempt(name);  // There are no more outputs.
  }
} catch (const Exception& error) {
  print_error(name, error);
}

}  // namespace

std::string serialized(const INetwork& network) {
  const auto serializer = armnnSerializer::ISerializer::Create();
  serializer->Serialize(network);
  std::ostringstream stream;
  if (!serializer->SaveSerializedToStream(stream)) throw Exception("the network can't be saved");
  return stream.str();
}

void print_file(const std::string& name, const Net& net) try {
  const std::string file = serialized(*net.network);
  std::cout << "file\t" << name << '\t' << hexadecimal({file.begin(), file.end()});
  for (const auto& input : net.inputs) {
    const auto* start = static_cast<const uint8_t*>(input.second.GetMemoryArea());
    std::cout << '\t' << hexadecimal({start, start + input.second.GetNumBytes()});
  }
  std::cout << '\n';
} catch (const Exception& error) {
  print_error(name + " as a file", error);
}

void run_files(std::istream& lines) {
  for (std::string line; std::getline(lines, line);) {
    std::istringstream rest(line);
    std::string kind, name;
    std::getline(std::getline(rest, kind, '\t'), name, '\t');
    if (kind != "file") continue;
    std::vector<Bytes> fields;
    for (std::string digits; std::getline(rest, digits, '\t');) fields.push_back(from_hexadecimal(digits));
    run_file(name, fields);
  }
}
