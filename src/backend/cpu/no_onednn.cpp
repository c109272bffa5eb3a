#include "backend/cpu/convolver.hpp"

namespace lockstep {

std::unique_ptr<Products> make_onednn_products() { return nullptr; }
std::unique_ptr<Products> make_onednn_bf16_products() { return nullptr; }
std::unique_ptr<Convolver> make_onednn_convolver(Products& /*products*/) { return nullptr; }

}  // namespace lockstep
