#pragma once

#include <map>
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

/// What the GPU's operations work with. They reach the GPU and the libraries only through it, so that it can also
/// follow them without doing anything, to measure their scratch memory.
class CudaContext {
 public:
  CudaContext(const GpuOffer& gpu, CudaSettings settings);

  const CudaSettings& settings() const { return settings_; }
  CommandQueue& queue() { return queue_; }
  std::size_t total_bytes() const { return total_bytes_; }

  /// See `Backend::measure_scratch`.
  std::size_t measure_scratch(const std::function<void()>& work);
  bool is_measuring() const { return measure_.has_value(); }

  const LibraryPlan& plan(const LtShape& shape, const LtOperands& operands);

  /// Null, after a line that says why, if cuDNN cannot be used.
  const LibraryPlan* plan(const CudnnProblem& problem);

  void launch(std::size_t items, const AnyKernel& kernel) {
    if (!measure_) queue_.launch(items, kernel);
  }
  void call(const LibraryPlan& plan, const LibraryPlan::Operands& operands) {
    if (!measure_) queue_.add(LibraryCall{&plan, operands});
  }
  /// With a null `source`, it fills the target with zeros.
  void copy(const void* source, std::size_t bytes, void* target) {
    if (!measure_) queue_.copy(source, bytes, target);
  }
  void clear(Matrix matrix) { copy(nullptr, bytes_of(matrix.storage, matrix.size()), matrix.data); }

  /// See `CommandQueue::constant`.
  template <class T>
  const T* constants(std::span<const T> values) {
    const auto write = [&](std::span<std::byte> bytes) { std::ranges::copy(std::as_bytes(values), bytes.begin()); };
    return measure_ ? nullptr : static_cast<const T*>(queue_.constant(values.size_bytes(), write));
  }
  template <class T>
  const T* constant(const T& value) {
    return constants(std::span(&value, 1));
  }

  /// Waits for the GPU.
  float read(const float* value);

  /// Unlike the back end's, these two do not zero the memory.
  Buffer allocate(std::size_t bytes);
  Buffer allocate_readback(std::size_t bytes);

  /// Scratch memory lasts until the next operation begins.
  void begin_operation();
  void reserve_scratch(std::size_t bytes);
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

  /// In place. `bias` may be empty.
  void add_bias(Matrix values, In bias, bool applies_relu);

  /// In bf16, from a copy of all the weights that is made at the first call. `op::Update` keeps it in step, and all
  /// else that writes weights calls `round_again`.
  ConstMatrix weights_as(ConstMatrix weights, Storage storage);
  Out rounded_copy(const float* weights);
  void round_again(std::span<const float> weights);

  /// Prints a line, unless it has printed that one before.
  void note(const std::string& line);

  /// Of trials, and of plans that were refused.
  std::map<const LibraryPlan*, bool>& verdicts() { return verdicts_; }

 private:
  struct Measure {
    /// It stands for each plan, since building one takes long.
    struct : LibraryPlan {
      void run(const Operands& /*operands*/) const override {}
    } plan;
    std::uintptr_t next_address = std::uintptr_t{1} << 60;
    std::size_t scratch_bytes = 0;
  };

  std::byte* scratch_bytes(std::size_t bytes);
  void free_released();

  CudaSettings settings_;
  std::size_t total_bytes_ = device_memory_bytes().second;
  std::shared_ptr<DeviceMemory> memory_ = std::make_shared<DeviceMemory>();
  CommandQueue queue_;
  Multiplier multiplier_;
  std::optional<std::unique_ptr<Cudnn>> cudnn_;
  Buffer readback_ = allocate_readback(sizeof(float));
  std::vector<Buffer> scratch_;  ///< The last is in use. The others are too small, and go with their operation.
  std::size_t scratch_used_ = 0;
  std::optional<Measure> measure_;
  std::set<std::string> notes_;
  std::map<const LibraryPlan*, bool> verdicts_;
};

}  // namespace lockstep
