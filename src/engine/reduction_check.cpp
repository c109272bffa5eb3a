#include "engine/reduction_check.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "cluster/gather.hpp"
#include "cluster/joint_error.hpp"
#include "comm/known_answer.hpp"
#include "core/text.hpp"

namespace lockstep {

std::uint64_t count_wrong_elements(const Engine& engine, const Reduction& reduction) {
  engine.computing("checking an all-reduce");
  const KnownAnswer known(reduction.type, reduction.op, engine.job().rank(), engine.job().size());
  const std::span source(static_cast<std::byte*>(const_cast<void*>(reduction.source)), reduction.bytes());
  const std::span target(static_cast<std::byte*>(reduction.target), reduction.bytes());
  engine.backend().upload(target, [](std::span<std::byte> bytes) { std::ranges::fill(bytes, std::byte{0xff}); });
  engine.backend().upload(source, [&](std::span<std::byte> bytes) { known.fill(bytes); });
  engine.collective().await(engine.collective().all_reduce(reduction, "an all-reduce with a known answer"));

  std::uint64_t wrong = 0;
  std::size_t first = 0;
  engine.read_bytes(target, [&](std::span<const std::byte> piece) {
    wrong += known.count_wrong(piece, first);
    first += piece.size() / size_of(reduction.type);
  });
  return wrong;
}

void check_transport(const Engine& engine) {
  // Past every transport's limit for short messages, since a link may carry those and lose long ones.
  constexpr std::size_t kCount = 65'537;
  const Buffer buffer = engine.collective().allocate(kCount * sizeof(float));
  const std::uint64_t own_wrong = count_wrong_elements(engine, sum_in_place(buffer.floats()));
  const std::vector<int> culprits = ranks_where(engine.job(), own_wrong > 0, "comparing a known answer");
  if (culprits.empty()) return;
  throw JointError(FailureKind::internal,
                   fmt::format("an all-reduce through {} with a known answer came out wrong on {}. Suspect that "
                               "library's build, or the memory and links of those hosts.",
                               engine.collective().description(), format_ranks(culprits)),
                   culprits);
}

}  // namespace lockstep
