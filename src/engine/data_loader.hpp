#pragma once

#include <list>
#include <memory>

#include "comm/shm/shared_memory.hpp"
#include "data/dataset.hpp"
#include "engine/engine.hpp"

namespace lockstep {

/// Opens data on all ranks together, and makes sure that they agree on it. It must outlive what it opens.
class DataLoader {
 public:
  struct Loaded {
    std::unique_ptr<Dataset> data;
    std::uint64_t hash = 0;  ///< Of the contents; of all shards, if there are any.
  };

  explicit DataLoader(Engine& engine) : engine_(engine), runtime_(engine.job().runtime()), shared_memory_(runtime_) {}

  /// `option` is the one that named the source.
  Loaded load(DataSource source, std::string_view option);

 private:
  Engine& engine_;
  Runtime& runtime_;
  SharedMemory shared_memory_;
  std::list<std::unique_ptr<ReadingGroup>> groups_;
};

}  // namespace lockstep
