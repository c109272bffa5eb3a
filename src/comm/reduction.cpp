#include "comm/reduction.hpp"

#include <type_traits>

#include "comm/element_types.hpp"

namespace lockstep {
namespace {

// Integers wrap, as they do in MPI and NCCL, so they are added and multiplied without a sign.
template <class T>
auto widen(T value) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<std::uint64_t>(value);  // NOLINT(bugprone-signed-char-misuse)
  } else {
    return value;
  }
}

template <class T, class Operation>
void apply(const void* left, const void* right, void* target, std::size_t count, Operation operation) {
  const auto* const a = static_cast<const T*>(left);
  const auto* const b = static_cast<const T*>(right);
  auto* const result = static_cast<T*>(target);
#pragma omp simd
  for (std::size_t i = 0; i < count; ++i) result[i] = static_cast<T>(operation(a[i], b[i]));
}

}  // namespace

void combine(DataType type, ReduceOp op, const void* left, const void* right, void* target, std::size_t count) {
  visit_type(type, [&]<class T>(T) {
    switch (op) {
      case ReduceOp::sum:
      case ReduceOp::avg:
        return apply<T>(left, right, target, count, [](T a, T b) { return widen(a) + widen(b); });
      case ReduceOp::prod:
        return apply<T>(left, right, target, count, [](T a, T b) { return widen(a) * widen(b); });
      case ReduceOp::max:
        return apply<T>(left, right, target, count, [](T a, T b) { return a < b ? b : a; });
      case ReduceOp::min:
        return apply<T>(left, right, target, count, [](T a, T b) { return b < a ? b : a; });
    }
  });
}

void complete_reduction(DataType type, ReduceOp op, void* target, std::size_t count, int ranks) {
  if (op != ReduceOp::avg) return;
  visit_type(type, [&]<class T>(T) {
    using Wide = std::conditional_t<std::is_integral_v<T>, decltype(T{} + 0), double>;
    apply<T>(target, target, target, count,
             [&](T sum, T) { return static_cast<Wide>(sum) / static_cast<Wide>(ranks); });
  });
}

}  // namespace lockstep
