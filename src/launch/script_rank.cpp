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
#include "core/json.hpp"
#include "launch/processes.hpp"
#include "launch/script_agent.hpp"
#include "watch/listener.hpp"

namespace lockstep {
namespace {

constexpr int kMaxMsToConnect = 1500;               // TCP tries again after a second.
constexpr std::size_t kMaxVariableBytes = 100'000;  // Linux takes 128 KiB.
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
  if (!has_begun || poll(&progress, 1, kMaxMsToConnect) <= 0 || progress.revents != POLLOUT) return {};
  require_call(getsockname(stream.get(), any_end, &size) == 0, "read a socket's address");
  return ntohl(end.sin_addr.s_addr);
}

/// Works out the variables of one rank's script.
class ScriptVariables {
 public:
  ScriptVariables(Runtime& runtime, Environment environment)
      : runtime_(runtime), environment_(std::move(environment)) {}

  /// The ports are held until all ranks have theirs, and are free again afterwards.
  Environment meet(std::span<const Contact> contacts) && {
    for (const Contact& contact : contacts) places_.push_back(contact.place);
    const std::array<Listener, 3> held{Listener(0), Listener(0), Listener(0)};
    const std::vector<std::string> masters = gather_ports("PyTorch", held[0]);
    environment_["MASTER_PORT"] = masters.front();
    const std::string own_address = choose_interface(static_cast<std::uint16_t>(std::stoi(masters.front())));
    environment_.emplace("JAX_COORDINATOR_ADDRESS",
                         environment_["MASTER_ADDR"] + ":" + gather_ports("JAX", held[1]).front());
    set_tf_config(
        runtime_.all_gather_by_launcher("the workers' addresses", fmt::format("{}:{}", own_address, held[2].port)));
    set_ranks();
    if (const char* const names = std::getenv("NCCL_SOCKET_IFNAME")) environment_["NCCL_SOCKET_IFNAME"] = names;
    return std::move(environment_);
  }

 private:
  std::vector<std::string> gather_ports(std::string_view framework, const Listener& own) {
    return runtime_.all_gather_by_launcher(fmt::format("choosing a port for {}", framework), std::to_string(own.port));
  }

  const HostInterfaces& own() const { return places_[runtime_.rank()]; }
  int local_rank() const {
    return static_cast<int>(std::count(places_.begin(), places_.begin() + runtime_.rank(), own()));
  }
  int local_ranks() const { return static_cast<int>(std::ranges::count(places_, own())); }

  // Gloo would go by the host's name, which Debian resolves to the loopback. Returns this host's address.
  std::string choose_interface(std::uint16_t port) {
    if (local_ranks() == runtime_.size()) {
      environment_["MASTER_ADDR"] = "127.0.0.1";
      environment_.emplace(kGlooVariable, "lo");
      return "127.0.0.1";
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
      return format_address(*own_end);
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

  void set_tf_config(const std::vector<std::string>& workers) {
    const std::string config =
        Json{{"cluster", {{"worker", workers}}}, {"task", {{"type", "worker"}, {"index", runtime_.rank()}}}}.dump();
    if (config.size() <= kMaxVariableBytes) environment_.emplace("TF_CONFIG", config);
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

int run_script_rank(std::span<const std::string> command) {
  // A request to end that comes early waits for the agent.
  sigset_t held;
  sigemptyset(&held);
  sigaddset(&held, kSignalToEndScripts);
  sigprocmask(SIG_BLOCK, &held, nullptr);

  Environment environment = own_environment();
  const std::vector<std::string> words(command.begin(), command.end());
  JobOptions options;
  if (const auto given = environment.find("LOCKSTEP_STARTUP_TIMEOUT");
      given != environment.end() && !given->second.empty()) {
    options.startup_timeout_seconds = parse_seconds(given->second, given->first);
  }
  Runtime runtime(options);
  std::unique_ptr<Mesh> mesh;
  std::vector<Contact> contacts;
  try {
    runtime.rendezvous();
    if (!runtime.has_roll_call()) refuse("this build has no PMIx, which lockstep run needs for a script; use torchrun");
    require_the_working_folder(environment);
    if (words.empty() || access(words.front().c_str(), X_OK) != 0) {
      refuse("cannot run {}. Every host needs the program at the same path", words.empty() ? "nothing" : words.front());
    }
    mesh = std::make_unique<Mesh>(runtime.size(), find_launch().value_or(Launch()).size_on_host == runtime.size());
    for (const std::string& text : runtime.all_gather_by_launcher("the agents", to_text(mesh->own_contact())))
      contacts.push_back(parse_contact(text).value());
    environment = ScriptVariables(runtime, std::move(environment)).meet(contacts);
  } catch (...) {
    runtime.fail(std::current_exception());
  }
  runtime.hand_over();
  try {
    return ScriptAgent(runtime.rank(), contacts, std::move(mesh)).run(words, std::move(environment));
  } catch (const std::exception& error) {
    say(fmt::format("error: the agent of rank {} failed: {}", runtime.rank(), error.what()));
    return exit_code_of(FailureKind::internal);
  }
}

}  // namespace lockstep
