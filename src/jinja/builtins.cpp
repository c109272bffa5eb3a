#include "jinja/builtins.hpp"

#include <algorithm>
#include <array>
#include <ctime>
#include <functional>

#include "core/text.hpp"
#include "jinja/limits.hpp"
#include "jinja/operators.hpp"
#include "jinja/printing.hpp"
#include "jinja/strings.hpp"

namespace lockstep::jinja {
namespace {

using Kind = Value::Kind;
using Subject = const Value&;
using Given = const Arguments&;

bool is_given(const Value& value) { return value.is_defined() && !value.is(Kind::none); }

std::optional<std::string_view> optional_string(const Value& value) {
  return is_given(value) ? std::optional<std::string_view>(value.as_string()) : std::nullopt;
}

std::int64_t integer_or(const Value& value, std::int64_t otherwise) {
  return is_given(value) ? value.as_integer() : otherwise;
}

// Strings

template <Sides Stripped>
Value strip_method(Subject text, Given given) {
  return Value::string(std::string(strip(text.as_string(), Stripped, optional_string(given.positional[0]))),
                       text.is_markup());
}

template <Case Wanted>
Value case_method(Subject text, Given /*given*/) {
  return Value::string(in_case(text.as_string(), Wanted), text.is_markup());
}

template <bool AtStart>
Value affix_method(Subject text, Given given) {
  const Value& affixes = given.positional[0];
  return Value::boolean(
      std::ranges::any_of(affixes.is(Kind::tuple) ? affixes.items() : Value::Items{affixes}, [&](const Value& affix) {
        return AtStart ? text.as_string().starts_with(affix.as_string())
                       : text.as_string().ends_with(affix.as_string());
      }));
}

Value split_method(Subject text, Given given) {
  Value::Items pieces;
  for (const std::string_view piece :
       split_text(text.as_string(), optional_string(given.positional[0]), integer_or(given.positional[1], -1)))
    pieces.push_back(Value::string(std::string(piece), text.is_markup()));
  return Value::sequence(std::move(pieces));
}

template <class Piece, class ToText>
Value joined(const std::vector<Piece>& pieces, const std::string& separator, const ToText& text_of) {
  std::string text;
  for (const Piece& piece : pieces) {
    if (&piece != pieces.data()) text += separator;
    check_size((text += text_of(piece)).size());
  }
  return Value::string(std::move(text));
}

Value replace_method(Subject text, Given given) {
  const Value::Items& arguments = given.positional;
  return joined(split_text(text.as_string(), arguments[0].as_string(), integer_or(arguments[2], -1)),
                arguments[1].as_string(), std::identity());
}

/// A filter that makes a string of its subject, and then calls a method.
template <auto Method>
Value on_text(Subject value, Given given) {
  return Method(Value::string(to_text(value), value.is_markup()), given);
}

Value tojson(Subject value, Given given) {
  const Value::Items& arguments = given.positional;
  JsonStyle style{.is_ascii = arguments[0].is_true(), .sorts_keys = arguments[3].is_true()};
  if (const Value& indent = arguments[1]; is_given(indent)) {
    style.indent = (indent.is_whole() ? calculate("*", Value::string(" "), indent) : indent).as_string();
    style.item_separator = ",";
  }
  if (is_given(arguments[2])) {
    style.item_separator = item_of(arguments[2], Value::integer(0)).as_string();
    style.key_separator = item_of(arguments[2], Value::integer(1)).as_string();
  }
  return Value::string(to_json(value, style));
}

// Lists and dicts

const Value::Entries& entries_of(const Value& dict) {
  if (!dict.is(Kind::dict)) fault("a dict is needed, and not {}", dict.description());
  return dict.entries();
}

Value pairs_of(const Value::Entries& entries, Kind kind) {
  Value::Items pairs;
  for (const auto& [key, value] : entries) pairs.push_back(Value::sequence({Value::string(key), value}, Kind::tuple));
  return Value::sequence(std::move(pairs), kind);
}

template <bool OfKeys>
Value dict_view(Subject dict, Given /*given*/) {
  Value::Items items;
  for (const auto& [key, value] : entries_of(dict)) items.push_back(OfKeys ? Value::string(key) : value);
  return Value::sequence(std::move(items), Kind::view);
}

Value get_method(Subject dict, Given given) {
  const Value::Items& arguments = given.positional;
  if (arguments.empty() || arguments.size() > 2 || !given.named.empty()) fault("get takes a key and a default");
  entries_of(dict);
  const Value* const found = arguments[0].is(Kind::string) ? dict.find(arguments[0].as_string()) : nullptr;
  return found != nullptr ? *found : arguments.size() == 2 ? arguments[1] : Value::none();
}

Value dictsort(Subject dict, Given given) {
  std::vector<std::pair<std::string, std::size_t>> order;
  for (const auto& [key, value] : entries_of(dict))
    order.emplace_back(given.positional[0].is_true() ? key : in_case(key, Case::lower), order.size());
  std::ranges::sort(order);
  Value::Entries sorted;
  for (const auto& [key, index] : order) sorted.push_back(dict.entries()[index]);
  return pairs_of(sorted, Kind::list);
}

/// `path` may have dots, as in "function.name".
Value follow(Value value, const Value& path) {
  for (const std::string_view part : split_text(path.as_string(), ".", -1)) {
    if (part.find_first_not_of("0123456789") == part.npos) fault("the attribute '{}' is not implemented", part);
    value = item_of(value, Value::string(std::string(part)));
  }
  return value;
}

/// Calls the filter or test that `given` names at place `first`, with the arguments after that.
Value call_named(Family family, const Value& subject, Given given, std::size_t first) {
  const auto name = given.positional.begin() + static_cast<std::ptrdiff_t>(first);
  if (name->as_string() == "map") fault("map within map is not implemented");
  return builtin(family, name->as_string()).call(subject, {{name + 1, given.positional.end()}, given.named});
}

template <bool Keeps, bool ByAttribute>
Value select_filter(Subject all, Given given) {
  constexpr std::size_t kTest = ByAttribute ? 1 : 0;
  if (ByAttribute && given.positional.empty()) fault("the attribute's name is missing");
  Value::Items items = all.is_true() ? all.iterate() : Value::Items();
  std::erase_if(items, [&](const Value& item) {
    const Value tested = ByAttribute ? follow(item, given.positional[0]) : item;
    return (given.positional.size() > kTest ? call_named(Family::test, tested, given, kTest) : tested).is_true() !=
           Keeps;
  });
  return Value::sequence(std::move(items), Kind::generator);
}

Value map_filter(Subject all, Given given) {
  constexpr auto kParameters = std::to_array<std::string_view>({"attribute", "default"});
  const Value::Items by_attribute =
      given.positional.empty() ? bind_arguments("map", kParameters, given) : Value::Items();
  Value::Items items = all.is_true() ? all.iterate() : Value::Items();
  for (std::size_t bytes = 0; Value& item : items) {
    item = by_attribute.empty() ? call_named(Family::filter, item, given, 0) : follow(item, by_attribute[0]);
    if (!by_attribute.empty() && !item.is_defined() && is_given(by_attribute[1])) item = by_attribute[1];
    check_size(bytes += item.bytes());
  }
  return Value::sequence(std::move(items), Kind::generator);
}

Value default_filter(Subject value, Given given) {
  if (given.positional[1].is_true() ? value.is_true() : value.is_defined()) return value;
  return given.positional[0].is_defined() ? given.positional[0] : Value::string("");
}

Value length_filter(Subject value, Given /*given*/) {
  return Value::integer(static_cast<std::int64_t>(length_of(value)));
}

template <int Index>
Value end_filter(Subject all, Given /*given*/) {
  if (all.is(Kind::generator) && Index < 0) fault("a generator has no last item");
  return item_of(Value::sequence(all.iterate()), Value::integer(Index));
}

// Tests

template <Kind... Kinds>
Value kind_test(Subject value, Given /*given*/) {
  return Value::boolean((value.is(Kinds) || ...));
}

template <bool Wanted>
Value boolean_test(Subject value, Given /*given*/) {
  return Value::boolean(value.is(Kind::boolean) && value.is_true() == Wanted);
}

template <int Remainder>
Value parity_test(Subject value, Given /*given*/) {
  return Value::boolean((value.as_integer() & 1) == Remainder);
}

Value equality_test(Subject value, Given given) { return Value::boolean(value == given.positional[0]); }

Value sameas_test(Subject value, Given given) {
  const Value& other = given.positional[0];
  if (!other.is(Kind::none) && !other.is(Kind::boolean)) fault("sameas {} is not implemented", other.description());
  return Value::boolean(value.kind() == other.kind() && value == other);
}

// Functions

Value range_function(Subject /*time*/, Given given) {
  constexpr std::size_t kMaxInRange = 100'000;  // As in Jinja's sandbox.
  const auto& [first, second, third] = std::tie(given.positional[0], given.positional[1], given.positional[2]);
  const Value step = Value::integer(integer_or(third, 1));
  if (!step.is_true()) fault("a range's step is 0");
  const std::int64_t stop = (second.is_defined() ? second : first).as_integer();
  Value::Items items;
  for (Value at = Value::integer(second.is_defined() ? first.as_integer() : 0);
       step.as_integer() > 0 ? at.as_integer() < stop : at.as_integer() > stop; at = calculate("+", at, step)) {
    if (items.size() == kMaxInRange) fault("a range is longer than the limit of {}", format_count(kMaxInRange));
    items.push_back(at);
  }
  return Value::sequence(std::move(items), Kind::view);
}

template <Kind Made>
Value mapping_function(Subject /*time*/, Given given) {
  if (!given.positional.empty()) fault("only named arguments are implemented for dict and namespace");
  return Value::mapping(given.named, Made);
}

Value strftime_now(Subject time, Given given) {
  const std::time_t seconds = time.as_integer();
  std::tm parts{};
  gmtime_r(&seconds, &parts);
  std::array<char, 256> text{};
  const std::string& format = given.positional[0].as_string();
  const std::size_t size = std::strftime(text.data(), text.size(), format.c_str(), &parts);
  if (size == 0 && !format.empty()) fault("a date is longer than the limit of {} bytes", text.size() - 1);
  return Value::string({text.data(), size});
}

constexpr auto kFilters = std::to_array<Builtin>({
    {"capitalize", "", on_text<case_method<Case::capitalized>>},
    {"count", "", length_filter},
    {"default", "default_value,boolean", default_filter},
    {"dictsort", "case_sensitive", dictsort},
    {"first", "", end_filter<0>},
    {"items", "",
     [](Subject dict, Given) {
       return pairs_of(dict.is_defined() ? entries_of(dict) : dict.entries(), Kind::generator);
     }},
    {"join", "d",
     [](Subject all, Given given) { return joined(all.iterate(), to_text(given.positional[0]), to_text); }},
    {"last", "", end_filter<-1>},
    {"length", "", length_filter},
    {"list", "", [](Subject all, Given) { return Value::sequence(all.iterate()); }},
    {"lower", "", on_text<case_method<Case::lower>>},
    {"map", "*", map_filter},
    {"reject", "*", select_filter<false, false>},
    {"rejectattr", "*", select_filter<false, true>},
    {"replace", "old,new,count", on_text<replace_method>},
    {"safe", "", [](Subject value, Given) { return Value::string(to_text(value), /*is_markup=*/true); }},
    {"select", "*", select_filter<true, false>},
    {"selectattr", "*", select_filter<true, true>},
    {"string", "", [](Subject value, Given) { return Value::string(to_text(value), value.is_markup()); }},
    {"tojson", "ensure_ascii,indent,separators,sort_keys", tojson},
    {"trim", "chars", on_text<strip_method<Sides::both>>},
    {"upper", "", on_text<case_method<Case::upper>>},
});

// To Jinja, an undefined value is an empty sequence.
constexpr auto kTests = std::to_array<Builtin>({
    {"==", "other", equality_test},
    {"boolean", "", kind_test<Kind::boolean>},
    {"defined", "", [](Subject value, Given) { return Value::boolean(value.is_defined()); }},
    {"eq", "other", equality_test},
    {"equalto", "other", equality_test},
    {"even", "", parity_test<0>},
    {"false", "", boolean_test<false>},
    {"float", "", kind_test<Kind::real>},
    {"in", "seq", [](Subject value, Given given) { return Value::boolean(compare("in", value, given.positional[0])); }},
    {"integer", "", kind_test<Kind::integer>},
    {"iterable", "",
     kind_test<Kind::undefined, Kind::string, Kind::list, Kind::tuple, Kind::view, Kind::generator, Kind::dict>},
    {"mapping", "", kind_test<Kind::dict>},
    {"ne", "other", [](Subject value, Given given) { return Value::boolean(value != given.positional[0]); }},
    {"none", "", kind_test<Kind::none>},
    {"number", "", kind_test<Kind::boolean, Kind::integer, Kind::real>},
    {"odd", "", parity_test<1>},
    {"sameas", "other", sameas_test},
    {"sequence", "", kind_test<Kind::undefined, Kind::string, Kind::list, Kind::tuple, Kind::dict>},
    {"string", "", kind_test<Kind::string>},
    {"true", "", boolean_test<true>},
    {"undefined", "", kind_test<Kind::undefined>},
});

constexpr auto kMethods = std::to_array<Builtin>({
    {"capitalize", "", case_method<Case::capitalized>},
    {"endswith", "suffix", affix_method<false>},
    {"get", "*", get_method},
    {"items", "", [](Subject dict, Given) { return pairs_of(entries_of(dict), Kind::view); }},
    {"join", "iterable",
     [](Subject separator, Given given) {
       return joined(given.positional[0].iterate(), separator.as_string(), std::mem_fn(&Value::as_string));
     }},
    {"keys", "", dict_view<true>},
    {"lower", "", case_method<Case::lower>},
    {"lstrip", "chars", strip_method<Sides::left>},
    {"replace", "old,new,count", replace_method},
    {"rstrip", "chars", strip_method<Sides::right>},
    {"split", "sep,maxsplit", split_method},
    {"startswith", "prefix", affix_method<true>},
    {"strip", "chars", strip_method<Sides::both>},
    {"upper", "", case_method<Case::upper>},
    {"values", "", dict_view<false>},
});

constexpr auto kFunctions = std::to_array<Builtin>({
    {"dict", "*", mapping_function<Kind::dict>},
    {"namespace", "*", mapping_function<Kind::name_space>},
    {"raise_exception", "message", [](Subject, Given given) -> Value { fault("{}", to_text(given.positional[0])); }},
    {"range", "start,stop,step", range_function},
    {"strftime_now", "format", strftime_now},
});

}  // namespace

Value Builtin::call(const Value& subject, Arguments arguments) const {
  if (parameters == "*") return body(subject, arguments);
  const std::vector<std::string_view> names =
      parameters.empty() ? std::vector<std::string_view>() : split(parameters, ',');
  return body(subject, {bind_arguments(name, names, std::move(arguments))});
}

const Builtin* find_builtin(Family family, std::string_view name) {
  const std::array<std::span<const Builtin>, 4> families{kFilters, kTests, kMethods, kFunctions};
  const std::span<const Builtin> all = families.at(static_cast<std::size_t>(family));
  const auto found = std::ranges::find(all, name, &Builtin::name);
  return found == all.end() ? nullptr : &*found;
}

const Builtin& builtin(Family family, std::string_view name) {
  constexpr std::array kNames{"filter", "test", "method", "function"};
  const Builtin* const found = find_builtin(family, name);
  if (found == nullptr) fault("the {} '{}' is not implemented", kNames.at(static_cast<std::size_t>(family)), name);
  return *found;
}

Value::Items bind_arguments(std::string_view callee, std::span<const std::string_view> parameters,
                            Arguments arguments) {
  Value::Items& bound = arguments.positional;
  const std::size_t given = bound.size();
  if (given > parameters.size()) fault("{} with {} is not implemented", callee, format_count(given, "argument"));
  bound.resize(parameters.size());
  for (auto& [name, value] : arguments.named) {
    const std::size_t place = std::ranges::find(parameters, name) - parameters.begin();
    if (place == parameters.size() || place < given) fault("the argument '{}' of {} is not implemented", name, callee);
    bound[place] = std::move(value);
  }
  return std::move(bound);
}

}  // namespace lockstep::jinja
