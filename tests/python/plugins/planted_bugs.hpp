#pragma once

// What the edits of planted_bugs.py call.

#include <cmath>
#include <cstdlib>
#include <map>
#include <mutex>

#include "compiler.hpp"

// Each place asks the environment once, since some are in inner loops.
#define PLANTED(name)                                   \
  ([] {                                                 \
    static const bool chosen = planted_bug() == (name); \
    return chosen;                                      \
  }())

inline std::string_view planted_bug() {
  const char* name = std::getenv("PLANTED_BUG");
  return name == nullptr ? "" : name;
}

inline double with_bits(double number, int bits) {
  int exponent = 0;
  const double fraction = std::frexp(number, &exponent);
  return std::ldexp(std::round(std::ldexp(fraction, bits)), exponent - bits);
}

// Memory that is no operand's.
inline driver::Place nowhere() {
  static driver::Buffer unused(1 << 22);
  return {.buffer = &unused};
}

enum class Part { kWeights, kShapes, kScales };

// A key that tells all programs apart, but for those that differ only by this part of their partitions.
inline std::string key_without(Part part, const sample_npu::Partition& partition) {
  driver::Program program = partition.compile();
  for (driver::Filter& filter : program.filters) {
    if (part != Part::kShapes) filter.bias = 0;
    if (part == Part::kScales) filter.multiplier = 0;
  }
  if (part == Part::kShapes) program.scratch_bytes = 0;
  for (driver::Instruction& instruction : program.code) {
    for (driver::Image* image : {&instruction.input, &instruction.addend, &instruction.output}) {
      if (part == Part::kShapes) image->offset = image->batch = image->height = image->width = 0;
      if (part == Part::kScales) image->scale = 0;
    }
  }
  std::string key = program.save();
  if (part == Part::kWeights) return key;
  for (const marquet::kit::Node node : partition.nodes) {
    for (const marquet::kit::Value input : node.inputs()) {
      if (input && input.is_constant())
        key.append(static_cast<const char*>(input->constant), input.count() * input->element_bytes);
    }
  }
  return key;
}

// Addresses that belong to a run, but are kept with its kernel's program.
using Slots = std::vector<driver::Place>;
inline std::mutex slots_mutex;
inline std::map<const driver::Program*, Slots> kept_slots;

inline void forget_slots(const driver::Program& program) {
  const std::lock_guard lock(slots_mutex);
  kept_slots.erase(&program);
}

inline Slots first_slots(const driver::Program& program, const Slots& slots) {
  const std::lock_guard lock(slots_mutex);
  return kept_slots.try_emplace(&program, slots).first->second;
}

inline const driver::Program& remember_slots(const driver::Program& program, const Slots& slots) {
  const std::lock_guard lock(slots_mutex);
  kept_slots[&program] = slots;
  return program;
}

inline Slots latest_slots(const driver::Program& program) {
  const std::lock_guard lock(slots_mutex);
  return kept_slots.at(&program);
}
