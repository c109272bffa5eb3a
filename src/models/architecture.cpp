#include "models/architecture.hpp"

#include <algorithm>

namespace lockstep {

std::string name_in_modules(std::string name_in_files) {
  std::string name = std::move(name_in_files);
  for (const Architecture& architecture : architectures()) {
    if (architecture.renamings.empty() || !name.starts_with(architecture.renamings.front().in_files)) continue;
    for (const Renaming& renaming : architecture.renamings) {
      if (const std::size_t at = name.find(renaming.in_files); at != std::string::npos)
        name.replace(at, renaming.in_files.size(), renaming.in_modules);
    }
  }
  return name;
}

std::span<const Architecture> architectures() {
  static const std::vector<Architecture> all = [] {
    std::vector<Architecture> families = llama_architectures();
    families.insert(families.begin(), gpt2_architecture());
    families.push_back(vit_architecture());
    return families;
  }();
  return all;
}

const Architecture* find_architecture(std::string_view name) {
  const auto found = std::ranges::find(architectures(), name, &Architecture::name);
  return found == architectures().end() ? nullptr : &*found;
}

}  // namespace lockstep
