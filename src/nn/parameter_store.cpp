#include "nn/parameter_store.hpp"

namespace lockstep {
namespace {

std::size_t padded_bytes(const Parameter& parameter) {
  return parameter.is_frozen() ? round_up(bytes_of(parameter.storage, parameter.size()), kCacheLineBytes) : 0;
}

}  // namespace

ParameterStore::ParameterStore(std::span<const Parameter> parameters, std::span<float> flat, const Allocate& allocate) {
  for (const Parameter& parameter : parameters) {
    const std::size_t rows = parameter.shape.empty() ? 1 : parameter.shape.front();
    views_.push_back({slice(flat, parameter.range).data(), rows, parameter.size() / std::max<std::size_t>(rows, 1),
                      parameter.storage});
  }
  // A buffer for each storage, since a GPU keeps a copy in bf16 of any buffer from which it reads fp32 weights.
  for (const Storage storage : {Storage::fp32, Storage::bf16, Storage::f16}) {
    std::size_t bytes = 0;
    for (const Parameter& parameter : parameters) bytes += parameter.storage == storage ? padded_bytes(parameter) : 0;
    if (bytes == 0) continue;
    std::byte* next = frozen_.emplace_back(allocate(bytes)).as<std::byte>().data();
    for (const Parameter& parameter : parameters) {
      if (!parameter.is_frozen() || parameter.storage != storage) continue;
      views_[parameter.id].data = reinterpret_cast<float*>(next);
      next += padded_bytes(parameter);
    }
  }
}

std::size_t ParameterStore::frozen_bytes(std::span<const Parameter> parameters) {
  std::size_t bytes = 0;
  for (const Parameter& parameter : parameters) bytes += padded_bytes(parameter);
  return bytes;
}

}  // namespace lockstep
