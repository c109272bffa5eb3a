// Trains on the deferred back end, so that the end-to-end tests reach the GPU's transports without a GPU.

#include "cli/job_command.hpp"
#include "support/deferred_backend.hpp"
#include "train/train_call.hpp"

namespace lockstep {
namespace {

class DeferredTrain final : public JobCommand {
 public:
  DeferredTrain() : JobCommand({"deferred-train [options]", "Like lockstep train."}) {
    declare(table(), options_);
    declare_job();
  }

 private:
  Result work(Job& job) override { return train(job, options_, {.backend = make_deferred_backend()}); }

  TrainOptions options_;
};

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) {
  return lockstep::DeferredTrain().run(std::vector<std::string>(argv + 1, argv + argc));
}
