#pragma once

#include <deque>
#include <optional>
#include <unordered_map>

#include "backend/cuda/command.hpp"
#include "backend/cuda/cuda_backend.hpp"
#include "backend/cuda/profile.hpp"
#include "backend/cuda/runtime.hpp"
#include "core/device_gauge.hpp"

namespace lockstep {

/// The compute stream. It collects commands until a fence or a `follow`, and submits them behind one upload of all
/// their constants. The second time that it sees the same commands it makes a CUDA graph of them.
class CommandQueue {
 public:
  /// The most that `constant` takes.
  static constexpr std::size_t kMaxConstantBytes = 64 << 10;

  /// Larger uploads go straight to their target. Others pass through one of `kStagingBuffers` on the device.
  static constexpr std::size_t kMaxStagedBytes = std::size_t{64} << 20;
  static constexpr std::size_t kStagingBuffers = 6;  ///< Inputs and targets, for the steps in flight and one more.

  CommandQueue(const std::string& bus_id, const CudaSettings& settings);

  cudaStream_t stream() const { return stream_.get(); }
  Stream& side_stream() { return side_stream_; }
  const std::shared_ptr<DeviceGauge>& gauge() const { return gauge_; }

  void add(const Command& command) { commands_.push_back(command); }
  void launch(std::size_t items, const AnyKernel& kernel);
  /// With a null `source`, it fills the target with zeros.
  void copy(const void* source, std::size_t bytes, void* target);

  /// Device memory that holds what `write` writes, until the next submission. So take it just before its command.
  const void* constant(std::size_t bytes, const Backend::Writer& write);

  void upload(std::span<std::byte> target, const Backend::Writer& write);
  void download(std::span<std::byte> target, std::span<const std::byte> source);

  void submit() { submit(false); }
  Request fence();
  void follow(Request fence);

  /// Freeing memory waits for all streams. This makes that wait first, where it is watched and NCCL's errors are seen.
  void wait_until_idle();

  /// Runs everything command by command from now on.
  void drop_graphs(std::string_view reason);

 private:
  /// Memory that an upload passes through, and the work that last read it.
  struct Staging {
    Buffer pinned;
    Buffer on_device;
    Request read;
  };

  void submit(bool parks);
  void upload_constants();
  void add_ticks(bool parks);
  void run(const Command& command) const;
  const CudaGraph* graph_of(std::span<const Command> commands);

  const CudaSettings& settings_;
  CudaStream stream_;
  CudaStream copy_stream_;
  CudaStream side_stream_;
  std::shared_ptr<DeviceGauge> gauge_ = std::make_shared<DeviceGauge>();
  Buffer ticks_;
  bool is_parked_ = false;  ///< By the last tick that was issued.

  std::vector<Command> commands_;
  std::vector<Command> submission_;  ///< Those commands, with the gauge's ticks between them.
  std::vector<std::byte> constants_;
  Buffer constants_on_device_;
  std::deque<Staging> constant_staging_;  ///< Oldest first.
  std::array<Staging, kStagingBuffers> staging_;
  std::size_t uploads_ = 0;

  bool uses_graphs_;
  std::string key_;
  std::unordered_map<std::string, std::optional<CudaGraph>> graphs_;  ///< Empty for what has been seen once.
  std::optional<Profile> profile_;
};

}  // namespace lockstep
