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
  table.add("chat-template", "FILE", "Jinja that turns a conversation into text (default: the model's)", file)
      .must_match(ranks, whether_given(file));
}

void declare_text(OptionTable& table, ReadOptions& read, std::string& tokenizer) {
  table.group("Text and conversations");
  declare_tokenizer(table, tokenizer);
  table
      .add("context",
           "Tokens in a window of text (default: the model's, at most 1024), or the most in a conversation (default: "
           "the model's limit)",
           read.context)
      .must_match(ranks)
      .keep_on_resume();
  table.add("text-field", "NAME", "The field that has a document (default: text)", read.text_field)
      .must_match(ranks)
      .keep_on_resume()
      .replaced_by("prompt-field");
  table.add("prompt-field", "NAME", "The field that has a user's turn (default: prompt)", read.prompt_field)
      .must_match(ranks)
      .keep_on_resume();
  table.add("completion-field", "NAME", "The field that has its answer (default: completion)", read.completion_field)
      .must_match(ranks)
      .keep_on_resume();
  table.add("loss-on", "The tokens of a conversation that are trained", read.loss_on, kLossOnNames)
      .must_match(checkpoints);
  declare_chat_template(table, read.chat_template);
}

void declare_special_tokens(OptionTable& table, ReadOptions& read) {
  table
      .add("special-tokens", "Tokens to add to the tokenizer and the embedding, such as a template's",
           read.special_tokens)
      .must_match(ranks);
}

/// `Options` is `SamplingOptions`, or has the same fields.
template <class Options>
void declare_sampling(OptionTable& table, Options& options) {
  table.group("Generation");
  table.add("tokens", "The most tokens to add", options.tokens).must_match(ranks);
  table.add("temperature", "What the logits are divided by; 0 takes the likeliest token", options.temperature)
      .must_match(ranks);
  table.add("top-k", "Choose among only this many of the likeliest", options.top_k).must_match(ranks);
  table.add("top-p", "Choose among only the likeliest that have this much probability together", options.top_p)
      .must_match(ranks);
  table.add("seed", "Decides the choices", options.seed).must_match(ranks);
}

void declare_tables(OptionTable& table, ReadOptions& read) {
  table.group("Tables");
  table.add("categorical", "Columns that are categories, whatever they hold", read.categorical).must_match(checkpoints);
  table.add("embed", "Columns whose values get learnt vectors, each with a width, as in user:16", read.embed)
      .must_match(checkpoints);
  table.add_flag("skip-unlabelled", "Leave out rows without a label", read.skip_unlabelled).must_match(checkpoints);
  table.add("header", "Whether the first row holds the columns' names", read.header, kHeaderNames)
      .must_match(ranks)
      .keep_on_resume();
  table.add("separator", "C", "Such as ; or ::, or tab or space (default: found from the file)", read.separator)
      .keep_on_resume();
  table.add("date-order", "Whether the day or the month comes first", read.date_order, kDateOrderNames)
      .must_match(checkpoints);
  table.add("encoding", "NAME", "The files' encoding, as iconv names it (default: utf-8)", read.encoding)
      .keep_on_resume();
}

void declare_data(OptionTable& table, ProblemOptions& options) {
  ReadOptions& read = options.read;
  table.group("Data");
  table
      .add("data", "SOURCE",
           "A file or quoted glob, a path with {rank} in it, a folder of images or like MNIST, or "
           "synthetic[:rows=1024,features=10,classes=2]",
           options.data)
      .warn_if_repeated()
      .keep_on_resume();
  table.add("labels", "FILE", "The labels of an IDX or .npy file", options.labels).warn_if_repeated().keep_on_resume();
  table.add("format", "The files' format; auto goes by their extension", read.format, kFormatNames)
      .must_match(ranks)
      .keep_on_resume();
  table
      .add("label-column", "NAME", "The label's column or feature, or in a table several (default: the last)",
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
  table.add("features", "The width of LIBSVM data (default: by its largest index)", read.features)
      .must_match(ranks)
      .keep_on_resume();
  table.add("input-shape", "CxHxW", "The shape of images that are stored as flat rows", read.input_shape)
      .must_match(checkpoints);
  table.add("image-size", "Scale the shorter side of image files to this, and take the centre", read.image_size)
      .must_match(checkpoints);
  table
      .add("class-order", "Of folders named 0, 1, 2 and so on, for weights that name no classes", read.class_order,
           kClassOrderNames)
      .must_match(checkpoints);
  table.add("positive-class", "NAME", "Which of two classes is the positive one", options.positive_class)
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
           fmt::format("gpt2[:layers=N,heads=N,width=N], llama:layers=N,heads=N,width=N, qwen2, qwen3 or mistral "
                       "likewise, resnet18, resnet34, resnet50, "
                       "or layers: a dense one's width or auto, conv:C[:K[:S]], "
                       "maxpool[:K], avgpool, "
                       "flatten, {}, dropout:RATE, layernorm, batchnorm, interact and residual(LAYERS) "
                       "(default: as saved with the weights, or 128,relu,auto)",
                       fmt::join(kActivationNames, ", ")),
           options.model)
      .must_match(ranks,
                  [&] { return options.model.empty() ? std::string(kNotGiven) : parse_model(options.model).text(); })
      .keep_on_resume();
  table.add("loss", "The loss; ce and bce work on logits", options.loss, kLossNames).must_match(ranks).keep_on_resume();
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
    table.add("model", "NAME", "Settings that replace those saved with the weights", options.model).must_match(ranks);
  declare_tokenizer(table, options.tokenizer);
}

void declare_lora(OptionTable& table, TrainOptions& options) {
  LoraOptions& lora = options.lora;
  table.group("LoRA");
  table.add("lora", "Freeze --init, and train adapters of this rank", lora.rank).must_match(ranks).keep_on_resume();
  table.add("lora-alpha", "Adapters are scaled by this over their rank (default: twice the rank)", lora.alpha)
      .must_match(ranks)
      .keep_on_resume();
  table.add("lora-targets", "The layers to adapt, such as q_proj,v_proj (default: all-linear)", lora.targets)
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
      .add("lr", "The learning rate (default: 0.001; to fine-tune a language model, 2e-5, or 2e-4 with LoRA)",
           options.learning_rate)
      .must_match(checkpoints_always);
  table.add("momentum", "SGD's momentum", options.momentum).must_match(checkpoints_always);
  table.add("weight-decay", "Weight decay (default: 0.01 for adamw, otherwise 0)", options.weight_decay)
      .must_match(checkpoints_always, [&] { return fmt::to_string(weight_decay_of(options)); });
  table.add("decay", "The tensors that weight decay touches", options.decay, kDecayNames).must_match(checkpoints);
  table.add_flag("nesterov", "Use Nesterov's momentum", options.nesterov).must_match(checkpoints);
  table
      .add("betas", "A,B", "How slowly Adam's two averages move (default: 0.9,0.999)", set_betas,
           [&] { return fmt::to_string(fmt::join(options.betas, ",")); })
      .must_match(checkpoints);
  table.add("eps", "Adam's epsilon", options.epsilon).must_match(checkpoints);
  table.add("l1", "FTRL's L1 strength", options.l1).must_match(checkpoints);
  table.add("l2", "FTRL's L2 strength", options.l2).must_match(checkpoints);
  table
      .add("clip-norm",
           "Clip the gradient to this global norm; 0 for not at all (default: 0; to fine-tune a language model, 1)",
           options.clip_norm)
      .must_match(checkpoints);
  table.add("schedule", "The learning rate's course", options.schedule, kScheduleNames).must_match(checkpoints_always);
  table.add("min-lr", "The learning rate at which the schedule ends", options.min_learning_rate)
      .must_match(checkpoints);
  table.add("warmup-steps", "Steps in which the learning rate climbs to --lr", options.warmup_steps)
      .must_match(checkpoints_always);
}

void declare_batch(OptionTable& table, TrainOptions& options) {
  ComputeOptions& compute = options.compute;
  table.group("Batch");
  table
      .add("batch-size", "Samples in a step, over all ranks (default: 32; to fine-tune a language model, 8)",
           options.batch_size)
      .must_match(checkpoints_always);
  table
      .add("micro-batch-size", "The most samples that a rank computes at once (default: its slice, if that fits)",
           options.micro_batch_size)
      .must_match(ranks)
      .keep_on_resume();
  table.add("norm-group", "Samples that batch norm treats together", options.norm_group).must_match(checkpoints);
  table.add("augment", "flip mirrors images at random, and crop:N shifts them by up to N pixels", options.augment)
      .must_match(checkpoints);
  table.add("epochs", "Passes over the data (default: 10; to fine-tune a language model, 3)", options.epochs)
      .must_match(ranks, [&] { return options.steps ? "replaced by --steps" : fmt::to_string(options.epochs.value()); })
      .keep_on_resume()
      .replaced_by("steps");
  table.add("steps", "A total of steps, in place of --epochs", options.steps)
      .must_match(ranks)
      .keep_on_resume()
      .replaced_by("epochs");
  table.add("seed", "Decides the starting weights, the order of samples and dropout", options.seed)
      .must_match(checkpoints_always);
  table.add_flag("no-shuffle", "Take the samples in file order", options.shuffle, false).must_match(checkpoints);
  table.add_flag("reproducible", "Train to the same bits on any number of ranks and threads", compute.reproducible)
      .must_match(checkpoints);
  table.add("pieces", "What --reproducible cuts a batch into; no more cores than this have work", compute.pieces)
      .must_match(checkpoints,
                  [&] { return compute.reproducible ? fmt::to_string(compute.pieces) : std::string(kNotGiven); });
}

void declare_slow_ranks(OptionTable& table, TrainOptions& options) {
  table.group("Slow ranks");
  table.add_flag("balance", "Size each rank's slice of a batch by its measured speed", options.balance)
      .must_match(ranks);
  table.add("staleness", "Apply each gradient this many steps late, so that no rank waits for it", options.staleness)
      .must_match(checkpoints);
  table.add("backup-ranks", "End each step without the rest of this many slowest ranks' samples", options.backup_ranks)
      .must_match(ranks);
}

void declare_evaluation(OptionTable& table, TrainOptions& options) {
  table.group("Evaluation");
  table.add("eval-data", "SOURCE", "Like --data (default: the test set of a folder)", options.eval_data)
      .must_match(ranks, whether_given(options.eval_data))
      .warn_if_repeated()
      .keep_on_resume()
      .replaced_by("eval-split");
  table.add("eval-labels", "FILE", "Like --labels", options.eval_labels).keep_on_resume().replaced_by("eval-split");
  table
      .add("eval-every", "Steps between evaluations; 0 for the end alone (default: each epoch)",
           options.eval_every_steps)
      .must_match(ranks)
      .keep_on_resume();
  table.add("eval-split", "The share of --data to hold out for evaluation", options.eval_split)
      .must_match(checkpoints)
      .replaced_by("eval-data");
  table.add("patience", "Stop after this many evaluations without a lower loss, and keep the best", options.patience)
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
      .add("out", "DIR", "The run's folder; a run resumes from its checkpoint (default: a new one under runs/)",
           options.out)
      .must_match(ranks, whether_given(options.out))
      .replaced_by("no-save");
  table
      .add("checkpoint-every", "N|TIME",
           "Steps, as in 100, or time between checkpoints (default: auto, as often as costs 2% of the time)",
           set_interval, get_interval)
      .must_match(ranks, [&] { return fmt::to_string(options.checkpoint_every.steps); })
      .keep_on_resume();
  table.add("keep", "Checkpoints to keep", options.keep).keep_on_resume();
  table.add_seconds("time-limit", "Save and stop this long after the launch; 0 for never", options.time_limit_seconds);
  table.add("progress", "How progress is shown", options.progress, kProgressNames);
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
           "Starting weights: a run's folder, safetensors from lockstep or PyTorch, an adapter, or a folder from the "
           "Hugging Face hub",
           options.init)
      .must_match(ranks, whether_given(options.init));
  table
      .add("resume-from", "CHECKPOINT", "Continue another run, perhaps with a new rate, schedule, length or batch size",
           options.resume_from)
      .must_match(ranks, whether_given(options.resume_from));
  table.add_flag("new-head", "Start the last layer of --init afresh, sized for the labels", options.new_head)
      .must_match(checkpoints);
  table.add("freeze", "Leave the body, or the tensors under these names, unchanged", options.freeze)
      .must_match(checkpoints);
  table.add("label-smoothing", "The share of a class's target that is spread over all", options.label_smoothing)
      .must_match(checkpoints);
  table.add("class-weight", "balanced weighs each class by its rarity", options.class_weight, kClassWeightNames)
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
  table.add("ignore-columns", "Fields of the rows to leave out", options.rows.ignore_columns);
  table.add("separator", "C", "Of a CSV file (default: found from the file)", options.rows.separator);
  table.add("encoding", "NAME", "Of a CSV file, as iconv names it (default: utf-8)", options.rows.encoding);
  table.add("output", "FILE", "A .npy file; for conversations, .jsonl with input_ids and labels", options.output);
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
  table.add("dtype", "The type of the weights", options.dtype, kWeightTypeNames).must_match(ranks);
  declare_max_shard_size(table, options.max_shard_size);
}

void declare(OptionTable& table, JobOptions& options) {
  table.group("Job");
  // For the help alone, since it is expanded before the rest is parsed.
  table.add("config", "FILE", "Options in TOML, which those given here override",
            [](const std::string&, const std::string&) { refuse("--config cannot name another --config"); });
  table.add_seconds("timeout", "How long a rank may go without advancing; 0 for ever", options.timeout_seconds);
  table.add_seconds("startup-timeout", "How long the ranks may take to join; 0 for ever",
                    options.startup_timeout_seconds);
  table.add("trace", "FILE", "Write a Chrome trace of all ranks", options.trace);
  table.add_flag("json", "Print the result on standard output, as one line", options.json);
  table.add_flag("quiet", "Show only warnings, errors and the last line", options.quiet);
}

}  // namespace lockstep
