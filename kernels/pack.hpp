#pragma once

// A GPU's thread moves eight values at a time: 128 bits of bf16, or twice that of fp32.

#include <initializer_list>

#include "kernels/storage.hpp"

namespace lockstep {

inline constexpr unsigned kPack = 8;

struct Pack {
  float values[kPack];

  LOCKSTEP_HOST_DEVICE float operator[](unsigned i) const { return values[i]; }
};

template <class Value>
LOCKSTEP_HOST_DEVICE Pack make_pack(const Value& value) {
  Pack pack{};
  for (unsigned i = 0; i < kPack; ++i) pack.values[i] = value(i);
  return pack;
}

LOCKSTEP_HOST_DEVICE Pack operator+(const Pack& left, const Pack& right) {
  return make_pack([&](unsigned i) { return left[i] + right[i]; });
}

LOCKSTEP_HOST_DEVICE Pack operator-(const Pack& left, const Pack& right) {
  return make_pack([&](unsigned i) { return left[i] - right[i]; });
}

LOCKSTEP_HOST_DEVICE Pack operator*(const Pack& left, const Pack& right) {
  return make_pack([&](unsigned i) { return left[i] * right[i]; });
}

LOCKSTEP_HOST_DEVICE Pack operator*(const Pack& pack, float factor) {
  return make_pack([&](unsigned i) { return pack[i] * factor; });
}

/// Where a pack lies.
struct PackPlace {
  std::size_t first;
  unsigned count;  ///< Up to `kPack`.

  LOCKSTEP_HOST_DEVICE PackPlace operator+(std::size_t offset) const { return {first + offset, count}; }

  /// The part that lies before `end`.
  LOCKSTEP_HOST_DEVICE PackPlace before(std::size_t end) const {
    return {first, first >= end ? 0 : end - first < count ? static_cast<unsigned>(end - first) : count};
  }

  template <class Term>
  LOCKSTEP_HOST_DEVICE float sum(const Term& term) const {
    float total = 0;
    for (unsigned i = 0; i < kPack; ++i) total += i < count ? term(i) : 0.0F;
    return total;
  }
};

LOCKSTEP_HOST_DEVICE std::size_t pack_count(std::size_t values) { return (values + kPack - 1) / kPack; }

/// Pack `index` of a run of values.
LOCKSTEP_HOST_DEVICE PackPlace pack_place(std::size_t index, std::size_t values) {
  return PackPlace{index * kPack, kPack}.before(values);
}

/// An item of a kernel that has `pack_count(columns)` items in each row.
struct RowPack {
  LOCKSTEP_HOST_DEVICE RowPack(std::size_t item, std::size_t columns)
      : row(item / pack_count(columns)),
        in_row(pack_place(item - row * pack_count(columns), columns)),
        in_matrix(in_row + row * columns) {}

  std::size_t row;
  PackPlace in_row;
  PackPlace in_matrix;
};

struct alignas(16) Bits128 {
  std::uint32_t words[4];
};

// nvcc makes one instruction of the cast, and sixteen of the copy that the host's aliasing rules ask for.
LOCKSTEP_HOST_DEVICE Bits128 load_128(const void* address) {
#ifdef __CUDA_ARCH__
  const uint4 bits = *static_cast<const uint4*>(address);
  return {{bits.x, bits.y, bits.z, bits.w}};
#else
  Bits128 bits{};
  memcpy(&bits, address, sizeof bits);
  return bits;
#endif
}

LOCKSTEP_HOST_DEVICE void store_128(void* address, const Bits128& bits) {
#ifdef __CUDA_ARCH__
  *static_cast<uint4*>(address) = uint4{bits.words[0], bits.words[1], bits.words[2], bits.words[3]};
#else
  memcpy(address, &bits, sizeof bits);
#endif
}

template <Storage Stored>
LOCKSTEP_HOST_DEVICE Pack load_whole(const void* data, std::size_t first) {
  const char* const address = static_cast<const char*>(data) + bytes_of(Stored, first);
  const Bits128 low = load_128(address);
  if constexpr (Stored == Storage::bf16) {
    return make_pack([&](unsigned i) {
      return i % 2 == 0 ? widen_bf16(low.words[i / 2]) : float_of_bits(low.words[i / 2] & 0xffff0000U);
    });
  } else {
    const Bits128 high = load_128(address + sizeof(Bits128));
    return make_pack([&](unsigned i) { return float_of_bits(i < 4 ? low.words[i % 4] : high.words[i % 4]); });
  }
}

template <Storage Stored>
LOCKSTEP_HOST_DEVICE void store_whole(void* data, std::size_t first, const Pack& pack) {
  char* const address = static_cast<char*>(data) + bytes_of(Stored, first);
  if constexpr (Stored == Storage::bf16) {
    const auto pair = [&](unsigned i) { return round_pair_to_bf16(pack[i], pack[i + 1]); };
    store_128(address, {{pair(0), pair(2), pair(4), pair(6)}});
  } else {
    const auto word = [&](unsigned i) { return bits_of_float(pack[i]); };
    store_128(address, {{word(0), word(1), word(2), word(3)}});
    store_128(address + sizeof(Bits128), {{word(4), word(5), word(6), word(7)}});
  }
}

/// A tensor that a kernel reads. A pack that is short or not aligned is moved value by value.
struct In {
  const void* data = nullptr;
  Storage storage = Storage::fp32;

  LOCKSTEP_HOST_DEVICE float operator[](std::size_t at) const {
    return storage == Storage::bf16 ? widen_bf16(static_cast<const std::uint16_t*>(data)[at])
                                    : static_cast<const float*>(data)[at];
  }

  LOCKSTEP_HOST_DEVICE bool moves_whole(PackPlace place) const {
    return place.count == kPack &&
           (reinterpret_cast<std::uintptr_t>(data) + bytes_of(storage, place.first)) % sizeof(Bits128) == 0;
  }

  /// Zeros fill a short pack.
  LOCKSTEP_HOST_DEVICE Pack load(PackPlace place) const {
    if (!moves_whole(place))
      return make_pack([&](unsigned i) { return i < place.count ? (*this)[place.first + i] : 0.0F; });
    return storage == Storage::bf16 ? load_whole<Storage::bf16>(data, place.first)
                                    : load_whole<Storage::fp32>(data, place.first);
  }
};

/// A tensor that a kernel writes.
struct Out {
  void* data = nullptr;
  Storage storage = Storage::fp32;

  // NOLINTNEXTLINE(google-explicit-constructor): what can be written can be read.
  LOCKSTEP_HOST_DEVICE operator In() const { return {data, storage}; }

  LOCKSTEP_HOST_DEVICE Pack load(PackPlace place) const { return In(*this).load(place); }

  LOCKSTEP_HOST_DEVICE void set(std::size_t at, float value) const {
    if (storage == Storage::bf16) {
      static_cast<std::uint16_t*>(data)[at] = static_cast<std::uint16_t>(round_pair_to_bf16(value, 0));
    } else {
      static_cast<float*>(data)[at] = value;
    }
  }

  LOCKSTEP_HOST_DEVICE void store(PackPlace place, const Pack& pack) const {
    if (In(*this).moves_whole(place))
      return storage == Storage::bf16 ? store_whole<Storage::bf16>(data, place.first, pack)
                                      : store_whole<Storage::fp32>(data, place.first, pack);
    for (unsigned i = 0; i < kPack; ++i) {
      if (i < place.count) set(place.first + i, pack[i]);
    }
  }
};

// Those checks make each load a branch of its own, so a thread has only one in flight. A kernel that is bound by memory
// therefore has an `access()`, by which the host picks one of the two below, and moves its packs through that.

struct CheckedPacks {
  LOCKSTEP_HOST_DEVICE static PackPlace place(std::size_t index, std::size_t values) {
    return pack_place(index, values);
  }
  LOCKSTEP_HOST_DEVICE static Pack load(In tensor, PackPlace at) { return tensor.load(at); }
  LOCKSTEP_HOST_DEVICE static Pack load(const float* values, PackPlace at) { return In{values}.load(at); }
  LOCKSTEP_HOST_DEVICE static void store(Out tensor, PackPlace at, const Pack& pack) { tensor.store(at, pack); }
  LOCKSTEP_HOST_DEVICE static void store(float* values, PackPlace at, const Pack& pack) { Out{values}.store(at, pack); }
};

template <Storage Stored>
struct WholePacks {
  LOCKSTEP_HOST_DEVICE static PackPlace place(std::size_t index, std::size_t /*values*/) {
    return {index * kPack, kPack};
  }
  LOCKSTEP_HOST_DEVICE static Pack load(In tensor, PackPlace at) { return load_whole<Stored>(tensor.data, at.first); }
  LOCKSTEP_HOST_DEVICE static Pack load(const float* values, PackPlace at) {
    return load_whole<Storage::fp32>(values, at.first);
  }
  LOCKSTEP_HOST_DEVICE static void store(Out tensor, PackPlace at, const Pack& pack) {
    store_whole<Stored>(tensor.data, at.first, pack);
  }
  LOCKSTEP_HOST_DEVICE static void store(float* values, PackPlace at, const Pack& pack) {
    store_whole<Storage::fp32>(values, at.first, pack);
  }
};

enum class PackAccess { checked, whole_fp32, whole_bf16 };

/// For runs of `length` values of these tensors, and of these arrays of floats. Any of them may be null.
inline PackAccess access_for(std::size_t length, std::initializer_list<In> tensors,
                             std::initializer_list<const float*> floats = {}) {
  std::uintptr_t addresses = 0;
  bool has_fp32 = false;
  bool has_bf16 = false;
  for (const float* const values : floats) addresses |= reinterpret_cast<std::uintptr_t>(values);
  for (const In& tensor : tensors) {
    addresses |= reinterpret_cast<std::uintptr_t>(tensor.data);
    if (tensor.data != nullptr) (tensor.storage == Storage::bf16 ? has_bf16 : has_fp32) = true;
  }
  if (length % kPack != 0 || addresses % sizeof(Bits128) != 0 || (has_fp32 && has_bf16)) return PackAccess::checked;
  return has_bf16 ? PackAccess::whole_bf16 : PackAccess::whole_fp32;
}

}  // namespace lockstep
