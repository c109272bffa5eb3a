#pragma once

#include "cli/command_line.hpp"
#include "lockstep/job.hpp"
#include "options/declarations.hpp"

namespace lockstep {

/// A command that runs as a job on all ranks. Its constructor declares its options, and then calls `declare_job`.
class JobCommand {
 public:
  JobCommand(const JobCommand&) = delete;
  JobCommand& operator=(const JobCommand&) = delete;
  virtual ~JobCommand() = default;

  const OptionTable& options() const { return table_; }

  /// Returns the exit code. The job starts even if the arguments are bad, so that the message comes once, and so that
  /// no rank with good ones is left waiting.
  virtual int run(Arguments arguments);

 protected:
  explicit JobCommand(Usage usage, JobOptions defaults = {}) : usage_(std::move(usage)), job_(std::move(defaults)) {}

  OptionTable& table() { return table_; }
  void declare_job() { declare(table_, job_); }
  bool prints_json() const { return job_.json; }
  /// The command's arguments, with any `--config` expanded.
  Arguments arguments() const { return arguments_; }
  const ParsedArguments& parsed() const { return parsed_; }

 private:
  virtual void before_mpi(Runtime& /*runtime*/) {}
  virtual Result work(Job& job) = 0;

  Usage usage_;
  JobOptions job_;
  OptionTable table_;
  std::vector<std::string> arguments_;
  ParsedArguments parsed_;
};

}  // namespace lockstep
