#include "ops/attributes.hpp"

#include <algorithm>
#include <charconv>

#include "base/os/locks.hpp"

namespace marquet {
namespace {

// In the order of Attribute's alternatives.
constexpr std::string_view kKinds[] = {"int", "float", "string", "ints", "floats"};

struct Declarations {
  std::vector<std::pair<std::string_view, std::string_view>> kinds;  // By name.
  Attributes defaults;
};

// Takes what stands before the separator off the front of `text`.
std::string_view take_until(std::string_view& text, char separator) {
  const std::string_view front = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(front.size() + 1, text.size()));
  return front;
}

template <class Number>
Number parse(std::string_view text) {
  Number number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

Declarations parse_declarations(std::string_view list) {
  Declarations parsed;
  while (!list.empty()) {
    std::string_view entry = take_until(list, ' ');
    const std::string_view name = take_until(entry, ':');
    const std::string_view kind = take_until(entry, '=');
    parsed.kinds.emplace_back(name, kind);
    if (entry.empty()) continue;
    // Files hold float attributes as float32, so a default is rounded as one that was written out would be.
    parsed.defaults.emplace_back(name, kind == "int"     ? Attribute(parse<int64_t>(entry))
                                       : kind == "float" ? Attribute(double{parse<float>(entry)})
                                                         : Attribute(std::string(entry)));
  }
  return parsed;
}

const Declarations& declarations_of(Op op) {
  return made_once([] {
    std::vector<Declarations> all(std::size(kOpNames));
    for (const OpDef* def : all_ops()) all[static_cast<int>(def->op)] = parse_declarations(def->attributes);
    return all;
  })[static_cast<int>(op)];
}

template <class T>
const T* given_or_default(const Node& node, std::string_view key) {
  if (const T* given = std::get_if<T>(node.attribute(key))) return given;
  for (const auto& [name, value] : default_attributes(node.op)) {
    if (name == key) return std::get_if<T>(&value);
  }
  return nullptr;
}

}  // namespace

const Attributes& default_attributes(Op op) { return declarations_of(op).defaults; }

void check_attributes(Node& node) {
  const auto& kinds = declarations_of(node.op).kinds;
  for (auto& [name, value] : node.attributes) {
    const auto declared = std::ranges::find(kinds, name, [](const auto& entry) { return entry.first; });
    if (declared == kinds.end()) unsupported("there is no attribute {}", Quoted{name});
    const std::string_view kind = declared->second;
    if (const auto* integer = std::get_if<int64_t>(&value); integer && kind == "float") {
      value = static_cast<double>(*integer);
    } else if (const auto* integers = std::get_if<Ints>(&value); integers && kind == "floats") {
      value = Reals(integers->begin(), integers->end());
    }
    require(kKinds[value.index()] == kind, "attribute {} takes {}, not {}", Quoted{name}, kind,
            kKinds[value.index()]);
  }
}

// The members of Node that need its operator's definition.

void Node::become(const OpDef& definition) {
  op = definition.op;
  def = &definition;
}

void Node::become(Op code) { become(definition_of(code)); }

std::string_view Node::op_name() const { return def ? def->name : name_of(op); }

int64_t Node::integer(std::string_view key, int64_t otherwise) const {
  const auto* value = given_or_default<int64_t>(*this, key);
  return value ? *value : otherwise;
}

double Node::real(std::string_view key, double otherwise) const {
  const auto* value = given_or_default<double>(*this, key);
  return value ? *value : otherwise;
}

std::string_view Node::text(std::string_view key) const {
  const auto* value = given_or_default<std::string>(*this, key);
  return value ? *value : std::string_view();
}

}  // namespace marquet
