#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/json.hpp"

namespace lockstep::jinja {

/// A Python object, as a template sees it. Copies share their contents, which change only in a namespace, and in a
/// generator as it is used up.
class Value {
 public:
  enum class Kind {
    undefined,
    none,
    boolean,
    integer,
    real,
    string,
    list,
    tuple,
    view,       ///< Of range() or dict.items(): it has a length, but no subscripts.
    generator,  ///< Of filters such as select: it is always true, and gives its items once.
    dict,
    name_space,
    macro,
    function,  ///< A method or a global that has been named, and not called.
  };
  using Items = std::vector<Value>;
  using Entries = std::vector<std::pair<std::string, Value>>;

  Value() = default;
  /// `name` is for messages.
  static Value undefined(std::string_view name);
  static Value none() { return {Kind::none, 0}; }
  static Value boolean(bool value) { return {Kind::boolean, value ? 1 : 0}; }
  static Value integer(std::int64_t value) { return {Kind::integer, value}; }
  static Value real(double value);
  /// Markup is what the filter `safe` makes.
  static Value string(std::string text, bool is_markup = false);
  static Value sequence(Items items, Kind kind = Kind::list);
  static Value mapping(Entries entries, Kind kind = Kind::dict);
  static Value macro(std::size_t index) { return {Kind::macro, static_cast<std::int64_t>(index)}; }
  static Value function() { return {Kind::function, 0}; }
  static Value from_json(const Json& json);

  Kind kind() const { return kind_; }
  bool is(Kind kind) const { return kind_ == kind; }
  bool is_defined() const { return !is(Kind::undefined); }
  bool is_whole() const { return is(Kind::boolean) || is(Kind::integer); }
  bool is_number() const { return is_whole() || is(Kind::real); }
  bool has_items() const { return kind_ >= Kind::list && kind_ <= Kind::generator; }
  bool is_markup() const;
  /// For messages: "a list", or "'x', which is undefined".
  std::string description() const;

  bool is_true() const;
  // Each of these refuses a value of another kind.
  std::int64_t as_integer() const;
  double as_real() const;
  const std::string& as_string() const;
  std::size_t macro_index() const { return static_cast<std::size_t>(number_); }

  // Empty for a value of another kind.
  const Items& items() const;
  const Entries& entries() const;
  const Value* find(std::string_view key) const;

  /// What a for loop goes through. It refuses a generator the second time.
  Items iterate() const;
  /// Sets an attribute of a namespace.
  void assign(const std::string& key, Value value) const;

  /// With all that it holds, as the limits count it.
  std::size_t bytes() const;

 private:
  struct Contents;

  Value(Kind kind, std::int64_t number) : kind_(kind), number_(number) {}
  Value(Kind kind, Contents contents);

  Kind kind_ = Kind::undefined;
  std::int64_t number_ = 0;  ///< A real's bits.
  std::shared_ptr<Contents> contents_;
};

/// As Python's ==.
bool operator==(const Value& left, const Value& right);

/// Replaces the key's value, or adds it at the end.
void set_entry(Value::Entries& entries, const std::string& key, Value value);

}  // namespace lockstep::jinja
