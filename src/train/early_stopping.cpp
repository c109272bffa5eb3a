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
  model.engine().memory().reserve(static_cast<double>(model.network().flat_size() * sizeof(float)), "the best weights");
  best_weights_.resize(model.network().flat_size());
}

void EarlyStopping::judge(double loss, RunPosition& position) {
  if (!patience_) return;
  if (position.best && !beats(loss, position.best)) {
    position.stopped_early = ++position.best->evaluations_since >= *patience_;
    return;
  }
  position.best = BestEvaluation{position.steps, loss};
  auto next = best_weights_.begin();
  model_.engine().read(model_.exchange().weights(),
                       [&](std::span<const float> piece) { next = std::ranges::copy(piece, next).out; });
}

bool EarlyStopping::restore_best(double loss, const RunPosition& position) {
  const bool are_the_best = position.best && position.best->steps == position.steps && position.best->loss == loss;
  if (!position.best || are_the_best || beats(loss, position.best)) return false;
  model_.engine().job().barrier("going back to the best weights");  // Another rank may still be reading a shared copy.
  model_.write_flat(best_weights_);
  model_.publish();
  return true;
}

}  // namespace lockstep
