#include "report/auc.hpp"

#include <algorithm>
#include <functional>

namespace lockstep {

std::optional<double> roc_auc(std::vector<float> negative_scores, std::vector<float> positive_scores) {
  if (negative_scores.empty() || positive_scores.empty()) return {};
  std::ranges::sort(negative_scores);
  std::ranges::sort(positive_scores);
  double wins = 0;
  std::size_t below = 0;
  std::size_t not_above = 0;
  for (const float score : positive_scores) {
    while (below < negative_scores.size() && negative_scores[below] < score) ++below;
    while (not_above < negative_scores.size() && negative_scores[not_above] <= score) ++not_above;
    wins += static_cast<double>(below + not_above) / 2;
  }
  return wins / static_cast<double>(negative_scores.size()) / static_cast<double>(positive_scores.size());
}

std::optional<double> average_precision(std::vector<float> negative_scores, std::vector<float> positive_scores) {
  if (negative_scores.empty() || positive_scores.empty()) return {};
  std::ranges::sort(negative_scores, std::greater());
  std::ranges::sort(positive_scores, std::greater());
  double precisions = 0;
  std::size_t hits = 0;
  std::size_t false_alarms = 0;
  for (const float score : positive_scores) {
    while (hits < positive_scores.size() && positive_scores[hits] >= score) ++hits;
    while (false_alarms < negative_scores.size() && negative_scores[false_alarms] >= score) ++false_alarms;
    precisions += static_cast<double>(hits) / static_cast<double>(hits + false_alarms);
  }
  return precisions / static_cast<double>(positive_scores.size());
}

}  // namespace lockstep
