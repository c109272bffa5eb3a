#include <fmt/format.h>

#include <algorithm>

#include "core/text.hpp"
#include "doctor/checks.hpp"

namespace lockstep {
namespace {

constexpr double kSlowFactor = 4;
constexpr double kHarmlessLatencySeconds = 200e-6;
constexpr double kMinBytesPerSecond = 25e6;  // A fifth of gigabit Ethernet.

/// What a good link of this cluster does. Not the median, since one slow host of three spoils most links.
template <class Better>
double best_quartile(std::span<const Link> links, double Link::* measure, Better better) {
  std::vector<double> values;
  for (const Link& link : links) values.push_back(link.*measure);
  std::ranges::sort(values, better);
  return values[(values.size() - 1) / 4];
}

std::string describe_speed(double latency_seconds, double bytes_per_second) {
  return fmt::format("{:.1f} us, {}/s", latency_seconds * 1e6, format_bytes(bytes_per_second));
}

}  // namespace

Findings check_links(std::span<const Link> links, const Survey& survey) {
  if (links.empty()) return {};
  const double latency = best_quartile(links, &Link::latency_seconds, std::less());
  const double bandwidth = best_quartile(links, &Link::bytes_per_second, std::greater());
  constexpr const char* kFix = "Check the speed and errors with ethtool and ip -s link, and shaping with tc qdisc";
  Findings findings;
  std::vector<int> slow_out(survey.hosts.size());
  std::vector<int> slow_in(survey.hosts.size());
  for (const Link& link : links) {
    Finding finding{"links", Level::ok,
                    fmt::format("{} to {}: {}", survey.hosts[link.from].name(), survey.hosts[link.to].name(),
                                describe_speed(link.latency_seconds, link.bytes_per_second))};
    if (link.bytes_per_second < std::max(bandwidth / kSlowFactor, kMinBytesPerSecond) ||
        link.latency_seconds > std::max(latency * kSlowFactor, kHarmlessLatencySeconds)) {
      finding.level = Level::warning;
      finding.message += ", which is slow";
      finding.fix = fmt::format("{}, at both ends.", kFix);
      ++slow_out[link.from];
      ++slow_in[link.to];
    }
    findings.push_back(std::move(finding));
  }
  // If every link is slow, no host stands out.
  if (std::ranges::count(findings, Level::ok, &Finding::level) == 0) return findings;
  Findings about_hosts;
  for (int host = 0; host < std::ssize(survey.hosts); ++host) {
    if (slow_out[host] < 2 && slow_in[host] < 2) continue;
    add_for_host(about_hosts, host,
                 {"links", Level::warning,
                  "slow with both neighbours; a good link here has " + describe_speed(latency, bandwidth),
                  fmt::format("{}, or leave the host out.", kFix)});
  }
  findings.insert(findings.begin(), about_hosts.begin(), about_hosts.end());
  return findings;
}

}  // namespace lockstep
