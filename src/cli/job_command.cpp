#include "cli/job_command.hpp"

#include <algorithm>

#include "cli/config_file.hpp"
#include "cluster/launcher.hpp"
#include "core/console.hpp"
#include "core/error.hpp"

namespace lockstep {
namespace {

bool contains(Arguments arguments, std::string_view word) {
  return std::ranges::find(arguments, word) != arguments.end();
}

}  // namespace

void add_job_options(OptionTable& table, JobOptions& options) {
  table.group("Job");
  // For the help alone, since it is expanded before the rest is parsed.
  table.add("config", "FILE", "Options in TOML, which those given here override",
            [](const std::string&, const std::string&) { refuse("--config cannot name another --config"); });
  table.add_seconds("timeout", "How long a rank may go without advancing; 0 for ever", options.timeout_seconds);
  table.add_seconds("startup-timeout", "How long the ranks may take to join; 0 for ever",
                    options.startup_timeout_seconds);
  table.add("trace", "FILE", "Write a Chrome trace of all ranks", options.trace);
  table.add_flag("json", "Print the result on standard output, as one line", [&](bool on) { options.json = on; });
}

void add_compute_options(OptionTable& table, ComputeOptions& options) {
  table.group("Hardware");
  table.add("device", "Where to compute", options.device, kDeviceNames);
  table.add("precision", "What the factors of large products are rounded to", options.precision, kPrecisionNames);
  table.add("threads", "Threads in each rank (default: the rank's share of its cores)", options.threads);
  table.add("collective", "How ranks reduce", options.collective, kTransportNames);
}

int print_once(std::string_view text) {
  const bool first_rank = find_launch().value_or(Launch{}).rank == 0;
  return !first_rank || print_line(text) ? 0 : exit_code_of(FailureKind::storage);
}

bool asks_for_help(Arguments arguments) { return contains(arguments, "--help") || contains(arguments, "-h"); }

int run_job_command(OptionTable& table, Arguments arguments, JobOptions& options,
                    const std::function<Result(Job&)>& work, const BeforeMpi& before_mpi) {
  if (asks_for_help(arguments)) return print_once(table.help());
  try {
    table.parse(with_config_expanded(arguments));
  } catch (const Error& error) {
    options.json = contains(arguments, "--json");
    return run_job(options, [&](Job&) -> Result { throw error; });
  }
  return run_job(options, work, before_mpi);
}

}  // namespace lockstep
