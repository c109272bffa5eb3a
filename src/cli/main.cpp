#include <build_options.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "cli/commands.hpp"
#include "cluster/mpi.hpp"
#include "core/error.hpp"
#include "core/version.hpp"

namespace lockstep {
namespace {

std::string usage() {
  std::string text = "A data-parallel neural-network trainer that never hangs.\n\n";
  text += "Usage:\n  [mpirun -n N] lockstep COMMAND [options]\n\nCommands:\n";
  for (const Command& command : commands()) text += fmt::format("  {:<9}{}\n", command.name, command.summary);
  return text + "\nlockstep COMMAND --help lists a command's options, and lockstep --version describes this build.";
}

// Scripts read the first line, so it holds only the name and the version. The others are "name: value".
std::string version_text() {
  constexpr std::string_view kArch = LOCKSTEP_ARCH;
  return fmt::format("lockstep {}\nSources: {}\nCPU target: {}\nMPI: {}{}", version(), source_hash(),
                     kArch.empty() ? "the compiler's default" : kArch, mpi_version(), LOCKSTEP_OPTIONAL_PARTS);
}

// The refusal goes through a job, like any other, so that it comes once.
int refuse_command(Arguments arguments) {
  const std::vector<std::string_view> names = command_names();
  const std::string given = arguments.empty() ? "no command" : fmt::format("unknown command '{}'", arguments.front());
  const JobOptions options{.json = asks_for_json(arguments)};
  return run_job(options, [&](Job&) -> Result {
    refuse("{}; the commands are {}. See lockstep --help", given, fmt::join(names, ", "));
  });
}

int dispatch(Arguments arguments) {
  const std::string_view name = arguments.empty() ? std::string_view() : arguments.front();
  if (const Command* const command = find_command(name)) {
    return command->make == nullptr ? command->run_alone(arguments.subspan(1))
                                    : command->make()->run(arguments.subspan(1));
  }
  if (name == "--version") return print_once(version_text());
  if (name == "help" || asks_for_help(arguments)) return print_once(usage());
  return refuse_command(arguments);
}

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) { return lockstep::dispatch(std::vector<std::string>(argv + 1, argv + argc)); }
