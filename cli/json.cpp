#include "json.hpp"

#include <cmath>
#include <nlohmann/json.hpp>

#include "marquet/error.hpp"

namespace marquet::cli {
namespace {

using Value = nlohmann::ordered_json;

Value& held(const std::shared_ptr<void>& value) { return *static_cast<Value*>(value.get()); }
std::shared_ptr<void> hold(Value value) { return std::make_shared<Value>(std::move(value)); }

Value real(double value) {
  if (std::isfinite(value)) return value;
  return std::isnan(value) ? "nan" : (value > 0 ? "inf" : "-inf");
}

// Copying a value recurses on its depth.
void check_depth(const std::string& text) {
  constexpr int kDeepest = 256;
  int64_t depth = 0;
  bool in_string = false;
  for (size_t at = 0; at < text.size(); ++at) {
    const char character = text[at];
    if (character == '\\') ++at;
    in_string ^= character == '"';
    if (in_string) continue;
    if (character == ']' || character == '}') --depth;
    if ((character == '[' || character == '{') && ++depth > kDeepest)
      throw InvalidInput("its lists or objects are nested too deeply");
  }
}

}  // namespace

Json::Json() : value_(hold(nullptr)) {}
Json::Json(bool value) : value_(hold(value)) {}
Json::Json(int64_t value) : value_(hold(value)) {}
Json::Json(double value) : value_(hold(real(value))) {}
Json::Json(const std::string& value) : value_(hold(value)) {}

Json Json::array() { return Json(hold(Value::array())); }

Json Json::parse(const std::string& text) try {
  check_depth(text);
  return Json(hold(Value::parse(text)));
} catch (const Value::exception& error) {
  const std::string message = error.what();
  throw InvalidInput("it is not JSON: " + message.substr(message.find(' ') + 1));
}

Json Json::object(std::initializer_list<std::pair<const char*, Json>> members) {
  Json result(hold(Value::object()));
  for (const auto& [key, value] : members) result.set(key, value);
  return result;
}

void Json::push(const Json& item) { held(value_).push_back(held(item.value_)); }

void Json::set(const std::string& key, const Json& value) {
  Value copy = held(value.value_);  // It may be a member, which making room for the key would move.
  held(value_)[key] = std::move(copy);
}

Json Json::operator[](const char* key) const {
  const auto found = held(value_).find(key);
  return found == held(value_).end() ? Json() : Json(std::shared_ptr<void>(value_, &*found));
}

std::vector<Json> Json::items() const {
  std::vector<Json> items;
  for (Value& item : held(value_)) items.push_back(Json(std::shared_ptr<void>(value_, &item)));
  return items;
}

std::vector<std::pair<std::string, Json>> Json::members() const {
  std::vector<std::pair<std::string, Json>> members;
  for (auto member = held(value_).begin(); member != held(value_).end(); ++member) {
    members.emplace_back(member.key(), Json(std::shared_ptr<void>(value_, &*member)));
  }
  return members;
}

bool Json::is_null() const { return held(value_).is_null(); }
bool Json::is_string() const { return held(value_).is_string(); }
bool Json::is_number() const { return held(value_).is_number(); }
bool Json::is_array() const { return held(value_).is_array(); }
bool Json::is_object() const { return held(value_).is_object(); }
bool Json::is_true() const { return held(value_).is_boolean() && held(value_).get<bool>(); }
double Json::number() const { return held(value_).is_number() ? held(value_).get<double>() : 0; }
int64_t Json::integer() const { return held(value_).is_number() ? held(value_).get<int64_t>() : 0; }

std::string Json::text() const {
  if (held(value_).is_string()) return held(value_).get<std::string>();
  return is_null() ? "" : dump();
}

std::vector<std::string> Json::texts() const {
  std::vector<std::string> texts;
  for (const Json& item : items()) texts.push_back(item.text());
  return texts;
}

std::string Json::dump(int indent) const {
  return held(value_).dump(indent, ' ', false, Value::error_handler_t::replace);
}

}  // namespace marquet::cli
