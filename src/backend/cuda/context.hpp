#pragma once

#include <set>

#include "backend/cuda/command_queue.hpp"
#include "backend/cuda/cudnn.hpp"
#include "backend/cuda/device_memory.hpp"
#include "backend/cuda/multiplier.hpp"

namespace lockstep {

inline In in(ConstMatrix matrix) { return {matrix.data, matrix.storage}; }
inline Out out(Matrix matrix) { return {matrix.data, matrix.storage}; }

/// How many items a kernel has that goes through each row in packs.
inline std::size_t row_packs(ConstMatrix matrix) { return matrix.rows * pack_count(matrix.columns); }

/// What the GPU's operations work with.
class CudaContext {
 public:
  CudaContext(const GpuOffer& gpu, CudaSettings settings);

  const CudaSettings& settings() const { return settings_; }
  CommandQueue& queue() { return queue_; }
  Multiplier& multiplier() { return multiplier_; }

  /// Null, after a line that says why, if it cannot be used.
  Cudnn* cudnn();

  void launch(std::size_t items, const AnyKernel& kernel) { queue_.launch(items, kernel); }
  void call(const LibraryPlan& plan, const LibraryPlan::Operands& operands) {
    queue_.add(LibraryCall{&plan, operands});
  }
  void clear(Matrix matrix) { queue_.copy(nullptr, bytes_of(matrix.storage, matrix.size()), matrix.data); }

  /// See `CommandQueue::constant`.
  template <class T>
  const T* constants(std::span<const T> values) {
    const auto write = [&](std::span<std::byte> bytes) { std::ranges::copy(std::as_bytes(values), bytes.begin()); };
    return static_cast<const T*>(queue_.constant(values.size_bytes(), write));
  }
  template <class T>
  const T* constant(const T& value) {
    return constants(std::span(&value, 1));
  }

  /// Unlike the back end's, these two do not zero the memory.
  Buffer allocate(std::size_t bytes);
  Buffer allocate_readback(std::size_t bytes);

  /// Scratch memory lasts until the next operation begins.
  void begin_operation();
  template <class T>
  T* scratch(std::size_t count) {
    return reinterpret_cast<T*>(scratch_bytes(count * sizeof(T)));
  }
  Matrix scratch(std::size_t rows, std::size_t columns, Storage storage) {
    return {reinterpret_cast<float*>(scratch_bytes(bytes_of(storage, rows * columns))), rows, columns, storage};
  }

  /// Gives back, when it ends, the scratch memory that was taken meanwhile.
  class ScratchScope {
   public:
    explicit ScratchScope(CudaContext& context) : used_(context.scratch_used_), before_(used_) {}
    ScratchScope(const ScratchScope&) = delete;
    ScratchScope& operator=(const ScratchScope&) = delete;
    ~ScratchScope() { used_ = before_; }

   private:
    std::size_t& used_;
    std::size_t before_;
  };

  /// The matrix itself if it is like that already, and else a copy in scratch memory, padded with zeros.
  ConstMatrix resized(ConstMatrix matrix, std::size_t rows, std::size_t columns, Storage storage);

  /// In bf16, from a copy of all the weights that is made at the first call. `op::Update` keeps it in step, and all
  /// else that writes weights calls `round_again`.
  ConstMatrix weights_as(ConstMatrix weights, Storage storage);
  Out rounded_copy(const float* weights);
  void round_again(std::span<const float> weights);

  /// Prints a line, unless it has printed that one before.
  void note(const std::string& line);

  std::map<const LibraryPlan*, bool>& verdicts() { return verdicts_; }

 private:
  std::byte* scratch_bytes(std::size_t bytes);

  CudaSettings settings_;
  std::shared_ptr<DeviceMemory> memory_ = std::make_shared<DeviceMemory>();
  CommandQueue queue_;
  Multiplier multiplier_;
  std::optional<std::unique_ptr<Cudnn>> cudnn_;
  std::vector<Buffer> scratch_;  ///< The last is in use. The others are too small, and go with their operation.
  std::size_t scratch_used_ = 0;
  std::set<std::string> notes_;
  std::map<const LibraryPlan*, bool> verdicts_;  ///< Of trials.
};

}  // namespace lockstep
