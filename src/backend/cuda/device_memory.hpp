#pragma once

#include <map>
#include <memory>
#include <vector>

#include "core/memory.hpp"

namespace lockstep {

/// The memory that commands refer to. What is released stays until `free_released`, since a command that has yet to be
/// submitted may still use it.
class DeviceMemory : public std::enable_shared_from_this<DeviceMemory> {
 public:
  struct Block {
    Buffer memory;
    Buffer rounded;  ///< Empty, or the same values in bf16.

    std::uint16_t* rounded_at(const float* value) const {
      return rounded.as<std::uint16_t>().data() + (value - memory.floats().data());
    }
  };

  Buffer lend(Buffer memory);

  /// The one that holds `address`, or null.
  Block* find(const void* address);

  bool has_released() const { return !released_.empty(); }
  void free_released() { released_.clear(); }

 private:
  using Blocks = std::map<const std::byte*, Block, std::greater<>>;

  Blocks blocks_;
  Blocks released_;
};

}  // namespace lockstep
