#include "engine/engine.hpp"

#include <algorithm>
#include <set>

#include "backend/cpu/cores.hpp"
#include "backend/cpu/cpu_backend.hpp"
#include "cluster/gather.hpp"
#include "cluster/runtime.hpp"
#include "core/error.hpp"
#include "core/text.hpp"
#include "engine/agreement.hpp"
#include "engine/device.hpp"
#include "engine/transport_choice.hpp"

namespace lockstep {
namespace {

constexpr std::size_t kReadbackBytes = std::size_t{1} << 20;
constexpr std::uint64_t kMaxThreads = 1024;

/// The allowed cores of each rank of this host.
std::vector<std::vector<int>> gather_cores(Job& job, const Host& host) {
  const std::vector<int> own_cores = allowed_cores();
  const std::vector<std::string> all_cores = job.all_gather_text(as_text<int>(own_cores), "sharing out the cores");
  std::vector<std::vector<int>> host_cores;
  for (const int rank : host.ranks) host_cores.push_back(from_text<int>(all_cores[rank]));
  return host_cores;
}

std::vector<int> union_of(const std::vector<std::vector<int>>& lists) {
  std::set<int> all;
  for (const std::vector<int>& list : lists) all.insert(list.begin(), list.end());
  return {all.begin(), all.end()};
}

Precision resolve_precision(Job& job, Precision wanted) {
  if (wanted == Precision::tf32 || wanted == Precision::bf16_mixed) {
    const Precision nearest = wanted == Precision::tf32 ? Precision::fp32 : Precision::bf16;
    job.note(fmt::format("on CPUs, --precision {} means {}", name_in(kPrecisionNames, wanted),
                         name_in(kPrecisionNames, nearest)));
    wanted = nearest;
  }
  if (wanted == Precision::fp32) return wanted;
  const std::vector<int> lacking = ranks_where(job, !cpu_has_bf16(), "looking for bf16");
  if (lacking.empty()) return wanted;
  job.note(fmt::format(
      "computing in fp32, since bf16 needs a CPU that has it natively and a build with oneDNN, which {} lack{}",
      format_ranks(lacking), lacking.size() == 1 ? "s" : ""));
  return Precision::fp32;
}

}  // namespace

Engine::Engine(Job& job, const ComputeOptions& options, std::unique_ptr<Backend> backend)
    : job_(job), runtime_(job.runtime()), memory_(MemoryBudget::share_of_host(ranks_on_host())) {
  agree_on(job, options);
  if (options.threads && (*options.threads == 0 || *options.threads > kMaxThreads))
    refuse("--threads is {}; it must be from 1 to {}", *options.threads, kMaxThreads);
  const std::vector<std::vector<int>> host_cores = gather_cores(job, runtime_.host());
  cores_of_host_ = union_of(host_cores);
  threads_ = options.threads ? static_cast<int>(*options.threads) : default_thread_count(host_cores);
  backend_ = backend ? std::move(backend) : open_gpu(job, options);
  if (!backend_) backend_ = make_cpu_backend(threads_, resolve_precision(job, options.precision));
  if (const std::optional<DeviceShare> share = backend_->device_share()) device_memory_.emplace(share->total, "GPU");
  if (options.memory_limit) backend_memory().limit_to(static_cast<double>(*options.memory_limit));
  collective_ = make_collective(job, *backend_, options.collective, threads_);
  readback_ = backend_->allocate_readback(kReadbackBytes);
  if (!options.reproducible) return;
  pieces_ = options.pieces;
  workers_.resize(std::min<std::size_t>(threads_, ceil_div(pieces_, job.size())));
  for (std::unique_ptr<Backend>& worker : workers_) worker = make_cpu_backend(1);
}

const Layout& Engine::layout() const { return runtime_.layout(); }
int Engine::ranks_on_host() const { return static_cast<int>(runtime_.host().ranks.size()); }
Activity& Engine::activity() const { return runtime_.activity(); }
void Engine::wait(Request request) const { runtime_.wait(request); }

std::vector<Backend*> Engine::workers() const {
  std::vector<Backend*> all;
  for (const std::unique_ptr<Backend>& worker : workers_) all.push_back(worker.get());
  return all.empty() ? std::vector{backend_.get()} : all;
}

void Engine::computing(std::string_view phase) const { activity().begin_phase(phase, Renewal::by_cpu_time); }

void Engine::write(std::span<float> target, std::span<const float> values) const {
  backend_->upload(std::as_writable_bytes(target),
                   [&](std::span<std::byte> bytes) { std::ranges::copy(std::as_bytes(values), bytes.begin()); });
}

void Engine::read_bytes(std::span<const std::byte> bytes,
                        const std::function<void(std::span<const std::byte>)>& visit) const {
  while (!bytes.empty()) {
    const std::span<std::byte> piece = readback_.as<std::byte>().first(std::min(bytes.size(), kReadbackBytes));
    backend_->download(piece, bytes.first(piece.size()));
    wait(backend_->fence());
    visit(piece);
    bytes = bytes.subspan(piece.size());
    job_.progress();
  }
}

void Engine::read(std::span<const float> values, const std::function<void(std::span<const float>)>& visit) const {
  read_bytes(std::as_bytes(values), [&](std::span<const std::byte> piece) {
    visit({reinterpret_cast<const float*>(piece.data()), piece.size() / sizeof(float)});
  });
}

std::vector<float> Engine::read(std::span<const float> values) const {
  std::vector<float> copy;
  copy.reserve(values.size());
  read(values, [&](std::span<const float> piece) { copy.insert(copy.end(), piece.begin(), piece.end()); });
  return copy;
}

}  // namespace lockstep
