#pragma once

#include <span>
#include <string>
#include <string_view>

#include "lockstep/job.hpp"

namespace lockstep {

/// Something that must be the same on all ranks, such as {"--lr", "0.001"}.
struct Fact {
  std::string name;
  std::string value;
};

/// Throws a `mismatch` on all ranks if a fact differs, and blames the ranks outside the largest group.
/// `topic` is a plural noun, such as "options", and `advice` says what to do.
void agree(Job& job, std::string_view topic, std::span<const Fact> facts, std::string_view advice);

/// Like `agree`, for facts that the command line decides.
inline void agree_on_options(Job& job, std::span<const Fact> facts) {
  agree(job, "options", facts, "Give every rank the same command line.");
}

}  // namespace lockstep
