#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <span>
#include <thread>
#include <unordered_map>
#include <vector>

#include "data/dataset.hpp"

namespace lockstep {

inline constexpr std::size_t kDecoderThreads =
    4;  // More than a rank's cores, often, since they also wait for the disk.

/// Decodes rows on threads of its own, ahead of their use, and keeps as many as it may. Any thread may call it.
class DecoderPool {
 public:
  using Bytes = std::vector<std::uint8_t>;

  DecoderPool(std::function<Bytes(RowId)> decode, std::size_t max_kept);

  /// Starts on those that it does not have.
  void request(std::span<const RowId> ids);

  /// Drops the rows that have been neither taken nor requested since the call before, unless they are kept for good.
  void forget_old_requests();

  /// Waits for the row, and throws what decoding it did.
  std::shared_ptr<const Bytes> take(RowId id);

 private:
  struct Row {
    explicit Row(std::packaged_task<Bytes()> task) : decode(std::move(task)), bytes(decode.get_future()) {}

    std::packaged_task<Bytes()> decode;
    std::shared_future<Bytes> bytes;
    std::uint64_t round = 0;  ///< In which it was last requested.
  };

  std::shared_ptr<Row> start(RowId id);
  void work(const std::stop_token& stop);

  std::function<Bytes(RowId)> decode_;
  std::mutex mutex_;
  std::condition_variable_any wake_;
  std::size_t room_;
  std::uint64_t round_ = 0;
  std::unordered_map<RowId, std::shared_ptr<Row>> kept_;
  std::unordered_map<RowId, std::shared_ptr<Row>> passing_;  ///< Until they are taken.
  std::deque<std::weak_ptr<Row>> queue_;
  std::vector<std::jthread> threads_;  ///< Last, so that they end first.
};

}  // namespace lockstep
