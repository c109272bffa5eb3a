#include "watch/script/script_policy.hpp"

#include <cstdlib>

#include "core/text.hpp"

namespace lockstep {

ScriptPolicy ScriptPolicy::from_environment(const std::function<void(const Error&)>& refused) {
  ScriptPolicy policy;
  const auto read = [&](const char* name, auto& field, const auto& parse) {
    try {
      if (const char* const text = std::getenv(name); text != nullptr && *text != 0) field = parse(text, name);
    } catch (const Error& error) {
      refused(error);
    }
  };
  read("LOCKSTEP_TIMEOUT", policy.timeouts.timeout, parse_seconds);
  read("LOCKSTEP_STARTUP_TIMEOUT", policy.timeouts.startup, parse_seconds);
  read("LOCKSTEP_STALL_TIMEOUT", policy.timeouts.stall, parse_seconds);
  read("LOCKSTEP_GRACE", policy.grace_seconds, parse_seconds);
  read("LOCKSTEP_ON_HANG", policy.ends_hangs,
       [](std::string_view text, std::string_view name) { return parse_choice(text, kOnHangNames, name) == 1; });
  read("LOCKSTEP_JSON", policy.json, [](std::string_view text, std::string_view) { return text == "1"; });
  return policy;
}

}  // namespace lockstep
