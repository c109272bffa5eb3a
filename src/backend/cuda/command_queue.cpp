#include "backend/cuda/command_queue.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/range.hpp"

namespace lockstep {
namespace {

constexpr std::size_t kConstantBlockBytes = 2 * CommandQueue::kMaxConstantBytes;
constexpr std::size_t kMaxConstantBlocks = 128;
constexpr std::size_t kCommandsInATick = 16;
constexpr std::size_t kMinCommandsInAGraph = 4;
constexpr std::size_t kMaxKnownSubmissions = 2048;

// Padding is cleared where the compiler can. Elsewhere equal commands may get different keys, which only costs the
// reuse of a graph.
template <class T>
void append_bytes(std::string& key, T value) {
#if __has_builtin(__builtin_clear_padding)
  __builtin_clear_padding(&value);
#endif
  key.append(reinterpret_cast<const char*>(&value), sizeof value);
}

void append_command(std::string& key, const Command& command) {
  const auto* const launch = std::get_if<KernelLaunch>(&command);
  key += static_cast<char>(launch != nullptr ? launch->kernel.index() + 1 : 0);
  if (launch == nullptr) return append_bytes(key, std::get<LibraryCall>(command));
  append_bytes(key, launch->items);
  std::visit([&](const auto& kernel) { append_bytes(key, kernel); }, launch->kernel);
}

void copy_async(std::span<std::byte> target, const void* source, cudaMemcpyKind kind, cudaStream_t stream) {
  check_cuda(cudaMemcpyAsync(target.data(), source, target.size(), kind, stream), "cudaMemcpyAsync");
}

}  // namespace

CommandQueue::CommandQueue(const std::string& bus_id, const CudaSettings& settings)
    : settings_(settings),
      ticks_(allocate_device(sizeof(std::uint64_t))),
      constants_on_device_(allocate_device(kConstantBlockBytes)),
      uses_graphs_(settings.tunes) {
  check_cuda(cudaMemsetAsync(ticks_.floats().data(), 0, sizeof(std::uint64_t), stream()), "cudaMemsetAsync");
  gauge_->bus_id = bus_id;
  gauge_->shown = allocate_pinned(sizeof(std::uint64_t));
  gauge_->shown.as<std::uint64_t>()[0] = 0;
  constants_.reserve(kConstantBlockBytes);
  if (!settings.profile.empty()) profile_.emplace(settings.profile);
}

void CommandQueue::launch(std::size_t items, const AnyKernel& kernel) {
  if (items > 0) add(KernelLaunch{kernel, items});
}

void CommandQueue::copy(const void* source, std::size_t bytes, void* target) {
  launch(ceil_div(bytes, sizeof(Bits128)),
         CopyKernel{{}, static_cast<const char*>(source), bytes, static_cast<char*>(target)});
}

const void* CommandQueue::constant(std::size_t bytes, const Backend::Writer& write) {
  if (constants_.size() + bytes > kConstantBlockBytes) submit();
  const std::size_t offset = constants_.size();
  constants_.resize(offset + round_up(bytes, sizeof(Bits128)));
  write(std::span(constants_).subspan(offset, bytes));
  return constants_on_device_.as<std::byte>().data() + offset;
}

void CommandQueue::upload(std::span<std::byte> target, const Backend::Writer& write) {
  if (target.size() <= kMaxConstantBytes) return copy(constant(target.size(), write), target.size(), target.data());
  submit();
  // A batch crosses on a stream of its own, while the step before it still runs.
  const bool goes_ahead = target.size() <= kMaxStagedBytes;
  Staging& staging = staging_[uploads_++ % staging_.size()];
  const bool grows_on_device = goes_ahead && staging.on_device.as<std::byte>().size() < target.size();
  const bool grows_on_host = staging.pinned.as<std::byte>().size() < target.size();
  if (grows_on_device || grows_on_host) wait_until_idle();
  settings_.wait(staging.read);
  if (grows_on_host) staging.pinned = allocate_pinned(target.size());
  if (grows_on_device) {
    staging.on_device = {};
    staging.on_device = allocate_device(target.size());
  }
  const std::span<std::byte> source = staging.pinned.as<std::byte>().first(target.size());
  write(source);
  if (goes_ahead) {
    const std::span<std::byte> ahead = staging.on_device.as<std::byte>().first(target.size());
    copy_async(ahead, source.data(), cudaMemcpyHostToDevice, copy_stream_.get());
    stream_.follow(copy_stream_.fence());
    copy_async(target, ahead.data(), cudaMemcpyDeviceToDevice, stream());
  } else {
    copy_async(target, source.data(), cudaMemcpyHostToDevice, stream());
  }
  staging.read = stream_.fence();
}

// A kernel can write pinned memory, and so be part of a graph.
void CommandQueue::download(std::span<std::byte> target, std::span<const std::byte> source) {
  if (source.size() <= kMaxConstantBytes) return copy(source.data(), source.size(), target.data());
  submit();
  copy_async(target.first(source.size()), source.data(), cudaMemcpyDeviceToHost, stream());
}

Request CommandQueue::fence() {
  submit();
  return stream_.fence();
}

void CommandQueue::follow(Request fence) {
  submit(true);
  stream_.follow(fence);
}

void CommandQueue::wait_until_idle() {
  settings_.wait(fence());
  settings_.wait(side_stream_.fence());
}

void CommandQueue::submit(bool parks) {
  if (commands_.empty() && (!parks || is_parked_)) return;
  upload_constants();
  add_ticks(parks);
  const auto count_tick = [&](const Command& command) {
    const auto* const launch = std::get_if<KernelLaunch>(&command);
    if (launch != nullptr && std::holds_alternative<TickKernel>(launch->kernel)) ++gauge_->issued;
  };
  const CudaGraph* const graph = graph_of(submission_);
  for (const Command& command : submission_) {
    count_tick(command);
    if (graph != nullptr) continue;
    if (profile_) profile_->begin(command, stream());
    run(command);
  }
  if (graph != nullptr) graph->launch(stream());
  if (profile_) profile_->end_submission(stream(), [&] { settings_.wait(stream_.fence()); });
}

void CommandQueue::upload_constants() {
  if (constants_.empty()) return;
  Staging staging;
  if (constant_staging_.size() == kMaxConstantBlocks) settings_.wait(constant_staging_.front().read);
  if (!constant_staging_.empty() && constant_staging_.front().read.finished()) {
    staging = std::move(constant_staging_.front());
    constant_staging_.pop_front();
  } else {
    staging.pinned = allocate_pinned(kConstantBlockBytes);
  }
  std::ranges::copy(constants_, staging.pinned.as<std::byte>().begin());
  copy_async(constants_on_device_.as<std::byte>().first(constants_.size()), staging.pinned.floats().data(),
             cudaMemcpyHostToDevice, stream());
  staging.read = stream_.fence();
  constant_staging_.push_back(std::move(staging));
  constants_.clear();
}

void CommandQueue::add_ticks(bool parks) {
  const auto tick = [&](bool before_collective) {
    const TickKernel kernel{
        {}, ticks_.as<std::uint64_t>().data(), gauge_->shown.as<std::uint64_t>().data(), before_collective};
    submission_.emplace_back(KernelLaunch{kernel, 1});
  };
  submission_.clear();
  for (std::size_t i = 0; i < commands_.size(); ++i) {
    if (i == 0 ? is_parked_ : i % kCommandsInATick == 0) tick(false);
    submission_.push_back(commands_[i]);
  }
  tick(parks);
  is_parked_ = parks;
  commands_.clear();
}

void CommandQueue::run(const Command& command) const {
  if (const auto* const call = std::get_if<LibraryCall>(&command)) return call->plan->run(call->operands);
  const auto& launch = std::get<KernelLaunch>(command);
  const cudaError_t status = launch_kernel(launch.kernel, launch.items, stream());
  if (status != cudaSuccess) check_cuda(status, "launching " + name_of(command));
}

const CudaGraph* CommandQueue::graph_of(std::span<const Command> commands) {
  if ((!uses_graphs_ && !profile_) || commands.size() < kMinCommandsInAGraph) return nullptr;
  key_.clear();
  for (const Command& command : commands) append_command(key_, command);
  // Text generation never repeats a submission, so the table would grow for ever. Clearing it is safe while a graph
  // runs, since CUDA frees that only once it has finished.
  if (graphs_.size() == kMaxKnownSubmissions) graphs_.clear();
  const auto [known, is_new] = graphs_.try_emplace(key_);
  if (profile_) profile_->count_graph(is_new);
  if (is_new || profile_) return nullptr;
  try {
    if (!known->second) {
      known->second.emplace(stream(), [&] {
        for (const Command& command : commands) run(command);
      });
    }
    return &*known->second;
  } catch (const Error& error) {
    drop_graphs(error.what());
    return nullptr;
  }
}

void CommandQueue::drop_graphs(std::string_view reason) {
  uses_graphs_ = false;
  graphs_.clear();
  settings_.warn(fmt::format("dropped CUDA graphs: {}", reason));
}

}  // namespace lockstep
