#include "doctor/bench_table.hpp"

#include <fmt/format.h>

#include "core/json.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

std::string columns_of(const Measurement& measurement) {
  const double time = measurement.microseconds;
  return fmt::format("{:>7.{}f}  {:>6.2f}  {:>6.2f}  {:>6}", time, time < 100 ? 2 : (time < 10'000 ? 1 : 0),
                     measurement.algorithm_gb_per_second, measurement.bus_gb_per_second,
                     measurement.wrong ? std::to_string(*measurement.wrong) : "N/A");
}

Json describe(const Measurement& measurement) {
  return {{"time_us", measurement.microseconds},
          {"algbw", measurement.algorithm_gb_per_second},
          {"busbw", measurement.bus_gb_per_second},
          {"wrong", or_null(measurement.wrong)}};
}

}  // namespace

Measurement measurement_of(std::uint64_t bytes, double seconds, int ranks) {
  const double bandwidth = static_cast<double>(bytes) / seconds / 1e9;
  return {seconds * 1e6, bandwidth, bandwidth * 2 * (ranks - 1) / ranks};
}

std::uint64_t total_wrong(std::span<const BenchRow> rows) {
  std::uint64_t wrong = 0;
  for (const BenchRow& row : rows) wrong += row.out_of_place.wrong.value_or(0) + row.in_place.wrong.value_or(0);
  return wrong;
}

double average_bus_bandwidth(std::span<const BenchRow> rows) {
  double sum = 0;
  for (const BenchRow& row : rows) sum += row.out_of_place.bus_gb_per_second + row.in_place.bus_gb_per_second;
  return sum / 2 / static_cast<double>(rows.size());
}

std::string table_header() {
  constexpr const char* kLine =
      "#{0:>11}  {1:>12}  {2:>8}  {3:>6}  {4:>6}  {5:>7}  {6:>6}  {7:>6}  {8:>6}  "
      "{5:>7}  {6:>6}  {7:>6}  {8:>6}";
  return fmt::format("#\n#{:53}{:^31}  {:>19}\n", "", "out-of-place", "in-place") +
         fmt::format(kLine, "size", "count", "type", "redop", "root", "time", "algbw", "busbw", "#wrong") + "\n" +
         fmt::format(kLine, "(B)", "(elements)", "", "", "", "(us)", "(GB/s)", "(GB/s)", "");
}

std::string table_row(const BenchRow& row) {
  return fmt::format("{:>12}  {:>12}  {:>8}  {:>6}  {:>6}  {}  {}", row.count * size_of(row.type), row.count,
                     name_in(kDataTypeNames, row.type), name_in(kReduceOpNames, row.op), -1,
                     columns_of(row.out_of_place), columns_of(row.in_place));
}

std::string table_footer(std::span<const BenchRow> rows) {
  const std::uint64_t wrong = total_wrong(rows);
  return fmt::format("# Out of bounds values : {} {}\n# Avg bus bandwidth    : {:g}\n#", wrong,
                     wrong == 0 ? "OK" : "FAILED", average_bus_bandwidth(rows));
}

std::string rows_as_json(std::span<const BenchRow> rows) {
  Json list = Json::array();
  for (const BenchRow& row : rows) {
    list.push_back({{"size", row.count * size_of(row.type)},
                    {"count", row.count},
                    {"type", name_in(kDataTypeNames, row.type)},
                    {"redop", name_in(kReduceOpNames, row.op)},
                    {"out_of_place", describe(row.out_of_place)},
                    {"in_place", describe(row.in_place)}});
  }
  return json_line(list);
}

}  // namespace lockstep
