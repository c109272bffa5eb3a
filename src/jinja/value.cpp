#include "jinja/value.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "jinja/limits.hpp"
#include "jinja/strings.hpp"

namespace lockstep::jinja {

struct Value::Contents {
  std::string text;
  Items items;
  Entries entries;
  bool is_markup = false;
  bool is_consumed = false;  ///< Of a generator.
  std::size_t bytes = 0;
  std::size_t depth = 0;

  // A namespace could come to hold itself, so nothing may hold one.
  void count(const Value& inner) {
    if (inner.is(Kind::name_space)) fault("a namespace inside another value is not implemented");
    check_size(bytes += kItemBytes + inner.bytes());
    check_nesting(depth = std::max(depth, 1 + (inner.contents_ ? inner.contents_->depth : 0)));
  }
};

Value::Value(Kind kind, Contents contents) : kind_(kind) {
  check_size(contents.bytes = contents.text.size());
  for (const Value& item : contents.items) contents.count(item);
  for (const auto& [key, value] : contents.entries) {
    contents.bytes += key.size();
    contents.count(value);
  }
  contents_ = std::make_shared<Contents>(std::move(contents));
}

Value Value::undefined(std::string_view name) { return {Kind::undefined, {.text = std::string(name)}}; }
Value Value::real(double value) { return {Kind::real, std::bit_cast<std::int64_t>(value)}; }
Value Value::sequence(Items items, Kind kind) { return {kind, {.items = std::move(items)}}; }
Value Value::mapping(Entries entries, Kind kind) { return {kind, {.entries = std::move(entries)}}; }
Value Value::string(std::string text, bool is_markup) {
  return {Kind::string, {.text = std::move(text), .is_markup = is_markup}};
}

Value Value::from_json(const Json& json) {
  if (json.is_string()) return string(json.get<std::string>());
  if (json.is_boolean()) return boolean(json.get<bool>());
  if (json.is_number_float()) return real(json.get<double>());
  if (json.is_number_unsigned() && !std::in_range<std::int64_t>(json.get<std::uint64_t>()))
    fault("the number {} is too large", json.dump());
  if (json.is_number()) return integer(json.get<std::int64_t>());
  if (json.is_null()) return none();
  if (json.is_array()) {
    Items items;
    for (const Json& item : json) items.push_back(from_json(item));
    return sequence(std::move(items));
  }
  Entries entries;
  for (const auto& [key, value] : json.get_ref<const Json::object_t&>()) entries.emplace_back(key, from_json(value));
  return mapping(std::move(entries));
}

bool Value::is_markup() const { return contents_ && contents_->is_markup; }
std::size_t Value::bytes() const { return contents_ ? contents_->bytes : 0; }

std::string Value::description() const {
  constexpr std::array kNames{"an undefined value",
                              "none",
                              "a boolean",
                              "an integer",
                              "a float",
                              "a string",
                              "a list",
                              "a tuple",
                              "a view",
                              "a generator",
                              "a dict",
                              "a namespace",
                              "a macro",
                              "a function"};
  if (!is_defined() && contents_) return fmt::format("'{}', which is undefined", contents_->text);
  return kNames.at(static_cast<std::size_t>(kind_));
}

bool Value::is_true() const {
  if (is(Kind::undefined) || is(Kind::none)) return false;
  if (is_number()) return as_real() != 0;
  const bool has_length = is(Kind::string) || is(Kind::dict) || (has_items() && !is(Kind::generator));
  return !has_length || bytes() > 0;
}

std::int64_t Value::as_integer() const {
  if (!is_whole()) fault("an integer is needed, and not {}", description());
  return number_;
}

double Value::as_real() const {
  return is(Kind::real) ? std::bit_cast<double>(number_) : static_cast<double>(as_integer());
}

const std::string& Value::as_string() const {
  if (!is(Kind::string)) fault("a string is needed, and not {}", description());
  return contents_->text;
}

const Value::Items& Value::items() const {
  static const Items none;
  return contents_ ? contents_->items : none;
}

const Value::Entries& Value::entries() const {
  static const Entries none;
  return contents_ ? contents_->entries : none;
}

const Value* Value::find(std::string_view key) const {
  for (const auto& [name, value] : entries()) {
    if (name == key) return &value;
  }
  return nullptr;
}

Value::Items Value::iterate() const {
  // Python's generators are lazy, so `first`, `in` and `break` leave items for a second pass. Ours are not.
  if (is(Kind::generator) && std::exchange(contents_->is_consumed, true))
    fault("a second pass over a generator is not implemented; keep its items with the filter 'list'");
  if (has_items() || !is_defined()) return items();
  Items all;
  if (is(Kind::dict)) {
    for (const auto& entry : entries()) all.push_back(string(entry.first));
  } else if (is(Kind::string)) {
    check_size(bytes() * kItemBytes);
    for (std::string_view rest = as_string(); !rest.empty();) all.push_back(string(std::string(take_character(rest))));
  } else {
    fault("a loop cannot go through {}", description());
  }
  return all;
}

void Value::assign(const std::string& key, Value value) const {
  if (!is(Kind::name_space)) fault("only a namespace's attributes can be set, and this is {}", description());
  Contents().count(value);
  set_entry(contents_->entries, key, std::move(value));
}

bool operator==(const Value& left, const Value& right) {
  using enum Value::Kind;
  if (left.is_whole() && right.is_whole()) return left.as_integer() == right.as_integer();
  if (left.is_number() && right.is_number()) return left.as_real() == right.as_real();
  if (left.kind() != right.kind()) return false;
  if (left.is(undefined) || left.is(none)) return true;
  if (left.is(string)) return left.as_string() == right.as_string();
  if (left.is(list) || left.is(tuple)) return left.items() == right.items();
  if (!left.is(dict)) fault("comparing {} is not implemented", left.description());
  if (left.bytes() == right.bytes() && left.entries().size() == right.entries().size()) {
    const auto sorted = [](Value::Entries entries) {
      std::ranges::sort(entries, {}, &Value::Entries::value_type::first);
      return entries;
    };
    return sorted(left.entries()) == sorted(right.entries());
  }
  return false;
}

void set_entry(Value::Entries& entries, const std::string& key, Value value) {
  const auto found = std::ranges::find(entries, key, &Value::Entries::value_type::first);
  (found == entries.end() ? entries.emplace_back(key, Value()) : *found).second = std::move(value);
}

}  // namespace lockstep::jinja
