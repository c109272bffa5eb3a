#include "checkpoint/model_writer.hpp"

#include <algorithm>
#include <cmath>

#include "checkpoint/model_file.hpp"
#include "checkpoint/run_files.hpp"
#include "core/conversion.hpp"
#include "core/error.hpp"
#include "core/hash.hpp"
#include "core/json.hpp"

namespace lockstep {
namespace {

void refuse_overflow(const Parameter& parameter, std::span<const float> values, Storage storage) {
  constexpr float kRoundsToInfinityInF16 = 65'520;
  if (storage != Storage::f16) return;
  const auto large =
      std::ranges::find_if(values, [](float value) { return std::abs(value) >= kRoundsToInfinityInF16; });
  if (large != values.end()) refuse("{} holds {}, which is too large for f16; use bf16", parameter.name, *large);
}

ElementType type_in_file(const Parameter& parameter, Storage storage) {
  return parameter.is_integer ? ElementType::int64 : element_type_of(storage);
}

std::uint64_t bytes_in_file(const Parameter& parameter, Storage storage) {
  return parameter.size() * size_of(type_in_file(parameter, storage));
}

// No tensor is split, so one that is too large has a shard of its own.
std::vector<Range> cut_into_shards(const ModelContents& contents, std::uint64_t max_bytes) {
  std::vector<Range> shards(1);
  for (std::uint64_t bytes = 0; const Parameter& parameter : contents.parameters) {
    bytes += bytes_in_file(parameter, contents.storage);
    if (bytes > max_bytes && !shards.back().empty()) {
      shards.push_back({shards.back().end, shards.back().end});
      bytes = bytes_in_file(parameter, contents.storage);
    }
    ++shards.back().end;
  }
  return shards;
}

}  // namespace

// PEFT reads no shards.
std::vector<std::string> model_file_names(const ModelContents& contents, std::uint64_t max_shard_size) {
  if (contents.description.adapter) return {kAdapterName};
  const std::size_t count = cut_into_shards(contents, max_shard_size).size();
  if (count == 1) return {kModelName};
  std::vector<std::string> names;
  while (names.size() < count)
    names.push_back(fmt::format("model-{:05}-of-{:05}.safetensors", names.size() + 1, count));
  names.emplace_back(kModelIndexName);
  return names;
}

void save_model_files(const WriteFile& write, const ModelContents& contents, std::uint64_t max_shard_size,
                      Monitor& monitor) {
  const std::vector<std::string> names = model_file_names(contents, max_shard_size);
  if (names.size() == 1)
    return write(names.front(), [&](AtomicFile&& file) { save_model(std::move(file), contents, monitor); });

  SortedJson index;
  std::uint64_t total_bytes = 0;
  for (auto name = names.begin(); const Range range : cut_into_shards(contents, max_shard_size)) {
    ModelContents shard = contents;
    shard.parameters = slice(contents.parameters, range);
    for (const Parameter& parameter : shard.parameters) {
      index["weight_map"][parameter.name] = *name;
      total_bytes += bytes_in_file(parameter, contents.storage);
    }
    write(*name++, [&](AtomicFile&& file) { save_model(std::move(file), shard, monitor); });
  }
  index["metadata"]["total_size"] = total_bytes;
  write(kModelIndexName, [&](AtomicFile&& file) {
    file.write(index.dump(2, ' ', false, SortedJson::error_handler_t::replace) + "\n");
    file.commit();
  });
}

// The checksum covers the header without it, so the header is written again at the end.
void save_model(AtomicFile&& file, const ModelContents& contents, Monitor& monitor) {
  monitor.phase("writing " + file.path().string());
  std::vector<StoredTensor> tensors;
  for (const Parameter& parameter : contents.parameters)
    tensors.push_back({parameter.name, type_in_file(parameter, contents.storage), parameter.shape});
  Metadata metadata = model_metadata(contents.description);
  if (contents.steps) metadata[kStepsKey] = std::to_string(*contents.steps);
  StreamingHash checksum;
  const std::string header = safetensors_header(tensors, metadata);
  checksum.add(std::as_bytes(std::span(header)), monitor);
  metadata[kChecksumName] = format_hash(0);
  file.write(safetensors_header(tensors, metadata));

  const auto write = [&](std::span<const std::byte> bytes) {
    checksum.add(bytes, monitor);
    file.write(bytes, monitor);
  };
  std::vector<std::byte> narrowed;
  for (const Parameter& parameter : contents.parameters) {
    contents.read(parameter, [&](std::span<const float> values) {
      if (parameter.is_integer) {
        const std::int64_t count = std::llround(values.front());
        return write(std::as_bytes(std::span(&count, 1)));
      }
      refuse_overflow(parameter, values, contents.storage);
      narrowed.resize(bytes_of(contents.storage, values.size()));
      narrow(values, contents.storage, narrowed.data());
      write(narrowed);
    });
  }
  metadata[kChecksumName] = format_hash(checksum.value());
  file.rewrite_start(safetensors_header(tensors, metadata));
  file.commit();
}

}  // namespace lockstep
