#include "models/architecture.hpp"

#include <algorithm>
#include <array>

namespace lockstep {

std::span<const Architecture* const> architectures() {
  static const std::array all{&gpt2_architecture(), &llama_architecture()};
  return all;
}

const Architecture* find_architecture(std::string_view name) {
  const auto found = std::ranges::find(architectures(), name, &Architecture::name);
  return found == architectures().end() ? nullptr : *found;
}

}  // namespace lockstep
