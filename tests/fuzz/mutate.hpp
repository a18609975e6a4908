// Mutations that keep a file's framing intact, so that most mutants get past the parser.
#pragma once

#include <cstdint>
#include <string>

namespace marquet::fuzz {

// SplitMix64.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}

  uint64_t next() {
    uint64_t bits = state_ += 0x9E3779B97F4A7C15;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
    return bits ^ bits >> 31;
  }
  int64_t below(uint64_t count) { return static_cast<int64_t>(next() % count); }

 private:
  uint64_t state_;
};

// A small number, or one at the edge of some type's range.
int64_t odd_integer(Random& random);

enum class Format : uint8_t { kBytes, kProtobuf, kTflite, kArmnn };

// Makes one to three changes. Protobuf fields may be borrowed from the files of earlier calls.
void mutate(Format format, std::string& content, Random& random);

}  // namespace marquet::fuzz
