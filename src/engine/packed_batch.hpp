#pragma once

#include <algorithm>
#include <numeric>
#include <span>
#include <vector>

#include "nn/workspace.hpp"

namespace lockstep {

/// The inputs of a packed network. They are put together on the host, and then uploaded.
class PackedBatch {
 public:
  PackedBatch(const Network& network, Backend& backend, std::size_t max_rows)
      : inputs_(network.inputs()), backend_(backend), max_rows_(max_rows) {
    while (buffers_.size() < inputs_.size()) {
      const Buffer& buffer =
          buffers_.emplace_back(backend.allocate(std::max<std::size_t>(max_rows, 1) * sizeof(std::int32_t)));
      batch_.inputs.push_back({.ids = buffer.as<std::int32_t>().data()});
    }
  }

  /// For a back end that takes all segments at once. It adds tokens up to `rows`, and pads the sequences to `count` of
  /// that `length`. The added tokens form more segments, for the layers that take those one by one.
  void pad(std::size_t rows, std::size_t count, std::size_t length) {
    starts_.assign(count + 1, static_cast<std::int32_t>(tokens.size()));
    places_.assign(rows, -1);
    std::size_t longest = 1;
    for (std::size_t index = 0; const Segment& segment : segments) {
      const std::span<std::int32_t> own = slice(std::span(places_), segment.tokens);
      std::iota(own.begin(), own.end(), static_cast<std::int32_t>(index * length));
      starts_[index++] = static_cast<std::int32_t>(segment.tokens.begin);
      longest = std::max(longest, own.size());
    }
    for (std::size_t first = tokens.size(); first < rows; first += longest) {
      const Range added{first, std::min(first + longest, rows)};
      segments.push_back({added, {added.size()}});
    }
    tokens.resize(rows);
    if (tables_.floats().empty()) tables_ = backend_.allocate((3 * max_rows_ + 1) * sizeof(std::int32_t));
    std::int32_t* const tables = tables_.as<std::int32_t>().data();
    copy(places_, tables);
    copy(starts_, tables + max_rows_);
    batch_.all_segments = {length, 0, count, tables + max_rows_, tables};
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
      copy(name == kTokensInput       ? tokens
           : name == kScoredRowsInput ? scored_rows
                                      : next_tokens,
           buffers_[index].as<std::int32_t>().data());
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
  void copy(std::span<const std::int32_t> ids, std::int32_t* target) {
    const auto write = [&](std::span<std::byte> bytes) { std::ranges::copy(std::as_bytes(ids), bytes.begin()); };
    backend_.upload(std::as_writable_bytes(std::span(target, ids.size())), std::cref(write));
  }

  std::span<const Input> inputs_;
  Backend& backend_;
  std::size_t max_rows_;
  std::vector<Buffer> buffers_;  ///< For each input.
  std::vector<std::int32_t> starts_;
  std::vector<std::int32_t> places_;
  Buffer tables_;  ///< Those two, on the back end.
  InputBatch batch_;
};

}  // namespace lockstep
