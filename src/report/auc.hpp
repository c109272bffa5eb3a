#pragma once

#include <optional>
#include <vector>

namespace lockstep {

/// The exact area under the ROC curve: the chance that a positive scores above a negative, a tie counting half.
/// Nothing if either class is absent.
std::optional<double> roc_auc(std::vector<float> negative_scores, std::vector<float> positive_scores);

/// The area under the precision-recall curve, as the mean precision at each positive's score.
/// Nothing if either class is absent.
std::optional<double> average_precision(std::vector<float> negative_scores, std::vector<float> positive_scores);

}  // namespace lockstep
