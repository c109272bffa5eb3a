// What the kernels share. Highway includes this once for each kind of vector, so it has a guard of Highway's kind.

#if defined(LOCKSTEP_SIMD_VECTORS) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_SIMD_VECTORS
#undef LOCKSTEP_SIMD_VECTORS
#else
#define LOCKSTEP_SIMD_VECTORS
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "kernels/storage.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;

inline constexpr std::size_t kWidth = hn::MaxLanes(Floats());

HWY_INLINE Vector load(const float* source) { return hn::LoadU(Floats(), source); }
HWY_INLINE Vector load(const hwy::bfloat16_t* source) {
  return hn::PromoteTo(Floats(), hn::LoadU(hn::Rebind<hwy::bfloat16_t, Floats>(), source));
}
HWY_INLINE Vector load(const hwy::float16_t* source) {
  return hn::PromoteTo(Floats(), hn::LoadU(hn::Rebind<hwy::float16_t, Floats>(), source));
}
HWY_INLINE void store(Vector values, float* target) { hn::StoreU(values, Floats(), target); }

/// The other lanes are zero.
template <class T>
HWY_INLINE Vector load_first(const T* source, std::size_t count) {
  if (count >= kWidth) return load(source);
#if !HWY_MEM_OPS_MIGHT_FAULT
  if constexpr (std::is_same_v<T, float>) return hn::MaskedLoad(hn::FirstN(Floats(), count), Floats(), source);
#endif
  T padded[kWidth] = {};
  std::copy_n(source, count, padded);
  return load(padded);
}

HWY_INLINE void store_first(Vector values, float* target, std::size_t count) {
  if (count >= kWidth) return store(values, target);
#if HWY_MEM_OPS_MIGHT_FAULT
  float all[kWidth];
  store(values, all);
  std::copy_n(all, count, target);
#else
  hn::BlendedStore(values, hn::FirstN(Floats(), count), Floats(), target);
#endif
}

/// Calls `body` with `data` as a pointer to its stored type.
template <class Body>
HWY_INLINE void with_stored_type(const void* data, Storage storage, const Body& body) {
  if (storage == Storage::bf16) return body(static_cast<const hwy::bfloat16_t*>(data));
  if (storage == Storage::f16) return body(static_cast<const hwy::float16_t*>(data));
  body(static_cast<const float*>(data));
}

}  // namespace lockstep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
