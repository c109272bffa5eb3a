#include "engine/resident_samples.hpp"

#include <algorithm>
#include <numeric>
#include <vector>

#include "engine/samples.hpp"

namespace lockstep {
namespace {

using Gather = void (*)(const Samples&, std::span<const RowId>, std::span<std::byte>);

void gather_all_inputs(const Samples& samples, std::span<const RowId> rows, std::span<std::byte> bytes) {
  samples.gather_inputs(rows, as_floats(bytes));
}

void gather_all_targets(const Samples& samples, std::span<const RowId> rows, std::span<std::byte> bytes) {
  samples.gather_targets(rows, bytes);
}

// In pieces, so that little host memory is pinned and the watchdog sees progress.
Buffer upload_table(const Samples& samples, Range kept, Gather gather, std::size_t columns, Backend& backend) {
  constexpr std::size_t kPieceBytes = std::size_t{4} << 20;
  const std::size_t row_bytes = columns * sizeof(float);
  const std::size_t piece_rows = std::max<std::size_t>(kPieceBytes / row_bytes, 1);
  const std::size_t all_rows = kept.size();
  Buffer table = backend.allocate(all_rows * row_bytes);
  std::vector<RowId> rows;
  for (std::size_t first = 0; first < all_rows; first += rows.size()) {
    rows.resize(std::min(piece_rows, all_rows - first));
    std::iota(rows.begin(), rows.end(), kept.begin + first);
    backend.upload(table.as<std::byte>().subspan(first * row_bytes, rows.size() * row_bytes),
                   [&](std::span<std::byte> bytes) { gather(samples, rows, bytes); });
  }
  return table;
}

}  // namespace

std::unique_ptr<ResidentSamples> ResidentSamples::make(const Samples& samples, Range kept, Backend& backend,
                                                       std::size_t max_rows) {
  auto* const assembler = dynamic_cast<BatchAssembler*>(&backend);
  if (assembler == nullptr || kept.empty()) return nullptr;
  const std::size_t row_bytes = (samples.data().schema().features + samples.target_columns()) * sizeof(float);
  // Half is left for scratch memory and for the libraries, which allocate as they meet new shapes.
  const double spare_bytes = backend.device_share().value_or(DeviceShare()).free / 2;
  if (kept.size() > static_cast<std::size_t>(spare_bytes) / row_bytes) return nullptr;
  return std::make_unique<ResidentSamples>(samples, kept, backend, *assembler, max_rows);
}

ResidentSamples::ResidentSamples(const Samples& samples, Range kept, Backend& backend, BatchAssembler& assembler,
                                 std::size_t max_rows)
    : backend_(backend),
      assembler_(assembler),
      first_(kept.begin),
      inputs_(upload_table(samples, kept, gather_all_inputs, samples.data().schema().features, backend)),
      targets_(upload_table(samples, kept, gather_all_targets, samples.target_columns(), backend)),
      rows_(backend.allocate(max_rows * sizeof(RowId))) {}

void ResidentSamples::gather(std::span<const RowId> rows, Matrix inputs, Matrix targets) {
  backend_.upload(rows_.as<std::byte>().first(rows.size_bytes()), [&](std::span<std::byte> bytes) {
    std::ranges::transform(rows, reinterpret_cast<RowId*>(bytes.data()), [&](RowId row) { return row - first_; });
  });
  assembler_.gather(inputs_.floats().data(), rows_.as<RowId>().data(), inputs);
  assembler_.gather(targets_.floats().data(), rows_.as<RowId>().data(), targets);
}

}  // namespace lockstep
