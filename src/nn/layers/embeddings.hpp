#pragma once

// What a language model's head shares with its embedding.

#include "nn/built_in_layers.hpp"
#include "nn/layer_draft.hpp"

namespace lockstep {

/// A weight matrix with a row for each token, which a head can multiply by.
ParameterId add_token_table(LayerDraft& draft, std::size_t vocabulary, std::size_t width);

void tie(const Embedding& embedding, LayerDraft& head);

}  // namespace lockstep
