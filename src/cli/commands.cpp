#include "cli/commands.hpp"

#include <algorithm>
#include <array>

#include "cli/run_command.hpp"
#include "cli/status_command.hpp"
#include "cli/text_streams.hpp"
#include "cli/train_command.hpp"
#include "cluster/runtime.hpp"
#include "core/console.hpp"
#include "core/error.hpp"
#include "doctor/doctor.hpp"
#include "doctor/nccl_trial.hpp"
#include "lockstep/train.hpp"

namespace lockstep {
namespace {

class EvalCommand final : public JobCommand {
 public:
  EvalCommand()
      : JobCommand({"[mpirun -n N] lockstep eval --weights FILE --data SOURCE [options]", "Scores a saved model.",
                    "lockstep eval --weights runs/a/model.safetensors --data x.npy --labels y.npy"}) {
    declare(table(), options_);
    declare_job();
  }

 private:
  Result work(Job& job) override { return evaluate(job, options_); }

  EvalOptions options_;
};

class PredictCommand final : public JobCommand {
 public:
  PredictCommand()
      : JobCommand(
            {"[mpirun -n N] lockstep predict --weights FILE --data SOURCE --output FILE [options]",
             "Writes a saved model's probabilities and classes, values or answers, in the order of the data.",
             "lockstep predict --weights runs/a/model.safetensors --data new.csv --keep-columns id --output out.csv"}) {
    declare(table(), options_);
    declare_job();
  }

 private:
  Result work(Job& job) override { return predict(job, options_); }

  PredictOptions options_;
};

class TokenizeCommand final : public JobCommand {
 public:
  TokenizeCommand()
      : JobCommand({"lockstep tokenize --data SOURCE --output FILE [options]",
                    "Writes a text's tokens, as train would see them.",
                    "lockstep tokenize --data 'books/*.txt' --tokenizer gpt2/tokenizer.json --output books.npy"}) {
    declare(table(), options_);
    declare_job();
  }

 private:
  Result work(Job& job) override { return tokenize(job, options_); }

  TokenizeOptions options_;
};

class GenerateCommand final : public JobCommand {
 public:
  GenerateCommand()
      : JobCommand({"lockstep generate --weights FILE --prompt TEXT [options]",
                    "Prints a prompt, and what a language model writes after it.",
                    "lockstep generate --weights runs/plays --prompt ROMEO: --temperature 0.8"}) {
    declare(table(), options_);
    declare_job();
  }

 private:
  Result work(Job& job) override {
    if (prints_json()) return generate(job, options_);
    TextOutput output(job);
    options_.on_text = std::ref(output);
    Result result = generate(job, options_);
    if (job.rank() == 0) output("\n");
    output.check();
    return result;
  }

  GenerateOptions options_;
};

class ChatCommand final : public JobCommand {
 public:
  ChatCommand()
      : JobCommand({"lockstep chat --weights FILE [options]",
                    "Answers each line of standard input, and remembers the conversation.",
                    "lockstep chat --weights runs/support --system 'Be brief.'"}) {
    declare(table(), options_);
    declare_job();
  }

 private:
  Result work(Job& job) override {
    TextOutput output(job);
    LineInput input(job);
    options_.next_message = std::ref(input);
    if (!prints_json()) options_.on_text = std::ref(output);
    Result result = chat(job, options_);
    output.check();
    return result;
  }

  ChatOptions options_;
};

class ExportCommand final : public JobCommand {
 public:
  ExportCommand()
      : JobCommand({"lockstep export --weights FILE --output DIR [options]",
                    "Writes a Hugging Face folder that stands alone. An adapter is merged into its base.",
                    "lockstep export --weights runs/tuned --output tuned --dtype bf16"}) {
    declare(table(), options_);
    declare_job();
  }

 private:
  Result work(Job& job) override { return export_model(job, options_); }

  ExportOptions options_;
};

class DoctorCommand final : public JobCommand {
 public:
  DoctorCommand()
      : JobCommand({"[mpirun ...] lockstep doctor [options]",
                    "Finds out why a job would hang or crawl on these hosts. Launch it as you launch the job.",
                    "mpirun --hostfile hosts lockstep doctor"},
                   {.timeout_seconds = 10, .startup_timeout_seconds = kDoctorStartupSeconds}) {
    declare_job();
  }

  int run(Arguments arguments) override {
    if (arguments.size() == 1 && arguments.front() == kNcclTrialArgument) run_nccl_trial();
    return JobCommand::run(arguments);
  }

 private:
  void before_mpi(Runtime& runtime) override { doctor_.before_mpi(runtime); }
  Result work(Job& job) override { return doctor_.with_mpi(job); }

  Doctor doctor_;
};

template <class Kind>
std::unique_ptr<JobCommand> make_command() {
  return std::make_unique<Kind>();
}

constexpr auto kCommands = std::to_array<Command>({
    {"train", "Train a model", make_train_command},
    {"eval", "Score a saved model", make_command<EvalCommand>},
    {"predict", "Write a saved model's predictions", make_command<PredictCommand>},
    {"tokenize", "Write a text's tokens", make_command<TokenizeCommand>},
    {"generate", "Have a language model write", make_command<GenerateCommand>},
    {"chat", "Talk with a language model", make_command<ChatCommand>},
    {"export", "Write a model as a Hugging Face folder, with its adapter merged", make_command<ExportCommand>},
    {"doctor", "Find out why a job would hang on these hosts", make_command<DoctorCommand>},
    {"run", "Start a command on several ranks, and see it to its end", nullptr, run_command},
    {"status", "Tell how a run's job stands", nullptr, status_command},
});

}  // namespace

std::span<const Command> commands() { return kCommands; }

std::vector<std::string_view> command_names() {
  std::vector<std::string_view> names;
  for (const Command& command : kCommands) names.push_back(command.name);
  return names;
}

const Command* find_command(std::string_view name) {
  const auto* const found = std::ranges::find(kCommands, name, &Command::name);
  return found == kCommands.end() ? nullptr : found;
}

}  // namespace lockstep
