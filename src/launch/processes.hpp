#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "launch/plan.hpp"

namespace lockstep {

std::vector<pid_t> children_of(pid_t parent);

/// For a process that adopts orphans, as a child subreaper.
void kill_all_descendants();

/// Empty if the process has ended.
std::vector<std::string> arguments_of(pid_t process);

Environment own_environment();

/// The program that a shell would run for `name`, given these folders, with colons between them.
std::optional<std::string> find_program(const std::string& name, std::string_view folders);

/// Turns this process into the program at `words[0]`. Returns only if that failed, with errno set.
void become(const std::vector<std::string>& words, const Environment& environment);

}  // namespace lockstep
