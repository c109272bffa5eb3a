#include "watch/inquiry.hpp"

#include <utility>

namespace lockstep {
namespace {

constexpr int kAskedAtATime = 64;
constexpr double kSecondsBetweenRounds = 0.1;

}  // namespace

Inquiry::Inquiry(int own_rank, int ranks, double now)
    : own_rank_(own_rank), start_(now), answers_(ranks), is_awaited_(ranks, true), awaited_(ranks - 1) {}

void Inquiry::advance(double now, const std::function<void(int)>& ask) {
  if (now < next_round_at_) return;
  const auto ranks = static_cast<int>(answers_.size());
  for (int asked = 0; asked < kAskedAtATime && next_ < ranks; ++next_) {
    // Downwards, since the first answer from a lower rank hands the matter over to it.
    const int rank = (own_rank_ + ranks - next_) % ranks;
    if (!is_awaited_[rank]) continue;
    ask(rank);
    ++asked;
  }
  if (next_ < ranks) return;
  if (!all_asked_at_) all_asked_at_ = now;
  next_ = 1;
  next_round_at_ = now + kSecondsBetweenRounds;
}

void Inquiry::record(int rank, Reply reply) {
  excuse(rank);
  answers_[rank] = std::move(reply);
}

void Inquiry::excuse(int rank) {
  if (is_awaited_[rank]) --awaited_;
  is_awaited_[rank] = false;
}

bool Inquiry::is_over(double now, double seconds_to_answer) const {
  return awaited_ == 0 || (all_asked_at_ && now >= *all_asked_at_ + seconds_to_answer);
}

}  // namespace lockstep
