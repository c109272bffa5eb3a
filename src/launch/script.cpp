#include "launch/script.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <poll.h>
#include <sys/wait.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <sstream>

#include "core/error.hpp"
#include "launch/keeper.hpp"
#include "launch/processes.hpp"

namespace lockstep {
namespace {

constexpr int kMaxMsToAskPython = 20'000;
constexpr int kLacksThePackage = 42;

// "python", "python3.12" or "python3.13t".
bool names_python(const std::string& word) {
  constexpr std::string_view kName = "python";
  const std::string name = std::filesystem::path(word).filename();
  return name.starts_with(kName) && name.find_first_not_of("0123456789.t", kName.size()) == std::string::npos;
}

}  // namespace

std::vector<std::string> find_python(std::span<const std::string> command) {
  if (names_python(command.front())) return {command.front()};
  // After a wrapper such as env, but not as the value of a library program's option.
  for (std::size_t i = 1; i + 1 < command.size(); ++i) {
    if (std::filesystem::path(command[i - 1]).filename() == "lockstep") return {};
    if (names_python(command[i]) && !command[i - 1].starts_with("--")) return {command[i]};
  }
  std::array<char, 256> line{};
  std::ifstream(command.front()).getline(line.data(), line.size());
  if (!std::string_view(line.data()).starts_with("#!")) return {};
  std::istringstream words(line.data() + 2);
  const std::vector<std::string> interpreter(std::istream_iterator<std::string>{words}, {});
  return std::ranges::any_of(interpreter, names_python) ? interpreter : std::vector<std::string>();
}

// Only an installed package starts by itself, so a folder of its sources on PYTHONPATH is not enough.
void require_the_package(std::vector<std::string> python, const Environment& environment) {
  const auto path = environment.find("PATH");
  const std::optional<std::string> program =
      find_program(python.front(), path != environment.end() ? path->second : "");
  if (!program) return;  // It may exist on the other hosts alone.
  python.front() = *program;
  const std::string name = fmt::format("{}", fmt::join(python, " "));
  python.insert(python.end(), {"-c", fmt::format("import sys, importlib.metadata as m; "
                                                 "sys.exit(0 if list(m.distributions(name='lockstep-train')) else {})",
                                                 kLacksThePackage)});
  Keeper keeper({python, environment}, /*takes_standard_output=*/true);
  pollfd end{keeper.end_event(), POLLIN};
  if (poll(&end, 1, kMaxMsToAskPython) <= 0) return;
  if (const int status = keeper.wait(); WIFEXITED(status) && WEXITSTATUS(status) == kLacksThePackage) {
    refuse("this Python lacks the package that watches a script. In lockstep's source folder, run: {} -m pip install .",
           name);
  }
}

}  // namespace lockstep
