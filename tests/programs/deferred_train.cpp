// Trains on the deferred back end, so that the end-to-end tests reach the GPU's transports without a GPU.

#include "cli/job_command.hpp"
#include "support/deferred_backend.hpp"
#include "train/train_on.hpp"

int main(int argc, char** argv) {
  using namespace lockstep;
  OptionTable table("deferred-train [options]", "Like lockstep train, with fewer options.", "");
  TrainOptions options;
  JobOptions job_options;
  table.add("data", "SOURCE", "", options.problem.data);
  table.add("eval-data", "SOURCE", "", options.eval_data);
  table.add("model", "LAYERS", "", options.problem.model);
  table.add("optimizer", "", options.optimizer.kind, kOptimizerNames);
  table.add("lr", "", options.optimizer.learning_rate);
  table.add("clip-norm", "", options.optimizer.clip_norm);
  table.add("steps", "", options.steps);
  table.add("out", "DIR", "", options.out);
  add_compute_options(table, options.compute);
  add_job_options(table, job_options);
  return run_job_command(table, std::vector<std::string>(argv + 1, argv + argc), job_options,
                         [&](Job& job) { return train_on(make_deferred_backend(), job, options); });
}
