#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "core/range.hpp"

struct pcre2_real_code_8;

namespace lockstep {

/// A regular expression over valid UTF-8. Threads may share it.
class Pattern {
 public:
  explicit Pattern(std::string_view expression);

  /// The first match that starts at `from` or later.
  std::optional<Range> find(std::string_view text, std::size_t from) const;

  /// Calls `visit` for each match, none of which may be empty, and for what lies between them.
  template <class Visit>
  void split(std::string_view text, const Visit& visit) const {
    for (std::size_t done = 0; done < text.size();) {
      const Range match = find(text, done).value_or(Range{text.size(), text.size()});
      if (match.begin > done) visit(text.substr(done, match.begin - done));
      if (!match.empty()) visit(text.substr(match.begin, match.size()));
      done = match.end;
    }
  }

 private:
  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace lockstep
