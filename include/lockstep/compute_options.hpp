#pragma once

#include <cstdint>
#include <optional>

#include "lockstep/choices.hpp"

namespace lockstep {

struct ComputeOptions {
  Device device = Device::automatic;
  Transport collective = Transport::automatic;
  std::optional<std::uint64_t> threads;       ///< By default, this rank's share of its cores.
  Precision precision = Precision::fp32;      ///< Of the matmuls' factors, and under bf16_mixed of the activations too.
  bool reproducible = false;                  ///< Train to the same bits on any number of ranks and threads.
  std::uint64_t pieces = 8;                   ///< Of each batch, if `reproducible`.
  std::optional<std::uint64_t> memory_limit;  ///< In bytes, for each rank. By default its share of the host or GPU.
};

}  // namespace lockstep
