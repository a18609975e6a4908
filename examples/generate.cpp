// Continues a prompt with a language model, and prints each token's id as it comes.
//
//   generate MODEL.onnx STOP_ID PROMPT_ID...
#include <charconv>
#include <cstdint>
#include <iostream>
#include <marquet/marquet.hpp>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace {

int64_t parse_id(std::string_view text) {
  int64_t id = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), id);
  if (error != std::errc{} || end != text.end())
    throw std::runtime_error(std::string(text) + " is not an id");
  return id;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 4) throw std::runtime_error("usage: generate MODEL.onnx STOP_ID PROMPT_ID...");
  const int64_t stop = parse_id(argv[2]);
  std::vector<int64_t> prompt;
  for (int i = 3; i < argc; ++i) prompt.push_back(parse_id(argv[i]));

  marquet::Decoder decoder = marquet::Model::load(argv[1]).decoder({.max_length = 2048});
  decoder.generate(prompt, {.max_tokens = 200, .stop = {stop}}, [](int64_t token) {
    std::cout << token << '\n' << std::flush;
    return true;
  });
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
