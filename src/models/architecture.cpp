#include "models/architecture.hpp"

#include <algorithm>

namespace lockstep {

std::span<const Architecture> architectures() {
  static const std::vector<Architecture> all = [] {
    std::vector<Architecture> families = llama_architectures();
    families.insert(families.begin(), gpt2_architecture());
    return families;
  }();
  return all;
}

const Architecture* find_architecture(std::string_view name) {
  const auto found = std::ranges::find(architectures(), name, &Architecture::name);
  return found == architectures().end() ? nullptr : &*found;
}

}  // namespace lockstep
