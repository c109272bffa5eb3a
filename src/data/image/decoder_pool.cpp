#include "data/image/decoder_pool.hpp"

namespace lockstep {

DecoderPool::DecoderPool(std::function<Bytes(RowId)> decode, std::size_t threads, std::size_t most_kept)
    : decode_(std::move(decode)), room_(most_kept) {
  while (threads_.size() < threads) threads_.emplace_back([this](const std::stop_token& stop) { work(stop); });
}

// The first rows stay for good. Epochs are shuffled, so no other choice would be asked for more often.
DecoderPool::Row& DecoderPool::start(RowId id) {
  const auto [entry, is_new] = rows_.try_emplace(id);
  if (is_new) {
    entry->second = {queue_.emplace_back([this, id] { return decode_(id); }).get_future().share(), room_ > 0};
    if (room_ > 0) --room_;
    wake_.notify_one();
  }
  return entry->second;
}

void DecoderPool::request(std::span<const RowId> ids) {
  const std::lock_guard lock(mutex_);
  for (const RowId id : ids) start(id);
}

std::shared_future<DecoderPool::Bytes> DecoderPool::take(RowId id) {
  const std::lock_guard lock(mutex_);
  const Row row = start(id);
  if (!row.stays) rows_.erase(id);
  return row.bytes;
}

void DecoderPool::work(const std::stop_token& stop) {
  for (std::unique_lock lock(mutex_);
       wake_.wait(lock, stop, [&] { return !queue_.empty(); }) && !stop.stop_requested();) {
    std::packaged_task<Bytes()> task = std::move(queue_.front());
    queue_.pop_front();
    lock.unlock();
    task();
    lock.lock();
  }
}

}  // namespace lockstep
