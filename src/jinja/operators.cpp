#include "jinja/operators.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "jinja/limits.hpp"
#include "jinja/printing.hpp"
#include "jinja/strings.hpp"

namespace lockstep::jinja {
namespace {

using Kind = Value::Kind;

[[noreturn]] void refuse_operands(std::string_view symbol, const Value& left, const Value& right) {
  fault("{} does not work on {} and {}", symbol, left.description(), right.description());
}

bool is_indexed(const Value& value) { return value.is(Kind::list) || value.is(Kind::tuple); }

// Python rounds a quotient down, and C++ toward zero.
Value calculate_integers(std::string_view symbol, std::int64_t left, std::int64_t right) {
  std::int64_t result = 0;
  bool overflows = left == std::numeric_limits<std::int64_t>::min();
  if (symbol == "+") {
    overflows = __builtin_add_overflow(left, right, &result);
  } else if (symbol == "-") {
    overflows = __builtin_sub_overflow(left, right, &result);
  } else if (symbol == "*") {
    overflows = __builtin_mul_overflow(left, right, &result);
  } else if (!overflows) {
    const bool rounded_up = left % right != 0 && (left < 0) != (right < 0);
    result = symbol == "%" ? left % right + (rounded_up ? right : 0) : left / right - (rounded_up ? 1 : 0);
  }
  if (overflows) fault("an integer is larger than 64 bits");
  return Value::integer(result);
}

Value calculate_numbers(std::string_view symbol, const Value& left, const Value& right) {
  const double x = left.as_real();
  const double y = right.as_real();
  if (y == 0 && (symbol.front() == '/' || symbol == "%")) fault("division by zero");
  if (left.is_whole() && right.is_whole() && symbol != "/")
    return calculate_integers(symbol, left.as_integer(), right.as_integer());
  if (symbol == "//" || symbol == "%") refuse_operands(symbol, left, right);
  const double result = symbol == "+" ? x + y : symbol == "-" ? x - y : symbol == "*" ? x * y : x / y;
  if (!std::isfinite(result)) fault("a number is too large");
  return Value::real(result);
}

Value repeated(const std::string& text, std::int64_t times) {
  const std::size_t count = text.empty() ? 0 : std::clamp<std::int64_t>(times, 0, kMaxBytes + 1);
  check_size(count * text.size());
  std::string result;
  for (std::size_t i = 0; i < count; ++i) result += text;
  return Value::string(std::move(result));
}

bool contains(const Value& container, const Value& item) {
  if (container.is(Kind::string)) return find_text(container.as_string(), item.as_string()) != std::string::npos;
  if (container.is(Kind::dict)) return item.is(Kind::string) && container.find(item.as_string()) != nullptr;
  return std::ranges::count(container.iterate(), item) > 0;
}

// The methods that Jinja's sandbox shows, and whose names data may have too. Those that would change a value it hides.
bool has_method(const Value& object, std::string_view name) {
  const std::string_view names = object.is(Kind::dict)     ? " items keys values get copy "
                                 : object.is(Kind::string) ? " title index count format find replace split strip join "
                                 : is_indexed(object)      ? " index count "
                                                           : "";
  return name.find(' ') == name.npos && names.find(fmt::format(" {} ", name)) != names.npos;
}

void require_defined(const Value& object, std::string_view part) {
  if (!object.is_defined()) fault("{} is asked of {}", part, object.description());
}

}  // namespace

Value calculate(std::string_view symbol, const Value& left, const Value& right) {
  if (symbol == "~") return Value::string(to_text(left) + to_text(right));
  if (left.is_number() && right.is_number()) return calculate_numbers(symbol, left, right);
  if (left.is_markup() || right.is_markup()) fault("{} on the result of safe is not implemented", symbol);
  if (symbol == "*" && left.is(Kind::string) && right.is_whole()) return repeated(left.as_string(), right.as_integer());
  if (symbol != "+" || left.kind() != right.kind()) refuse_operands(symbol, left, right);
  if (left.is(Kind::string)) return Value::string(left.as_string() + right.as_string());
  if (!is_indexed(left)) refuse_operands(symbol, left, right);
  Value::Items items = left.items();
  items.insert(items.end(), right.items().begin(), right.items().end());
  return Value::sequence(std::move(items), left.kind());
}

bool compare(std::string_view symbol, const Value& left, const Value& right) {
  if (symbol == "==" || symbol == "!=") return (left == right) == (symbol == "==");
  if (symbol == "in" || symbol == "not in") return contains(right, left) == (symbol == "in");
  const bool are_strings = left.is(Kind::string) && right.is(Kind::string);
  if (!are_strings && !(left.is_number() && right.is_number())) refuse_operands(symbol, left, right);
  if (left == right) return symbol.ends_with('=');
  return (are_strings ? left.as_string() < right.as_string() : left.as_real() < right.as_real()) ==
         symbol.starts_with('<');
}

Value attribute_of(const Value& object, const std::string& name) {
  require_defined(object, name);
  if (has_method(object, name)) return Value::function();
  const bool is_hidden = object.is(Kind::dict) && (name == "update" || name == "pop" || name == "clear");
  const Value* const entry = is_hidden ? nullptr : object.find(name);
  return entry != nullptr ? *entry : Value::undefined(name);
}

Value item_of(const Value& object, const Value& key) {
  require_defined(object, "an item");
  if (key.is(Kind::string)) {
    const Value* const entry = object.find(key.as_string());
    return entry != nullptr ? *entry : attribute_of(object, key.as_string());
  }
  if (object.is(Kind::view)) fault("a subscript of a view is not implemented");
  if (!key.is_whole() || !(is_indexed(object) || object.is(Kind::string))) return {};
  const auto length = static_cast<std::int64_t>(length_of(object));
  const std::int64_t index = key.as_integer() + (key.as_integer() < 0 ? length : 0);
  if (index < 0 || index >= length) return Value::undefined(fmt::format("item {}", key.as_integer()));
  return is_indexed(object) ? object.items()[index]
                            : slice_of(object, Value::integer(index), Value::integer(index + 1), Value::none());
}

Value slice_of(const Value& object, const Value& start, const Value& stop, const Value& step) {
  if (!is_indexed(object) && !object.is(Kind::string)) fault("{} has no slices", object.description());
  const auto length = static_cast<std::int64_t>(length_of(object));
  const std::int64_t stride = step.is(Kind::none) ? 1 : std::clamp(step.as_integer(), -length - 1, length + 1);
  if (stride == 0) fault("a slice's step is 0");
  const std::int64_t lowest = stride > 0 ? 0 : -1;
  const auto bound = [&](const Value& given, bool is_start) {
    if (given.is(Kind::none)) return is_start == (stride > 0) ? lowest : lowest + length;
    return std::clamp(given.as_integer() + (given.as_integer() < 0 ? length : 0), lowest, lowest + length);
  };
  const auto for_each_index = [&, end = bound(stop, false)](const auto& visit) {
    for (std::int64_t at = bound(start, true); stride > 0 ? at < end : at > end; at += stride) visit(at);
  };
  if (is_indexed(object)) {
    Value::Items items;
    for_each_index([&](std::int64_t at) { items.push_back(object.items()[at]); });
    return Value::sequence(std::move(items), object.kind());
  }
  const std::string& all = object.as_string();
  std::vector<std::size_t> starts{0};
  for (std::string_view rest = all; !rest.empty();) starts.push_back(starts.back() + take_character(rest).size());
  std::string text;
  for_each_index([&](std::int64_t at) { text.append(all, starts[at], starts[at + 1] - starts[at]); });
  return Value::string(std::move(text), object.is_markup());
}

std::size_t length_of(const Value& value) {
  if (value.is(Kind::string)) return count_characters(value.as_string());
  if (value.is(Kind::dict)) return value.entries().size();
  if (value.is_defined() && (!value.has_items() || value.is(Kind::generator)))
    fault("{} has no length", value.description());
  return value.items().size();
}

}  // namespace lockstep::jinja
