#pragma once

// The output of nccl-tests' all_reduce_perf, which users' scripts already parse.

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "comm/reduction.hpp"

namespace lockstep {

struct Measurement {
  double microseconds = 0;
  double algorithm_gb_per_second = 0;
  double bus_gb_per_second = 0;
  std::optional<std::uint64_t> wrong;  ///< Elements, over all ranks; nothing if unchecked.
};

Measurement measurement_of(std::uint64_t bytes, double seconds, int ranks);

struct BenchRow {
  DataType type = DataType::float32;
  ReduceOp op = ReduceOp::sum;
  std::uint64_t count = 0;
  Measurement out_of_place;
  Measurement in_place;
};

std::uint64_t total_wrong(std::span<const BenchRow> rows);
double average_bus_bandwidth(std::span<const BenchRow> rows);

std::string table_header();
std::string table_row(const BenchRow& row);
std::string table_footer(std::span<const BenchRow> rows);

/// The table's figures, as a JSON array.
std::string rows_as_json(std::span<const BenchRow> rows);

}  // namespace lockstep
