#pragma once

// The subset of Jinja that chat templates use, with the settings that transformers gives it. A template is untrusted:
// it can reach nothing but its variables, and has the limits of jinja/limits.hpp.

#include <memory>
#include <string>
#include <vector>

#include "core/range.hpp"
#include "jinja/value.hpp"

namespace lockstep::jinja {

struct Syntax;

struct Rendering {
  std::string text;
  std::vector<Range> generations;  ///< The bytes that each {% generation %} block wrote.
};

/// Threads may share one. Both calls refuse a fault, with `origin` and its line.
class Template {
 public:
  Template(std::string_view source, std::string origin);

  bool has_generation_blocks() const;

  /// strftime_now shows `local_time`, which counts seconds as if the local time zone were UTC.
  Rendering render(const Value::Entries& variables, std::int64_t local_time) const;

 private:
  std::string origin_;
  std::shared_ptr<const Syntax> syntax_;
};

}  // namespace lockstep::jinja
