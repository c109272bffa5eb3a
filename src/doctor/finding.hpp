#pragma once

#include <span>
#include <string>
#include <vector>

#include "doctor/facts.hpp"
#include "lockstep/result.hpp"

namespace lockstep {

enum class Level { ok, warning, failed };

struct Finding {
  std::string check;
  Level level = Level::ok;
  std::string message;
  std::string fix;                          ///< Empty only if all is well.
  std::vector<int> hosts;                   ///< Those that it is about; none for the job as a whole.
  FailureKind kind = FailureKind::network;  ///< Gives the exit code, if the check failed.
};

using Findings = std::vector<Finding>;

/// Adds a finding about one host, or adds the host to one that says the same.
void add_for_host(Findings& findings, int host, Finding finding);

/// For people: a line for each finding and for each fix. Of one check's many findings, only the worst few.
std::string describe_findings(std::span<const Finding> findings, const Survey& survey);

/// For scripts: the result's fields `findings` and `links`, with nothing left out.
std::vector<ExtraField> result_fields(std::span<const Finding> findings, std::span<const Link> links,
                                      const Survey& survey);

}  // namespace lockstep
