#include "json.hpp"

#include <cmath>
#include <nlohmann/json.hpp>

namespace marquet::cli {
namespace {

using Value = nlohmann::ordered_json;

Value& held(const std::shared_ptr<void>& value) { return *static_cast<Value*>(value.get()); }
std::shared_ptr<void> hold(Value value) { return std::make_shared<Value>(std::move(value)); }

Value real(double value) {
  if (std::isfinite(value)) return value;
  return std::isnan(value) ? "nan" : (value > 0 ? "inf" : "-inf");
}

}  // namespace

Json::Json() : value_(hold(nullptr)) {}
Json::Json(bool value) : value_(hold(value)) {}
Json::Json(int64_t value) : value_(hold(value)) {}
Json::Json(double value) : value_(hold(real(value))) {}
Json::Json(const std::string& value) : value_(hold(value)) {}

Json Json::array() { return Json(hold(Value::array())); }
Json Json::parse(const std::string& text) { return Json(hold(Value::parse(text))); }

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
