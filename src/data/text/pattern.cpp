#include "data/text/pattern.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <limits>
#include <new>

#include "core/error.hpp"

namespace lockstep {
namespace {

PCRE2_SPTR code_units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

std::string pcre2_message(int status) {
  std::array<char, 256> text{};
  pcre2_get_error_message(status, reinterpret_cast<PCRE2_UCHAR*>(text.data()), text.size());
  return text.data();
}

/// What one thread matches with.
struct MatchState {
  MatchState() {
    if (!data || !context) throw std::bad_alloc();
    // The default limit is against backtracking, and a long run of spaces reaches it.
    pcre2_set_match_limit(context.get(), std::numeric_limits<std::uint32_t>::max());
  }

  std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> data{pcre2_match_data_create(1, nullptr),
                                                                      pcre2_match_data_free};
  std::unique_ptr<pcre2_match_context, void (*)(pcre2_match_context*)> context{pcre2_match_context_create(nullptr),
                                                                               pcre2_match_context_free};
};

}  // namespace

Pattern::Pattern(std::string_view expression) {
  int status = 0;
  PCRE2_SIZE place = 0;
  code_.reset(pcre2_compile(code_units(expression), expression.size(), PCRE2_UTF | PCRE2_UCP, &status, &place, nullptr),
              pcre2_code_free);
  if (!code_) throw_error(FailureKind::internal, "pcre2_compile failed: {}", pcre2_message(status));
  pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);  // If that fails, matching interprets the pattern.
}

std::optional<Range> Pattern::find(std::string_view text, std::size_t from) const {
  thread_local const MatchState state;
  const int status = pcre2_match(code_.get(), code_units(text), text.size(), from, PCRE2_NO_UTF_CHECK, state.data.get(),
                                 state.context.get());
  if (status == PCRE2_ERROR_NOMATCH) return {};
  if (status < 0) throw_error(FailureKind::internal, "pcre2_match failed: {}", pcre2_message(status));
  const PCRE2_SIZE* const ends = pcre2_get_ovector_pointer(state.data.get());
  return Range{ends[0], ends[1]};
}

}  // namespace lockstep
