#include "backend/cuda/context.hpp"

#include <utility>

#include "core/error.hpp"
#include "core/range.hpp"

namespace lockstep {

namespace {

constexpr std::size_t kAlignment = 256;

}  // namespace

CudaContext::CudaContext(const GpuOffer& gpu, CudaSettings settings)
    : settings_(std::move(settings)),
      queue_(gpu.bus_id, settings_),
      multiplier_(queue_.stream(), settings_.precision != Precision::fp32) {}

std::size_t CudaContext::measure_scratch(const std::function<void()>& work) {
  measure_ = Measure{};
  work();
  return std::exchange(measure_, std::nullopt)->scratch_bytes;
}

const LibraryPlan& CudaContext::plan(const LtShape& shape, const LtOperands& operands) {
  if (!measure_) return multiplier_.plan(shape, operands);
  return measure_->plan;
}

const LibraryPlan* CudaContext::plan(const CudnnProblem& problem) {
  if (!settings_.tunes) return nullptr;
  try {
    if (!cudnn_) cudnn_ = open_cudnn(queue_.stream(), settings_.precision != Precision::fp32);
  } catch (const Error& error) {
    cudnn_ = nullptr;
    settings_.warn(fmt::format("convolutions and attention run on matmuls, which is slower, since {}", error.what()));
  }
  if (*cudnn_ == nullptr) return nullptr;
  if (!measure_) return &(*cudnn_)->plan(problem);
  measure_->plan.workspace_bytes = max_workspace_bytes(problem);
  return &measure_->plan;
}

float CudaContext::read(const float* value) {
  if (measure_) return 0;
  queue_.download(readback_.as<std::byte>(), std::as_bytes(std::span(value, 1)));
  settings_.wait(queue_.fence());
  return readback_.floats().front();
}

void CudaContext::free_released() {
  if (!memory_->has_released()) return;
  queue_.wait_until_idle();
  memory_->free_released();
}

Buffer CudaContext::allocate(std::size_t bytes) {
  if (measure_) {
    const std::uintptr_t address =
        std::exchange(measure_->next_address, measure_->next_address + round_up(bytes + 1, kAlignment));
    return {reinterpret_cast<void*>(address), bytes, [](std::byte*) {}};
  }
  free_released();
  return memory_->lend(allocate_device(bytes));
}

Buffer CudaContext::allocate_readback(std::size_t bytes) { return memory_->lend(allocate_pinned(bytes)); }

void CudaContext::begin_operation() {
  scratch_used_ = 0;
  if (scratch_.size() <= 1) return;
  scratch_.erase(scratch_.begin(), scratch_.end() - 1);
  free_released();
}

void CudaContext::reserve_scratch(std::size_t bytes) {
  if (!scratch_.empty() && scratch_.back().as<std::byte>().size() >= bytes) return;
  scratch_.clear();
  scratch_.push_back(allocate(bytes));
}

// A new block also has room for what the operation took before, so that the next one like it fits.
std::byte* CudaContext::scratch_bytes(std::size_t bytes) {
  constexpr std::size_t kMinBytes = std::size_t{1} << 20;
  const std::size_t offset = std::exchange(scratch_used_, scratch_used_ + round_up(bytes, kAlignment));
  if (measure_) {
    measure_->scratch_bytes = std::max(measure_->scratch_bytes, scratch_used_);
    return allocate(bytes).as<std::byte>().data();
  }
  if (scratch_.empty() || scratch_.back().as<std::byte>().size() < scratch_used_)
    scratch_.push_back(allocate(std::max(scratch_used_ + scratch_used_ / 4, kMinBytes)));
  return scratch_.back().as<std::byte>().data() + offset;
}

ConstMatrix CudaContext::resized(ConstMatrix matrix, std::size_t rows, std::size_t columns, Storage storage) {
  if (matrix.rows == rows && matrix.columns == columns && matrix.storage == storage) return matrix;
  const Matrix copy = scratch(rows, columns, storage);
  launch(row_packs(copy), ResizeKernel{{}, in(matrix), matrix.rows, matrix.columns, out(copy), columns});
  return copy;
}

void CudaContext::add_bias(Matrix values, In bias, bool applies_relu) {
  if (bias.data == nullptr && !applies_relu) return;
  launch(row_packs(values),
         ResizeKernel{{}, in(values), values.rows, values.columns, out(values), values.columns, bias, applies_relu});
}

ConstMatrix CudaContext::weights_as(ConstMatrix weights, Storage storage) {
  if (storage != Storage::bf16 || weights.storage != Storage::fp32) return weights;
  if (measure_) return {weights.data, weights.rows, weights.columns, storage};
  DeviceMemory::Block* const block = memory_->find(weights.data);
  if (block == nullptr) return weights;
  if (block->rounded.as<std::byte>().empty()) {
    block->rounded = allocate_device(bytes_of(storage, block->memory.floats().size()));
    round_again(block->memory.floats());
  }
  return {reinterpret_cast<const float*>(block->rounded_at(weights.data)), weights.rows, weights.columns, storage};
}

Out CudaContext::rounded_copy(const float* weights) {
  const DeviceMemory::Block* const block = memory_->find(weights);
  if (block == nullptr || block->rounded.as<std::byte>().empty()) return {};
  return {block->rounded_at(weights), Storage::bf16};
}

void CudaContext::round_again(std::span<const float> weights) {
  const Out copy = rounded_copy(weights.data());
  if (copy.data != nullptr)
    launch(pack_count(weights.size()), AddKernel{{}, {weights.data()}, {}, weights.size(), copy});
}

void CudaContext::note(const std::string& line) {
  if (!measure_ && notes_.insert(line).second) settings_.note(line);
}

}  // namespace lockstep
