#include "options/declarations.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <filesystem>

#include "core/error.hpp"
#include "models/model_spec.hpp"
#include "optim/optimizer.hpp"
#include "options/hardware.hpp"

namespace lockstep {
namespace {

using enum Match;

// Paths may differ between hosts, so files are compared by their contents, later.
Option::Getter whether_given(const std::string& path) {
  return [&path] { return std::string(path.empty() ? kNotGiven : kGiven); };
}

void declare_tokenizer(OptionTable& table, std::string& tokenizer) {
  table
      .add("tokenizer", "FILE",
           fmt::format("bytes, a tokenizer.json, or a folder with one{}",
                       tokenizer.empty() ? " (default: the model's, else bytes)" : ""),
           tokenizer)
      .must_match(ranks, [&] { return lower_case(tokenizer) == "bytes" ? "bytes" : whether_given(tokenizer)(); });
}

void declare_chat_template(OptionTable& table, std::string& file) {
  table
      .add("chat-template", "FILE", "The Jinja chat template, which formats a conversation (default: the model's)",
           file)
      .must_match(ranks, whether_given(file));
}

void declare_text(OptionTable& table, ReadOptions& read, std::string& tokenizer) {
  table.group("Text and conversations");
  declare_tokenizer(table, tokenizer);
  table
      .add("context",
           "The sequence length in tokens (default: for text, the model's, at most 1024; for conversations, the "
           "model's limit)",
           read.context)
      .must_match(ranks)
      .keep_on_resume();
  table.add("text-field", "NAME", "The field that holds a document's text (default: text)", read.text_field)
      .must_match(ranks)
      .keep_on_resume()
      .replaced_by("prompt-field");
  table.add("prompt-field", "NAME", "The field that holds the prompt (default: prompt)", read.prompt_field)
      .must_match(ranks)
      .keep_on_resume();
  table
      .add("completion-field", "NAME", "The field that holds the completion (default: completion)",
           read.completion_field)
      .must_match(ranks)
      .keep_on_resume();
  table.add("loss-on", "Which tokens of a conversation count in the loss", read.loss_on, kLossOnNames)
      .must_match(checkpoints);
  declare_chat_template(table, read.chat_template);
}

void declare_special_tokens(OptionTable& table, ReadOptions& read) {
  table
      .add("special-tokens",
           "Special tokens to add to the tokenizer and the embedding, such as a chat template's markers",
           read.special_tokens)
      .must_match(ranks);
}

/// `Options` is `SamplingOptions`, or has the same fields.
template <class Options>
void declare_sampling(OptionTable& table, Options& options) {
  table.group("Generation");
  table.add("tokens", "The maximum number of new tokens", options.tokens).must_match(ranks);
  table.add("temperature", "The sampling temperature; 0 is greedy decoding", options.temperature).must_match(ranks);
  table.add("top-k", "Sample only from this many of the most likely tokens", options.top_k).must_match(ranks);
  table
      .add("top-p", "Nucleus sampling: sample only from the most likely tokens whose probabilities add up to this",
           options.top_p)
      .must_match(ranks);
  table.add("seed", "The random seed for sampling", options.seed).must_match(ranks);
}

void declare_tables(OptionTable& table, ReadOptions& read) {
  table.group("Tables");
  table.add("categorical", "Columns to one-hot encode, even if they hold numbers", read.categorical)
      .must_match(checkpoints);
  table.add("embed", "Columns that get a learnt embedding, each with its dimension, as in user:16", read.embed)
      .must_match(checkpoints);
  table.add_flag("skip-unlabelled", "Skip rows that have no label", read.skip_unlabelled).must_match(checkpoints);
  table.add("header", "Whether the first row holds the columns' names", read.header, kHeaderNames)
      .must_match(ranks)
      .keep_on_resume();
  table
      .add("separator", "C", "The CSV delimiter, such as ; or ::, or the word tab or space (default: detected)",
           read.separator)
      .keep_on_resume();
  table.add("date-order", "Whether the day or the month comes first in dates", read.date_order, kDateOrderNames)
      .must_match(checkpoints);
  table.add("encoding", "NAME", "The files' encoding, as iconv names it (default: utf-8)", read.encoding)
      .keep_on_resume();
}

void declare_data(OptionTable& table, ProblemOptions& options) {
  ReadOptions& read = options.read;
  table.group("Data");
  table
      .add("data", "SOURCE",
           "The data set: a file, a quoted glob, a path with {rank} in it, a folder of images or of MNIST's files, or "
           "synthetic[:rows=1024,features=10,classes=2]",
           options.data)
      .warn_if_repeated()
      .keep_on_resume();
  table.add("labels", "FILE", "The labels of an IDX or .npy file", options.labels).warn_if_repeated().keep_on_resume();
  table.add("format", "The files' format; auto goes by their extension", read.format, kFormatNames)
      .must_match(ranks)
      .keep_on_resume();
  table
      .add("label-column", "NAME",
           "The label's column, or several with commas (default: a table's last column; in a TFRecord, label)",
           read.label_column)
      .must_match(ranks)
      .keep_on_resume()
      .warn_if_repeated();
  table.add("columns", "The only columns to use; in a TFRecord, NAME:uint8 picks raw bytes", read.columns)
      .must_match(ranks)
      .keep_on_resume();
  table.add("ignore-columns", "Columns to leave out, such as ids", read.ignore_columns)
      .must_match(ranks)
      .keep_on_resume();
  table.add("features", "The number of features in LIBSVM data (default: its largest index)", read.features)
      .must_match(ranks)
      .keep_on_resume();
  table.add("input-shape", "CxHxW", "The shape of images that are stored as flat rows", read.input_shape)
      .must_match(checkpoints);
  table.add("image-size", "Resize the shorter side of image files to this, and centre-crop them", read.image_size)
      .must_match(checkpoints);
  table
      .add("class-order", "How weights without class names order the folders 0, 1, 2 and so on", read.class_order,
           kClassOrderNames)
      .must_match(checkpoints);
  table
      .add("positive-class", "NAME", "Which of two classes is the positive one (default: the later)",
           options.positive_class)
      .must_match(ranks)
      .keep_on_resume();
  table.add("normalize", "How features are scaled", options.normalize, kNormalizeNames)
      .must_match(ranks)
      .keep_on_resume();
  declare_tables(table, read);
  declare_text(table, read, read.tokenizer);
}

void declare_model(OptionTable& table, ProblemOptions& options) {
  table.group("Model");
  table
      .add("model", "LAYERS",
           fmt::format("An architecture: gpt2, llama, qwen2, qwen3, mistral or vit, with settings as in "
                       "gpt2:layers=4,heads=4,width=128; resnet18, resnet34 or resnet50. Or a list of layers: a linear "
                       "layer's width or auto, conv:C[:K[:S]], maxpool[:K], avgpool, flatten, {}, dropout:RATE, "
                       "layernorm, batchnorm, interact and residual(LAYERS) "
                       "(default: as saved with the weights, or 128,relu,auto)",
                       fmt::join(kActivationNames, ", ")),
           options.model)
      .must_match(ranks,
                  [&] { return options.model.empty() ? std::string(kNotGiven) : parse_model(options.model).text(); })
      .keep_on_resume();
  table
      .add("loss", "Cross-entropy or binary cross-entropy, both on logits, or mean squared error", options.loss,
           kLossNames)
      .must_match(ranks)
      .keep_on_resume();
}

void declare_saved_model(OptionTable& table, ProblemOptions& problem, std::string& weights) {
  declare_data(table, problem);
  declare_model(table, problem);
  table.add("weights", "FILE",
            "The model: a run's folder, safetensors from lockstep or PyTorch, an adapter, or a folder from the Hugging "
            "Face hub",
            weights);
}

void declare_base(OptionTable& table, std::string& base) {
  table.add("base", "DIR", "An adapter's base model, if it is no longer where the adapter says", base)
      .must_match(ranks, whether_given(base));
}

template <class Options>
void declare_language_model(OptionTable& table, Options& options) {
  table.group("Model");
  table.add("weights", "FILE", "A run's folder or checkpoint, an adapter, or a folder from the Hugging Face hub",
            options.weights);
  declare_base(table, options.base);
  if constexpr (requires { options.model; })
    table.add("model", "NAME", "Architecture settings that override those saved with the weights", options.model)
        .must_match(ranks);
  declare_tokenizer(table, options.tokenizer);
}

void declare_lora(OptionTable& table, TrainOptions& options) {
  LoraOptions& lora = options.lora;
  table.group("LoRA");
  table.add("lora", "Freeze the weights of --init, and train LoRA adapters of this rank", lora.rank)
      .must_match(ranks)
      .keep_on_resume();
  table
      .add("lora-alpha", "LoRA's alpha; an adapter's output is scaled by alpha / rank (default: twice the rank)",
           lora.alpha)
      .must_match(ranks)
      .keep_on_resume();
  table.add("lora-targets", "The target modules, such as q_proj,v_proj (default: all-linear)", lora.targets)
      .must_match(ranks)
      .keep_on_resume();
  table.add("lora-dropout", "Dropout on the adapters' input (default: 0)", lora.dropout)
      .must_match(ranks)
      .keep_on_resume();
  declare_base(table, options.base);
}

void declare_optimizer(OptionTable& table, OptimizerOptions& options) {
  const auto set_betas = [&](const std::string& value, const std::string& option) {
    const std::vector<std::string_view> betas = split(value, ',');
    if (betas.size() != 2) refuse("{} takes two numbers, as in 0.9,0.999, not '{}'", option, value);
    options.betas = {parse_real(betas[0], option), parse_real(betas[1], option)};
  };
  table.group("Optimizer");
  table.add("optimizer", "The optimizer", options.kind, kOptimizerNames).must_match(checkpoints_always);
  table
      .add("lr", "The learning rate (default: 0.001; to fine-tune a transformer, 2e-5, or 2e-4 with LoRA)",
           options.learning_rate)
      .must_match(checkpoints_always);
  table.add("momentum", "SGD's momentum", options.momentum).must_match(checkpoints_always);
  table.add("weight-decay", "Weight decay (default: 0.01 for adamw, otherwise 0)", options.weight_decay)
      .must_match(checkpoints_always, [&] { return fmt::to_string(weight_decay_of(options)); });
  table
      .add("decay", "The parameters that get weight decay; matrices exempts biases and norms", options.decay,
           kDecayNames)
      .must_match(checkpoints);
  table.add_flag("nesterov", "Use Nesterov's momentum", options.nesterov).must_match(checkpoints);
  table
      .add("betas", "A,B", "Adam's beta1 and beta2 (default: 0.9,0.999)", set_betas,
           [&] { return fmt::to_string(fmt::join(options.betas, ",")); })
      .must_match(checkpoints);
  table.add("eps", "Adam's epsilon", options.epsilon).must_match(checkpoints);
  table.add("l1", "FTRL's L1 strength", options.l1).must_match(checkpoints);
  table.add("l2", "FTRL's L2 strength", options.l2).must_match(checkpoints);
  table
      .add("clip-norm",
           "Gradient clipping: the maximum global norm, or 0 for none (default: 0; to fine-tune a transformer, 1)",
           options.clip_norm)
      .must_match(checkpoints);
  table.add("schedule", "The learning rate schedule", options.schedule, kScheduleNames).must_match(checkpoints_always);
  table.add("min-lr", "The learning rate at which the schedule ends", options.min_learning_rate)
      .must_match(checkpoints);
  table.add("warmup-steps", "Steps of linear learning rate warmup", options.warmup_steps)
      .must_match(checkpoints_always);
}

void declare_batch(OptionTable& table, TrainOptions& options) {
  ComputeOptions& compute = options.compute;
  table.group("Batch");
  table
      .add("batch-size", "The global batch size, over all ranks (default: 32; to fine-tune a transformer, 8)",
           options.batch_size)
      .must_match(checkpoints_always);
  table
      .add("micro-batch-size",
           "Gradient accumulation: the most samples that a rank computes at once (default: as many as fit in memory)",
           options.micro_batch_size)
      .must_match(ranks)
      .keep_on_resume();
  table.add("norm-group", "Samples over which batch norm computes its statistics", options.norm_group)
      .must_match(checkpoints);
  table
      .add("augment",
           "Image augmentation: flip for random horizontal flips, crop:N for random crops with N pixels of padding",
           options.augment)
      .must_match(checkpoints);
  table.add("epochs", "Passes over the data (default: 10; to fine-tune a transformer, 3)", options.epochs)
      .must_match(ranks, [&] { return options.steps ? "replaced by --steps" : fmt::to_string(options.epochs.value()); })
      .keep_on_resume()
      .replaced_by("steps");
  table.add("steps", "The total number of optimizer steps, in place of --epochs", options.steps)
      .must_match(ranks)
      .keep_on_resume()
      .replaced_by("epochs");
  table.add("seed", "The random seed for initialisation, shuffling and dropout", options.seed)
      .must_match(checkpoints_always);
  table.add_flag("no-shuffle", "Take the samples in file order", options.shuffle, false).must_match(checkpoints);
  table
      .add_flag("reproducible", "Get bitwise identical weights on any number of ranks and threads",
                compute.reproducible)
      .must_match(checkpoints);
  table.add("pieces", "Parts that --reproducible splits a batch into, which limits the cores in use", compute.pieces)
      .must_match(checkpoints,
                  [&] { return compute.reproducible ? fmt::to_string(compute.pieces) : std::string(kNotGiven); });
}

void declare_slow_ranks(OptionTable& table, TrainOptions& options) {
  table.group("Slow ranks");
  table.add_flag("balance", "Give faster ranks a larger part of each batch", options.balance).must_match(ranks);
  table.add("staleness", "Asynchronous training: apply each gradient this many steps late", options.staleness)
      .must_match(checkpoints);
  table
      .add("backup-ranks", "Backup workers: end each step without waiting for this many of the slowest ranks",
           options.backup_ranks)
      .must_match(ranks);
}

void declare_evaluation(OptionTable& table, TrainOptions& options) {
  table.group("Evaluation");
  table
      .add("eval-data", "SOURCE",
           "The validation set, given like --data (default: a folder's validation or test split)", options.eval_data)
      .must_match(ranks, whether_given(options.eval_data))
      .warn_if_repeated()
      .keep_on_resume()
      .replaced_by("eval-split");
  table.add("eval-labels", "FILE", "The labels of --eval-data", options.eval_labels)
      .keep_on_resume()
      .replaced_by("eval-split");
  table
      .add("eval-every", "Steps between evaluations; 0 for only at the end (default: each epoch)",
           options.eval_every_steps)
      .must_match(ranks)
      .keep_on_resume();
  table.add("eval-split", "The fraction of --data to hold out as a validation set", options.eval_split)
      .must_match(checkpoints)
      .replaced_by("eval-data");
  table
      .add("patience",
           "Early stopping: stop after this many evaluations without a lower loss, and keep the best weights",
           options.patience)
      .must_match(checkpoints);
}

void declare_output(OptionTable& table, TrainOptions& options) {
  const auto set_interval = [&](const std::string& value, const std::string& option) {
    if (lower_case(value) == "auto") return void(options.checkpoint_every = {});
    const bool has_unit = value.find_first_of("smhSMH") != std::string::npos;
    options.checkpoint_every = has_unit ? CheckpointInterval{0, parse_seconds(value, option)}
                                        : CheckpointInterval{parse_count(value, option), 0};
  };
  const auto get_interval = [&every = options.checkpoint_every] {
    if (every.is_automatic()) return std::string("auto");
    return every.steps > 0 ? fmt::to_string(every.steps) : fmt::format("{}s", every.seconds);
  };
  table.group("Output");
  table
      .add("out", "DIR",
           "The run's folder; if it holds a checkpoint, the run resumes (default: a new folder under runs/)",
           options.out)
      .must_match(ranks, whether_given(options.out))
      .replaced_by("no-save");
  table
      .add("checkpoint-every", "N|TIME",
           "Steps (100) or time (10m) between checkpoints; 0 for only at the end (default: auto, which spends 2% of "
           "the time on them)",
           set_interval, get_interval)
      .must_match(ranks, [&] { return fmt::to_string(options.checkpoint_every.steps); })
      .keep_on_resume();
  table.add("keep", "The number of checkpoints to keep", options.keep).keep_on_resume();
  table.add_seconds("time-limit", "Save a checkpoint and stop this long after the launch; 0 for no limit",
                    options.time_limit_seconds);
  table.add("progress", "How progress is shown; auto is a bar on a terminal", options.progress, kProgressNames);
  declare_max_shard_size(table, options.max_shard_size).keep_on_resume();
  declare_memory(table, options);
}

}  // namespace

void declare(OptionTable& table, TrainOptions& options) {
  declare_data(table, options.problem);
  declare_special_tokens(table, options.problem.read);
  declare_model(table, options.problem);
  table
      .add("init", "FILE",
           "Pretrained weights to start from: a run's folder, safetensors from lockstep or PyTorch, an adapter, or a "
           "folder from the Hugging Face hub",
           options.init)
      .must_match(ranks, whether_given(options.init));
  table
      .add("resume-from", "CHECKPOINT",
           "Resume another run's checkpoint, optionally with a new learning rate, schedule, length or batch size",
           options.resume_from)
      .must_match(ranks, whether_given(options.resume_from));
  table.add_flag("new-head", "Replace the last layer of --init with a new one, sized for the labels", options.new_head)
      .must_match(checkpoints);
  table.add("freeze", "Freeze the parameters under these names, or with body, all but the last layer", options.freeze)
      .must_match(checkpoints);
  table.add("label-smoothing", "Label smoothing for cross-entropy, in training only", options.label_smoothing)
      .must_match(checkpoints);
  table
      .add("class-weight", "balanced weights the loss by inverse class frequency", options.class_weight,
           kClassWeightNames)
      .must_match(checkpoints);
  declare_lora(table, options);
  declare_optimizer(table, options.optimizer);
  declare_batch(table, options);
  declare_slow_ranks(table, options);
  declare_evaluation(table, options);
  declare_output(table, options);
  declare(table, options.compute);
}

void declare(OptionTable& table, EvalOptions& options) {
  declare_saved_model(table, options.problem, options.weights);
  declare_base(table, options.base);
  declare(table, options.compute);
}

void declare(OptionTable& table, PredictOptions& options) {
  declare_saved_model(table, options.problem, options.weights);
  declare_base(table, options.base);
  declare_sampling(table, options.sampling);
  table.group("Output");
  table
      .add("output", "FILE", "A .csv or .npy file, or for a language model .jsonl, which rank 0 writes", options.output)
      .must_match(ranks, [&] {
        return fmt::format("a {} file", lower_case(std::filesystem::path(options.output).extension().string()));
      });
  table.add("keep-columns", "Columns to copy from the data to a .csv output, such as ids", options.keep_columns)
      .must_match(ranks);
  declare(table, options.compute);
}

void declare(OptionTable& table, TokenizeOptions& options) {
  table.group("Data");
  table
      .add("data", "SOURCE", "UTF-8 text, or rows of documents or conversations: a file or a quoted glob", options.data)
      .warn_if_repeated();
  table.add("format", "The files' format; auto goes by their extension", options.format, kFormatNames);
  table.add("ignore-columns", "Fields of the rows to ignore", options.rows.ignore_columns);
  table.add("separator", "C", "The delimiter of a CSV file (default: detected)", options.rows.separator);
  table.add("encoding", "NAME", "The encoding of a CSV file, as iconv names it (default: utf-8)",
            options.rows.encoding);
  table.add("output", "FILE", "The token file to write: .npy, or for conversations, .jsonl with input_ids and labels",
            options.output);
  declare_text(table, options.rows, options.tokenizer);
  declare_special_tokens(table, options.rows);
}

void declare(OptionTable& table, GenerateOptions& options) {
  declare_language_model(table, options);
  declare_sampling(table, options);
  table.add("prompt", "TEXT", "The text to continue", options.prompt);
  declare(table, options.compute);
}

void declare(OptionTable& table, ChatOptions& options) {
  declare_language_model(table, options);
  declare_chat_template(table, options.chat_template);
  declare_sampling(table, options.sampling);
  table.add("system", "TEXT", "The system message", options.system);
  declare(table, options.compute);
}

void declare(OptionTable& table, ExportOptions& options) {
  declare_language_model(table, options);
  table.group("Output");
  table.add("output", "DIR", "A new or empty folder, which rank 0 writes", options.output);
  table.add("dtype", "The data type of the exported weights", options.dtype, kWeightTypeNames).must_match(ranks);
  declare_max_shard_size(table, options.max_shard_size);
}

void declare(OptionTable& table, JobOptions& options) {
  table.group("Job");
  // For the help alone, since it is expanded before the rest is parsed.
  table.add("config", "FILE", "A TOML file of options, which the command line overrides",
            [](const std::string&, const std::string&) { refuse("--config cannot name another --config"); });
  table.add_seconds("timeout", "How long a rank may go without progress before the job fails; 0 for no limit",
                    options.timeout_seconds);
  table.add_seconds("startup-timeout", "How long the ranks may take to join; 0 for no limit",
                    options.startup_timeout_seconds);
  table.add("trace", "FILE", "Write a Chrome trace of all ranks", options.trace);
  table.add_flag("json", "Print the result on standard output, as one line of JSON", options.json);
  table.add_flag("quiet", "Show only warnings, errors and the last line", options.quiet);
}

}  // namespace lockstep
