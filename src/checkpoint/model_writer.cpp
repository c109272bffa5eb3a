#include <algorithm>
#include <cmath>

#include "checkpoint/model_file.hpp"
#include "core/conversion.hpp"
#include "core/error.hpp"
#include "core/hash.hpp"

namespace lockstep {
namespace {

void refuse_overflow(const Parameter& parameter, std::span<const float> values, Storage storage) {
  constexpr float kRoundsToInfinityInF16 = 65'520;
  if (storage != Storage::f16) return;
  const auto large =
      std::ranges::find_if(values, [](float value) { return std::abs(value) >= kRoundsToInfinityInF16; });
  if (large != values.end()) refuse("{} holds {}, which is too large for f16; use bf16", parameter.name, *large);
}

}  // namespace

// The checksum covers the header without it, so the header is written again at the end.
void save_model(AtomicFile&& file, const ModelContents& contents, Monitor& monitor) {
  monitor.phase("writing " + file.path().string());
  std::vector<StoredTensor> tensors;
  for (const Parameter& parameter : contents.parameters) {
    tensors.push_back({parameter.name, parameter.is_integer ? ElementType::int64 : element_type_of(contents.storage),
                       parameter.shape});
  }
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
