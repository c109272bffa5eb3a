#include "nn/parameter_store.hpp"
#include <map>
#include <utility>

namespace lockstep {
namespace {

std::size_t padded_bytes(const Parameter& parameter) {
  return parameter.is_frozen() ? round_up(bytes_of(parameter.storage, parameter.padded_size()), kCacheLineBytes) : 0;
}

}  // namespace

ParameterStore::ParameterStore(std::span<const Parameter> parameters, const Locate& locate, const Allocate& allocate) {
  std::map<Storage, std::vector<const Parameter*>> kept;
  for (const Parameter& parameter : parameters) {
    const std::optional<Place> place = locate(parameter);
    if (!place) kept[parameter.storage].push_back(&parameter);
    const std::size_t rows = parameter.shape.empty() ? 1 : parameter.shape.front();
    views_.push_back(
        {place.value_or(Place()).values, rows, parameter.size() / std::max<std::size_t>(rows, 1), parameter.storage});
    gradient_offsets_.push_back(place.value_or(Place()).gradient_offset);
  }
  // A buffer for each storage, since a GPU keeps a copy in bf16 of any buffer from which it reads fp32 weights.
  for (const auto& entry : kept) {
    std::size_t bytes = 0;
    for (const Parameter* const parameter : entry.second) bytes += padded_bytes(*parameter);
    std::byte* next = frozen_.emplace_back(allocate(bytes)).as<std::byte>().data();
    for (const Parameter* const parameter : entry.second)
      views_[parameter->id].data = reinterpret_cast<float*>(std::exchange(next, next + padded_bytes(*parameter)));
  }
}

ParameterStore::Locate ParameterStore::in_flat(std::span<float> weights) {
  return [weights](const Parameter& parameter) -> std::optional<Place> {
    if (parameter.is_frozen()) return {};
    return Place{slice(weights, parameter.range).data(), parameter.range.begin};
  };
}

std::size_t ParameterStore::frozen_bytes(std::span<const Parameter> parameters) {
  std::size_t bytes = 0;
  for (const Parameter& parameter : parameters) bytes += padded_bytes(parameter);
  return bytes;
}

}  // namespace lockstep
