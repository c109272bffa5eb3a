#pragma once

#include <functional>
#include <optional>

#include "core/named_state.hpp"
#include "engine/model.hpp"
#include "train/checkpoint_manager.hpp"

namespace lockstep {

/// Of what a checkpoint has for each weight. The first is empty, and stands for the weight itself.
std::vector<std::string> buffer_names(const TrainOptions& options);

/// Moves a run's state between the ranks and its checkpoints, a piece at a time. All ranks call it together.
class Checkpointer {
 public:
  /// Gives those of the layout's buffers after the first, for any `steps`. Their memory may vary, as under --staleness.
  using States = std::function<std::vector<NamedState>(std::uint64_t steps)>;

  Checkpointer(Model& model, CheckpointLayout layout, States states, bool takes_snapshot);

  void restore(const FoundCheckpoint& found);

  /// A fully sharded model's checkpoint has a part from each rank. Any other is one file.
  void stage(const RunPosition& position, CheckpointStore& store);

  const CheckpointLayout& layout() const { return layout_; }

 private:
  /// What this rank has of a tensor, by its elements.
  struct Held {
    std::vector<HeldRun> runs;
    bool is_whole = true;  ///< Otherwise each element is on one rank.
    bool is_on_host = false;
  };

  Held held(const CheckpointEntry& entry, std::span<const NamedState> states) const;
  void copy_out(const Held& held, Storage storage, Range elements, std::span<std::byte> target) const;
  void copy_in(const CheckpointEntry& entry, std::span<const NamedState> states, std::size_t first,
               std::span<const std::byte> values);
  void emit(const EntrySlice& slice, const Held& held, bool gathers, const CheckpointStore::Sink& sink);
  std::vector<EntrySlice> own_slices(std::span<const NamedState> states) const;

  Model& model_;
  CheckpointLayout layout_;
  std::vector<CheckpointEntry> entries_;
  States states_;
  bool takes_snapshot_;
  std::vector<float> scratch_;
};

}  // namespace lockstep
