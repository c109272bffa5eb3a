#include "cli/train_command.hpp"

#include <fmt/chrono.h>

#include <random>

#include "checkpoint/run_files.hpp"
#include "cli/config_file.hpp"
#include "cluster/runtime.hpp"
#include "core/error.hpp"
#include "data/synthetic.hpp"
#include "options/declarations.hpp"
#include "train/train_call.hpp"

namespace lockstep {
namespace {

class TrainCommand final : public JobCommand {
 public:
  TrainCommand()
      : JobCommand({"[mpirun -n N] lockstep train [options]", "Trains a model on all ranks.",
                    "mpirun -n 2 lockstep train --data x.npy --labels y.npy --model 256,relu,10 --out runs/a"}) {
    declare(table(), options_);
    table().group("Output");
    table().add_flag("no-save", "Keep nothing of the run", no_save_).replaced_by("out");
    declare_job();
  }

  bool needs_default_out() const {
    const std::string& data = options_.problem.data;
    return options_.out.empty() && !no_save_ && !options_.dry_run && !data.empty() && !is_synthetic(data);
  }

 private:
  Result work(Job& job) override {
    if (no_save_ && !options_.out.empty()) refuse("--no-save keeps nothing, and --out is where to keep it; give one");
    OptionValues given = parsed().given;
    std::vector<std::string> words(arguments().begin(), arguments().end());
    // Rank 0 decides for all, so that ranks which were given other data are told of that, and not of the folder.
    const std::string folder =
        job.broadcast_text(needs_default_out() ? new_run_folder() : "", 0, "naming the run's folder");
    if (!folder.empty() && options_.out.empty() && !no_save_)
      words.push_back("--out=" + (given["out"] = options_.out = folder));
    // To the process's end, which is near once training is over. A scheduler may well send SIGTERM twice.
    job.runtime().activity().stop_on_sigterm(!options_.out.empty());
    job.phase("looking for " + options_.out);
    options_.config = to_config(with_earlier_config(given));
    return train(job, options_, {.given = given, .resume_command = launcher(job) + " train " + shell_words(words)});
  }

  // A resumed run need not repeat its options, and config.toml must still have them all.
  OptionValues with_earlier_config(const OptionValues& given) const {
    OptionValues all = given;
    const std::filesystem::path config = std::filesystem::path(options_.out) / kConfigName;
    if (std::error_code missing; options_.out.empty() || !exists(config, missing)) return all;
    if (checkpoint_steps_in(options_.out).empty()) return all;
    for (const auto& [name, value] : options_in_config(config)) {
      if (options().has(name) && !options().find("--" + name).is_overridden_by(given)) all[name] = value;
    }
    return all;
  }

  static std::string launcher(const Job& job) {
    if (const char* const run = std::getenv(kLauncherVariable)) return run;
    return job.size() == 1 ? "lockstep" : fmt::format("mpirun -n {} lockstep", job.size());
  }

  TrainOptions options_;
  bool no_save_ = false;
};

}  // namespace

std::unique_ptr<JobCommand> make_train_command() { return std::make_unique<TrainCommand>(); }

// Bad arguments are left for the job to refuse.
bool needs_default_out(Arguments arguments) {
  TrainCommand command;  // NOLINT(misc-const-correctness): its table sets its members.
  try {
    parse_arguments(command.options(), with_config_expanded(command.options(), arguments));
  } catch (const Error&) {
    return false;
  }
  return command.needs_default_out();
}

// The random part keeps apart jobs that start in the same second, on hosts that may not share a disk.
std::string new_run_folder() {
  return fmt::format("runs/{:%Y%m%d-%H%M%S}-{:06x}", fmt::localtime(std::time(nullptr)),
                     std::random_device()() % (1U << 24));
}

}  // namespace lockstep
