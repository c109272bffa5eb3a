#pragma once

#include <optional>

#include "doctor/finding.hpp"
#include "doctor/survey.hpp"
#include "lockstep/job.hpp"

namespace lockstep {

/// Finds out why a job would hang or crawl on these hosts. All ranks call `before_mpi`, and then `with_mpi`.
class Doctor {
 public:
  /// Reports all that can be known without MPI, since MPI may be what hangs.
  void before_mpi(Runtime& runtime);

  /// Reports the rest. Fails the job if a check has failed.
  Result with_mpi(Job& job);

 private:
  void examine(Runtime& runtime, const AllGather& all_gather);
  void report(Runtime& runtime, std::string_view heading, const Findings& findings);
  void fail_if_a_check_did() const;

  std::optional<Survey> survey_;
  std::vector<Link> links_;
  Findings findings_;
};

}  // namespace lockstep
