#include "train/early_stopping.hpp"

#include <algorithm>

namespace lockstep {
namespace {

// A double's last digits depend on how the ranks shared out the sum.
bool beats(double loss, const std::optional<BestEvaluation>& best) {
  return !best || static_cast<float>(loss) < static_cast<float>(best->loss);
}

}  // namespace

EarlyStopping::EarlyStopping(Model& model, std::optional<std::uint64_t> patience) : model_(model), patience_(patience) {
  if (!patience) return;
  std::size_t floats = 0;
  for (const HeldRun& run : model.exchange().held_weights()) floats += run.range.size();
  best_weights_ = allocate_host(floats * sizeof(float));
  for (float* next = best_weights_.floats().data(); const HeldRun& run : model.exchange().held_weights())
    best_runs_.push_back({run.range, std::exchange(next, next + run.range.size())});
}

void EarlyStopping::judge(double loss, RunPosition& position) {
  if (!patience_) return;
  if (position.best && !beats(loss, position.best)) {
    position.stopped_early = ++position.best->evaluations_since >= *patience_;
    return;
  }
  position.best = BestEvaluation{position.steps, loss};
  float* next = best_weights_.floats().data();
  for (const HeldRun& run : model_.exchange().held_weights())
    model_.engine().read(run.span(), [&](std::span<const float> piece) { next = std::ranges::copy(piece, next).out; });
}

bool EarlyStopping::restore_best(double loss, const RunPosition& position) {
  const bool are_the_best = position.best && position.best->steps == position.steps && position.best->loss == loss;
  if (!position.best || are_the_best || beats(loss, position.best)) return false;
  model_.engine().job().barrier("going back to the best weights");  // Another rank may still be reading a shared copy.
  for (auto best = best_runs_.begin(); const HeldRun& run : model_.exchange().held_weights()) {
    if (const std::span<float> values = best++->span(); !values.empty()) model_.engine().write(run.span(), values);
  }
  model_.publish();
  return true;
}

}  // namespace lockstep
