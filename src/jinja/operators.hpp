#pragma once

#include <string_view>

#include "jinja/value.hpp"

namespace lockstep::jinja {

/// `left symbol right`, for an arithmetic operator or ~.
Value calculate(std::string_view symbol, const Value& left, const Value& right);

/// For ==, <, in, not in and the like.
bool compare(std::string_view symbol, const Value& left, const Value& right);

/// `object.name`, which in Jinja also finds a dict's entry.
Value attribute_of(const Value& object, const std::string& name);

/// `object[key]`, which in Jinja also finds an attribute.
Value item_of(const Value& object, const Value& key);

/// `object[start:stop:step]`. A bound that is left out is none.
Value slice_of(const Value& object, const Value& start, const Value& stop, const Value& step);

std::size_t length_of(const Value& value);

}  // namespace lockstep::jinja
