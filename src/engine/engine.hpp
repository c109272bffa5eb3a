#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "backend/backend.hpp"
#include "cluster/activity.hpp"
#include "cluster/layout.hpp"
#include "comm/collective.hpp"
#include "lockstep/compute_options.hpp"
#include "lockstep/job.hpp"

namespace lockstep {

/// What a rank computes and communicates with. All ranks make theirs together.
class Engine {
 public:
  /// A `backend` replaces the one that the options would choose.
  Engine(Job& job, const ComputeOptions& options, std::unique_ptr<Backend> backend = nullptr);

  Job& job() const { return job_; }
  Backend& backend() const { return *backend_; }
  Collective& collective() const { return *collective_; }
  MemoryBudget& memory() { return memory_; }
  /// For what the back end allocates. On a CPU it is the same.
  MemoryBudget& backend_memory() { return device_memory_ ? *device_memory_ : memory_; }

  // Shortcuts to the job's `Runtime`, for the folders that build on the engine.
  const Layout& layout() const;
  int ranks_on_host() const;
  /// The cores that any rank of this host may use.
  const std::vector<int>& cores_of_host() const { return cores_of_host_; }
  Activity& activity() const;
  void wait(Request request) const;

  /// That this rank computes with.
  int threads() const { return threads_; }

  /// Of each batch, if the run is to be reproducible; otherwise 0.
  std::size_t pieces() const { return pieces_; }

  /// Back ends that compute side by side, each on its own shards of a batch. Only --reproducible has several.
  std::vector<Backend*> workers() const;

  /// Names a phase of the library's own arithmetic, which may take any time as long as it uses the CPU.
  void computing(std::string_view phase) const;

  /// Copies `values` from the host.
  void write(std::span<float> target, std::span<const float> values) const;

  /// Waits for the back end, and shows `visit` the values on the host, a piece at a time.
  void read_bytes(std::span<const std::byte> bytes, const std::function<void(std::span<const std::byte>)>& visit) const;
  void read(std::span<const float> values, const std::function<void(std::span<const float>)>& visit) const;
  std::vector<float> read(std::span<const float> values) const;

 private:
  Job& job_;
  Runtime& runtime_;
  MemoryBudget memory_;
  std::optional<MemoryBudget> device_memory_;
  std::vector<int> cores_of_host_;
  int threads_ = 1;
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<Collective> collective_;
  Buffer readback_;
  std::size_t pieces_ = 0;
  std::vector<std::unique_ptr<Backend>> workers_;  ///< Of one thread each, if the run is to be reproducible.
};

}  // namespace lockstep
