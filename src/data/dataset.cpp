#include "data/dataset.hpp"
#include "core/error.hpp"
#include "data/source_files.hpp"

#include <algorithm>
#include <numeric>
#include <stdexcept>

namespace lockstep {

std::vector<std::string> DataSource::files_of(const std::string& pattern) const {
  const std::vector<std::string> files = expand_glob(pattern);
  return files.front() == pattern ? files : without_added(pattern, files);
}

void DataSource::refuse_empty(std::string_view things) const {
  refuse("{} no {}", group->is_sharded() ? "the shards have" : data + " has", things);
}

void Dataset::gather_bytes(std::span<const RowId> ids, std::span<std::uint8_t> features) const {
  thread_local std::vector<float> row;
  row.resize(schema().features);
  for (auto next = features.begin(); const RowId& id : ids) {
    gather({&id, 1}, row);
    next = std::ranges::transform(row, next, [](float value) { return static_cast<std::uint8_t>(value); }).out;
  }
}

void Dataset::gather_doubles(std::span<const RowId> ids, std::span<double> features) const {
  thread_local std::vector<float> floats;
  floats.resize(features.size());
  gather(ids, floats);
  std::ranges::copy(floats, features.begin());
}

void Dataset::gather_sparse(std::span<const RowId> /*ids*/, SparseRows& /*rows*/) const {
  throw std::logic_error(schema().name + " is not sparse");
}

void Dataset::gather_ids(const IdRequest& request, std::span<const RowId> /*ids*/,
                         std::span<std::int32_t> /*values*/) const {
  throw std::logic_error(schema().name + " has no " + std::string(request.input));
}

ConversationTokens Dataset::conversation(RowId /*id*/) const {
  throw std::logic_error(schema().name + " has no conversations");
}

std::vector<std::uint64_t> rows_by_shard(const Dataset& data) {
  std::vector<std::uint64_t> rows;
  for (const std::string& text : data.schema().group->across_shards(std::to_string(data.rows()))) {
    rows.push_back(std::stoull(text));
  }
  return rows;
}

std::uint64_t total_rows(const Dataset& data) {
  const std::vector<std::uint64_t> rows = rows_by_shard(data);
  return std::reduce(rows.begin(), rows.end());
}

}  // namespace lockstep
