#include "watch/script/python_stacks.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <numeric>

#include "core/text.hpp"
#include "watch/script/rank_groups.hpp"

namespace lockstep {
namespace {

constexpr std::size_t kMaxStacks = 4;
constexpr std::size_t kMaxThreadStacks = 6;
constexpr std::size_t kMaxLines = 20;
constexpr std::size_t kFramesWhereStacksDiffer = 5;

bool is_users(const Frame& frame) { return frame.library.empty(); }

Stack users_frames(Stack stack) {
  std::erase_if(stack, std::not_fn(is_users));
  return stack;
}

/// A library's frames are folded into one line, except for a few from `unfolded` on.
std::string write_frames(const Stack& stack, std::size_t unfolded) {
  const auto is_shown = [&](std::size_t at) {
    return is_users(stack[at]) || (at >= unfolded && at - unfolded < kFramesWhereStacksDiffer);
  };
  std::vector<std::string> lines;
  for (std::size_t at = 0, end = 1; at < stack.size(); at = end++) {
    const Frame& frame = stack[at];
    if (is_shown(at)) {
      lines.push_back(fmt::format("{}{}:{} in {}{}{}", is_users(frame) ? "" : frame.library + "/", frame.file,
                                  frame.line, frame.function, frame.source.empty() ? "" : ": ", frame.source));
      continue;
    }
    while (end < stack.size() && !is_shown(end) && stack[end].library == frame.library) ++end;
    lines.push_back(fmt::format("({}, {} deep, in {})", frame.library, end - at, stack[end - 1].function));
  }
  if (lines.size() > kMaxLines) *lines.erase(lines.begin() + kMaxLines / 4, lines.end() - 3 * kMaxLines / 4) = "...";
  std::string text;
  for (const std::string& line : lines) text += "\n    " + line;
  return text;
}

/// Where `stack` parts from another that the user's own frames do not tell it from.
std::size_t first_hidden_difference(const Stack& stack, std::span<const std::pair<Stack, std::vector<int>>> all) {
  std::size_t first = stack.size();
  for (const auto& [other, ranks] : all) {
    if (users_frames(other) != users_frames(stack)) continue;
    first = std::min<std::size_t>(first, std::ranges::mismatch(stack, other).in1 - stack.begin());
  }
  return first;
}

std::string remarks_on(const ScriptRank& rank) {
  const std::string& issued_at = rank.script.wait.issued_at;
  if (!issued_at.empty()) return fmt::format("\n    (its GPU waits in the collective from {})", issued_at);
  if (rank.process.holds_gil) return "\n    (in a call that holds the GIL)";
  const bool is_outdated = rank.is(Presence::silent) || (rank.is(Presence::gone) && !rank.has_aborted_on_size());
  return is_outdated ? "\n    (when it was last seen)" : "";
}

std::string and_more(std::size_t count, std::size_t shown) {
  return count > shown ? fmt::format("\n\n  and {} more", count - shown) : "";
}

std::string write_main_threads(ScriptRanks ranks, const std::vector<int>& order) {
  // An uncaught exception has a traceback of its own.
  auto stacks =
      group_ranks(order, [&](int rank) { return ranks[rank].has_raised() ? Stack() : ranks[rank].script.stack; });
  const std::size_t count = stacks.size();
  stacks.resize(std::min(count, kMaxStacks));
  std::string text;
  for (const auto& [stack, members] : stacks) {
    text +=
        fmt::format("\n\n  Python on {}:{}{}", format_ranks(members),
                    write_frames(stack, first_hidden_difference(stack, stacks)), remarks_on(ranks[members.front()]));
  }
  return text + and_more(count, kMaxStacks);
}

std::string write_handled_exceptions(ScriptRanks ranks, const std::vector<int>& order) {
  auto handled = group_ranks(order, [&](int rank) { return ranks[rank].script.handled.traceback; });
  handled.resize(std::min<std::size_t>(handled.size(), 2));
  std::string text;
  for (const auto& [traceback, members] : handled)
    text += fmt::format("\n\n  The exception that is being handled on {}:{}", format_ranks(members), traceback);
  return text;
}

std::string write_other_threads(ScriptRanks ranks, const std::vector<int>& order) {
  struct Merged {
    const ThreadStack* thread;
    std::vector<int> ranks;
  };
  std::vector<Merged> merged;
  std::map<std::string, std::size_t> places;
  for (const int rank : order) {
    for (const ThreadStack& thread : ranks[rank].script.threads) {
      const std::size_t place =
          places.try_emplace(write_frames(thread.stack, thread.stack.size()), merged.size()).first->second;
      if (place == merged.size()) merged.push_back({&thread, {}});
      if (merged[place].ranks.empty() || merged[place].ranks.back() != rank) merged[place].ranks.push_back(rank);
    }
  }
  std::stable_partition(merged.begin(), merged.end(),
                        [](const Merged& one) { return std::ranges::any_of(one.thread->stack, is_users); });
  std::string text;
  for (auto& [thread, members] : std::span(merged).first(std::min(merged.size(), kMaxThreadStacks))) {
    std::ranges::sort(members);
    text += fmt::format("\n\n  {} on {}:{}", thread->name, format_ranks(members),
                        write_frames(thread->stack, thread->stack.size()));
  }
  return text + and_more(merged.size(), kMaxThreadStacks);
}

}  // namespace

std::string users_line(const Stack& stack) {
  const auto outermost = std::ranges::find_if(stack, [](const Frame& frame) { return frame.library != "Python"; });
  if (outermost == stack.end()) return "";
  const std::string own = std::ranges::any_of(stack, is_users) ? "" : outermost->library;
  const auto last = std::ranges::find(stack.rbegin(), stack.rend(), own, &Frame::library);
  return fmt::format("{}:{}", last->file, last->line);
}

std::string write_stacks(ScriptRanks ranks, std::span<const int> culprits) {
  std::vector<int> order(ranks.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_partition(order.begin(), order.end(),
                        [&](int rank) { return std::ranges::binary_search(culprits, rank); });
  return write_main_threads(ranks, order) + write_handled_exceptions(ranks, order) + write_other_threads(ranks, order);
}

}  // namespace lockstep
