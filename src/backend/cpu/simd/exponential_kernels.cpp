// The loops that need an exponential for each element: softmax, and the activations that are gated by a sigmoid.

#include <algorithm>
#include <limits>

#include "backend/cpu/simd/kernels.hpp"
#include "core/memory.hpp"
#include "core/range.hpp"

// Highway compiles the rest of this file once for each kind of vector.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/simd/exponential_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/vectors.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::HWY_NAMESPACE {
namespace {

HWY_INLINE Vector all(float value) { return hn::Set(Floats(), value); }

/// exp(x), within 2 units in the last place. It is 0 below the normal numbers, infinite from 88.4 on, and NaN for NaN.
HWY_INLINE Vector exponential(Vector x) {
  constexpr float kLog2E = 1.44269504F;
  constexpr float kLn2High = 0.693359375F;  // Its products with small whole numbers are exact.
  constexpr float kLn2Low = -2.12194440e-4F;
  constexpr float kRounder = 12582912.0F + 127;  // Adding 1.5 * 2^23 leaves a whole number in the lowest bits.
  constexpr float kLowest = -88;
  constexpr float kHighest = 88.7F;
  x = hn::IfThenElse(hn::Lt(x, all(kLowest)), all(kLowest), hn::IfThenElse(hn::Gt(x, all(kHighest)), all(kHighest), x));

  // exp(x) = 2^n * exp(r), with n whole and r at most ln(2) / 2 in size.
  const Vector rounded = hn::MulAdd(x, all(kLog2E), all(kRounder));
  const Vector n = hn::Sub(rounded, all(kRounder));
  const Vector r = hn::NegMulAdd(n, all(kLn2Low), hn::NegMulAdd(n, all(kLn2High), x));
  Vector series = all(1.0F / 5040);
  for (const float coefficient : {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F})
    series = hn::MulAdd(series, r, all(coefficient));
  const hn::RebindToUnsigned<Floats> bits;
  return hn::Mul(series, hn::BitCast(Floats(), hn::ShiftLeft<23>(hn::BitCast(bits, rounded))));
}

/// One vector's worth of queries, from `first` on.
class QueryLanes {
 public:
  QueryLanes(const AttentionScores& shape, std::size_t first)
      : diagonal_(shape.first_diagonal + first),
        window_(std::min(shape.window, diagonal_ + kWidth)),
        keys_{std::min(diagonal_ + 1 - std::min(diagonal_ + 1, window_), shape.keys),
              std::min(diagonal_ + kWidth, shape.keys)} {}

  /// Those that any of them sees.
  Range keys() const { return keys_; }

  HWY_INLINE Vector where_seen(std::size_t key, Vector values, Vector otherwise) const {
    if (key > diagonal_) values = hn::IfThenElse(hn::FirstN(Floats(), key - diagonal_), otherwise, values);
    const std::size_t within_window = key + window_ - diagonal_;
    return within_window < kWidth ? hn::IfThenElse(hn::FirstN(Floats(), within_window), values, otherwise) : values;
  }

  void clear_the_rest(const AttentionScores& shape, float* column) const {
    for (const Range rest : {Range{0, keys_.begin}, Range{keys_.end, shape.keys}}) {
      for (std::size_t key = rest.begin; key < rest.end; ++key) store(hn::Zero(Floats()), column + key * shape.stride);
    }
  }

 private:
  std::size_t diagonal_;
  std::size_t window_;
  Range keys_;
};

void exponentiate_scores(const AttentionScores& given, float* scores, float* largest, float* sums) {
  const AttentionScores shape = given;  // A copy, which no store can change.
  for (std::size_t first = 0; first < shape.stride; first += kWidth) {
    const QueryLanes lanes(shape, first);
    float* const column = scores + first;
    const Vector lowest = all(std::numeric_limits<float>::lowest());
    Vector maximum = lowest;
    for (std::size_t key = lanes.keys().begin; key < lanes.keys().end; ++key)
      maximum = hn::Max(maximum, lanes.where_seen(key, load(column + key * shape.stride), lowest));
    maximum = hn::Mul(maximum, all(shape.scale));
    Vector sum = hn::Zero(Floats());
    for (std::size_t key = lanes.keys().begin; key < lanes.keys().end; ++key) {
      float* const at = column + key * shape.stride;
      const Vector shifted = hn::Sub(hn::Mul(load(at), all(shape.scale)), maximum);
      const Vector term = lanes.where_seen(key, exponential(shifted), hn::Zero(Floats()));
      sum = hn::Add(sum, term);
      store(term, at);
    }
    lanes.clear_the_rest(shape, column);
    store(maximum, largest + first);
    store(sum, sums + first);
  }
}

void softmax_gradients(const AttentionScores& given, const float* logsumexps, const float* means, float* scores,
                       float* gradients) {
  const AttentionScores shape = given;
  for (std::size_t first = 0; first < shape.stride; first += kWidth) {
    const QueryLanes lanes(shape, first);
    const Vector logsumexp = load(logsumexps + first);
    const Vector mean = load(means + first);
    const Vector zero = hn::Zero(Floats());
    for (std::size_t key = lanes.keys().begin; key < lanes.keys().end; ++key) {
      const std::size_t at = key * shape.stride + first;
      const Vector probability = exponential(hn::Sub(hn::Mul(load(scores + at), all(shape.scale)), logsumexp));
      const Vector gradient = hn::Mul(hn::Mul(probability, all(shape.scale)), hn::Sub(load(gradients + at), mean));
      store(lanes.where_seen(key, probability, zero), scores + at);
      store(lanes.where_seen(key, gradient, zero), gradients + at);
    }
    lanes.clear_the_rest(shape, scores + first);
    lanes.clear_the_rest(shape, gradients + first);
  }
}

/// Calls `body(start, count)` for each vector's worth of `size` elements.
template <class Body>
HWY_INLINE void for_each_vector(std::size_t size, const Body& body) {
  std::size_t at = 0;
  for (; at + kWidth <= size; at += kWidth) body(at, kWidth);
  if (at < size) body(at, size - at);
}

float sum_exponentials(std::span<const float> values, float offset, float* terms) {
  Vector sum = hn::Zero(Floats());
  for_each_vector(values.size(), [&](std::size_t at, std::size_t count) HWY_ATTR {
    const Vector term = exponential(hn::Sub(load_first(&values[at], count), all(offset)));
    sum = hn::Add(sum, hn::IfThenElseZero(hn::FirstN(Floats(), count), term));
    if (terms != nullptr) store_first(term, terms + at, count);
  });
  return hn::GetLane(hn::SumOfLanes(Floats(), sum));
}

HWY_INLINE Vector sigmoid_of(SigmoidGate gate, Vector x) {
  Vector factor = all(-gate.linear);
  if (gate.cubic != 0) factor = hn::MulAdd(hn::Mul(all(-gate.cubic), x), x, factor);  // 0 times infinity is NaN.
  const Vector negated = hn::Mul(x, factor);
  return hn::Div(all(1), hn::Add(all(1), exponential(negated)));
}

void apply_gate(SigmoidGate gate, std::span<const float> input, float* output) {
  for_each_vector(input.size(), [=](std::size_t at, std::size_t count) HWY_ATTR {
    const Vector x = load_first(&input[at], count);
    store_first(hn::Mul(x, sigmoid_of(gate, x)), output + at, count);
  });
}

/// The derivative of x * sigmoid_of(gate, x).
HWY_INLINE Vector slope_of(SigmoidGate gate, Vector x, Vector sigmoid) {
  // First, since it is 0 where the square would overflow.
  const Vector bend = hn::Mul(hn::Mul(x, sigmoid), hn::Sub(all(1), sigmoid));
  return hn::MulAdd(hn::Mul(hn::Mul(bend, x), x), all(3 * gate.cubic), hn::MulAdd(bend, all(gate.linear), sigmoid));
}

void gate_gradient(SigmoidGate gate, std::span<const float> input, const float* output_gradient,
                   float* input_gradient) {
  for_each_vector(input.size(), [=](std::size_t at, std::size_t count) HWY_ATTR {
    const Vector x = load_first(&input[at], count);
    const Vector slope = slope_of(gate, x, sigmoid_of(gate, x));
    store_first(hn::Mul(load_first(output_gradient + at, count), slope), input_gradient + at, count);
  });
}

void swiglu(op::SwiGlu call, Range elements) {
  for_each_vector(elements.size(), [=](std::size_t offset, std::size_t count) HWY_ATTR {
    const std::size_t at = elements.begin + offset;
    const Vector x = load_first(call.gate.data + at, count);
    const Vector silu = hn::Mul(x, sigmoid_of({}, x));
    store_first(hn::Mul(silu, load_first(call.values.data + at, count)), call.output.data + at, count);
  });
}

void swiglu_gradients(op::SwiGluGradients call, Range elements) {
  for_each_vector(elements.size(), [=](std::size_t offset, std::size_t count) HWY_ATTR {
    const std::size_t at = elements.begin + offset;
    const Vector x = load_first(call.gate.data + at, count);
    const Vector sigmoid = sigmoid_of({}, x);
    const Vector gradient = load_first(call.output_gradient.data + at, count);
    const Vector of_silu = hn::Mul(gradient, load_first(call.values.data + at, count));
    if (call.values_gradient.data != nullptr)
      store_first(hn::Mul(gradient, hn::Mul(x, sigmoid)), call.values_gradient.data + at, count);
    if (call.gate_gradient.data != nullptr)
      store_first(hn::Mul(of_silu, slope_of({}, x, sigmoid)), call.gate_gradient.data + at, count);
  });
}

void offer(SimdKernels& kernels) {
  kernels.exponentiate_scores = exponentiate_scores;
  kernels.softmax_gradients = softmax_gradients;
  kernels.sum_exponentials = sum_exponentials;
  kernels.gate = apply_gate;
  kernels.gate_gradient = gate_gradient;
  kernels.swiglu = swiglu;
  kernels.swiglu_gradients = swiglu_gradients;
}

}  // namespace
}  // namespace lockstep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep {

HWY_EXPORT(offer);

void choose_exponential_kernels(SimdKernels& kernels) { HWY_DYNAMIC_DISPATCH(offer)(kernels); }

}  // namespace lockstep
#endif
