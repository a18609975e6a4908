// libFuzzer's entry points: marquet_fuzz --target=NAME, and then libFuzzer's own arguments.

#include "targets.hpp"

namespace {

const marquet::fuzz::Target* target = nullptr;

}  // namespace

extern "C" {

size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t room);

int LLVMFuzzerInitialize(const int* count, char*** arguments) {
  target = &marquet::fuzz::target_named(*count > 1 ? (*arguments)[1] : "");
  return 0;
}

int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  target->accepts({data, size});
  return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t room, unsigned seed) {
  marquet::fuzz::Random random(seed);
  if (random.below(target->format == marquet::fuzz::Format::kBytes ? 2 : 16) == 0) {
    return LLVMFuzzerMutate(data, size, room);
  }
  std::string content(data, data + size);
  mutate(target->format, content, random);
  return content.copy(reinterpret_cast<char*>(data), room);
}

}  // extern "C"
