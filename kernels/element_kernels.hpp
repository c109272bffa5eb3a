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

/// The activation, dropout, scale, multiply, SwiGLU and add kernels may work in place.
template <Activation Kind>
struct ActivationKernel : ThreadPerItem {
  In input;
  std::size_t size;
  Out output;

  PackAccess access() const { return access_for(size, {input, output}); }

  template <class Packs>
  LOCKSTEP_HOST_DEVICE void operator()(const Packs& packs, std::size_t item) const {
    const PackPlace at = packs.place(item, size);
    const Pack values = packs.load(input, at);
    packs.store(output, at, make_pack([&](unsigned i) { return activation_output<Kind>(values[i]); }));
  }
};

template <Activation Kind>
struct ActivationGradientKernel : ThreadPerItem {
  In input;
  In output;
  In output_gradient;
  std::size_t size;
  Out input_gradient;

  PackAccess access() const { return access_for(size, {input, output, output_gradient, input_gradient}); }

  template <class Packs>
  LOCKSTEP_HOST_DEVICE void operator()(const Packs& packs, std::size_t item) const {
    constexpr bool kIsGelu = Kind == Activation::gelu || Kind == Activation::gelu_tanh;
    const PackPlace at = packs.place(item, size);
    const Pack in = kIsGelu || Kind == Activation::silu ? packs.load(input, at) : Pack{};
    const Pack out = kIsGelu ? Pack{} : packs.load(output, at);
    const Pack gradient = packs.load(output_gradient, at);
    packs.store(input_gradient, at,
                make_pack([&](unsigned i) { return activation_input_gradient<Kind>(in[i], out[i], gradient[i]); }));
  }
};

struct DropoutKernel : ThreadPerItem {
  const DropoutMask* mask;
  In input;
  std::size_t size;
  std::size_t columns;
  Out output;

  PackAccess access() const { return access_for(size, {input, output}); }

  template <class Packs>
  LOCKSTEP_HOST_DEVICE void operator()(const Packs& packs, std::size_t item) const {
    const PackPlace at = packs.place(item, size);
    const DropoutMask own = *mask;
    packs.store(output, at,
                packs.load(input, at) * make_pack([&](unsigned i) { return own.factor(at.first + i, columns); }));
  }
};

struct ScaleRowsKernel : ThreadPerItem {
  const float* factors;
  std::size_t columns;
  Out values;

  PackAccess access() const { return access_for(columns, {values}); }

  template <class Packs>
  LOCKSTEP_HOST_DEVICE void operator()(const Packs& packs, std::size_t item) const {
    const RowPack at(item, columns);
    packs.store(values, at.in_matrix, packs.load(values, at.in_matrix) * factors[at.row]);
  }
};

struct MultiplyKernel : ThreadPerItem {
  In left;
  In right;
  std::size_t size;
  Out output;

  PackAccess access() const { return access_for(size, {left, right, output}); }

  template <class Packs>
  LOCKSTEP_HOST_DEVICE void operator()(const Packs& packs, std::size_t item) const {
    const PackPlace at = packs.place(item, size);
    packs.store(output, at, packs.load(left, at) * packs.load(right, at));
  }
};

struct SwiGluKernel : ThreadPerItem {
  In gate;
  In values;
  std::size_t size;
  Out output;

  PackAccess access() const { return access_for(size, {gate, values, output}); }

  template <class Packs>
  LOCKSTEP_HOST_DEVICE void operator()(const Packs& packs, std::size_t item) const {
    const PackPlace at = packs.place(item, size);
    const Pack x = packs.load(gate, at);
    packs.store(output, at, packs.load(values, at) * make_pack([&](unsigned i) { return x[i] * sigmoid(x[i]); }));
  }
};

struct SwiGluGradientKernel : ThreadPerItem {
  In gate;
  In values;
  In output_gradient;
  std::size_t size;
  Out gate_gradient;  ///< May be null, like the next.
  Out values_gradient;

  PackAccess access() const {
    return access_for(size, {gate, values, output_gradient, gate_gradient, values_gradient});
  }

  template <class Packs>
  LOCKSTEP_HOST_DEVICE void operator()(const Packs& packs, std::size_t item) const {
    const PackPlace at = packs.place(item, size);
    const Pack x = packs.load(gate, at);
    const Pack gradient = packs.load(output_gradient, at);
    const Pack of_silu = gradient * packs.load(values, at);
    const Pack silu = make_pack([&](unsigned i) { return x[i] * sigmoid(x[i]); });
    if (values_gradient.data != nullptr) packs.store(values_gradient, at, gradient * silu);
    if (gate_gradient.data == nullptr) return;
    packs.store(gate_gradient, at, make_pack([&](unsigned i) {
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

  PackAccess access() const { return access_for(size, {left, right, output}); }

  template <class Packs>
  LOCKSTEP_HOST_DEVICE void operator()(const Packs& packs, std::size_t item) const {
    const PackPlace at = packs.place(item, size);
    const bool adds = right.data != nullptr;
    const Pack first = packs.load(left, at);
    const Pack second = packs.load(adds ? right : left, at);  // A branch would keep the two loads apart.
    packs.store(output, at,
                relu_if(applies_relu, make_pack([&](unsigned i) { return adds ? first[i] + second[i] : first[i]; })));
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

/// Where a matrix of a batch has its values.
struct MatrixStrides {
  std::size_t row, column, batch;

  LOCKSTEP_HOST_DEVICE std::size_t at(std::size_t index, std::size_t down, std::size_t across) const {
    return index * batch + down * row + across * column;
  }
};

/// For a matmul that cuBLASLt refuses. It is slow. An item is one value of the results.
struct MatmulKernel : ThreadPerItem {
  std::size_t rows, columns, depth;
  In left;
  MatrixStrides left_strides;
  In right;
  MatrixStrides right_strides;
  Out result;
  MatrixStrides result_strides;
  bool adds;

  LOCKSTEP_HOST_DEVICE void operator()(std::size_t item) const {
    const std::size_t batch = item / columns / rows;
    const std::size_t row = item / columns % rows;
    const std::size_t column = item % columns;
    const std::size_t at = result_strides.at(batch, row, column);
    float sum = adds ? In(result)[at] : 0;
    for (std::size_t k = 0; k < depth; ++k)
      sum += left[left_strides.at(batch, row, k)] * right[right_strides.at(batch, k, column)];
    result.set(at, sum);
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
