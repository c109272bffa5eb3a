#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "nn/workspace.hpp"

namespace lockstep {

/// The inputs of a packed network. They are put together on the host, and then uploaded.
class PackedBatch {
 public:
  PackedBatch(const Network& network, Backend& backend, std::size_t max_rows)
      : inputs_(network.inputs()), backend_(backend) {
    while (buffers_.size() < inputs_.size()) {
      const Buffer& buffer =
          buffers_.emplace_back(backend.allocate(std::max<std::size_t>(max_rows, 1) * sizeof(std::int32_t)));
      batch_.inputs.push_back({.ids = buffer.as<std::int32_t>().data()});
    }
  }

  void clear() {
    tokens.clear();
    scored_rows.clear();
    next_tokens.clear();
    segments.clear();
  }

  /// The result holds until this object changes.
  const InputBatch& upload() {
    for (std::size_t index = 0; index < inputs_.size(); ++index) {
      const std::string_view name = inputs_[index].name;
      const std::span<const std::int32_t> ids = name == kTokensInput       ? tokens
                                                : name == kScoredRowsInput ? scored_rows
                                                                           : next_tokens;
      const auto copy = [&](std::span<std::byte> bytes) { std::ranges::copy(std::as_bytes(ids), bytes.begin()); };
      backend_.upload(buffers_[index].as<std::byte>().first(ids.size_bytes()), std::cref(copy));
    }
    batch_.rows = tokens.size();
    batch_.segments = segments;
    batch_.scored_rows = scored_rows.size();
    return batch_;
  }

  std::vector<std::int32_t> tokens;
  std::vector<std::int32_t> scored_rows;
  std::vector<std::int32_t> next_tokens;  ///< For each scored row, unless the network generates.
  std::vector<Segment> segments;

 private:
  std::span<const Input> inputs_;
  Backend& backend_;
  std::vector<Buffer> buffers_;  ///< For each input.
  InputBatch batch_;
};

}  // namespace lockstep
