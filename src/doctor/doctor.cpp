#include "doctor/doctor.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "cluster/joint_error.hpp"
#include "cluster/runtime.hpp"
#include "core/console.hpp"
#include "core/text.hpp"
#include "doctor/checks.hpp"
#include "doctor/link_speed.hpp"
#include "doctor/nccl_checks.hpp"

namespace lockstep {

void Doctor::before_mpi(Runtime& runtime) {
  if (!runtime.has_roll_call()) return;
  examine(runtime, [&](const auto& topic, const auto& text) { return runtime.all_gather_by_launcher(topic, text); });
  // With a wrong MTU, starting MPI would hang.
  const auto has_wrong_mtu = [](const Finding& one) { return one.check == "mtu" && one.level == Level::failed; };
  if (std::ranges::any_of(findings_, has_wrong_mtu)) fail_if_a_check_did();
  runtime.activity().begin_phase("starting MPI", Renewal::by_progress);
}

Result Doctor::with_mpi(Job& job) {
  // Asked now, since the waits that follow are the doctor's own doing.
  job.runtime().straggler();
  if (!survey_) {
    examine(job.runtime(), [&](const auto& topic, const auto& text) { return job.all_gather_text(text, topic); });
  }
  links_ = measure_links(job, survey_->hosts);
  report(job.runtime(), "through MPI", check_links(links_, *survey_));
  report(job.runtime(), "through NCCL", check_nccl(job, *survey_));
  fail_if_a_check_did();
  const auto warnings = std::ranges::count(findings_, Level::warning, &Finding::level);
  job.note(fmt::format("no check failed; {}", format_count(warnings, "warning")));
  return {.extra_fields = result_fields(findings_, links_, *survey_)};
}

void Doctor::examine(Runtime& runtime, const AllGather& all_gather) {
  survey_ = take_survey(runtime, all_gather);
  Findings findings;
  for (const auto check : {check_roll_call, check_versions, check_cores, check_shared_memory, check_interfaces,
                           check_packet_sizes, check_heartbeats, check_rdma, check_gpus, check_iommu, check_acs}) {
    std::ranges::move(check(*survey_), std::back_inserter(findings));
  }
  report(runtime, "the hosts", findings);
}

void Doctor::report(Runtime& runtime, std::string_view heading, const Findings& findings) {
  findings_.insert(findings_.end(), findings.begin(), findings.end());
  runtime.watchdog().set_extra_fields(result_fields(findings_, links_, *survey_));
  if (runtime.rank() != 0 || findings.empty()) return;
  const bool needs_attention = std::ranges::any_of(findings, [](const Finding& finding) {
    return finding.level == Level::warning || finding.level == Level::failed;
  });
  (needs_attention ? say : note)(fmt::format("{}:{}", heading, describe_findings(findings, *survey_)));
}

void Doctor::fail_if_a_check_did() const {
  const auto failed = std::ranges::find(findings_, Level::failed, &Finding::level);
  if (failed == findings_.end()) return;
  std::vector<int> culprits;
  for (const int host : failed->hosts) std::ranges::copy(survey_->hosts[host].ranks, std::back_inserter(culprits));
  std::ranges::sort(culprits);
  throw JointError(failed->kind,
                   fmt::format("the {} check failed: {}. {}", failed->check, failed->message, failed->fix), culprits);
}

}  // namespace lockstep
