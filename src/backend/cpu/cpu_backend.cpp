#include "backend/cpu/cpu_backend.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "backend/cpu/cpu_backend_class.hpp"
#include "core/text.hpp"

namespace lockstep {

CpuBackend::CpuBackend(int threads, MatmulEngineFactory make_matmul, ConvolverFactory make_convolver)
    : precision_(make_matmul == make_fastest_bf16_matmul ? Precision::bf16 : Precision::fp32),
      team_(threads),
      engines_(team_.size()),
      filter_gradients_(team_.size()),
      scratch_(team_.size()) {
  std::generate(engines_.begin(), engines_.end(), make_matmul);
  for (const std::unique_ptr<MatmulEngine>& engine : engines_) convolvers_.push_back(make_convolver(*engine));
}

std::string CpuBackend::description() const {
  return fmt::format("CPU, {}, {}", format_count(team_.size(), "thread"), engines_.front()->name());
}

Buffer CpuBackend::allocate(std::size_t bytes) { return allocate_host(bytes); }

Buffer CpuBackend::allocate_readback(std::size_t bytes) { return allocate_host(bytes); }

void CpuBackend::upload(std::span<std::byte> target, const Writer& write) { write(target); }

void CpuBackend::download(std::span<std::byte> target, std::span<const std::byte> source) {
  std::copy(source.begin(), source.end(), target.begin());
}

void CpuBackend::copy(std::span<float> target, const float* source) {
  if (source == nullptr) return std::fill(target.begin(), target.end(), 0.0F);
  std::copy_n(source, target.size(), target.begin());
}

Request CpuBackend::fence() { return {}; }

void CpuBackend::run(const Operation& operation) {
  std::visit([this](const auto& call) { this->compute(call); }, operation);
}

std::unique_ptr<Backend> make_cpu_backend(int threads, Precision precision) {
  if (precision != Precision::bf16) return std::make_unique<CpuBackend>(threads, make_blocked_matmul);
  return std::make_unique<CpuBackend>(threads, make_fastest_bf16_matmul, make_fastest_bf16_convolver);
}

bool cpu_has_bf16() { return make_onednn_bf16_matmul() != nullptr; }

}  // namespace lockstep
