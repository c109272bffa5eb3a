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

/// Decodes rows on threads of its own, ahead of their use, and keeps as many as it may. Any thread may call it.
class DecoderPool {
 public:
  using Bytes = std::vector<std::uint8_t>;

  DecoderPool(std::function<Bytes(RowId)> decode, std::size_t threads, std::size_t most_kept);

  /// Starts on those that it does not have.
  void request(std::span<const RowId> ids);

  /// Its `get` waits for the row, and throws what decoding it did.
  std::shared_future<Bytes> take(RowId id);

 private:
  struct Row {
    std::shared_future<Bytes> bytes;
    bool stays = false;
  };

  Row& start(RowId id);
  void work(const std::stop_token& stop);

  std::function<Bytes(RowId)> decode_;
  std::mutex mutex_;
  std::condition_variable_any wake_;
  std::size_t room_;
  std::unordered_map<RowId, Row> rows_;
  std::deque<std::packaged_task<Bytes()>> queue_;
  std::vector<std::jthread> threads_;  ///< Last, so that they end first.
};

}  // namespace lockstep
