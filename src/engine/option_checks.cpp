#include "engine/option_checks.hpp"

#include <algorithm>
#include <array>
#include <limits>

#include "core/error.hpp"
#include "data/image/augmentation.hpp"
#include "data/source_files.hpp"
#include "data/table/table_options.hpp"
#include "engine/device.hpp"
#include "exchange/exchange.hpp"
#include "models/model_spec.hpp"

namespace lockstep {
namespace {

constexpr std::uint64_t kMaxPieces = 4096;
constexpr std::uint64_t kMaxImageSize = 2048;
constexpr std::uint64_t kMaxStaleness = 64;
constexpr std::uint64_t kMaxPlannedRanks = 1 << 20;

void check_range(double value, std::string_view option, double minimum, std::string_view rule) {
  if (!(value >= minimum && value <= std::numeric_limits<float>::max())) {
    refuse("{} is {}; it must be {}, and fit a 32-bit float", option, value, rule);
  }
}

void check_problem(const ProblemOptions& options) {
  if (options.data.empty()) refuse("--data is missing; give a file, a folder or synthetic");
  if (options.extensions.models.contains(options.model))
    refuse("the model is {0}; the program's own is written @{0}", options.model);
  if (!options.model.empty()) parse_model(options.model);
  parse_embed(options.read.embed);
  parse_separator(options.read.separator);
  if (const std::uint64_t context = options.read.context.value_or(1); context == 0 || context > kMaxValuesInRow)
    refuse("--context is {}; it must be from 1 to {}", context, format_count(kMaxValuesInRow));
  if (!options.read.input_shape.empty()) parse_image_shape(options.read.input_shape, "--input-shape");
  if (const std::uint64_t size = options.read.image_size.value_or(1); size == 0 || size > kMaxImageSize)
    refuse("--image-size is {}; it must be from 1 to {}", size, kMaxImageSize);
}

void check_lora(const LoraOptions& lora) {
  if (const std::uint64_t rank = lora.rank.value_or(1); rank == 0 || rank > kMaxLoraRank)
    refuse("--lora is {}; the rank must be from 1 to {}", rank, kMaxLoraRank);
  check_range(lora.alpha.value_or(1), "--lora-alpha", std::numeric_limits<float>::min(), "above 0");
  if (const double rate = lora.dropout.value_or(0); !(rate >= 0 && static_cast<float>(rate) < 1))
    refuse("--lora-dropout is {}; it must be at least 0 and below 1", rate);
}

struct Refusal {
  bool applies;
  std::string_view reason;
};

// The combinations that the options alone rule out.
auto refusals(const TrainOptions& options) {
  const OptimizerOptions& optimizer = options.optimizer;
  const ComputeOptions& compute = options.compute;
  const OptimizerOptions defaults;
  const bool is_adam = optimizer.kind == OptimizerKind::adam || optimizer.kind == OptimizerKind::adamw;
  const auto [beta1, beta2] = optimizer.betas;
  return std::to_array<Refusal>({
      {optimizer.momentum != 0 && optimizer.kind != OptimizerKind::sgd,
       "--momentum is for SGD; add --optimizer sgd, or leave it out"},
      {(optimizer.l1 != 0 || optimizer.l2 != 0) && optimizer.kind != OptimizerKind::ftrl,
       "--l1 and --l2 are for FTRL; add --optimizer ftrl, or use --weight-decay"},
      {optimizer.nesterov && optimizer.momentum == 0, "--nesterov needs --optimizer sgd and a --momentum"},
      {(optimizer.betas != defaults.betas || optimizer.epsilon != defaults.epsilon) && !is_adam,
       "--betas and --eps are for adam and adamw"},
      {!(std::min(beta1, beta2) >= 0 && std::max(beta1, beta2) < 1), "each of --betas must be at least 0, and below 1"},
      {optimizer.min_learning_rate != 0 && optimizer.schedule == ScheduleKind::constant,
       "--min-lr needs --schedule cosine or linear"},
      {optimizer.min_learning_rate > optimizer.learning_rate, "--min-lr must not be above --lr"},
      {!(options.label_smoothing >= 0 && options.label_smoothing <= 1), "--label-smoothing must be from 0 to 1"},
      {options.micro_batch_size == 0U, "--micro-batch-size is 0; it needs at least 1 sample"},
      {options.norm_group < 2, "--norm-group must be at least 2, since one sample has no variance"},
      {!options.eval_labels.empty() && options.eval_data.empty(), "--eval-labels needs --eval-data"},
      {options.eval_split != 0 && !options.eval_data.empty(),
       "--eval-split stands in for --eval-data; give one of them"},
      {options.patience == 0U, "--patience is 0; it must be at least 1 evaluation"},
      {options.patience && options.eval_every_steps == 0U,
       "--patience needs evaluations along the way; raise --eval-every from 0"},
      {!compute.reproducible && compute.pieces != ComputeOptions().pieces, "--pieces needs --reproducible"},
      {compute.reproducible && names_shards(options.problem.data),
       "--reproducible cannot hold with {rank} in --data, which ties a run to its rank count; use a glob"},
      {compute.reproducible && compute.device == Device::cuda, "--reproducible is for CPUs; leave out --device cuda"},
      {compute.reproducible && compute.precision != Precision::fp32,
       "--reproducible is for fp32; leave out --precision"},
      {options.balance && names_shards(options.problem.data),
       "--balance moves samples between ranks, and with {rank} in --data each has only its own; use a glob"},
      {options.staleness > 0 && (options.sharding == Sharding::optimizer || options.sharding == Sharding::full),
       "--sharding has all ranks meet in each step, which undoes --staleness; leave one out"},
      {options.backup_ranks > 0 && options.sharding == Sharding::full,
       "--sharding full needs every rank for each block, so --backup-ranks could leave none behind; leave one out"},
      {options.plan_ranks && !options.dry_run, "--plan-ranks is for --dry-run"},
      {options.plan_ranks == 0 || options.plan_ranks > kMaxPlannedRanks, "--plan-ranks must be from 1 to 1,048,576"},
      {options.staleness > 0 && (!options.problem.read.embed.empty() ||
                                 names_sparse_data(options.problem.data, options.problem.read.format)),
       kStalenessNeedsDenseGradients},
      {options.backup_ranks > 0 && compute.reproducible,
       "--backup-ranks drops samples by the clock, so --reproducible cannot hold; try --balance"},
      {options.backup_ranks > 0 && names_shards(options.problem.data),
       "with {rank} in --data, --backup-ranks would always drop rows of the largest shards; use a glob"},
      {options.backup_ranks > 0 && options.balance,
       "--backup-ranks cuts short the times that --balance goes by; leave one out"},
      {options.backup_ranks > 0 && options.staleness > 0,
       "--backup-ranks has all ranks meet in each step, which undoes --staleness; leave one out"},
  });
}

}  // namespace

void check_options(const TrainOptions& options) {
  check_problem(options.problem);
  check_lora(options.lora);
  if (options.batch_size == 0) refuse("--batch-size is 0; a batch needs at least 1 sample");
  if (options.keep == 0) refuse("--keep is 0; at least 1 checkpoint must stay");
  if (options.compute.pieces == 0 || options.compute.pieces > kMaxPieces) {
    refuse("--pieces is {}; it must be from 1 to {}", options.compute.pieces, kMaxPieces);
  }
  if (options.staleness > kMaxStaleness)
    refuse("--staleness is {}; it must be at most {}", options.staleness, kMaxStaleness);
  if (!(options.eval_split >= 0 && options.eval_split < 1)) {
    refuse("--eval-split is {}; it must be a share below 1, such as 0.1", options.eval_split);
  }
  const OptimizerOptions& optimizer = options.optimizer;
  check_range(optimizer.learning_rate, "--lr", 0, "0 or more");
  check_range(optimizer.momentum, "--momentum", 0, "0 or more");
  check_range(optimizer.min_learning_rate, "--min-lr", 0, "0 or more");
  check_range(optimizer.epsilon, "--eps", std::numeric_limits<float>::min(), "above 0");
  parse_augmentation(options.augment);
  check_range(optimizer.l1, "--l1", 0, "0 or more");
  check_range(optimizer.l2, "--l2", 0, "0 or more");
  check_range(optimizer.weight_decay.value_or(0), "--weight-decay", 0, "0 or more");
  check_range(optimizer.clip_norm.value_or(1), "--clip-norm", std::numeric_limits<float>::min(),
              "above 0, or 0 for no clipping");
  for (const Refusal& refusal : refusals(options)) {
    if (refusal.applies) refuse("{}", refusal.reason);
  }
}

void check_options(const EvalOptions& options) {
  if (options.weights.empty()) refuse("--weights is missing; give a file such as runs/a/model.safetensors");
  check_problem(options.problem);
}

void check_options(const SamplingOptions& options) {
  check_range(options.temperature, "--temperature", 0, "0 or more");
  if (options.top_k == 0U) refuse("--top-k is 0; it must leave at least 1 token");
  if (!(options.top_p > 0 && options.top_p <= 1))
    refuse("--top-p is {}; it must be above 0, and at most 1", options.top_p);
}

void check_fits_kind(const ProblemOptions& options, bool is_language_model) {
  ReadOptions read = options.read;
  const bool names_pair = !read.prompt_field.empty() || !read.completion_field.empty();
  if (names_pair && !read.text_field.empty())
    refuse("--text-field is for documents, and --prompt-field and --completion-field for conversations; give one kind");
  if (!is_language_model && (names_pair || !read.text_field.empty() || !read.chat_template.empty() ||
                             !read.special_tokens.empty() || read.loss_on != LossOn::answers))
    refuse("the options for text and conversations are for a language model; give one with --init or --model");
  read.separator = read.encoding = "";  // A language model reads CSV too.
  if (!is_language_model && (read.context || !read.tokenizer.empty()))
    refuse(
        "--context and --tokenizer are for a language model; give one, as in --model gpt2:layers=4,heads=4,width=128");
  for (const Refusal& option : std::to_array<Refusal>({
           {!options.labels.empty(), "--labels"},
           {options.loss != Loss::automatic && options.loss != Loss::ce, "another --loss than ce"},
           {options.normalize != Normalize::automatic && options.normalize != Normalize::none, "--normalize"},
           {!options.positive_class.empty(), "--positive-class"},
           {!read.label_column.empty() || !read.columns.empty(), "a choice of columns"},
           {!option_for_tables(read).empty(), option_for_tables(read)},
           {!read.input_shape.empty() || read.image_size, "the size of an image"},
       })) {
    if (is_language_model && option.applies) refuse("a language model has no use for {}; leave it out", option.reason);
  }
}

ComputeOptions compute_for(const Job& job, const ProblemOptions& problem, const ModelOutline& model,
                           ComputeOptions wanted) {
  const bool embeds =
      !problem.read.embed.empty() || (model.saved != nullptr && model.saved->encoding.embedded_columns() > 0);
  const bool sparse = names_sparse_data(problem.data, problem.read.format);
  const bool custom = !problem.extensions.layers.empty() || problem.extensions.loss;
  for (const Refusal& refusal : std::to_array<Refusal>({
           {!sparse && problem.read.features, "--features is for LIBSVM data; add --format libsvm, or leave it out"},
           {embeds && !problem.read.input_shape.empty(), "--input-shape is for pixels, and cannot go with --embed"},
           {custom && wanted.reproducible, "--reproducible cannot hold for a program's own layers or loss"},
       })) {
    if (refusal.applies) refuse("{}", refusal.reason);
  }
  for (const Refusal& gpu : std::to_array<Refusal>({
           {sparse, "sparse data is for CPUs"},
           {embeds, "embedded columns are for CPUs"},
           {custom, "a program's own layers and loss are for CPUs"},
       })) {
    if (!gpu.applies) continue;
    if (wanted.device == Device::cuda) refuse("{}; leave out --device cuda", gpu.reason);
    if (wanted.device == Device::automatic) note_unused_gpu(job, gpu.reason);
    wanted.device = Device::cpu;
  }
  return wanted;
}

}  // namespace lockstep
