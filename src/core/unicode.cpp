#include "core/unicode.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <cstdlib>
#include <memory>

#include "core/text.hpp"

namespace lockstep {
namespace {

bool is_ascii(std::string_view text) {
  return std::ranges::all_of(text, [](unsigned char c) { return c < 0x80; });
}

std::optional<std::string> normalized(std::string_view text, int options) {
  if (is_ascii(text)) return (options & UTF8PROC_CASEFOLD) != 0 ? lower_case(text) : std::string(text);
  utf8proc_uint8_t* bytes = nullptr;
  const utf8proc_ssize_t size =
      utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &bytes,
                   static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE | options));
  const std::unique_ptr<utf8proc_uint8_t, void (*)(void*)> owner(bytes, std::free);
  if (size < 0) return {};
  return std::string(bytes, bytes + size);
}

}  // namespace

std::optional<std::string> to_nfc(std::string_view text) { return normalized(text, 0); }

std::string casefold(std::string_view name) { return normalized(name, UTF8PROC_CASEFOLD).value_or(std::string(name)); }

std::string plain_form(std::string_view text) {
  return normalized(text.substr(0, text.find_last_not_of(". ") + 1), UTF8PROC_COMPAT | UTF8PROC_CASEFOLD).value_or("");
}

}  // namespace lockstep
