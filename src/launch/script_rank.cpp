#include "launch/script_rank.hpp"

#include <fmt/format.h>
#include <poll.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "cluster/joint_error.hpp"
#include "cluster/runtime.hpp"
#include "core/console.hpp"
#include "core/error.hpp"
#include "launch/processes.hpp"
#include "watch/listener.hpp"

namespace lockstep {
namespace {

constexpr int kMostMsToConnect = 1500;               // TCP tries again after a second.
constexpr std::size_t kMostVariableBytes = 100'000;  // Linux takes 128 KiB.
constexpr const char* kGlooVariable = "GLOO_SOCKET_IFNAME";

/// This host's end of a connection to that address, if one can be made.
std::optional<std::uint32_t> try_connecting(std::uint32_t address, std::uint16_t port) {
  const FileDescriptor stream(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  require_call(static_cast<bool>(stream), "open a socket");
  sockaddr_in end{.sin_family = AF_INET, .sin_port = htons(port), .sin_addr{htonl(address)}};
  auto* const any_end = reinterpret_cast<sockaddr*>(&end);
  socklen_t size = sizeof end;
  pollfd progress{stream.get(), POLLOUT};
  const bool has_begun = connect(stream.get(), any_end, size) == 0 || errno == EINPROGRESS;
  if (!has_begun || poll(&progress, 1, kMostMsToConnect) <= 0 || progress.revents != POLLOUT) return {};
  require_call(getsockname(stream.get(), any_end, &size) == 0, "read a socket's address");
  return ntohl(end.sin_addr.s_addr);
}

class ScriptRank {
 public:
  ScriptRank(Runtime& runtime, Environment environment) : runtime_(runtime), environment_(std::move(environment)) {}

  /// The ports are held until all ranks have theirs, and are free again afterwards.
  Environment meet() && {
    const Mesh reserved(runtime_.size(), /*one_host=*/false);
    const Listener master(0);
    const std::vector<std::string> texts =
        runtime_.all_gather_by_launcher("the watchers", to_text(reserved.own_contact()));
    for (const std::string& text : texts) places_.push_back(parse_contact(text).value().place);
    const std::string port = runtime_.all_gather_by_launcher("choosing a port", std::to_string(master.port)).front();
    environment_["MASTER_PORT"] = port;
    choose_interface(static_cast<std::uint16_t>(std::stoi(port)));
    set_ranks();
    set_contacts(texts);
    if (const char* const names = std::getenv("NCCL_SOCKET_IFNAME")) environment_["NCCL_SOCKET_IFNAME"] = names;
    return std::move(environment_);
  }

 private:
  const HostInterfaces& own() const { return places_[runtime_.rank()]; }
  int local_rank() const {
    return static_cast<int>(std::count(places_.begin(), places_.begin() + runtime_.rank(), own()));
  }
  int local_ranks() const { return static_cast<int>(std::ranges::count(places_, own())); }

  // Gloo would go by the host's name, which Debian resolves to the loopback.
  void choose_interface(std::uint16_t port) {
    if (local_ranks() == runtime_.size()) {
      environment_["MASTER_ADDR"] = "127.0.0.1";
      environment_.emplace(kGlooVariable, "lo");
      return;
    }
    const std::vector<std::uint32_t> duplicates = duplicate_addresses(places_);
    for (const Interface& candidate : places_.front().interfaces) {
      if (std::ranges::binary_search(duplicates, candidate.address)) continue;
      const std::optional<std::uint32_t> own_end = try_connecting(candidate.address, port);
      const std::vector<std::string> answers = runtime_.all_gather_by_launcher(
          "trying " + format_address(candidate.address), own_end ? "reached" : "unreached");
      if (std::ranges::count(answers, "unreached") > 0) continue;
      environment_["MASTER_ADDR"] = format_address(candidate.address);
      const auto used = std::ranges::find(own().interfaces, *own_end, &Interface::address);
      if (used != own().interfaces.end()) environment_.emplace(kGlooVariable, used->name);
      return;
    }
    throw JointError(FailureKind::network,
                     fmt::format("{}, the host of rank 0, has no address that all hosts can connect to. Run lockstep "
                                 "doctor, launched like this job.",
                                 places_.front().host),
                     {});
  }

  void set_ranks() {
    std::set<std::string_view> hosts;
    for (const HostInterfaces& place : places_) {
      if (hosts.insert(place.host).second && place.host == own().host) set("GROUP_RANK", hosts.size() - 1);
    }
    set("GROUP_WORLD_SIZE", hosts.size());
    for (const char* const name : {"RANK", "ROLE_RANK"}) set(name, runtime_.rank());
    for (const char* const name : {"WORLD_SIZE", "ROLE_WORLD_SIZE"}) set(name, runtime_.size());
    set("LOCAL_RANK", local_rank());
    set("LOCAL_WORLD_SIZE", local_ranks());
    environment_["ROLE_NAME"] = "default";
    environment_["TORCHELASTIC_USE_AGENT_STORE"] = "False";
    environment_.emplace("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1");
    environment_.emplace("PYTHONUNBUFFERED", "1");
    if (local_ranks() > 1) environment_.emplace("OMP_NUM_THREADS", "1");
  }

  /// A line for each rank, in LOCKSTEP_CONTACTS_0, LOCKSTEP_CONTACTS_1 and so on.
  void set_contacts(const std::vector<std::string>& texts) {
    std::vector<std::string> parts(1);
    for (const std::string& text : texts) {
      if (parts.back().size() + text.size() > kMostVariableBytes) parts.emplace_back();
      parts.back() += text + '\n';
    }
    for (std::size_t i = 0; i < parts.size(); ++i) environment_[fmt::format("LOCKSTEP_CONTACTS_{}", i)] = parts[i];
  }

  void set(const char* name, std::size_t number) { environment_[name] = std::to_string(number); }

  Runtime& runtime_;
  Environment environment_;
  std::vector<HostInterfaces> places_;  ///< Of each rank.
};

// mpirun starts a rank in its home folder, without a word, if its host lacks the working folder.
void require_the_working_folder(const Environment& environment) {
  const auto folder = environment.find(kFolderVariable);
  if (folder != environment.end() && !std::filesystem::is_directory(folder->second)) {
    refuse("this host lacks the working folder {}", folder->second);
  }
}

}  // namespace

void become_script_rank(std::span<const std::string> command) {
  Environment environment = own_environment();
  std::vector<std::string> words(command.begin(), command.end());
  JobOptions options;
  if (const auto given = environment.find("LOCKSTEP_STARTUP_TIMEOUT"); given != environment.end()) {
    options.startup_timeout_seconds = parse_seconds(given->second, given->first);
  }
  Runtime runtime(options);
  try {
    runtime.rendezvous();
    if (!runtime.has_roll_call()) refuse("this build has no PMIx, which lockstep run needs for a script; use torchrun");
    require_the_working_folder(environment);
    if (words.empty() || access(words.front().c_str(), X_OK) != 0) {
      refuse("cannot run {}. Every host needs the program at the same path", words.empty() ? "nothing" : words.front());
    }
    environment = ScriptRank(runtime, std::move(environment)).meet();
  } catch (...) {
    runtime.fail(std::current_exception());
  }
  runtime.hand_over();
  become(words, environment);
  say(fmt::format("error: cannot run {}: {}", words.front(), errno_text()));
  _exit(exit_code_of(FailureKind::input));
}

}  // namespace lockstep
