// Casts to a derived class, which builds without NDEBUG check.
#pragma once

#include <memory>

#include "armnn/Exceptions.hpp"
#include "armnn/utility/Assert.hpp"

namespace armnn {

template <class Pointer, class Base>
Pointer PolymorphicDowncast(Base* object) {
  ARMNN_ASSERT(dynamic_cast<Pointer>(object) == object);
  return static_cast<Pointer>(object);
}

template <class Derived, class Base>
Derived* PolymorphicPointerDowncast(Base* object) {
  return PolymorphicDowncast<Derived*>(object);
}

template <class Derived, class Base>
std::shared_ptr<Derived> PolymorphicPointerDowncast(const std::shared_ptr<Base>& object) {
  return {object, PolymorphicDowncast<Derived*>(object.get())};
}

}  // namespace armnn
