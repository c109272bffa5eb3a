#include "engine/resident_samples.hpp"

#include <algorithm>
#include <numeric>
#include <vector>

#include "engine/samples.hpp"

namespace lockstep {
namespace {

using Gather = void (*)(const Samples&, std::span<const RowId>, std::span<std::byte>);

void gather_all_inputs(const Samples& samples, std::span<const RowId> rows, std::span<std::byte> bytes) {
  samples.gather_inputs(rows, {reinterpret_cast<float*>(bytes.data()), bytes.size() / sizeof(float)});
}

void gather_all_targets(const Samples& samples, std::span<const RowId> rows, std::span<std::byte> bytes) {
  samples.gather_targets(rows, bytes);
}

// In pieces, so that little host memory is pinned and the watchdog sees progress.
Buffer upload_table(const Samples& samples, Gather gather, std::size_t columns, Backend& backend) {
  constexpr std::size_t kPieceBytes = std::size_t{4} << 20;
  const std::size_t row_bytes = columns * sizeof(float);
  const std::size_t piece_rows = std::max<std::size_t>(kPieceBytes / row_bytes, 1);
  const std::size_t all_rows = samples.data().rows();
  Buffer table = backend.allocate(all_rows * row_bytes);
  std::vector<RowId> rows;
  for (std::size_t first = 0; first < all_rows; first += rows.size()) {
    rows.resize(std::min(piece_rows, all_rows - first));
    std::iota(rows.begin(), rows.end(), first);
    backend.upload(table.as<std::byte>().subspan(first * row_bytes, rows.size() * row_bytes),
                   [&](std::span<std::byte> bytes) { gather(samples, rows, bytes); });
  }
  return table;
}

}  // namespace

std::unique_ptr<ResidentSamples> ResidentSamples::make(const Samples& samples, Backend& backend,
                                                       std::size_t most_rows) {
  auto* const gatherer = dynamic_cast<RowGatherer*>(&backend);
  if (gatherer == nullptr) return nullptr;
  const std::size_t row_bytes = (samples.data().schema().features + samples.target_columns()) * sizeof(float);
  if (samples.data().rows() > gatherer->spare_bytes() / row_bytes) return nullptr;
  return std::make_unique<ResidentSamples>(samples, backend, *gatherer, most_rows);
}

ResidentSamples::ResidentSamples(const Samples& samples, Backend& backend, RowGatherer& gatherer, std::size_t most_rows)
    : backend_(backend),
      gatherer_(gatherer),
      inputs_(upload_table(samples, gather_all_inputs, samples.data().schema().features, backend)),
      targets_(upload_table(samples, gather_all_targets, samples.target_columns(), backend)),
      rows_(backend.allocate(most_rows * sizeof(RowId))) {}

void ResidentSamples::gather(std::span<const RowId> rows, Matrix inputs, Matrix targets) {
  backend_.upload(rows_.as<std::byte>().first(rows.size_bytes()),
                  [&](std::span<std::byte> bytes) { std::ranges::copy(std::as_bytes(rows), bytes.begin()); });
  gatherer_.gather(inputs_.floats().data(), rows_.as<RowId>().data(), inputs);
  gatherer_.gather(targets_.floats().data(), rows_.as<RowId>().data(), targets);
}

}  // namespace lockstep
