#pragma once

// The GPU's kernels in which a value depends on few others. An item is a pack of the result, unless one says otherwise.

#include "kernels/activation.hpp"
#include "kernels/dropout.hpp"
#include "kernels/grid.hpp"
#include "kernels/pack.hpp"
#include "kernels/random.hpp"

namespace lockstep {

LOCKSTEP_HOST_DEVICE Pack relu_if(bool applies, const Pack& pack) {
  return make_pack([&](unsigned i) { return applies ? relu(pack[i]) : pack[i]; });
}

/// An item is 16 bytes. With no source it clears.
struct CopyKernel : ThreadPerItem {
  const char* source;
  std::size_t bytes;
  char* target;

  LOCKSTEP_HOST_DEVICE void operator()(std::size_t item) const {
    const std::size_t first = item * sizeof(Bits128);
    const std::uintptr_t addresses =
        reinterpret_cast<std::uintptr_t>(source) | reinterpret_cast<std::uintptr_t>(target);
    if (addresses % sizeof(Bits128) == 0 && first + sizeof(Bits128) <= bytes) {
      return store_128(target + first, source == nullptr ? Bits128{} : load_128(source + first));
    }
    for (std::size_t at = first; at < first + sizeof(Bits128) && at < bytes; ++at) {
      target[at] = source == nullptr ? '\0' : source[at];
    }
  }
};

/// Of floats or classes: a pack keeps its bits.
struct GatherKernel : ThreadPerItem {
  In table;
  const std::uint64_t* rows;
  std::size_t columns;
  Out output;

  LOCKSTEP_HOST_DEVICE void operator()(std::size_t item) const {
    const RowPack at(item, columns);
    output.store(at.in_matrix, table.load(at.in_row + rows[at.row] * columns));
  }
};

/// Copies a matrix to one of another size or storage, cutting it or padding it with zeros. It is also the plain twin of
/// a matmul's epilogue, and then works in place.
struct ResizeKernel : ThreadPerItem {
  In input;
  std::size_t input_rows;
  std::size_t input_columns;
  Out output;
  std::size_t columns;
  In bias = {};
  bool applies_relu = false;
  bool adds = false;

  LOCKSTEP_HOST_DEVICE void operator()(std::size_t item) const {
    const RowPack at(item, columns);
    Pack values = input.load(at.in_row.before(at.row < input_rows ? input_columns : 0) + at.row * input_columns);
    if (bias.data != nullptr) values = values + bias.load(at.in_row);
    if (adds) values = values + output.load(at.in_matrix);
    output.store(at.in_matrix, relu_if(applies_relu, values));
  }
};

/// It may work in place, as may all down to `AddKernel`.
template <Activation Kind>
struct ActivationKernel : ThreadPerItem {
  In input;
  std::size_t size;
  Out output;

  LOCKSTEP_HOST_DEVICE void operator()(std::size_t item) const {
    const PackPlace at = pack_place(item, size);
    const Pack values = input.load(at);
    output.store(at, make_pack([&](unsigned i) { return activation_output<Kind>(values[i]); }));
  }
};

template <Activation Kind>
struct ActivationGradientKernel : ThreadPerItem {
  In input;
  In output;
  In output_gradient;
  std::size_t size;
  Out input_gradient;

  LOCKSTEP_HOST_DEVICE void operator()(std::size_t item) const {
    constexpr bool kIsGelu = Kind == Activation::gelu || Kind == Activation::gelu_tanh;
    const PackPlace at = pack_place(item, size);
    const Pack in = kIsGelu || Kind == Activation::silu ? input.load(at) : Pack{};
    const Pack out = kIsGelu ? Pack{} : output.load(at);
    const Pack gradient = output_gradient.load(at);
    input_gradient.store(
        at, make_pack([&](unsigned i) { return activation_input_gradient<Kind>(in[i], out[i], gradient[i]); }));
  }
};

struct DropoutKernel : ThreadPerItem {
  const DropoutMask* mask;
  In input;
  std::size_t size;
  std::size_t columns;
  Out output;

  LOCKSTEP_HOST_DEVICE void operator()(std::size_t item) const {
    const PackPlace at = pack_place(item, size);
    const DropoutMask own = *mask;
    output.store(at, input.load(at) * make_pack([&](unsigned i) { return own.factor(at.first + i, columns); }));
  }
};

struct ScaleRowsKernel : ThreadPerItem {
  const float* factors;
  std::size_t columns;
  Out values;

  LOCKSTEP_HOST_DEVICE void operator()(std::size_t item) const {
    const RowPack at(item, columns);
    values.store(at.in_matrix, values.load(at.in_matrix) * factors[at.row]);
  }
};

struct MultiplyKernel : ThreadPerItem {
  In left;
  In right;
  std::size_t size;
  Out output;

  LOCKSTEP_HOST_DEVICE void operator()(std::size_t item) const {
    const PackPlace at = pack_place(item, size);
    output.store(at, left.load(at) * right.load(at));
  }
};

struct SwiGluKernel : ThreadPerItem {
  In gate;
  In values;
  std::size_t size;
  Out output;

  LOCKSTEP_HOST_DEVICE void operator()(std::size_t item) const {
    const PackPlace at = pack_place(item, size);
    const Pack x = gate.load(at);
    output.store(at, values.load(at) * make_pack([&](unsigned i) { return x[i] * sigmoid(x[i]); }));
  }
};

struct SwiGluGradientKernel : ThreadPerItem {
  In gate;
  In values;
  In output_gradient;
  std::size_t size;
  Out gate_gradient;  ///< May be null, like the next.
  Out values_gradient;

  LOCKSTEP_HOST_DEVICE void operator()(std::size_t item) const {
    const PackPlace at = pack_place(item, size);
    const Pack x = gate.load(at);
    const Pack gradient = output_gradient.load(at);
    const Pack of_silu = gradient * values.load(at);
    const Pack silu = make_pack([&](unsigned i) { return x[i] * sigmoid(x[i]); });
    if (values_gradient.data != nullptr) values_gradient.store(at, gradient * silu);
    if (gate_gradient.data == nullptr) return;
    gate_gradient.store(at, make_pack([&](unsigned i) {
                          return activation_input_gradient<Activation::silu>(x[i], silu[i], of_silu[i]);
                        }));
  }
};

struct AddKernel : ThreadPerItem {
  In left;
  In right;  ///< May be null.
  std::size_t size;
  Out output;
  bool applies_relu = false;

  LOCKSTEP_HOST_DEVICE void operator()(std::size_t item) const {
    const PackPlace at = pack_place(item, size);
    output.store(at, relu_if(applies_relu, right.data == nullptr ? left.load(at) : left.load(at) + right.load(at)));
  }
};

/// Of matrices that follow each other, each `rows` by `columns`. An item is one value.
struct TransposeKernel : ThreadPerItem {
  In input;
  std::size_t rows;
  std::size_t columns;
  Out output;

  LOCKSTEP_HOST_DEVICE void operator()(std::size_t at) const {
    const std::size_t within = at % (rows * columns);
    output.set(at, input[at - within + within % rows * columns + within / rows]);
  }
};

/// Uniform between -1 and 1, for trials.
struct RandomKernel : ThreadPerItem {
  RandomKey key;
  std::size_t size;
  Out output;

  LOCKSTEP_HOST_DEVICE void operator()(std::size_t item) const {
    const PackPlace at = pack_place(item, size);
    output.store(at, make_pack([&](unsigned i) { return 2 * key.uniform(at.first + i) - 1; }));
  }
};

}  // namespace lockstep
