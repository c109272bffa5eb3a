#include "comm/known_answer.hpp"

#include <algorithm>
#include <cmath>
#include <type_traits>

#include "comm/element_types.hpp"
#include "core/range.hpp"
#include "kernels/random.hpp"

namespace lockstep {
namespace {

constexpr std::size_t kPeriod = 1021;  // A prime, so that a piece that lands in the wrong place shows.

// Results stay below 128, which int8 and bfloat16 hold exactly. So in a large job ranks take turns to contribute.
double input_of(ReduceOp op, int rank, int ranks, std::size_t index) {
  const std::uint64_t bits = RandomKey{mix_bits(rank)}.bits(index);
  const auto has_turn = [&](std::size_t max_ranks) { return (rank + index) % ceil_div(ranks, max_ranks) == 0; };
  if (op == ReduceOp::max || op == ReduceOp::min) return static_cast<double>(bits % 128);
  if (op == ReduceOp::prod) return has_turn(6) ? static_cast<double>(1 + bits % 2) : 1;
  return has_turn(16) ? static_cast<double>(bits % 8) : 0;
}

}  // namespace

KnownAnswer::KnownAnswer(DataType type, ReduceOp op, int rank, int ranks) : type_(type), op_(op) {
  std::vector<double> values(kPeriod);
  for (int other = 0; other < ranks; ++other) {
    for (std::size_t i = 0; i < kPeriod; ++i) values[i] = input_of(op, other, ranks, i);
    if (other == rank) input_ = values;
    if (other == 0) {
      answer_ = values;
    } else {
      combine(DataType::float64, op, answer_.data(), values.data(), answer_.data(), kPeriod);
    }
  }
  complete_reduction(DataType::float64, op, answer_.data(), kPeriod, ranks);
}

void KnownAnswer::fill(std::span<std::byte> input, std::size_t first) const {
  visit_type(type_, [&]<class T>(T) {
    auto* const values = reinterpret_cast<T*>(input.data());
    for (std::size_t i = 0; i < input.size() / sizeof(T); ++i)
      values[i] = static_cast<T>(input_[(first + i) % kPeriod]);
  });
}

std::size_t KnownAnswer::count_wrong(std::span<const std::byte> result, std::size_t first) const {
  std::size_t wrong = 0;
  visit_type(type_, [&]<class T>(T) {
    // An average of floats is rounded, and NCCL rounds each term of it.
    const bool rounded = op_ == ReduceOp::avg && !std::is_integral_v<T>;
    const double tolerance = rounded ? 8 * static_cast<double>(std::numeric_limits<T>::epsilon()) : 0;
    const auto* const values = reinterpret_cast<const T*>(result.data());
    for (std::size_t i = 0; i < result.size() / sizeof(T); ++i) {
      const auto expected = static_cast<double>(static_cast<T>(answer_[(first + i) % kPeriod]));
      wrong += std::abs(static_cast<double>(values[i]) - expected) <= tolerance * expected ? 0 : 1;
    }
  });
  return wrong;
}

}  // namespace lockstep
