#pragma once

// The safetensors format: named tensors, and metadata that is text.

#include <array>
#include <cstdint>
#include <filesystem>
#include <map>
#include <numeric>
#include <span>
#include <string>
#include <vector>

#include "core/atomic_file.hpp"
#include "core/input_file.hpp"
#include "data/elements.hpp"
#include "kernels/storage.hpp"

namespace lockstep {

/// A view of little-endian elements in row-major order.
struct StoredTensor {
  std::string name;
  ElementType type = ElementType::float32;
  std::vector<std::uint64_t> shape;
  std::span<const std::byte> bytes;
  /// In place of `bytes`, for a tensor in a checkpoint's parts. They cover it, and the keys are their first elements.
  std::map<std::size_t, std::span<const std::byte>> slices;

  std::size_t size() const { return std::reduce(shape.begin(), shape.end(), std::size_t{1}, std::multiplies()); }

  /// Converts the elements from `first` on.
  void read(std::size_t first, std::span<float> values) const;
};

inline ElementType element_type_of(Storage storage) {
  return storage == Storage::fp32   ? ElementType::float32
         : storage == Storage::bf16 ? ElementType::bfloat16
                                    : ElementType::float16;
}

/// The storage in which a frozen tensor of this type can stay.
inline Storage storage_for(ElementType type) {
  return type == ElementType::bfloat16 ? Storage::bf16 : type == ElementType::float16 ? Storage::f16 : Storage::fp32;
}

using Metadata = std::map<std::string, std::string>;

/// All that comes before the data, for tensors that lie end to end in this order. It ignores their bytes.
std::string safetensors_header(std::span<const StoredTensor> tensors, const Metadata& metadata);

/// Refuses what would be past the reader's limits.
void require_readable_header(std::span<const StoredTensor> tensors, const Metadata& metadata);

/// All but the tensors' bytes. They are in the file's order.
struct SafetensorsHeader {
  Metadata metadata;
  std::vector<StoredTensor> tensors;
};

/// The header's JSON, at the start of a file.
std::string read_header_text(InputFile& file);
SafetensorsHeader parse_safetensors_header(const std::string& text, const std::string& file);

/// Reads only the header.
Metadata read_safetensors_metadata(const std::filesystem::path& path, Monitor& monitor);

/// Refuses gaps, overlaps, trailing bytes, duplicate keys, and sizes that do not match their shapes.
class SafetensorsFile {
 public:
  SafetensorsFile(const std::filesystem::path& path, MemoryBudget& memory, Monitor& monitor);

  const std::string& name() const { return name_; }
  const Metadata& metadata() const { return metadata_; }
  /// In the file's order. Their bytes last as long as this object.
  const std::vector<StoredTensor>& tensors() const { return tensors_; }

  /// Whether the header is spelt as lockstep spells it. Another program that saves the file again spells it otherwise.
  bool has_our_header() const;

  /// The hash of `header` with the bytes of the first `count` tensors behind it.
  std::uint64_t checksum(const std::string& header, std::size_t count, Monitor& monitor) const;

  /// Takes what has been read of a mapped file out of the resident set.
  void release_pages() const { data_.release({0, data_.view().size()}); }

 private:
  std::string name_;
  Metadata metadata_;
  std::uint64_t header_hash_ = 0;
  std::vector<StoredTensor> tensors_;
  StoredBytes data_;
};

}  // namespace lockstep
