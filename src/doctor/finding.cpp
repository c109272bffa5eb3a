#include "doctor/finding.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/json.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

constexpr std::size_t kMaxLinesOfACheck = 8;
constexpr auto kLevelNames = std::to_array<std::string_view>({"ok", "warning", "failed"});

std::vector<std::string> host_names(const Finding& finding, const Survey& survey) {
  std::vector<std::string> names;
  for (const int host : finding.hosts) names.push_back(survey.hosts[host].name());
  return names;
}

std::string line(std::string_view level, std::string_view check, std::string_view text) {
  return fmt::format("\n  {:<9}{:<12}{}", level, check, text);
}

std::string describe(const Finding& finding, const Survey& survey) {
  const bool names_hosts = !finding.hosts.empty() && survey.hosts.size() > 1;
  const std::string where = names_hosts ? format_list(host_names(finding, survey)) + ": " : "";
  return line(name_in(kLevelNames, finding.level), finding.check, where + finding.message) +
         (finding.fix.empty() ? "" : line("", "", "fix: " + finding.fix));
}

}  // namespace

void add_for_host(Findings& findings, int host, Finding finding) {
  const auto same = std::ranges::find_if(findings, [&](const Finding& other) {
    return std::tie(other.level, other.message, other.fix) == std::tie(finding.level, finding.message, finding.fix);
  });
  std::vector<int>& hosts = (same != findings.end() ? *same : findings.emplace_back(std::move(finding))).hosts;
  if (hosts.empty() || hosts.back() != host) hosts.push_back(host);
}

std::string describe_findings(std::span<const Finding> findings, const Survey& survey) {
  std::string text;
  for (auto first = findings.begin(); first != findings.end();) {
    const auto last = std::find_if(first, findings.end(), [&](const auto& one) { return one.check != first->check; });
    Findings shown(first, last);
    if (shown.size() > kMaxLinesOfACheck) std::ranges::stable_sort(shown, std::greater(), &Finding::level);
    const std::size_t left_out = shown.size() - std::min(shown.size(), kMaxLinesOfACheck);
    for (std::size_t i = 0; i + left_out < shown.size(); ++i) text += describe(shown[i], survey);
    if (left_out > 0)
      text += line("", first->check, fmt::format("and {} more; --json has all", format_count(left_out)));
    first = last;
  }
  return text;
}

std::vector<ExtraField> result_fields(std::span<const Finding> findings, std::span<const Link> links,
                                      const Survey& survey) {
  Json finding_list = Json::array();
  for (const Finding& finding : findings) {
    finding_list.push_back({{"check", finding.check},
                            {"level", name_in(kLevelNames, finding.level)},
                            {"hosts", host_names(finding, survey)},
                            {"message", finding.message},
                            {"fix", finding.fix.empty() ? Json() : Json(finding.fix)}});
  }
  Json link_list = Json::array();
  for (const Link& link : links) {
    link_list.push_back({{"from", survey.hosts[link.from].name()},
                         {"to", survey.hosts[link.to].name()},
                         {"latency_us", link.latency_seconds * 1e6},
                         {"bytes_per_second", link.bytes_per_second}});
  }
  return {{"findings", json_line(finding_list)}, {"links", json_line(link_list)}};
}

}  // namespace lockstep
