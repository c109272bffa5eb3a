#include "backend/cpu/products.hpp"

namespace lockstep {

std::unique_ptr<Products> make_fastest_products() { return make_eigen_products(); }

}  // namespace lockstep
