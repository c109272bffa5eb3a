#include "cli/train_command.hpp"

#include <fmt/chrono.h>

#include <random>

#include "checkpoint/run_files.hpp"
#include "cli/config_file.hpp"
#include "cluster/gather.hpp"
#include "cluster/runtime.hpp"
#include "core/clock.hpp"
#include "core/error.hpp"
#include "core/json.hpp"
#include "data/synthetic.hpp"
#include "options/declarations.hpp"
#include "train/train_call.hpp"
#include "watch/result_line.hpp"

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
    const bool has_real_data = data.empty() ? !options_.resume_from.empty() : !is_synthetic(data);
    return options_.out.empty() && !no_save_ && !options_.dry_run && has_real_data;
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
    if (!options_.out.empty()) Traps::stop_on_interrupt();
    if (has_supervisor()) Traps::listen_for_pause();
    options_.config = to_config(with_earlier_config(job, given));
    return train(job, options_, {.given = given, .resume_command = launcher(job) + " train " + shell_words(words)});
  }

  // A resumed run need not repeat its options, and config.toml must still have them all. The length also goes into
  // `given`, since the launch that last changed it may have ended before it saved a checkpoint.
  OptionValues with_earlier_config(Job& job, OptionValues& given) {
    if (options_.out.empty()) return given;
    job.phase("looking for " + options_.out);
    const std::string text = job.rank() == 0 ? SortedJson(config_to_resume()).dump() : "";
    OptionValues all = given;
    // --init and --base may now name an adapter's base that has moved, and would make the file describe another run.
    const bool resumes_adapter = job.rank() == 0 && holds_adapters_checkpoint();
    const bool keeps_start = broadcast_value(job, resumes_adapter, 0, "sending the run's options");
    const auto is_kept = [&](const std::string& name) { return keeps_start && (name == "init" || name == "base"); };
    std::erase_if(all, [&](const auto& entry) { return is_kept(entry.first); });
    for (const auto& [name, value] :
         SortedJson::parse(job.broadcast_text(text, 0, "sending the run's options")).get<OptionValues>()) {
      if (is_kept(name)) all[name] = value;
      if (!options().has(name) || options().find("--" + name).is_overridden_by(parsed().given)) continue;
      all[name] = value;
      if (name == "epochs" || name == "steps") options().find("--" + name).set(given[name] = value, kConfigName);
    }
    return all;
  }

  bool holds_adapters_checkpoint() const {
    const std::filesystem::path folder = options_.out;
    std::error_code missing;
    return exists(folder / kAdapterConfigName, missing) && exists(folder / kConfigName, missing) &&
           !checkpoint_steps_in(folder).empty();
  }

  OptionValues config_to_resume() const {
    const std::filesystem::path folder = options_.out;
    std::error_code missing;
    if (!exists(folder / kConfigName, missing)) return {};
    if (!checkpoint_steps_in(folder).empty()) return options_in_config(folder / kConfigName);
    if (options_.problem.data.empty() && exists(folder / kOwnedFilesName, missing) &&
        options_in_config(folder / kConfigName).contains("data")) {
      refuse("{} has no checkpoint to resume from; to start that run again, give --config {}", options_.out,
             (folder / kConfigName).string());
    }
    return {};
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
  return fmt::format("runs/{:%Y%m%d-%H%M%S}-{:06x}", to_local_time(std::time(nullptr)),
                     std::random_device()() % (1U << 24));
}

}  // namespace lockstep
