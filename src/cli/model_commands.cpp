#include "cli/model_commands.hpp"

#include "cli/config_file.hpp"
#include "cli/job_command.hpp"
#include "lockstep/train.hpp"

namespace lockstep {
namespace {

void add_problem_options(OptionTable& table, ProblemOptions& options) {
  table.group("Data");
  table.add("data", "SOURCE",
            "A file or quoted glob, a path with {rank} in it, a folder laid out like MNIST, or "
            "synthetic[:rows=1024,features=10,classes=2]",
            options.data);
  table.add("labels", "FILE", "The labels of an IDX or .npy file", options.labels);
  table.add("format", "The files' format; auto goes by their extension", options.read.format, kFormatNames);
  table.add("label-column", "NAME", "The label's column or feature (default: the last)", options.read.label_column);
  table.add("columns", "The only columns to use; in a TFRecord, NAME:uint8 picks raw bytes", options.read.columns);
  table.add("ignore-columns", "Columns to leave out, such as ids", options.read.ignore_columns);
  table.add("features", "The width of LIBSVM data (default: by its largest index)", options.read.features);
  table.add("positive-class", "NAME", "Which of two classes is the positive one", options.positive_class);
  table.add("normalize", "How features are scaled", options.normalize, kNormalizeNames);
  table.group("Model");
  table.add("model", "LAYERS",
            "Widths of dense layers, with relu, gelu, tanh, sigmoid, dropout:RATE or layernorm between them "
            "(default: as saved with the weights, or 128,relu, and the outputs that the labels need)",
            options.model);
  table.add("loss", "The loss; ce and bce work on logits", options.loss, kLossNames);
}

void add_optimizer_options(OptionTable& table, OptimizerOptions& options) {
  table.group("Optimizer");
  table.add("optimizer", "The optimizer", options.kind, kOptimizerNames);
  table.add("lr", "The learning rate", options.learning_rate);
  table.add("momentum", "SGD's momentum", options.momentum);
  table.add("weight-decay", "Weight decay (default: 0.01 for adamw, otherwise 0)", options.weight_decay);
  table.add("l1", "FTRL's L1 strength", options.l1);
  table.add("l2", "FTRL's L2 strength", options.l2);
  table.add("clip-norm", "Clip the gradient to this global norm", options.clip_norm);
  table.add("schedule", "The learning rate's course", options.schedule, kScheduleNames);
  table.add("warmup-steps", "Steps in which the learning rate climbs to --lr", options.warmup_steps);
}

CheckpointInterval parse_interval(const std::string& value, const std::string& option) {
  const bool has_unit = value.find_first_of("smhSMH") != std::string::npos;
  return has_unit ? CheckpointInterval{0, parse_seconds(value, option)}
                  : CheckpointInterval{parse_count(value, option), 0};
}

void add_train_options(OptionTable& table, TrainOptions& options) {
  add_problem_options(table, options.problem);
  table.add("init", "FILE", "Starting weights, from lockstep or PyTorch, as safetensors", options.init);
  table.add("class-weight", "balanced weighs each class by its rarity", options.class_weight, kClassWeightNames);
  add_optimizer_options(table, options.optimizer);
  table.group("Batch");
  table.add("batch-size", "Samples in a step, over all ranks", options.batch_size);
  table.add("epochs", "Passes over the data", options.epochs);
  table.add("steps", "A total of steps, in place of --epochs", options.steps);
  table.add("seed", "Decides the starting weights, the order of samples and dropout", options.seed);
  table.add_flag("no-shuffle", "Take the samples in file order", [&](bool on) { options.shuffle = !on; });
  table.add_flag("reproducible", "Train to the same bits on any number of ranks and threads",
                 [&](bool on) { options.compute.reproducible = on; });
  table.add("pieces", "What --reproducible cuts a batch into; no more cores than this have work",
            options.compute.pieces);
  table.group("Evaluation");
  table.add("eval-data", "SOURCE", "Like --data (default: the test set of a folder)", options.eval_data);
  table.add("eval-labels", "FILE", "Like --labels", options.eval_labels);
  table.add("eval-every", "Steps between evaluations; 0 for the end alone (default: each epoch)",
            options.eval_every_steps);
  table.add("eval-split", "The share of --data to hold out for evaluation", options.eval_split);
  table.add("patience", "Stop after this many evaluations without a lower loss, and keep the best", options.patience);
  table.group("Output");
  table.add("out", "DIR", "The run's folder; a run goes on from its checkpoint, and without it nothing is kept",
            options.out);
  table.add("checkpoint-every", "N|TIME", "Steps, as in 100, or time between checkpoints (default: 600s)",
            [&](const std::string& value, const std::string& option) {
              options.checkpoint_every = parse_interval(value, option);
            });
  table.add("keep", "Checkpoints to keep", options.keep);
  table.add_seconds("time-limit", "Save and stop this long after the launch; 0 for never", options.time_limit_seconds);
  table.add("progress", "How progress is shown", options.progress, kProgressNames);
  table.add_flag("dry-run", "Show the data, model and memory as understood, and stop",
                 [&](bool on) { options.dry_run = on; });
  add_compute_options(table, options.compute);
}

}  // namespace

int train_command(Arguments arguments) {
  OptionTable table("[mpirun -n N] lockstep train [options]", "Trains a model on all ranks.",
                    "mpirun -n 2 lockstep train --data x.npy --labels y.npy --model 256,relu,10 --out runs/a");
  TrainOptions options;
  JobOptions job_options;
  add_train_options(table, options);
  add_job_options(table, job_options);
  return run_job_command(table, arguments, job_options, [&](Job& job) {
    options.config = to_config(table.given());
    return train(job, options);
  });
}

int eval_command(Arguments arguments) {
  OptionTable table("[mpirun -n N] lockstep eval --weights FILE --data SOURCE [options]", "Scores a saved model.",
                    "lockstep eval --weights runs/a/model.safetensors --data x.npy --labels y.npy");
  EvalOptions options;
  options.problem.data.clear();
  JobOptions job_options;
  add_problem_options(table, options.problem);
  table.add("weights", "FILE", "The model, from lockstep or PyTorch, as safetensors", options.weights);
  add_compute_options(table, options.compute);
  add_job_options(table, job_options);
  return run_job_command(table, arguments, job_options, [&](Job& job) { return evaluate(job, options); });
}

int predict_command(Arguments arguments) {
  OptionTable table(
      "[mpirun -n N] lockstep predict --weights FILE --data SOURCE --output FILE [options]",
      "Writes a saved model's probabilities and classes, or values, in the order of the data.",
      "lockstep predict --weights runs/a/model.safetensors --data new.csv --keep-columns id --output out.csv");
  PredictOptions options;
  options.problem.data.clear();
  JobOptions job_options;
  add_problem_options(table, options.problem);
  table.add("weights", "FILE", "The model, from lockstep or PyTorch, as safetensors", options.weights);
  table.group("Output");
  table.add("output", "FILE", "A .csv or .npy file, which rank 0 writes", options.output);
  table.add("keep-columns", "Columns to copy from the data to a .csv output, such as ids", options.keep_columns);
  add_compute_options(table, options.compute);
  add_job_options(table, job_options);
  return run_job_command(table, arguments, job_options, [&](Job& job) { return predict(job, options); });
}

}  // namespace lockstep
