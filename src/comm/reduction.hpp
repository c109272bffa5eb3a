#pragma once

#include <array>
#include <cstddef>
#include <string_view>

#include "lockstep/job.hpp"

namespace lockstep {

enum class DataType { int8, uint8, int32, uint32, int64, uint64, float16, float32, float64, bfloat16 };

// As nccl-tests spells them, in the order of each enumeration.
inline constexpr auto kDataTypeNames = std::to_array<std::string_view>(
    {"int8", "uint8", "int32", "uint32", "int64", "uint64", "half", "float", "double", "bfloat16"});
inline constexpr auto kReduceOpNames = std::to_array<std::string_view>({"sum", "prod", "max", "min", "avg"});

constexpr std::size_t size_of(DataType type) {
  constexpr std::array<std::size_t, kDataTypeNames.size()> kSizes{1, 1, 4, 4, 8, 8, 2, 4, 8, 2};
  return kSizes[static_cast<std::size_t>(type)];
}

/// All but the two addresses must match across ranks. They are equal, for a reduction in place, or do not overlap.
struct Reduction {
  const void* source = nullptr;
  void* target = nullptr;
  std::size_t count = 0;
  DataType type = DataType::float32;
  ReduceOp op = ReduceOp::sum;

  std::size_t bytes() const { return count * size_of(type); }
};

/// target = left op right, element by element, on the host. `target` may be `left` or `right`.
void combine(DataType type, ReduceOp op, const void* left, const void* right, void* target, std::size_t count);

/// `combine` treats `avg` as `sum`. This divides, once all `ranks` are in, and leaves other operations' results alone.
void complete_reduction(DataType type, ReduceOp op, void* target, std::size_t count, int ranks);

}  // namespace lockstep
