#pragma once

#include <cstdint>
#include <optional>

#include "checkpoint/checkpoint_file.hpp"
#include "engine/model.hpp"
#include "lockstep/options.hpp"

namespace lockstep {

inline constexpr const char* kDataSetting = "the hash of --data";
inline constexpr const char* kInitSetting = "the hash of --init";
inline constexpr const char* kEvalDataSetting = "the hash of the evaluation data";
inline constexpr const char* kLengthSetting = "the schedule's length in steps, from --epochs or --steps,";
inline constexpr const char* kBatchSizeSetting = "--batch-size";

/// What the options came to, once the data was read.
struct ResolvedRun {
  const Model& model;
  std::uint64_t data_hash = 0;
  std::string init_hash;  ///< Empty without --init.
  std::uint64_t total_steps = 0;
  int shards = 1;
  std::optional<std::uint64_t> eval_data_hash;
};

/// Empty if the checkpoint has no such setting.
std::string setting_in(const Checkpoint& checkpoint, const char* name);

/// What shapes a run's result: the options that their table marks, and what they came to. Checkpoints hold these names
/// and values, so neither may ever be reworded.
Settings settings_of(const TrainOptions& options, const ResolvedRun& resolved);

/// Refuses a checkpoint that other settings made, or that is past the end. One that `is_inherited`, through
/// --resume-from, may have had another rate, schedule, length or batch size.
void require_resumable(const Checkpoint& checkpoint, bool is_inherited, const Settings& settings,
                       std::uint64_t total_steps);

}  // namespace lockstep
