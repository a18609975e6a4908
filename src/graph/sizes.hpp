#pragma once

// Symbolic sizes. A plan is worked out for one shape, with `Size` in place of int64_t. Arithmetic on sizes is
// recorded in a trace, and so is the outcome of each comparison, as a guard. For any other shape that passes
// the guards, the same code would take the same path, so replaying the arithmetic gives that shape's plan.

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <tuple>
#include <vector>

#include "graph/layout.hpp"

namespace marquet {

// A constant, or a term of a trace. Operators on terms need a SizeTrace::Scope.
class Size {
 public:
  Size(int64_t constant = 0) : number_(constant) {}

  // `values` are the terms' for one shape.
  int64_t in(std::span<const int64_t> values) const { return is_term_ ? values[number_] : number_; }
  // Tells sizes apart without comparing their values.
  std::pair<bool, int64_t> identity() const { return {is_term_, number_}; }

  friend Size operator+(Size a, Size b) { return apply(Operation::kAdd, a, b); }
  friend Size operator-(Size a, Size b) { return apply(Operation::kSubtract, a, b); }
  friend Size operator*(Size a, Size b) { return apply(Operation::kMultiply, a, b); }
  friend Size operator/(Size a, Size b) { return apply(Operation::kDivide, a, b); }
  friend Size operator%(Size a, Size b) { return apply(Operation::kRemainder, a, b); }
  friend Size larger(Size a, Size b) { return apply(Operation::kMax, a, b); }
  friend bool operator==(Size a, Size b) {
    return a.is_term_ || b.is_term_ ? test(Operation::kEqual, a, b) : a.number_ == b.number_;
  }
  friend bool operator<(Size a, Size b) {
    return a.is_term_ || b.is_term_ ? test(Operation::kLess, a, b) : a.number_ < b.number_;
  }
  friend bool operator>(Size a, Size b) { return b < a; }
  friend bool operator<=(Size a, Size b) { return !(b < a); }

 private:
  friend class SizeTrace;
  enum class Operation : uint8_t {
    kAdd,
    kSubtract,
    kMultiply,
    kDivide,
    kRemainder,
    kMax,
    kEqual,
    kLess,
    kConstant,
    kInput,
    kCall,    // Sets the terms that follow it.
    kResult,  // One of those.
  };

  // False on overflow or a division by zero.
  static bool compute(Operation operation, int64_t a, int64_t b, int64_t& result);
  static Size apply(Operation operation, Size a, Size b);
  static bool test(Operation operation, Size a, Size b);

  int64_t number_;
  bool is_term_ = false;
};

using Sizes = std::vector<Size>;

class SizeTrace {
 public:
  // Computes results from arguments, or returns false if they don't suit it.
  using Function = std::function<bool(std::span<const int64_t> arguments, std::span<int64_t> results)>;

  // While it lives, this thread's sizes are the trace's.
  class Scope {
   public:
    explicit Scope(SizeTrace& trace);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    SizeTrace* outer_;
  };
  static SizeTrace& current();

  // The number at `index` of those that evaluate() is given.
  Size input(size_t index, int64_t value);
  // For what arithmetic can't express. `results` are the function's for the shape that is being traced.
  Sizes call(const Sizes& arguments, std::span<const int64_t> results, Function function);

  // The simplest size that the guards so far make equal to this one.
  Size settled(Size size) const;
  // Makes constants of the terms that the guards leave only one value.
  void settle_all();
  // Whether more than one set of inputs may pass the guards.
  bool is_open() const;
  // The sizes that multiply to this one.
  void append_factors(Size size, Sizes& factors) const;

  // Those of the shape that is being traced.
  const std::vector<int64_t>& values() const { return values_; }
  // Gives every term's value for other inputs. False if a guard fails.
  bool evaluate(std::span<const int64_t> inputs, std::vector<int64_t>& values) const;
  // Goes on tracing at another shape, whose values evaluate() gave.
  void move_to(std::vector<int64_t> values) { values_ = std::move(values); }

 private:
  friend class Size;
  using Operation = Size::Operation;
  struct Term {
    Operation operation;
    int32_t a = 0;
    int32_t b = 0;
  };
  struct Call {
    Sizes arguments;
    size_t result_count;
    Function function;
  };

  Size add(Term term, int64_t value);
  int32_t index_of(Size size);
  Size record(Operation operation, Size a, Size b);

  std::vector<Term> terms_;
  std::vector<int64_t> values_;
  std::vector<Size>
      equals_;  // Per term: itself, or a constant or earlier term that a guard makes it equal to.
  std::vector<Call> calls_;
  std::map<std::tuple<Operation, int64_t, int64_t>, Size> known_;
};

// These too need a scope.

// At the shape that is being traced. A choice that rests on it needs a guard.
int64_t traced_value(Size size);
// Whether it is the same in all shapes that pass the guards so far.
bool is_fixed(Size size);
bool is_fixed(const Sizes& sizes);
// For sizes that are equal at the shape that is being traced.
inline void guard_equal(Size a, Size b) { std::ignore = a == b; }
// Adds guards that fix it.
int64_t pin(Size size);
void pin(const Sizes& sizes);

Sizes sizes_of(std::span<const int64_t> constants);
Dims values_of(const Sizes& sizes, std::span<const int64_t> values);

// The same factors in any order and grouping give the same term.
Size element_count(const Sizes& shape);
// Rounds down. Common factors cancel, so the result is a constant where it can be.
Size quotient(Size dividend, Size divisor);

// As in graph/layout.hpp and base/dims.hpp.
Sizes dense_strides(const Sizes& shape, Order order);
Order order_of(const Sizes& shape, const Sizes& strides);
bool strides_fit(const Sizes& shape, const Sizes& strides, Order order, AxisMask free);
Sizes tidy_strides(const Sizes& shape, Sizes strides, Order order);
std::optional<Sizes> reshaped_strides(const Sizes& from, const Sizes& strides, const Sizes& to);
Size extent_of(const Sizes& shape, const Sizes& strides);
Size offset_of(const Sizes& index, const Sizes& strides);

}  // namespace marquet
