// lockstep's train, eval, predict and export, with the models of support/custom_models.hpp.
// CUSTOM_PART=layer or loss adds a part that runs only on the host, and CUSTOM_PART=shortened changes a model.

#include "support/custom_models.hpp"

#include <cstdlib>

#include "cli/job_command.hpp"
#include "lockstep/train.hpp"

namespace lockstep {
namespace {

Extensions chosen_extensions() {
  Extensions extensions = custom_models::kExtensions;
  const char* const given = std::getenv("CUSTOM_PART");
  const std::string_view part = given == nullptr ? "" : given;
  if (part == "loss") extensions.loss = custom_models::dice_of_first_channel;
  if (part == "layer") extensions.layers["gate"] = std::make_shared<custom_models::Gate>();
  extensions.models["gated"] = custom_models::gated;
  // Only the head of "mixed" is left.
  if (part == "shortened")
    extensions.models["mixed"] = [](Builder net) {
      return net.linear("head", net.slice("some", net.input(), Axis::features, 0, 7), 3);
    };
  return extensions;
}

Extensions& extensions_in(ExportOptions& options) { return options.extensions; }
Extensions& extensions_in(auto& options) { return options.problem.extensions; }

template <class Options, Result (*Work)(Job&, const Options&)>
class WithCustomModels final : public JobCommand {
 public:
  WithCustomModels() : JobCommand({"custom-models COMMAND [options]", "Like lockstep."}) {
    extensions_in(options_) = chosen_extensions();
    declare(table(), options_);
    declare_job();
  }

 private:
  Result work(Job& job) override { return Work(job, options_); }

  Options options_;
};

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) {
  using namespace lockstep;
  if (argc < 2) return 2;
  const std::string_view command = argv[1];
  const std::vector<std::string> arguments(argv + 2, argv + argc);
  if (command == "eval") return WithCustomModels<EvalOptions, evaluate>().run(arguments);
  if (command == "predict") return WithCustomModels<PredictOptions, predict>().run(arguments);
  if (command == "export") return WithCustomModels<ExportOptions, export_model>().run(arguments);
  return WithCustomModels<TrainOptions, train>().run(arguments);
}
