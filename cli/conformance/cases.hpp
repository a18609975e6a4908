// The conformance suite: fixed cases, and families of patterns that become cases in each form that a backend
// takes.
#pragma once

#include <functional>

#include "conformance/layers.hpp"

namespace marquet::cli::conformance {

// Each includes those before it.
enum class Effort : uint8_t {
  kRuns,      // Two runs with other data in the same buffers, and the kernels between guard bytes.
  kBuffers,   // Misaligned buffers, descriptors, and another backend on both sides.
  kSettings,  // Strided buffers, two threads, and every Setting.
  kStress,    // Many runs in several contexts at once, and many descriptors in turn.
};

struct Case {
  std::string name;
  std::function<Symbol(Trial&)> build;
  Effort effort = Effort::kSettings;
  Form form{};
  Concessions limits{};        // The most that it gives in to.
  Twist twist = Twist::kNone;  // If there is one, the case is about the graph and its twin.
  // For a backend whose memory the host can't copy to. What needs a copy all the same counts as refused.
  bool enclosed = false;
};

// In which of a backend's forms a pattern is tried. Those that it doesn't name take turns.
enum class Coverage : uint8_t {
  kTypesAndLayouts,
  kTypes,
  kByteTypes,
  kVariants,      // Each rounding and sort of weights of each quantised type.
  kByteVariants,  // Likewise, of the 8-bit types.
};

struct Pattern {
  std::string name;
  std::function<Activation(Layers&)> build;
  Coverage coverage = Coverage::kTypesAndLayouts;
  Effort effort = Effort::kRuns;
  Twist twist = Twist::kNone;
  // Its quantised forms come from no converter's file, so they are tried only when every form is.
  bool is_exotic = false;
};

struct Family {
  // The survey offers this many of the first patterns, which are the most ordinary. They have a batch, odd
  // channels and unequal scales, so that each limit shows.
  static constexpr size_t kProbes = 2;

  std::string name;
  Layouts layouts = Layouts::kOne;
  bool has_weights = false;
  std::vector<Pattern> patterns{};
};

// Those that name their own types: most are float32.
std::vector<Case> fixed_cases();
void add_transformer_cases(std::vector<Case>& cases);

std::vector<Family> all_families();
void add_odd_patterns(std::vector<Family>& families);
// Graphs of several nodes, and twins.
void add_convolution_graphs(std::vector<Pattern>& patterns);
void add_dense_graphs(std::vector<Pattern>& patterns);
void add_sum_graphs(std::vector<Pattern>& patterns);

}  // namespace marquet::cli::conformance
