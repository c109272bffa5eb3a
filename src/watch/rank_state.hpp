#pragma once

// What an inquiry finds out about one rank.

#include <array>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>

#include "lockstep/error.hpp"
#include "watch/position.hpp"

namespace lockstep {

/// Rank r sends heartbeats to r + 1, r + 2, r + 4 and so on, around the ring, and so watches r - 1, r - 2, r - 4.
inline constexpr int kMaxLinks = 24;

constexpr int link_count(int ranks) {
  int links = 0;
  while (links < kMaxLinks && (1 << links) < ranks) ++links;
  return links;
}
constexpr int watcher_of(int rank, int link, int ranks) { return (rank + (1 << link)) % ranks; }
constexpr int watched_by(int rank, int link, int ranks) { return (rank + ranks - (1 << link)) % ranks; }

inline constexpr float kNeverHeard = -1;

enum class Fate : std::uint8_t {
  running,
  failed,          ///< It met an error of its own.
  failed_jointly,  ///< It threw an error that all ranks worked out together.
  echoed,          ///< It met an error that another rank may have caused, such as a broken connection.
  crashed,
  left,        ///< It called `exit`.
  terminated,  ///< It got SIGTERM.
};

/// The first rank of another host, which has not answered pings for that long. 0 seconds marks an unused place.
struct Unreached {
  int rank = 0;
  float seconds = 0;
};

/// What a rank says of itself, as plain bytes. Times leave out any in which it was suspended.
struct Status {
  Position position;
  Fate fate = Fate::running;
  FailureKind kind = FailureKind::internal;        ///< Of its error.
  bool blamed = false;                             ///< By a joint error.
  float idle_seconds = 0;                          ///< Since it last advanced.
  float apart_seconds = 0;                         ///< Since a wait for the others ended, which shows that they lived.
  std::array<float, kMaxLinks> silence_seconds{};  ///< Of each rank that it watches, or `kNeverHeard`.
  std::array<Unreached, 8> unreached{};            ///< The longest first.
  float mended_seconds = std::numeric_limits<float>::infinity();  ///< Since a link that had been down came back.
  bool is_told_to_end = false;    ///< Its SIGTERM is not from the launcher, and so no sign that another rank has died.
  bool was_frozen = false;        ///< Until a moment ago.
  ShortText<46> frozen_launcher;  ///< "orted (process 7)", if the one that started it is stopped.
};

struct Reply {
  Status status;
  std::string message;  ///< Of its error or crash.
  std::string stack;
  std::string script;  ///< A `ScriptRank` as JSON, if lockstep only watches this rank.
};

enum class Attendance : std::uint8_t {
  unknown,  ///< The launcher holds no roll call.
  missing,
  joined,
};

struct RankState {
  Attendance attendance = Attendance::unknown;
  std::string host;
  int pid = 0;                  ///< 0 if unknown.
  std::optional<Reply> answer;  ///< Nothing if it gave none.
};

}  // namespace lockstep
