// Plans a run as `lockstep train --dry-run` does, and then takes its steps and evaluates, on weights of zero. With
// STAND_IN_GPU_DRY, that shows a full-size model's launches and memory in a second or two.

#include "cli/job_command.hpp"
#include "cluster/runtime.hpp"
#include "infer/evaluator.hpp"
#include "train/run_plan.hpp"
#include "train/stepper.hpp"
#include "train/train_call.hpp"

namespace lockstep {
namespace {

void take_steps(Model& model, const Samples& samples, const Samples* eval_samples, const TrainOptions& options,
                const RunPlan& plan) {
  model.allocate(plan.memory.exchange);
  Interruption interruption(model.engine().job().runtime(), /*defers_errors=*/false);
  Stepper stepper(model, samples, plan.batches, step_options_for(options, plan), interruption);
  std::optional<Evaluator> evaluator;
  if (eval_samples != nullptr) evaluator.emplace(model, *eval_samples, plan.memory.keeps_data_on_gpu);
  model.publish();
  for (std::uint64_t step = 0; step < plan.total_steps; ++step) {
    stepper.launch(step, [] { return Votes(); });
    model.engine().wait(model.engine().backend().fence());
  }
  if (evaluator) evaluator->run();
  model.await_weights();
  model.engine().wait(model.engine().backend().fence());
}

class DryTrain final : public JobCommand {
 public:
  DryTrain() : JobCommand({"dry-train [options]", "Like lockstep train."}) {
    declare(table(), options_);
    declare_job();
  }

 private:
  Result work(Job& job) override {
    options_.dry_run = true;
    return train(job, options_, {.after_dry_run = take_steps});
  }

  TrainOptions options_;
};

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) { return lockstep::DryTrain().run(std::vector<std::string>(argv + 1, argv + argc)); }
