#pragma once

#include <iterator>
#include <utility>

namespace armnn {

// Gives a function of each element that another iterator visits.
template <class Function, class Iterator>
class TransformIterator {
  using Traits = std::iterator_traits<Iterator>;

 public:
  using iterator_category = typename Traits::iterator_category;
  using value_type = typename Traits::value_type;
  using difference_type = typename Traits::difference_type;
  using pointer = typename Traits::pointer;
  using reference = decltype(std::declval<const Function&>()(*std::declval<Iterator&>()));

  TransformIterator() = default;
  constexpr TransformIterator(Iterator at, Function function)
      : at_(std::move(at)), function_(std::move(function)) {}

  reference operator*() const { return function_(*at_); }
  reference operator[](difference_type steps) const { return function_(at_[steps]); }

  TransformIterator& operator++() { return *this += 1; }
  TransformIterator& operator--() { return *this += -1; }
  TransformIterator operator++(int) { return {at_++, function_}; }
  TransformIterator operator--(int) { return {at_--, function_}; }
  TransformIterator& operator+=(difference_type steps) {
    std::advance(at_, steps);
    return *this;
  }
  TransformIterator operator+(difference_type steps) const { return {at_ + steps, function_}; }
  TransformIterator operator-(difference_type steps) const { return {at_ - steps, function_}; }
  difference_type operator-(const TransformIterator& other) const { return at_ - other.at_; }

  bool operator==(const TransformIterator& other) const { return at_ == other.at_; }
  bool operator!=(const TransformIterator& other) const { return at_ != other.at_; }
  bool operator<(const TransformIterator& other) const { return at_ < other.at_; }
  bool operator>(const TransformIterator& other) const { return at_ > other.at_; }
  bool operator<=(const TransformIterator& other) const { return at_ <= other.at_; }
  bool operator>=(const TransformIterator& other) const { return at_ >= other.at_; }

 private:
  Iterator at_{};
  Function function_;
};

template <class Function, class Iterator>
constexpr TransformIterator<Function, Iterator> MakeTransformIterator(Iterator at, Function function) {
  return {std::move(at), std::move(function)};
}

}  // namespace armnn
