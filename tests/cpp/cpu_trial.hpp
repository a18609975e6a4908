#pragma once

// Random graphs that are run on the cpu backend and compared with the reference backend.

#include <cstdint>
#include <initializer_list>
#include <set>
#include <string>
#include <vector>

#include "marquet/marquet.hpp"

namespace marquet::testing {

struct Agreement {
  // For floats, a share of each element and of the terms that it is made from, but never of more than the
  // output's largest finite magnitude. NaNs and infinities must match.
  double tolerance = 1e-5;
  // For integers.
  int64_t steps = 0;
  Precision precision = Precision::kF32;
};

// Everything in a trial follows from its seed, which failures name.
class Trial {
 public:
  explicit Trial(uint64_t seed);

  Builder builder;

  int64_t between(int64_t least, int64_t most);
  bool one_in(int64_t count) { return between(1, count) == 1; }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[between(0, std::ssize(choices) - 1)];
  }
  // A size up to `most` that is small, or on or beside a multiple of some vector's or tile's size.
  int64_t near_an_edge(int64_t most);

  // float32 between the bounds, or an integer type of up to 32 bits over its whole range.
  Tensor random(DType dtype, const Shape& shape, float low = -1, float high = 1);
  Symbol constant(const Shape& shape, float low = -1, float high = 1);
  Symbol scalar(float value);
  Symbol integers(const std::vector<int64_t>& values);

  Symbol input(const Shape& shape) { return input(random(DType::kFloat32, shape)); }
  Symbol input(const Tensor& values, const Quantization& quantization = {});
  // Its vectors along `axis` come in runs that are masked out, or far smaller than others, and may be sparse.
  Symbol uneven_input(const Shape& shape, int64_t axis);
  // A window on a larger random input, with gaps along some axes, so that its readers get a strided view.
  Symbol strided_input(const Shape& shape, DType dtype = DType::kFloat32,
                       const Quantization& quantization = {});

  void output(Symbol tensor);
  // Joins the tensor to an input along `axis`, so that its writer gets a strided view and can't overrun
  // unseen.
  void strided_output(Symbol tensor, int64_t axis);

  // Compares the outputs at each of the machine's instruction sets and 1 to 3 threads, and a second run's
  // bits with the first's. Returns the kernels that ran, with the instruction set cut from their names.
  // The best set also runs on 8, 17 or 64 simulated threads, as the seed decides. With MARQUET_EMULATED set,
  // it takes only the best set, on 1 or 2 threads, and simulates more for every fourth seed.
  std::set<std::string> check(const Agreement& agreement = {});

 private:
  uint64_t seed_;
  uint64_t state_;
  std::vector<std::pair<std::string, Tensor>> inputs_;
  int outputs_ = 0;
};

}  // namespace marquet::testing
