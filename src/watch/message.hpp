#pragma once

#include <cstdint>
#include <optional>

#include "watch/rank_state.hpp"

namespace lockstep {

enum class Subject : std::uint8_t {
  heartbeat,  ///< `number` is how far the sender is in the farewell.
  concern,    ///< Something may be wrong; `number` is 1 if a rank has ended, or a higher one has begun an inquiry.
  noted,      ///< The answer to a concern: a lower rank sees to it.
  inquiry,    ///< `number` tells it from earlier ones, and `seconds` is the timeout.
  answer,     ///< To the inquiry `number`.
  release,    ///< The report is out: exit with `number`. For scripts: end, if that is the policy.
  ping,       ///< From one host's first rank to another's.
  pong,
  stop,  ///< Some rank has been asked to save and stop.

  // Only between the watchdogs of scripts.
  notice,    ///< An answer that nobody asked for, such as a rank's last.
  reported,  ///< A failure's report is out, and needs no second.
  survey,    ///< An inquiry for a user who has asked for the status. It leads to no verdict.
  survey_answer,
  over,  ///< All scripts have exited.
};

/// What watchdogs tell each other. Any message may be lost, repeated or late.
struct Message {
  Subject subject = Subject::heartbeat;
  int sender = 0;
  std::int32_t number = 0;
  float seconds = 0;
  std::optional<Reply> reply;  ///< Of an answer.
};

}  // namespace lockstep
