#include "data/image/decoder_pool.hpp"

namespace lockstep {

DecoderPool::DecoderPool(std::function<Bytes(RowId)> decode, std::size_t max_kept)
    : decode_(std::move(decode)), room_(max_kept) {
  while (threads_.size() < kDecoderThreads) threads_.emplace_back([this](const std::stop_token& stop) { work(stop); });
}

// The first rows stay for good. Epochs are shuffled, so no other choice would be asked for more often.
std::shared_ptr<DecoderPool::Row> DecoderPool::start(RowId id) {
  if (const auto kept = kept_.find(id); kept != kept_.end()) return kept->second;
  std::shared_ptr<Row>& row = (room_ > 0 ? kept_ : passing_)[id];
  if (!row) {
    row = std::make_shared<Row>(std::packaged_task<Bytes()>([this, id] { return decode_(id); }));
    if (room_ > 0) --room_;
    queue_.emplace_back(row);
    wake_.notify_one();
  }
  row->round = round_;
  return row;
}

void DecoderPool::request(std::span<const RowId> ids) {
  const std::lock_guard lock(mutex_);
  for (const RowId id : ids) start(id);
}

void DecoderPool::forget_old_requests() {
  const std::lock_guard lock(mutex_);
  std::erase_if(passing_, [&](const auto& entry) { return entry.second->round < round_; });
  ++round_;
}

std::shared_ptr<const DecoderPool::Bytes> DecoderPool::take(RowId id) {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<const Row> row = start(id);
  passing_.erase(id);
  lock.unlock();
  return {row, &row->bytes.get()};
}

void DecoderPool::work(const std::stop_token& stop) {
  for (std::unique_lock lock(mutex_);
       wake_.wait(lock, stop, [&] { return !queue_.empty(); }) && !stop.stop_requested();) {
    const std::shared_ptr<Row> row = queue_.front().lock();
    queue_.pop_front();
    lock.unlock();
    if (row) row->decode();
    lock.lock();
  }
}

}  // namespace lockstep
