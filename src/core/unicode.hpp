#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace lockstep {

/// With each accent joined to its letter (NFC), however the file spells it. Nothing if the text is not UTF-8.
std::optional<std::string> to_nfc(std::string_view text);

/// Gives one key for names that differ only in letter case, in any alphabet, or in how accents are spelt.
std::string casefold(std::string_view name);

/// Gives one key for texts that differ only in letter case or width, or in stops and spaces at the end.
std::string plain_form(std::string_view text);

}  // namespace lockstep
