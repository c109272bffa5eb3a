#pragma once

// The safetensors format: named tensors, and metadata that is text.

#include <cstdint>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "core/input_file.hpp"
#include "data/elements.hpp"

namespace lockstep {

/// A view of little-endian elements in row-major order.
struct Tensor {
  std::string name;
  ElementType type = ElementType::float32;
  std::vector<std::uint64_t> shape;
  std::span<const std::byte> bytes;
};

using Metadata = std::map<std::string, std::string>;

/// Replaces `path` whole or not at all. Throws a `storage` error.
void write_safetensors(const std::filesystem::path& path, std::span<const Tensor> tensors, const Metadata& metadata,
                       Monitor& monitor);

/// Refuses gaps, overlaps, trailing bytes, duplicate keys, and sizes that do not match their shapes.
class SafetensorsFile {
 public:
  SafetensorsFile(const std::filesystem::path& path, MemoryBudget& memory, Monitor& monitor);

  const std::string& name() const { return name_; }
  const Metadata& metadata() const { return metadata_; }
  /// In the file's order. Their bytes last as long as this object.
  const std::vector<Tensor>& tensors() const { return tensors_; }

 private:
  std::string name_;
  Metadata metadata_;
  std::vector<Tensor> tensors_;
  StoredBytes data_;
};

}  // namespace lockstep
