// A narrow door to nlohmann's JSON, whose header takes seconds to compile in each file that includes it.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace marquet::cli {

// Copies and members refer to the same value; what is added to another is copied.
class Json {
 public:
  Json();  // Null.
  Json(bool value);
  Json(int64_t value);
  Json(double value);  // NaN and the infinities become strings.
  Json(const std::string& value);
  Json(const char* value) : Json(std::string(value)) {}
  template <class T>
  Json(const std::vector<T>& values) : Json(array()) {
    for (const T& value : values) push(value);
  }

  static Json array();
  static Json object(std::initializer_list<std::pair<const char*, Json>> members);
  // Throws InvalidInput for what is not JSON.
  static Json parse(const std::string& text);

  void push(const Json& item);
  void set(const std::string& key, const Json& value);

  // Null when absent.
  Json operator[](const char* key) const;
  // None for null.
  std::vector<Json> items() const;
  std::vector<std::pair<std::string, Json>> members() const;

  bool is_null() const;
  bool is_string() const;
  bool is_number() const;
  bool is_array() const;
  bool is_object() const;
  bool is_true() const;
  // 0 for what is not a number.
  double number() const;
  int64_t integer() const;
  // A string as it is, nothing for null, and anything else as JSON.
  std::string text() const;
  std::vector<std::string> texts() const;

  // Stray bytes become U+FFFD. With no indent, it is one line.
  std::string dump(int indent = -1) const;

 private:
  explicit Json(std::shared_ptr<void> value) : value_(std::move(value)) {}

  std::shared_ptr<void> value_;
};

}  // namespace marquet::cli
