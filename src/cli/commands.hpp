#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "cli/job_command.hpp"

namespace lockstep {

inline constexpr double kDoctorStartupSeconds = 15;

struct Command {
  std::string_view name;
  std::string_view summary;
  std::unique_ptr<JobCommand> (*make)();  ///< Null for a command that is no job, and has `run_alone`.
  int (*run_alone)(Arguments) = nullptr;
};

/// The commands of the program `lockstep`.
std::span<const Command> commands();
std::vector<std::string_view> command_names();

/// Null if there is none of that name.
const Command* find_command(std::string_view name);

}  // namespace lockstep
