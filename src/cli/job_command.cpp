#include "cli/job_command.hpp"

#include <algorithm>

#include "cli/config_file.hpp"
#include "cluster/run_job.hpp"
#include "core/error.hpp"

namespace lockstep {

int JobCommand::run(Arguments arguments) {
  if (asks_for_help(arguments)) return print_once(help_for(table_, usage_));
  try {
    arguments_ = with_config_expanded(table_, arguments);
    parsed_ = parse_arguments(table_, arguments_);
  } catch (const Error& error) {
    job_.json = asks_for_json(arguments);
    return run_job(job_, [&](Job&) -> Result { throw error; });
  }
  const auto warn_and_work = [this](Job& job) {
    for (const std::string& warning : parsed_.warnings) job.note(warning);
    return work(job);
  };
  job_.calls_mpi = false;
  return run_job(job_, warn_and_work, [this](Runtime& runtime) { before_mpi(runtime); });
}

}  // namespace lockstep
