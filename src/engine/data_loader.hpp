#pragma once

#include <list>
#include <memory>

#include "comm/shm/shared_memory.hpp"
#include "data/dataset.hpp"
#include "data/file_selection.hpp"
#include "engine/engine.hpp"

namespace lockstep {

/// Opens data on all ranks together, and makes sure that they agree on it. It must outlive what it opens.
class DataLoader {
 public:
  struct Loaded {
    std::unique_ptr<Dataset> data;
    std::uint64_t hash = 0;  ///< Of the contents; of all shards, if there are any.
  };

  /// `resumed` is what a checkpoint says of its run's files, if there is one.
  explicit DataLoader(Engine& engine, std::optional<FileSelections> resumed = FileSelections())
      : engine_(engine), runtime_(engine.job().runtime()), shared_memory_(runtime_), resumed_(std::move(resumed)) {}

  /// `option` is the one that named the source.
  Loaded load(DataSource source, std::string_view option);

  /// Of all that has been loaded, for checkpoints.
  std::optional<FileSelections> selections() const { return resumed_ ? std::optional(selections_) : std::nullopt; }

  /// From now on, folders and globs give only the files of an earlier launch's `lists`, which may be empty.
  void keep_to_files(std::string_view lists) { file_lists_.emplace().merge(lists); }
  /// For `keep_to_files`, of all ranks' sources. Empty if none is a folder or a glob. All ranks call it together.
  std::string gather_file_lists();

  bool lists_by_legacy_rules() const { return !resumed_; }

 private:
  Engine& engine_;
  Runtime& runtime_;
  SharedMemory shared_memory_;
  std::optional<FileSelections> resumed_;
  FileSelections selections_;
  std::optional<FileLists> file_lists_;
  std::list<std::unique_ptr<ReadingGroup>> groups_;
};

}  // namespace lockstep
