#pragma once

#include "lockstep/train.hpp"

namespace lockstep {

/// `predict` for a language model: each row again, with its generated answer. Only rank 0 reads the data.
Result predict_answers(Job& job, const PredictOptions& options);

}  // namespace lockstep
