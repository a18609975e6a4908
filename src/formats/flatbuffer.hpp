#pragma once

// FlatBuffers tables, read in place. Each field passes the library's verifier as it is read, so nothing
// unchecked can be reached, and tables that Marquet doesn't know cost nothing.

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace marquet::flatbuffer {

// Fields, by their slot in the table.
template <class T>
struct Scalar {
  int slot;
  T otherwise{};
};
template <class T>
struct List {
  int slot;
};
struct Text {
  int slot;
};
struct Child {
  int slot;
};
struct Children {
  int slot;
};
// Its member's number lies in `slot`, and the member in the next.
struct Union {
  int slot;
};

class Table;

class Flatbuffer {
 public:
  explicit Flatbuffer(std::span<const std::byte> bytes);

  // Valid while this lives.
  Table root();

 private:
  friend class Table;
  // Tables may share their vectors, so a small file could otherwise ask for any number of copies.
  void charge(size_t bytes);

  std::span<const std::byte> bytes_;
  size_t allowance_;
};

// The default is a table that is left out: all its fields have their defaults. Damage throws InvalidModel.
class Table {
 public:
  Table() = default;

  explicit operator bool() const { return start_ != nullptr; }
  bool has(int slot) const { return position(slot) != 0; }

  template <class T>
  T operator[](Scalar<T> field) const {
    T value = field.otherwise;
    read(field.slot, &value, sizeof(T));
    return value;
  }
  bool operator[](Scalar<bool> field) const { return (*this)[Scalar<uint8_t>{field.slot, field.otherwise}]; }
  template <class T>
  std::vector<T> operator[](List<T> field) const {
    std::vector<T> values(count(field.slot, sizeof(T)));
    copy(field.slot, values.data(), sizeof(T));
    return values;
  }
  std::span<const std::byte> operator[](List<std::byte> field) const { return elements(field.slot, 1); }
  // In place, for elements of any size.
  std::span<const std::byte> elements(int slot, size_t element_size) const;
  std::string_view operator[](Text field) const;
  Table operator[](Child field) const;
  std::vector<Table> operator[](Children field) const;

  int kind(Union field) const { return (*this)[Scalar<uint8_t>{field.slot}]; }
  // Left out unless the union holds this kind.
  Table member(Union field, int wanted) const {
    return wanted != 0 && kind(field) == wanted ? (*this)[Child{field.slot + 1}] : Table{};
  }

  template <class T>
  std::vector<int64_t> integers(List<T> field) const {
    const std::vector<T> values = (*this)[field];
    return {values.begin(), values.end()};
  }

 private:
  friend class Flatbuffer;
  // The table that the offset at `position` leads to.
  Table(Flatbuffer& buffer, size_t position);

  void read(int slot, void* value, size_t size) const;
  // Where the field lies in the buffer, or 0.
  size_t position(int slot) const;
  size_t count(int slot, size_t element_size) const;
  void copy(int slot, void* target, size_t element_size) const;

  Flatbuffer* buffer_ = nullptr;
  const std::byte* start_ = nullptr;
};

}  // namespace marquet::flatbuffer
