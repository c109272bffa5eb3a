#pragma once

// Where a rank is. These are plain bytes, so that they can travel in a datagram.

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace lockstep {

/// Text of bounded size. Longer text loses its middle, since a path's end says more than the folders before it.
template <std::size_t Capacity>
class ShortText {
 public:
  void assign(std::string_view text) {
    size_ = static_cast<std::uint16_t>(std::min(text.size(), Capacity));
    text.copy(letters_.data(), size_);
    if (text.size() <= Capacity) return;
    constexpr std::size_t kTail = Capacity / 2;
    std::string_view("...").copy(&letters_[Capacity - kTail - 3], 3);
    text.copy(&letters_[Capacity - kTail], kTail, text.size() - kTail);
  }

  std::string_view view() const { return {letters_.data(), std::min<std::size_t>(size_, Capacity)}; }

 private:
  std::uint16_t size_ = 0;
  std::array<char, Capacity> letters_{};
};

using Label = ShortText<62>;

struct CollectiveCall {
  Label label;
  std::uint64_t bytes = 0;
  std::uint64_t history = 0;  ///< A hash of this call and all before it.
};

/// How a phase shows that it still advances.
enum class Renewal : std::uint8_t {
  by_progress,  ///< Calls to `Monitor::progress`.
  by_cpu_time,  ///< Also by using the CPU: for the library's own arithmetic, which ends however long it takes.
};

struct Position {
  std::uint64_t steps_done = 0;
  std::uint64_t samples_done = 0;
  bool starting = true;           ///< Until MPI_Init has returned.
  bool stops_on_sigterm = false;  ///< Rather than fail.
  bool training = false;          ///< Whether steps have begun.

  ShortText<190> phase;
  Renewal renewal = Renewal::by_progress;

  std::uint64_t collectives = 0;        ///< How many have been started.
  std::array<CollectiveCall, 4> calls;  ///< The last few, as a ring.
  bool waiting = false;                 ///< For other ranks.
  std::uint64_t waits_ended = 0;
  ShortText<14> busy_gpu;  ///< The bus id of its own GPU while that has work to do, and else empty.

  /// The step under way, counted from 1.
  std::optional<std::uint64_t> step() const { return training ? std::optional(steps_done + 1) : std::nullopt; }

  /// Collectives count from 1.
  const CollectiveCall& call(std::uint64_t number) const { return calls[number % calls.size()]; }
  bool remembers(std::uint64_t number) const { return number <= collectives && number + calls.size() > collectives; }
  const CollectiveCall& last_call() const { return call(collectives); }
};

}  // namespace lockstep
