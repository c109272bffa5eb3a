#include "cluster/agree.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <set>

#include "cluster/joint_error.hpp"
#include "cluster/runtime.hpp"
#include "core/hash.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

constexpr std::size_t kMaxShown = 4;

struct Group {
  std::string value;
  std::vector<int> ranks;
};

// The largest group comes first; among equals, the one with the lowest rank.
std::vector<Group> group_by_value(const std::vector<std::string>& values) {
  std::vector<Group> groups;
  for (int rank = 0; const std::string& value : values) {
    auto group = std::ranges::find(groups, value, &Group::value);
    if (group == groups.end()) group = groups.insert(group, {value, {}});
    group->ranks.push_back(rank++);
  }
  std::ranges::stable_sort(groups, std::greater(), [](const Group& group) { return group.ranks.size(); });
  return groups;
}

// Each rank's hash, and its complement, in one reduction: the greatest of both show whether all are equal.
std::vector<std::uint64_t> greatest_hashes(Runtime& runtime, std::string_view label, std::span<const Fact> facts) {
  std::vector<std::uint64_t> hashes;
  for (const Fact& fact : facts) hashes.insert(hashes.end(), {hash_text(fact.value), ~hash_text(fact.value)});
  runtime.checked(label, hashes.size() * sizeof hashes[0], [&] {
    const int count = static_cast<int>(hashes.size());
    check_mpi(MPI_Allreduce(MPI_IN_PLACE, hashes.data(), count, MPI_UINT64_T, MPI_MAX, runtime.world()),
              "MPI_Allreduce");
  });
  return hashes;
}

}  // namespace

void agree(Job& job, std::string_view topic, std::span<const Fact> facts, std::string_view advice) {
  const std::string label = fmt::format("comparing {}", topic);
  const std::vector<std::uint64_t> hashes = greatest_hashes(job.runtime(), label, facts);
  std::vector<std::string> differences;
  std::set<int> culprits;
  for (std::size_t i = 0; i < facts.size(); ++i) {
    if (hashes[2 * i] == ~hashes[2 * i + 1]) continue;
    const std::vector<Group> groups = group_by_value(job.all_gather_text(facts[i].value, label));
    std::vector<std::string> parts;
    for (const Group& group : groups) {
      parts.push_back(fmt::format("{} on {}", group.value, format_ranks(group.ranks)));
      if (&group != groups.data()) culprits.insert(group.ranks.begin(), group.ranks.end());
    }
    differences.push_back(fmt::format("{} is {}", facts[i].name, format_list(parts, kMaxShown)));
  }
  if (differences.empty()) return;
  throw JointError(FailureKind::mismatch,
                   fmt::format("the ranks' {} differ: {}. {}", topic, fmt::join(differences, "; "), advice),
                   {culprits.begin(), culprits.end()});
}

}  // namespace lockstep
