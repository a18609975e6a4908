#include "graph/sizes.hpp"

#include <algorithm>

#include "graph/stride_rules.hpp"

namespace marquet {
namespace {

thread_local SizeTrace* current_trace = nullptr;

bool is_constant(Size size, int64_t number) { return size.identity() == std::pair(false, number); }
bool is_same(Size a, Size b) { return a.identity() == b.identity(); }

// A product, as its constant factor and the others in a fixed order.
struct Factors {
  explicit Factors(const Sizes& sizes) {
    for (const Size size : sizes) {
      if (const auto [is_term, number] = size.identity(); is_term) {
        SizeTrace::current().append_factors(size, terms);
      } else {
        constant = checked_mul(constant, number);
      }
    }
    std::ranges::sort(terms, {}, &Size::identity);
    auto first_term = terms.begin();
    for (; first_term != terms.end() && !first_term->identity().first; ++first_term)
      constant = checked_mul(constant, first_term->identity().second);
    terms.erase(terms.begin(), first_term);
  }

  Size product() const {
    Size result = 1;
    for (const Size term : terms) result = result * term;
    return result * constant;
  }

  int64_t constant = 1;
  Sizes terms;
};

}  // namespace

bool Size::compute(Operation operation, int64_t a, int64_t b, int64_t& result) {
  switch (operation) {
    case Operation::kAdd:
      return !__builtin_add_overflow(a, b, &result);
    case Operation::kSubtract:
      return !__builtin_sub_overflow(a, b, &result);
    case Operation::kMultiply:
      return !__builtin_mul_overflow(a, b, &result);
    case Operation::kDivide:
    case Operation::kRemainder:
      if (b == 0 || (b == -1 && a == INT64_MIN)) return false;
      result = operation == Operation::kDivide ? a / b : a % b;
      return true;
    case Operation::kMax:
      result = std::max(a, b);
      return true;
    default:
      result = operation == Operation::kEqual ? a == b : a < b;
      return true;
  }
}

Size Size::apply(Operation operation, Size a, Size b) {
  if (a.is_term_) a = current_trace->settled(a);
  if (b.is_term_) b = current_trace->settled(b);
  if (!a.is_term_ && !b.is_term_) {
    if (!compute(operation, a.number_, b.number_, a.number_)) throw_size_overflow();
    return a;
  }
  const bool commutes = operation == Operation::kAdd || operation == Operation::kMultiply;
  if (commutes && a.identity() < b.identity()) std::swap(a, b);
  if (operation == Operation::kAdd || operation == Operation::kSubtract) {
    if (is_constant(b, 0)) return a;
    if (operation == Operation::kSubtract && is_same(a, b)) return 0;
  } else if (operation == Operation::kMultiply) {
    if (is_constant(b, 0) || is_constant(b, 1)) return is_constant(b, 1) ? a : b;
  } else if (operation == Operation::kMax) {
    if (is_same(a, b)) return a;
  } else if (is_constant(b, 1) || (is_same(a, b) && b != 0)) {
    return operation == Operation::kRemainder ? 0 : is_same(a, b) ? 1 : a;
  }
  return current_trace->record(operation, a, b);
}

bool Size::test(Operation operation, Size a, Size b) {
  SizeTrace& trace = *current_trace;
  a = trace.settled(a);
  b = trace.settled(b);
  if (is_same(a, b)) return operation == Operation::kEqual;
  if (!a.is_term_ && !b.is_term_) return operation == Operation::kLess && a.number_ < b.number_;
  if (operation == Operation::kEqual && a.identity() < b.identity()) std::swap(a, b);
  const bool holds = trace.record(operation, a, b).in(trace.values_) != 0;
  if (holds && operation == Operation::kEqual) trace.equals_[a.number_] = b;
  return holds;
}

SizeTrace::Scope::Scope(SizeTrace& trace) : outer_(std::exchange(current_trace, &trace)) {}
SizeTrace::Scope::~Scope() { current_trace = outer_; }
SizeTrace& SizeTrace::current() { return *current_trace; }

Size SizeTrace::add(Term term, int64_t value) {
  Size size = std::ssize(terms_);
  size.is_term_ = true;
  terms_.push_back(term);
  values_.push_back(value);
  equals_.push_back(size);
  return size;
}

int32_t SizeTrace::index_of(Size size) {
  if (!size.is_term_) {
    const auto [entry, is_new] = known_.try_emplace({Operation::kConstant, size.number_, 0});
    if (is_new) entry->second = add({Operation::kConstant}, size.number_);
    size = entry->second;
  }
  return static_cast<int32_t>(size.number_);
}

Size SizeTrace::record(Operation operation, Size a, Size b) {
  const Term term{operation, index_of(a), index_of(b)};
  const std::tuple key(operation, int64_t{term.a}, int64_t{term.b});
  if (const auto found = known_.find(key); found != known_.end()) return settled(found->second);
  int64_t value = 0;
  if (!Size::compute(operation, values_[term.a], values_[term.b], value)) throw_size_overflow();
  return known_[key] = add(term, value);
}

Size SizeTrace::input(size_t index, int64_t value) {
  return add({Operation::kInput, static_cast<int32_t>(index)}, value);
}

Sizes SizeTrace::call(const Sizes& arguments, std::span<const int64_t> results, Function function) {
  const Size head = add({Operation::kCall, static_cast<int32_t>(calls_.size())}, 0);
  calls_.push_back({arguments, results.size(), std::move(function)});
  Sizes terms;
  for (const int64_t value : results) terms.push_back(add({Operation::kResult, index_of(head)}, value));
  return terms;
}

Size SizeTrace::settled(Size size) const {
  while (size.is_term_ && !is_same(equals_[size.number_], size)) size = equals_[size.number_];
  return size;
}

void SizeTrace::settle_all() {
  const auto fixed = [&](Size size) { return !settled(size).is_term_; };
  for (size_t i = 0; i < terms_.size(); ++i) {
    const Term& term = terms_[i];
    if (term.operation == Operation::kInput) continue;
    if (term.operation == Operation::kConstant ||
        (term.operation == Operation::kCall
             ? std::ranges::all_of(calls_[term.a].arguments, fixed)
             : fixed(equals_[term.a]) && (term.operation == Operation::kResult || fixed(equals_[term.b])))) {
      equals_[i] = values_[i];
    }
  }
}

bool SizeTrace::is_open() const {
  for (size_t i = 0; i < terms_.size(); ++i) {
    if (terms_[i].operation == Operation::kInput && settled(equals_[i]).is_term_) return true;
  }
  return false;
}

void SizeTrace::append_factors(Size size, Sizes& factors) const {
  // A product has a few factors, but squaring a size again and again would list very many.
  constexpr size_t kMostFactors = 64;
  Sizes pending{size};
  while (!pending.empty()) {
    const Size next = settled(pending.back());
    pending.pop_back();
    if (next.is_term_ && terms_[next.number_].operation == Operation::kMultiply &&
        factors.size() + pending.size() < kMostFactors) {
      for (const int32_t index : {terms_[next.number_].a, terms_[next.number_].b})
        pending.push_back(terms_[index].operation == Operation::kConstant ? values_[index] : equals_[index]);
    } else {
      factors.push_back(next);
    }
  }
}

bool SizeTrace::evaluate(std::span<const int64_t> inputs, std::vector<int64_t>& values) const {
  values = values_;
  std::vector<int64_t> arguments;
  for (size_t i = 0; i < terms_.size(); ++i) {
    const Term& term = terms_[i];
    if (term.operation == Operation::kInput) {
      values[i] = inputs[term.a];
    } else if (term.operation == Operation::kCall) {
      const Call& call = calls_[term.a];
      arguments.clear();
      bool changed = false;
      for (const Size size : call.arguments)
        changed |= arguments.emplace_back(size.in(values)) != size.in(values_);
      if (changed && !call.function(arguments, std::span(values).subspan(i + 1, call.result_count)))
        return false;
    } else if (term.operation <= Operation::kLess) {
      if (!Size::compute(term.operation, values[term.a], values[term.b], values[i])) return false;
      if (term.operation >= Operation::kEqual && values[i] != values_[i]) return false;
    }
  }
  return true;
}

int64_t traced_value(Size size) { return size.in(current_trace->values()); }

bool is_fixed(Size size) { return !current_trace->settled(size).identity().first; }

bool is_fixed(const Sizes& sizes) {
  return std::ranges::all_of(sizes, [](Size size) { return is_fixed(size); });
}

int64_t pin(Size size) {
  const int64_t value = traced_value(size);
  guard_equal(size, value);
  return value;
}

void pin(const Sizes& sizes) {
  for (const Size size : sizes) pin(size);
}

Sizes sizes_of(std::span<const int64_t> constants) { return {constants.begin(), constants.end()}; }

Dims values_of(const Sizes& sizes, std::span<const int64_t> values) {
  Dims numbers;
  for (const Size size : sizes) numbers.push_back(size.in(values));
  return numbers;
}

Size element_count(const Sizes& shape) {
  if (std::ranges::any_of(shape, [](Size size) { return is_constant(size, 0); })) return 0;
  return Factors(shape).product();
}

Size quotient(Size dividend, Size divisor) {
  if (divisor == 0) throw_size_overflow();
  Factors above({dividend});
  Factors below({divisor});
  std::erase_if(below.terms, [&](Size term) {
    const auto found = std::ranges::find(above.terms, term.identity(), &Size::identity);
    if (found == above.terms.end()) return false;
    above.terms.erase(found);
    return true;
  });
  if (below.constant > 0 && above.constant % below.constant == 0)
    above.constant /= std::exchange(below.constant, 1);
  return above.product() / below.product();
}

Sizes dense_strides(const Sizes& shape, Order order) {
  return stride_rules::dense_strides<Sizes, Size>(shape, order);
}

Order order_of(const Sizes& shape, const Sizes& strides) {
  return stride_rules::order_of<Size>(shape, strides);
}

bool strides_fit(const Sizes& shape, const Sizes& strides, Order order, AxisMask free) {
  return stride_rules::strides_fit<Size>(shape, strides, order, free);
}

Sizes tidy_strides(const Sizes& shape, Sizes strides, Order order) {
  return stride_rules::tidy_strides<Sizes, Size>(shape, std::move(strides), order);
}

std::optional<Sizes> reshaped_strides(const Sizes& from, const Sizes& strides, const Sizes& to) {
  if (element_count(from) == 0) return dense_strides(to, {});
  return stride_rules::reshaped_strides<Sizes, Size>(from, strides, to);
}

Size extent_of(const Sizes& shape, const Sizes& strides) {
  Size last = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 0) return 0;
    last = last + (shape[axis] - 1) * strides[axis];
  }
  return last + 1;
}

Size offset_of(const Sizes& index, const Sizes& strides) {
  Size offset = 0;
  for (size_t axis = 0; axis < index.size(); ++axis) offset = offset + index[axis] * strides[axis];
  return offset;
}

}  // namespace marquet
