#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "cli/doctor_command.hpp"
#include "cli/job_command.hpp"
#include "cli/model_commands.hpp"
#include "cli/run_command.hpp"
#include "core/error.hpp"
#include "core/version.hpp"

namespace lockstep {
namespace {

struct Command {
  std::string_view name;
  std::string_view summary;
  int (*run)(Arguments);
};

std::vector<std::string_view> command_names();

constexpr auto kCommands = std::to_array<Command>({
    {"train", "Train a model", train_command},
    {"eval", "Score a saved model", eval_command},
    {"predict", "Write a saved model's predictions", predict_command},
    {"doctor", "Find out why a job would hang on these hosts", doctor_command},
    {"run", "Start a command on several ranks, and see it to its end",
     [](Arguments arguments) { return run_command(arguments, command_names()); }},
});

std::vector<std::string_view> command_names() {
  std::vector<std::string_view> names;
  for (const Command& command : kCommands) names.push_back(command.name);
  return names;
}

std::string usage() {
  std::string text = "A data-parallel neural-network trainer that never hangs.\n\n";
  text += "Usage:\n  [mpirun -n N] lockstep COMMAND [options]\n\nCommands:\n";
  for (const Command& command : kCommands) text += fmt::format("  {:<9}{}\n", command.name, command.summary);
  return text + "\nlockstep COMMAND --help lists a command's options, and lockstep --version gives the version.";
}

// The refusal goes through a job, like any other, so that it comes once.
int refuse_command(Arguments arguments) {
  const std::vector<std::string_view> names = command_names();
  const std::string given = arguments.empty() ? "no command" : fmt::format("unknown command '{}'", arguments.front());
  const JobOptions options{.json = std::ranges::find(arguments, "--json") != arguments.end()};
  return run_job(options, [&](Job&) -> Result {
    refuse("{}; the commands are {}. See lockstep --help", given, fmt::join(names, ", "));
  });
}

int dispatch(Arguments arguments) {
  const std::string_view name = arguments.empty() ? std::string_view() : arguments.front();
  const auto* const command = std::ranges::find(kCommands, name, &Command::name);
  if (command != kCommands.end()) return command->run(arguments.subspan(1));
  if (name == "--version") return print_once(fmt::format("lockstep {}", version()));
  if (name == "help" || asks_for_help(arguments)) return print_once(usage());
  return refuse_command(arguments);
}

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) { return lockstep::dispatch(std::vector<std::string>(argv + 1, argv + argc)); }
