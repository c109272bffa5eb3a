#pragma once

// What to train or evaluate. Nearly each field is one command-line option; docs/options.md describes them.

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/defaulted.hpp"
#include "lockstep/extensions.hpp"

namespace lockstep {

enum class DataFormat { automatic, csv, tsv, libsvm, tfrecord, text, jsonl, parquet };
enum class ClassWeight { none, balanced };
enum class Normalize { automatic, none, bytes, standard };
enum class Loss { automatic, ce, bce, mse };
enum class OptimizerKind { sgd, adam, adamw, ftrl };
enum class ScheduleKind { constant, cosine, linear };
enum class ProgressStyle { automatic, bar, plain };
enum class Device { automatic, cpu, cuda };
enum class Precision { fp32, bf16, tf32, bf16_mixed };
enum class Transport { automatic, mpi, shm, nccl };
enum class Decay { all, matrices };
enum class HeaderRow { automatic, yes, no };
enum class DateOrder { automatic, dmy, mdy };
enum class ClassOrder { automatic, numeric, alphabetical };

// The names on the command line and in files, in the order of each enumeration.
inline constexpr auto kFormatNames =
    std::to_array<std::string_view>({"auto", "csv", "tsv", "libsvm", "tfrecord", "text", "jsonl", "parquet"});
inline constexpr auto kClassWeightNames = std::to_array<std::string_view>({"none", "balanced"});
inline constexpr auto kNormalizeNames = std::to_array<std::string_view>({"auto", "none", "bytes", "standard"});
inline constexpr auto kLossNames = std::to_array<std::string_view>({"auto", "ce", "bce", "mse"});
inline constexpr auto kOptimizerNames = std::to_array<std::string_view>({"sgd", "adam", "adamw", "ftrl"});
inline constexpr auto kScheduleNames = std::to_array<std::string_view>({"constant", "cosine", "linear"});
inline constexpr auto kProgressNames = std::to_array<std::string_view>({"auto", "bar", "plain"});
inline constexpr auto kDeviceNames = std::to_array<std::string_view>({"auto", "cpu", "cuda"});
inline constexpr auto kPrecisionNames = std::to_array<std::string_view>({"fp32", "bf16", "tf32", "bf16-mixed"});
inline constexpr auto kTransportNames = std::to_array<std::string_view>({"auto", "mpi", "shm", "nccl"});
inline constexpr auto kDecayNames = std::to_array<std::string_view>({"all", "matrices"});
inline constexpr auto kHeaderNames = std::to_array<std::string_view>({"auto", "yes", "no"});
inline constexpr auto kDateOrderNames = std::to_array<std::string_view>({"auto", "dmy", "mdy"});
inline constexpr auto kClassOrderNames = std::to_array<std::string_view>({"auto", "numeric", "alphabetical"});

struct ComputeOptions {
  Device device = Device::automatic;
  Transport collective = Transport::automatic;
  std::optional<std::uint64_t> threads;   ///< By default, this rank's share of its cores.
  Precision precision = Precision::fp32;  ///< Of the matmuls' factors, and under bf16_mixed of the activations too.
  bool reproducible = false;              ///< Train to the same bits on any number of ranks and threads.
  std::uint64_t pieces = 8;               ///< Of each batch, if `reproducible`.
};

struct OptimizerOptions {
  OptimizerKind kind = OptimizerKind::adamw;
  Defaulted<double> learning_rate = Defaulted<double>::to(1e-3);
  double momentum = 0;
  std::optional<double> weight_decay;  ///< By default 0.01 for AdamW, and otherwise 0.
  std::optional<double> clip_norm;     ///< 0 for no clipping.
  ScheduleKind schedule = ScheduleKind::constant;
  std::uint64_t warmup_steps = 0;
  double l1 = 0;  ///< For FTRL, like `l2`.
  double l2 = 0;
  std::array<double, 2> betas{0.9, 0.999};  ///< For Adam and AdamW, like `epsilon`.
  double epsilon = 1e-8;
  bool nesterov = false;
  double min_learning_rate = 0;  ///< Where a schedule ends.
  Decay decay = Decay::all;      ///< The tensors that weight decay touches.
};

/// How files are read.
struct ReadOptions {
  DataFormat format = DataFormat::automatic;
  std::string label_column;  ///< By default the last. A table may have several, as in "a,b".
  std::vector<std::string> ignore_columns;
  std::vector<std::string> columns;         ///< The only ones to use. In a TFRecord, "image:uint8" picks raw bytes.
  std::optional<std::uint64_t> features;    ///< The width of sparse data.
  std::string input_shape;                  ///< Such as "1x28x28", for images in flat rows.
  std::optional<std::uint64_t> image_size;  ///< The side to which image files are scaled and cut.
  std::string tokenizer;  ///< "bytes", a tokenizer.json, or a folder that has one. By default the model's.
  std::optional<std::uint64_t> context;  ///< The tokens in a sample of text.

  // For tables.
  std::vector<std::string> categorical;
  std::vector<std::string> embed;  ///< Such as "user:16".
  bool skip_unlabelled = false;
  HeaderRow header = HeaderRow::automatic;
  std::string separator;  ///< Such as ";", "::", "tab" or "space". By default it is found.
  DateOrder date_order = DateOrder::automatic;
  std::string encoding;  ///< As iconv names it. By default UTF-8.

  ClassOrder class_order = ClassOrder::automatic;  ///< Of folders named 0, 1, 2 and so on, for weights that do not say.
};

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
  std::uint64_t steps = 0;
  double seconds = 600;
};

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
};

struct EvalOptions {
  std::string weights;
  ProblemOptions problem;  ///< Its model, loss and normalisation override those saved with the weights.
  ComputeOptions compute;
};

struct PredictOptions {
  std::string weights;
  ProblemOptions problem;
  std::string output;                     ///< A .csv or .npy file.
  std::vector<std::string> keep_columns;  ///< Copied from the data to the output.
  ComputeOptions compute;
};

struct TokenizeOptions {
  std::string data;
  DataFormat format = DataFormat::automatic;
  std::string tokenizer = "bytes";
  std::string output;  ///< A .npy file.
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
};

}  // namespace lockstep
