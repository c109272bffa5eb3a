#include "cli/run_command.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <utility>

#include "backend/cpu/cores.hpp"
#include "cli/commands.hpp"
#include "cli/config_file.hpp"
#include "cli/train_command.hpp"
#include "core/console.hpp"
#include "core/error.hpp"
#include "launch/host_layout.hpp"
#include "launch/processes.hpp"
#include "launch/restarts.hpp"
#include "launch/script.hpp"
#include "launch/script_rank.hpp"
#include "launch/slurm.hpp"
#include "watch/launcher.hpp"
#include "watch/script/script_policy.hpp"

namespace lockstep {
namespace {

struct RunOptions {
  std::optional<std::uint64_t> ranks;
  std::string hosts;
  std::string hostfile;
  std::optional<std::uint64_t> max_restarts;
  std::uint64_t min_ranks = 1;
  double wait_seconds = RestartLimits().wait_seconds;
  std::string mpirun = "mpirun";
  std::vector<std::string> mpirun_arguments;
  bool json = false;
  bool is_script = false;
  Environment for_watchers;
};

Usage usage_of_run() {
  return {"lockstep run [-n N] [--hosts a:2,b:2 | --hostfile FILE] -- COMMAND [options]",
          "Starts a job under mpirun, ends it if it hangs, restarts it if it can, and exits with its true code.\n"
          "COMMAND is one of lockstep's, any program built on its library, or a Python script.",
          "lockstep run -n 4 --hosts a,b -- train --data x.npy --labels y.npy --out runs/a"};
}

// As a shell does with double quotes, which may begin inside a word.
std::vector<std::string> split_mpirun_args(std::string_view text) {
  std::vector<std::string> words;
  bool is_in_word = false;
  bool is_in_quotes = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const bool separates = !is_in_quotes && std::isspace(static_cast<unsigned char>(text[at])) != 0;
    if (!std::exchange(is_in_word, !separates) && is_in_word) words.emplace_back();
    if (text[at] == '"') {
      is_in_quotes = !is_in_quotes;
    } else if (is_in_word) {
      const bool escapes = is_in_quotes && text[at] == '\\' && at + 1 < text.size();
      words.back() += text[escapes ? ++at : at];
    }
  }
  if (is_in_quotes) refuse("--mpirun-args has a quote that is not closed");
  return words;
}

OptionTable option_table(RunOptions& options) {
  OptionTable table;
  table.group("Launch");
  table.add("n,ranks",
            "Ranks to start (default: one for each slot of the hosts; without hosts, for each GPU or NUMA node)",
            options.ranks);
  table.add("hosts", "LIST", "Hosts, each with its slots if wanted (default: Slurm's, or this one)", options.hosts);
  table.add("hostfile", "FILE", "The same, with a line such as 'a slots=2' for each", options.hostfile);
  table.add("max-restarts", "Restarts in a row without a new checkpoint (default: 3 with --out, else 0)",
            options.max_restarts);
  table.add("min-ranks", "The fewest ranks with which it continues", options.min_ranks);
  table.add_seconds("wait-for-hosts", "How long to wait while too few hosts answer", options.wait_seconds);
  table.add("mpirun", "PROGRAM", "Open MPI's launcher", options.mpirun);
  table.add("mpirun-args", "TEXT", "More arguments for it; double quotes keep words together",
            [&](const std::string& value, const std::string&) {
              std::ranges::move(split_mpirun_args(value), std::back_inserter(options.mpirun_arguments));
            });
  table.add_flag("json", "Print the result as the last line of standard output", options.json);
  table.group("Python scripts");
  table.add_flag("pytorch", "COMMAND runs a script of any framework, though it names no Python", options.is_script);
  const auto add_time = [&](const char* name, const char* variable, const char* help) {
    table.add(name, "TIME", help, [&options, variable](const std::string& value, const std::string& option) {
      options.for_watchers[variable] = fmt::format("{}", parse_seconds(value, option));
    });
  };
  add_time("timeout", "LOCKSTEP_TIMEOUT",
           "How long a rank may be silent, or a wait last without a report (default: 30s)");
  add_time("startup-timeout", "LOCKSTEP_STARTUP_TIMEOUT",
           "End the job if its ranks have not all joined after this long");
  add_time("stall-timeout", "LOCKSTEP_STALL_TIMEOUT", "End it after a hang this long, even one that is not certain");
  add_time("grace", "LOCKSTEP_GRACE", "The time to save between SIGTERM and SIGKILL (default: 30s)");
  table.add("on-hang", "NAME", "Whether a certain hang ends the job: report or end (default: end)",
            [&options](const std::string& value, const std::string& option) {
              options.for_watchers["LOCKSTEP_ON_HANG"] = kOnHangNames[parse_choice(value, kOnHangNames, option)];
            });
  return table;
}

// The table takes a separate value that starts with dashes for a forgotten one, but these do start so.
std::vector<std::string> with_mpirun_args_joined(Arguments arguments) {
  std::vector<std::string> joined;
  for (const std::string& word : arguments) {
    if (!joined.empty() && joined.back() == "--mpirun-args") {
      joined.back() += '=' + word;
    } else {
      joined.push_back(word);
    }
  }
  return joined;
}

std::string_view value_in(const Environment& environment, std::string_view name) {
  const auto found = environment.find(name);
  return found == environment.end() ? std::string_view() : found->second;
}

std::string own_program() { return std::filesystem::read_symlink("/proc/self/exe"); }

std::vector<std::string> resolve(Arguments command, std::string_view path) {
  if (command.empty()) refuse("no command; it follows --, as in: lockstep run -n 2 -- train");
  const std::filesystem::path self = own_program();
  std::vector<std::string> words(command.begin(), command.end());
  const std::string& name = command.front();
  if (const Command* const own = find_command(name)) {
    if (own->make == nullptr)
      refuse("lockstep run cannot run {}", name == "run" ? "itself" : name + ", which needs no ranks");
    if (name == "chat") refuse("chat reads standard input, and needs no launcher; start it as: lockstep chat");
    // Here, so that the other hosts need not have the file.
    words = with_config_expanded(own->make()->options(), command.subspan(1));
    words.insert(words.begin(), {self.string(), name});
  } else if (const auto python = find_program(name, path); python && name.starts_with("python")) {
    words[0] = *python;  // The caller's, and not the one that is installed beside lockstep.
  } else if (const auto program = find_program(name, fmt::format("{}:{}", self.parent_path().string(), path))) {
    std::error_code other;
    if (command.size() > 1 && find_command(command[1]) != nullptr && equivalent(self, *program, other))
      words = resolve(command.subspan(1), path);
    words[0] = *program;
  } else if (!name.starts_with('/')) {  // A whole path may exist on the other hosts alone.
    if (name.ends_with(".py")) refuse("'{0}' cannot be run by itself; write: python {0}", name);
    const std::string_view closest = closest_name(name, command_names());
    refuse("'{}' is neither a command nor a program that can be run{}", name,
           closest.empty() ? "" : fmt::format("; did you mean {}?", closest));
  }
  return words;
}

double startup_timeout_of(Arguments words) {
  constexpr std::string_view kOption = "--startup-timeout";
  double seconds = JobOptions().startup_timeout_seconds;
  for (std::size_t i = 1; i < words.size(); ++i) {
    if (words[i] == "doctor" && words[i - 1].ends_with("lockstep")) seconds = kDoctorStartupSeconds;
    if (words[i - 1] == kOption) seconds = parse_seconds(words[i], kOption);
    if (words[i].starts_with(fmt::format("{}=", kOption)))
      seconds = parse_seconds(words[i].substr(kOption.size() + 1), kOption);
  }
  return seconds;
}

HostList choose_hosts(const RunOptions& options, const Environment& environment) {
  if (!options.hosts.empty() && !options.hostfile.empty()) refuse("give --hosts or --hostfile, not both");
  if (!options.hosts.empty()) return parse_hosts(options.hosts);
  if (!options.hostfile.empty()) return read_hostfile(options.hostfile);
  return slurm_hosts(value_in(environment, "SLURM_JOB_NODELIST"), value_in(environment, "SLURM_TASKS_PER_NODE"),
                     static_cast<int>(options.ranks.value_or(0)));
}

// Only lockstep's own commands are known to use a rank's threads, and to take any number of ranks.
HostLayout layout_for(Arguments command) {
  const Command* const own = command.size() > 1 && command[0] == own_program() ? find_command(command[1]) : nullptr;
  if (own == nullptr || own->make == nullptr)
    refuse("say how many ranks to start, as in: lockstep run -n 2 -- COMMAND");
  if (own->name != "train" && own->name != "eval" && own->name != "predict" && own->name != "doctor") return {};
  const std::unique_ptr<JobCommand> job = own->make();
  OptionValues given = parse_arguments(job->options(), command.subspan(2)).given;
  const bool is_reproducible = given.contains("reproducible") && lower_case(given["reproducible"]) != "false";
  return choose_host_layout(lower_case(given["device"]) != "cpu" && !is_reproducible);
}

void plan_own_job(const RunOptions& options, Plan& plan) {
  if (!options.for_watchers.empty()) {
    refuse(
        "a timeout, --grace or --on-hang before -- is for a script. Give a timeout to the command, or add --pytorch if "
        "that runs one");
  }
  plan.job.startup_timeout_seconds = startup_timeout_of(plan.command);
  // Chosen here, so that every attempt has the same.
  if (plan.command.size() > 1 && plan.command[0].ends_with("/lockstep") && plan.command[1] == "train") {
    if (needs_default_out(Arguments(plan.command).subspan(2))) plan.command.push_back("--out=" + new_run_folder());
  }
  plan.keeps_checkpoints = std::ranges::any_of(
      plan.command, [](const std::string& word) { return word == "--out" || word.starts_with("--out="); });
  plan.resumes = plan.keeps_checkpoints;
}

// A script's options are its own, whatever they are called.
void plan_script(const RunOptions& options, Plan& plan) {
  if (const auto python = find_python(plan.command); !python.empty()) require_the_package(python, plan.environment);
  for (const auto& [name, value] : options.for_watchers) plan.environment[name] = value;
  plan.environment["LOCKSTEP_WATCH"] = "1";
  plan.environment.emplace("LOCKSTEP_ON_HANG", "end");
  ScriptPolicy::from_environment([](const Error& error) { throw error; });
  if (const std::string_view limit = value_in(plan.environment, "LOCKSTEP_STARTUP_TIMEOUT"); !limit.empty())
    plan.job.startup_timeout_seconds = parse_seconds(limit, "LOCKSTEP_STARTUP_TIMEOUT");
  plan.resumes = options.max_restarts.has_value();
  plan.command.insert(plan.command.begin(), {own_program(), "run", std::string(kScriptRankArgument)});
}

// A package installs the mpirun that lockstep was built for beside it, and the PATH may lead to another MPI's first.
// A script has an MPI of its own, if any, so for it only the PATH counts.
std::string find_mpirun(const std::string& name, const Plan& plan) {
  std::string folders(value_in(plan.environment, "PATH"));
  if (!plan.is_script) folders.insert(0, std::filesystem::path(own_program()).parent_path().string() + ':');
  const std::optional<std::string> mpirun = find_program(name, folders);
  if (!mpirun) refuse("cannot find {}; install Open MPI, load its module, or give --mpirun", name);
  return *mpirun;
}

Outcome launch(const RunOptions& options, Plan plan, Relay& relay) {
  const bool is_slurms_shell =
      plan.environment.contains("SLURM_PTY_PORT") && !plan.environment.contains("OMPI_COMM_WORLD_SIZE");
  plan.environment[kFolderVariable] = std::filesystem::current_path();
  if (!is_slurms_shell && find_launch().value_or(Launch{}).size > 1)
    refuse("lockstep run starts mpirun itself; start it once, by hand");
  if (options.ranks && (*options.ranks == 0 || *options.ranks > kMaxRanks)) {
    refuse("-n is {}; it can be from 1 to {}", *options.ranks, format_count(kMaxRanks));
  }
  const HostList hosts = choose_hosts(options, plan.environment);
  std::optional<int> max_ranks = options.ranks;
  if (!max_ranks && hosts.empty()) {
    const HostLayout layout = layout_for(plan.command);
    max_ranks = layout.ranks;
    plan.binds_to_numa_nodes = layout.binds_to_numa_nodes;
  }
  plan.mpirun = find_mpirun(options.mpirun, plan);
  plan.mpirun_arguments = options.mpirun_arguments;
  plan.hostfile = options.hostfile;
  (plan.is_script ? plan_script : plan_own_job)(options, plan);
  const std::uint64_t ranks = max_ranks.value_or(total_slots(hosts));
  if (options.min_ranks == 0 || options.min_ranks > ranks) {
    refuse("--min-ranks is {}; it can be from 1 to the job's {}", options.min_ranks, format_count(ranks, "rank"));
  }
  const RestartLimits limits{options.max_restarts.value_or(plan.is_script ? 0 : RestartLimits().max_restarts),
                             static_cast<int>(options.min_ranks), options.wait_seconds, plan.is_script};
  return run_with_restarts(plan, {Roster(hosts, static_cast<int>(ranks), max_ranks), limits}, relay);
}

// Help needs no ranks and no hosts.
void show_help_if_asked(const Plan& plan) {
  if (std::ranges::count(plan.command, "--help") == 0 && plan.command.back() != "-h") return;
  become(plan.command, plan.environment);
  refuse("cannot run {}: {}", plan.command[0], errno_text());
}

int conclude(const Outcome& outcome, const Plan& plan, Relay& relay) {
  if (!outcome.message.empty()) relay.say(outcome.message);
  relay.flush();
  // A script shares standard output, and may have left a line open.
  if (!plan.job.json || print_line((plan.is_script ? "\n" : "") + json_line(outcome.result)))
    return outcome.exit_code();
  say(fmt::format("error: cannot write the result to standard output: {}", errno_text()));
  return outcome.exit_code() != 0 ? outcome.exit_code() : exit_code_of(FailureKind::storage);
}

}  // namespace

int run_command(Arguments arguments) {
  undo_openmp_binding();
  if (!arguments.empty() && arguments.front() == kScriptRankArgument) return run_script_rank(arguments.subspan(1));
  reserve_standard_streams();
  const auto dashes = std::ranges::find(arguments, "--");
  const Arguments own(arguments.begin(), dashes);
  const Arguments command = arguments.subspan(std::min(own.size() + 1, arguments.size()));
  RunOptions options;
  const OptionTable table = option_table(options);
  if (asks_for_help(own)) return print_once(help_for(table, usage_of_run()));

  Plan plan{.environment = own_environment(), .job = {.json = asks_for_json(arguments)}};
  Relay relay;
  const auto fail = [&](FailureKind kind, const char* message) {
    return conclude(failed_outcome({kind, message}, 0), plan, relay);
  };
  try {
    plan.command = resolve(command, value_in(plan.environment, "PATH"));
    plan.job.json = plan.job.json || asks_for_json(plan.command);
    parse_arguments(table, with_mpirun_args_joined(own));
    plan.environment[kLauncherVariable] = fmt::format("lockstep run {} --", shell_words(own));
    plan.is_script = options.is_script || !find_python(plan.command).empty();
    if (plan.is_script) plan.job.json = options.json || value_in(plan.environment, "LOCKSTEP_JSON") == "1";
    show_help_if_asked(plan);
    return conclude(launch(options, plan, relay), plan, relay);
  } catch (const Error& error) {
    return fail(error.kind(), error.what());
  } catch (const std::exception& error) {
    return fail(FailureKind::internal, error.what());
  }
}

}  // namespace lockstep
