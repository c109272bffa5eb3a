#include "backend/cuda/device_memory.hpp"

namespace lockstep {

Buffer DeviceMemory::lend(Buffer memory) {
  const std::span<std::byte> bytes = memory.as<std::byte>();
  blocks_.emplace(bytes.data(), Block{std::move(memory)});
  return {bytes.data(), bytes.size(),
          [self = shared_from_this()](std::byte* data) { self->released_.insert(self->blocks_.extract(data)); }};
}

DeviceMemory::Block* DeviceMemory::find(const void* address) {
  const auto* const byte = static_cast<const std::byte*>(address);
  const auto found = blocks_.lower_bound(byte);
  if (found == blocks_.end()) return nullptr;
  return std::less<>()(byte, found->first + found->second.memory.as<std::byte>().size()) ? &found->second : nullptr;
}

}  // namespace lockstep
