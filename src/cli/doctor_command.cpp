#include "cli/doctor_command.hpp"

#include "cli/job_command.hpp"
#include "doctor/doctor.hpp"
#include "doctor/nccl_trial.hpp"

namespace lockstep {

int doctor_command(Arguments arguments) {
  if (arguments.size() == 1 && arguments.front() == kNcclTrialArgument) run_nccl_trial();
  OptionTable table("[mpirun ...] lockstep doctor [options]",
                    "Finds out why a job would hang or crawl on these hosts. Launch it as you launch the job.",
                    "mpirun --hostfile hosts lockstep doctor");
  JobOptions options{.timeout_seconds = 10, .startup_timeout_seconds = 15};
  add_job_options(table, options);
  Doctor doctor;
  return run_job_command(
      table, arguments, options, [&](Job& job) { return doctor.with_mpi(job); },
      [&](Runtime& runtime) { doctor.before_mpi(runtime); });
}

}  // namespace lockstep
