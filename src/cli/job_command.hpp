#pragma once

#include <functional>

#include "cli/option_table.hpp"
#include "cluster/run_job.hpp"
#include "lockstep/job.hpp"
#include "lockstep/options.hpp"

namespace lockstep {

/// Adds --config, --timeout, --startup-timeout, --trace and --json.
void add_job_options(OptionTable& table, JobOptions& options);
void add_compute_options(OptionTable& table, ComputeOptions& options);

/// Prints on standard output, once however many ranks were started. Returns the exit code.
int print_once(std::string_view text);

bool asks_for_help(Arguments arguments);

/// Parses `arguments` and runs `work` as a job. The job starts even if they are bad, so that the message comes once,
/// and so that no rank with good ones is left waiting.
int run_job_command(OptionTable& table, Arguments arguments, JobOptions& options,
                    const std::function<Result(Job&)>& work, const BeforeMpi& before_mpi = {});

}  // namespace lockstep
