#include "engine/resident_samples.hpp"

#include <algorithm>
#include <numeric>
#include <vector>

#include "engine/samples.hpp"

namespace lockstep {
namespace {

// In pieces, so that little host memory is pinned and the watchdog sees progress.
Buffer upload_table(const Input& input, const Samples& samples, Range kept, Backend& backend) {
  constexpr std::size_t kPieceBytes = std::size_t{4} << 20;
  const std::size_t row_bytes = input.shape.size() * sizeof(float);
  const std::size_t piece_rows = std::max<std::size_t>(kPieceBytes / row_bytes, 1);
  const std::size_t all_rows = kept.size();
  Buffer table = backend.allocate(all_rows * row_bytes);
  std::vector<RowId> rows;
  for (std::size_t first = 0; first < all_rows; first += rows.size()) {
    rows.resize(std::min(piece_rows, all_rows - first));
    std::iota(rows.begin(), rows.end(), kept.begin + first);
    backend.upload(table.as<std::byte>().subspan(first * row_bytes, rows.size() * row_bytes),
                   [&](std::span<std::byte> bytes) { samples.fill(input, rows, bytes); });
  }
  return table;
}

}  // namespace

std::unique_ptr<ResidentSamples> ResidentSamples::make(std::span<const Input> inputs, const Samples& samples,
                                                       Range kept, Backend& backend, std::size_t max_rows) {
  auto* const assembler = dynamic_cast<BatchAssembler*>(&backend);
  if (assembler == nullptr || kept.empty()) return nullptr;
  return std::make_unique<ResidentSamples>(inputs, samples, kept, backend, *assembler, max_rows);
}

ResidentSamples::ResidentSamples(std::span<const Input> inputs, const Samples& samples, Range kept, Backend& backend,
                                 BatchAssembler& assembler, std::size_t max_rows)
    : backend_(backend), assembler_(assembler), first_(kept.begin), rows_(backend.allocate(max_rows * sizeof(RowId))) {
  for (const Input& input : inputs) tables_.push_back(upload_table(input, samples, kept, backend));
}

void ResidentSamples::choose(std::span<const RowId> rows) {
  backend_.upload(rows_.as<std::byte>().first(rows.size_bytes()), [&](std::span<std::byte> bytes) {
    std::ranges::transform(rows, reinterpret_cast<RowId*>(bytes.data()), [&](RowId row) { return row - first_; });
  });
}

void ResidentSamples::gather(std::size_t input, Matrix values) {
  assembler_.gather(tables_[input].floats().data(), rows_.as<RowId>().data(), values);
}

}  // namespace lockstep
