#include "launch/hosts.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <fstream>
#include <sstream>

#include "core/error.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

int parse_slots(std::string_view text, std::string_view where) {
  const std::uint64_t slots = parse_count(text, fmt::format("{}: a count of slots", where));
  if (slots > kMaxRanks) refuse("{}: {} slots are too many for one host", where, slots);
  return static_cast<int>(slots);
}

// The name ends up on ssh's command line.
HostSlots parse_host(std::string_view text, std::string_view where) {
  const std::vector<std::string_view> parts = split(text, ':');
  const std::string_view name = parts[0];
  if (name.find('@') != std::string_view::npos) {
    refuse("{}: '{}' names a user; give the host alone, and its User in ~/.ssh/config", where, text);
  }
  const auto fits = [](unsigned char c) { return std::isalnum(c) != 0 || c == '.' || c == '-' || c == '_'; };
  if (parts.size() > 2 || name.empty() || name[0] == '-' || !std::ranges::all_of(name, fits)) {
    refuse("{}: '{}' is not a host; give a name or an IPv4 address, as in node1 or node1:4", where, text);
  }
  return {std::string(name), parts.size() == 2 ? std::optional(parse_slots(parts[1], where)) : std::nullopt};
}

HostSlots parse_hostfile_line(std::string line, std::string_view where) {
  constexpr auto kKeys = std::to_array<std::string_view>({"slots", "cpu", "count", "max_slots", "max-slots"});
  std::ranges::replace(line, '=', ' ');
  std::istringstream words(line);
  std::string word;
  words >> word;
  HostSlots host = parse_host(word, where);
  std::optional<int> maximum;
  while (words >> word) {
    const std::string_view key = kKeys.at(parse_choice(word, kKeys, fmt::format("{}: a host's setting", where)));
    std::string value;
    words >> value;
    (key.starts_with("max") ? maximum : host.slots) = parse_slots(value, where);
  }
  if (maximum) host.slots = std::min(*maximum, host.slots.value_or(*maximum));
  return host;
}

// Schedulers write a host once for each of its slots.
HostList merge(const HostList& mentions, std::string_view where) {
  HostList hosts;
  for (const HostSlots& mention : mentions) {
    const auto known = std::ranges::find(hosts, mention.name, &HostSlots::name);
    if (known == hosts.end()) {
      hosts.push_back(mention);
    } else {
      known->slots = std::min(kMaxRanks, known->slots.value_or(1) + mention.slots.value_or(1));
    }
  }
  if (hosts.size() < mentions.size()) {
    for (HostSlots& host : hosts) host.slots = host.slots.value_or(1);
  }
  if (total_slots(hosts) == 0) refuse("{} names no host that can run a rank", where);
  return hosts;
}

}  // namespace

bool Allocation::has(std::string_view host) const {
  return std::ranges::find(hosts, host, &HostSlots::name) != hosts.end();
}

// A rank knows its host's own name, which may lack the domain, or be nothing like the one by which it was called.
const std::string& Allocation::host_of(const Culprit& culprit) const {
  if (const auto named = std::ranges::find(hosts, culprit.host, &HostSlots::name); named != hosts.end())
    return named->name;
  const auto has_short_name = [&](const HostSlots& host) {
    return split(host.name, '.')[0] == split(culprit.host, '.')[0];
  };
  if (std::ranges::count_if(hosts, has_short_name) == 1) return std::ranges::find_if(hosts, has_short_name)->name;
  int ranks_so_far = 0;
  for (const HostSlots& host : hosts) {
    if (culprit.rank < (ranks_so_far += host.slots.value_or(1))) return host.name;
  }
  return hosts.back().name;
}

HostList parse_hosts(std::string_view text) {
  HostList mentions;
  for (const std::string_view item : split(text, ',')) {
    if (!item.empty()) mentions.push_back(parse_host(item, "--hosts"));
  }
  return merge(mentions, "--hosts");
}

HostList parse_hostfile(std::string_view text, std::string_view file) {
  if (text.find('\0') != std::string_view::npos) refuse("{} is UTF-16, or not text; save it as UTF-8", file);
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  HostList mentions;
  int number = 0;
  for (const std::string_view line : split(text, text.find('\n') == std::string_view::npos ? '\r' : '\n')) {
    const std::string where = fmt::format("{}, line {}", file, ++number);
    const std::string_view content = split(line, '#')[0];
    if (!content.empty()) mentions.push_back(parse_hostfile_line(std::string(content), where));
  }
  return merge(mentions, file);
}

HostList read_hostfile(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  std::string text;
  for (std::array<char, 1 << 12> piece{}; file.good() && text.size() < 16 << 20;)
    text.append(piece.data(), file.read(piece.data(), piece.size()).gcount());
  if (file.good()) refuse("{} is too long to be a hostfile", path.string());
  if (!file.eof()) refuse("cannot read the hostfile {}: {}", path.string(), errno_text());
  return parse_hostfile(text, path.string());
}

int total_slots(const HostList& hosts) {
  int total = 0;
  for (const HostSlots& host : hosts) total = std::min(kMaxRanks, total + host.slots.value_or(1));
  return total;
}

HostList place_ranks(const HostList& hosts, int ranks) {
  HostList placed = hosts;
  int left = ranks;
  int open_hosts = 0;
  for (HostSlots& host : placed) {
    if (host.slots) host.slots = std::min(*host.slots, left);
    left -= host.slots.value_or(0);
    open_hosts += host.slots ? 0 : 1;
  }
  if (left > 0 && open_hosts == 0 && !hosts.empty()) {
    refuse("-n is {}, but the hosts have {}; give them more, or start fewer ranks", ranks,
           format_count(ranks - left, "slot"));
  }
  for (HostSlots& host : placed) {
    if (host.slots) continue;
    host.slots = (left + open_hosts - 1) / open_hosts;
    left -= *host.slots;
    --open_hosts;
  }
  std::erase_if(placed, [](const HostSlots& host) { return host.slots == 0; });
  return placed;
}

}  // namespace lockstep
