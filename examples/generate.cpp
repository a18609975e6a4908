// Continues a prompt with a language model, and prints each token's id as it comes.
//
//   generate MODEL.onnx STOP_ID PROMPT_ID...
#include <cstdint>
#include <iostream>
#include <marquet/marquet.hpp>
#include <stdexcept>
#include <string>
#include <vector>

int main(int argc, char** argv) try {
  if (argc < 4) throw std::runtime_error("usage: generate MODEL.onnx STOP_ID PROMPT_ID...");
  const int64_t stop = std::stoll(argv[2]);
  std::vector<int64_t> prompt;
  for (int i = 3; i < argc; ++i) prompt.push_back(std::stoll(argv[i]));

  marquet::Decoder decoder = marquet::Model::load(argv[1]).decoder({.max_length = 2048});
  decoder.generate(prompt, {.max_tokens = 200, .stop = {stop}}, [](int64_t token) {
    std::cout << token << '\n' << std::flush;
    return true;
  });
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
