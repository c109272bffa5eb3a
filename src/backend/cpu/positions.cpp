// What tells tokens and their places apart: embeddings, and rotary positions.

#include <algorithm>
#include <cmath>

#include "backend/cpu/cpu_backend_class.hpp"
#include "core/conversion.hpp"

namespace lockstep {

void CpuBackend::compute(const op::Embed& call) {
  team_.run({call.output.rows, call.output.columns}, [&](Range rows) {
    for (std::size_t row = rows.begin; row < rows.end; ++row) {
      const std::size_t entry = call.lookup.entry(row);
      if (entry == op::Lookup::kNoEntry) continue;
      widen(call.table.storage, call.table.part({entry, entry + 1}).data, {call.output.row(row), call.table.columns});
    }
  });
}

// Threads share out the columns, since two tokens may have one entry.
void CpuBackend::compute(const op::EmbeddingGradient& call) {
  const Matrix table = call.table_gradient;
  if (call.write == Write::replace)
    team_.run({table.size()}, [&](Range part) { std::ranges::fill(slice(table.values(), part), 0.0F); });
  team_.run({table.columns, call.output_gradient.rows, kCacheLineFloats}, [&](Range columns) {
    for (std::size_t row = 0; row < call.output_gradient.rows; ++row) {
      const std::size_t entry = call.lookup.entry(row);
      if (entry == op::Lookup::kNoEntry) continue;
      float* const sums = table.row(entry);
      const float* const gradient = call.output_gradient.row(row);
#pragma omp simd
      for (std::size_t column = columns.begin; column < columns.end; ++column) sums[column] += gradient[column];
    }
  });
}

void CpuBackend::compute(const op::SwapColumns& call) {
  for (std::size_t row = 0; row < call.matrix.rows; ++row) {
    for (float* other = call.other.row(row); const std::int32_t column : call.chosen)
      std::swap(call.matrix.row(row)[column], *other++);
  }
}

void CpuBackend::compute(const op::Rotate& call) {
  const std::size_t half = call.frequencies.size();
  const std::size_t length = call.sequences.length;
  team_.run_members({length, call.input.size() / length}, [&](Range places, std::size_t member) {
    grow(scratch_[member], 2 * half * sizeof(float));
    float* const cosines = scratch_[member].floats().data();
    float* const sines = cosines + half;
    for (std::size_t place = places.begin; place < places.end; ++place) {
      for (std::size_t i = 0; i < half; ++i) {
        const float angle = static_cast<float>(call.sequences.position(place)) * call.frequencies[i];
        cosines[i] = std::cos(angle);
        sines[i] = std::sin(angle);
      }
      for (std::size_t row = place; row < call.input.rows; row += length) {
        for (std::size_t head = 0; head < call.input.columns; head += 2 * half) {
          const float* const in = call.input.row(row) + head;
          float* const out = call.output.row(row) + head;
#pragma omp simd
          for (std::size_t i = 0; i < half; ++i) {
            out[i] = in[i] * cosines[i] - in[half + i] * sines[i];
            out[half + i] = in[half + i] * cosines[i] + in[i] * sines[i];
          }
        }
      }
    }
  });
}

}  // namespace lockstep
