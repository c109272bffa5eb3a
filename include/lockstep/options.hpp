#pragma once

// What to train or evaluate. Nearly each field is one command-line option; docs/options.md describes them.

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/choices.hpp"
#include "lockstep/compute_options.hpp"
#include "lockstep/defaulted.hpp"
#include "lockstep/extensions.hpp"
#include "lockstep/optimizer_options.hpp"
#include "lockstep/read_options.hpp"

namespace lockstep {

/// The samples, and the model to apply to them.
struct ProblemOptions {
  std::string data;  ///< In training, "synthetic" by default.
  std::string labels;
  Normalize normalize = Normalize::automatic;
  std::string model;
  Loss loss = Loss::automatic;
  ReadOptions read;
  std::string positive_class;  ///< Of two; by default the later.
  Extensions extensions;
};

/// A checkpoint is saved by either measure that is not 0, and always at the end.
struct CheckpointInterval {
  /// As `seconds`, without `steps`: as often as costs 2% of the time, between 5 s and 10 minutes.
  static constexpr double kAutomatic = -1;

  std::uint64_t steps = 0;
  double seconds = kAutomatic;

  bool is_automatic() const { return steps == 0 && seconds == kAutomatic; }
};

/// Low-rank adapters, as in PEFT. What is not given comes from the adapter that `init` names, if it names one.
struct LoraOptions {
  std::optional<std::uint64_t> rank;
  std::optional<double> alpha;       ///< By default twice the rank.
  std::vector<std::string> targets;  ///< Names of layers, or their ends, such as "q_proj". By default "all-linear".
  std::optional<double> dropout;
};

/// In bytes. A larger model is saved as several files and their index, as on the hub.
inline constexpr std::uint64_t kMaxShardSize = std::uint64_t{5} << 30;

struct TrainOptions {
  ProblemOptions problem;
  std::string eval_data;
  std::string eval_labels;
  std::optional<std::uint64_t> eval_every_steps;  ///< By default each epoch; 0 for the end alone.
  double eval_split = 0;                          ///< The share of the rows to hold out, in place of `eval_data`.
  std::optional<std::uint64_t> patience;          ///< Evaluations without a better loss after which to stop.
  ClassWeight class_weight = ClassWeight::none;

  OptimizerOptions optimizer;
  Defaulted<std::uint64_t> batch_size = Defaulted<std::uint64_t>::to(32);  ///< Over all ranks.
  Defaulted<std::uint64_t> epochs = Defaulted<std::uint64_t>::to(10);
  std::optional<std::uint64_t> steps;  ///< Replaces `epochs`.
  std::uint64_t seed = 0;
  bool shuffle = true;
  std::string init;

  std::string out;
  CheckpointInterval checkpoint_every;
  std::uint64_t keep = 5;
  double time_limit_seconds = 0;  ///< From the launch; 0 for none.
  bool dry_run = false;
  ProgressStyle progress = ProgressStyle::automatic;
  ComputeOptions compute;

  /// Called on every rank, for every step in turn, though the next may already be under way.
  std::function<void(const StepInfo&)> on_step;

  std::string config;  ///< Text for config.toml in `out`, if any.

  std::optional<std::uint64_t> micro_batch_size;  ///< By default a rank's whole slice, or what its memory holds.
  std::uint64_t norm_group = 32;                  ///< The samples that batch norm treats together.
  double label_smoothing = 0;
  std::vector<std::string> augment;  ///< Such as "flip" and "crop:4".
  bool new_head = false;
  std::vector<std::string> freeze;  ///< "body", or names such as "layer1" that tensors lie under.
  bool balance = false;             ///< Slices follow each rank's measured speed.
  std::uint64_t staleness = 0;      ///< The further steps that are computed before a gradient is applied.
  std::uint64_t backup_ranks = 0;   ///< The ranks that a step does not wait for.
  ActivationCheckpointing activation_checkpointing = ActivationCheckpointing::automatic;
  LoraOptions lora;
  std::string base;  ///< An adapter's base model, if that is no longer where the adapter says.
  Sharding sharding = Sharding::automatic;
  std::optional<std::uint64_t> plan_ranks;  ///< The rank count that `dry_run` plans the memory for.
  std::uint64_t max_shard_size = kMaxShardSize;
  std::string resume_from;  ///< Another run's checkpoint, which this one continues.
};

struct EvalOptions {
  std::string weights;
  ProblemOptions problem;  ///< Its model, loss and normalisation override those saved with the weights.
  ComputeOptions compute;
  std::string base;  ///< As in `TrainOptions`.
};

/// How an answer's tokens are chosen, as in `GenerateOptions`.
struct SamplingOptions {
  std::uint64_t tokens = 1024;  ///< The most in one answer.
  double temperature = 1;
  std::optional<std::uint64_t> top_k;
  double top_p = 1;
  std::uint64_t seed = 0;

  bool operator==(const SamplingOptions&) const = default;
};

struct PredictOptions {
  std::string weights;
  ProblemOptions problem;
  std::string output;                     ///< A .csv or .npy file; for a language model, .jsonl.
  std::vector<std::string> keep_columns;  ///< Copied from the data to the output.
  ComputeOptions compute;
  std::string base;                            ///< As in `TrainOptions`.
  SamplingOptions sampling{.temperature = 0};  ///< For a language model.
};

struct TokenizeOptions {
  std::string data;
  DataFormat format = DataFormat::automatic;
  std::string tokenizer = "bytes";
  std::string output;  ///< A .npy file; for conversations, .jsonl.
  ReadOptions rows;    ///< Its context, and what it says of rows of text. The format and the tokenizer are those above.
};

struct GenerateOptions {
  std::string weights;
  std::string model;  ///< Overrides what is saved with the weights, like `tokenizer`.
  std::string tokenizer;
  std::string prompt;
  std::uint64_t tokens = 200;
  double temperature = 1;  ///< 0 takes the likeliest token.
  std::optional<std::uint64_t> top_k;
  std::uint64_t seed = 0;
  ComputeOptions compute;

  /// Called on rank 0 with the prompt, and then with whole characters as they come. Returns whether to continue.
  std::function<bool(std::string_view text)> on_text;
  std::string base;  ///< As in `TrainOptions`.
  double top_p = 1;  ///< Only the likeliest tokens whose probabilities add up to this are chosen among.
};

struct ChatOptions {
  std::string weights;
  std::string base;   ///< As in `TrainOptions`.
  std::string model;  ///< Overrides what is saved with the weights, like `tokenizer` and `chat_template`.
  std::string tokenizer;
  std::string chat_template;
  std::string system;  ///< The system message, if any.
  SamplingOptions sampling;
  ComputeOptions compute;

  // Rank 0 calls these.

  /// The user's next message, or nothing to end the chat. While it waits, it must call `Job::progress` now and then.
  std::function<std::optional<std::string>()> next_message;
  /// Gets whole characters as they come, and a newline after each answer. Returns whether to continue.
  std::function<bool(std::string_view text)> on_text;
};

struct ExportOptions {
  std::string weights;
  std::string base;    ///< As in `TrainOptions`.
  std::string output;  ///< A folder that is new or empty.
  WeightType dtype = WeightType::fp32;
  std::string tokenizer;  ///< By default the model's.
  std::uint64_t max_shard_size = kMaxShardSize;
  Extensions extensions = {};  ///< For a model that the program defines.
};

}  // namespace lockstep
