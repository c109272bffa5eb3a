#include "jinja/printing.hpp"

#include <utf8proc.h>

#include <algorithm>

#include "jinja/limits.hpp"
#include "jinja/strings.hpp"

namespace lockstep::jinja {
namespace {

std::string number_text(const Value& number) {
  if (number.is_whole()) return std::to_string(number.as_integer());
  const std::string text = fmt::to_string(number.as_real());
  return text.find_first_not_of("-0123456789") == text.npos ? text + ".0" : text;
}

bool prints_in_repr(std::int32_t code) {
  const utf8proc_category_t category = utf8proc_category(code);
  return code == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

/// Writes values as Python's repr does, or with a `json` style, as json.dumps.
class Printer {
 public:
  explicit Printer(const JsonStyle* json) : json_(json) {}

  std::string text_of(const Value& value) && {
    print(value);
    return std::move(text_);
  }

 private:
  void write(std::string_view more) {
    check_size(text_.size() + more.size());
    text_ += more;
  }

  void print(const Value& value) {
    using enum Value::Kind;
    const bool is_json = json_ != nullptr;
    if (value.is(none)) return write(is_json ? "null" : "None");
    if (value.is(boolean)) return write(value.is_true() ? (is_json ? "true" : "True") : is_json ? "false" : "False");
    if (value.is_number()) return write(number_text(value));
    if (value.is(string) && (is_json || !value.is_markup())) return print_string(value.as_string());
    if (value.is(dict)) return print_dict(value.entries());
    if (!value.is(list) && !value.is(tuple))
      fault("{} cannot be written{}", value.description(), is_json ? " as JSON" : "");
    const bool is_round = value.is(tuple) && !is_json;
    print_all(value.items(), is_round ? "(" : "[",
              !is_round                   ? "]"
              : value.items().size() == 1 ? ",)"
                                          : ")",
              [&](const Value& item) { print(item); });
  }

  void print_dict(Value::Entries entries) {
    if (json_ != nullptr && json_->sorts_keys) std::ranges::sort(entries, {}, &Value::Entries::value_type::first);
    print_all(entries, "{", "}", [&](const auto& entry) {
      print_string(entry.first);
      write(json_ != nullptr ? json_->key_separator : ": ");
      print(entry.second);
    });
  }

  template <class Item, class Print>
  void print_all(const std::vector<Item>& items, std::string_view open, std::string_view close,
                 const Print& print_one) {
    write(open);
    ++depth_;
    for (const Item& item : items) {
      if (&item != items.data()) write(json_ != nullptr ? json_->item_separator : ", ");
      break_line();
      print_one(item);
    }
    --depth_;
    if (!items.empty()) break_line();
    write(close);
  }

  void break_line() {
    if (json_ == nullptr || !json_->indent) return;
    write("\n");
    for (std::size_t level = 0; level < depth_; ++level) write(*json_->indent);
  }

  void print_string(std::string_view text) {
    const bool is_double = json_ != nullptr || (text.find('\'') != text.npos && text.find('"') == text.npos);
    const std::string_view quote = is_double ? "\"" : "'";
    write(quote);
    while (!text.empty()) {
      const std::string_view character = take_character(text);
      const std::string escape = escape_of(code_point_of(character), quote.front());
      write(escape.empty() ? character : escape);
    }
    write(quote);
  }

  /// Empty for a character that stands for itself.
  std::string escape_of(std::int32_t code, char quote) const {
    if (code == quote || code == '\\') return {'\\', static_cast<char>(code)};
    if (code >= ' ' && code < 0x7f) return "";
    const std::string_view named = json_ != nullptr ? "\n\r\t\b\f" : "\n\r\t";
    if (const std::size_t at = named.find(static_cast<char>(code)); code < ' ' && at != named.npos)
      return {'\\', "nrtbf"[at]};
    if (json_ == nullptr) {
      if (prints_in_repr(code)) return "";
      return code < 0x100     ? fmt::format("\\x{:02x}", code)
             : code < 0x10000 ? fmt::format("\\u{:04x}", code)
                              : fmt::format("\\U{:08x}", code);
    }
    if (code >= ' ' && !json_->is_ascii) return "";
    if (code < 0x10000) return fmt::format("\\u{:04x}", code);
    return fmt::format("\\u{:04x}\\u{:04x}", 0xd800 + ((code - 0x10000) >> 10), 0xdc00 + (code & 0x3ff));
  }

  const JsonStyle* json_;
  std::string text_;
  std::size_t depth_ = 0;
};

}  // namespace

std::string to_text(const Value& value) {
  if (value.is(Value::Kind::string)) return value.as_string();
  return value.is_defined() ? Printer(nullptr).text_of(value) : "";
}

std::string to_json(const Value& value, const JsonStyle& style) { return Printer(&style).text_of(value); }

}  // namespace lockstep::jinja
