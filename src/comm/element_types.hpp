#pragma once

#include <Eigen/Core>
#include <cstdint>

#include "comm/reduction.hpp"

namespace lockstep {

/// Calls `visitor` with a value of the C++ type that `type` stands for.
template <class Visitor>
void visit_type(DataType type, Visitor visitor) {
  switch (type) {
    case DataType::int8:
      return visitor(std::int8_t{});
    case DataType::uint8:
      return visitor(std::uint8_t{});
    case DataType::int32:
      return visitor(std::int32_t{});
    case DataType::uint32:
      return visitor(std::uint32_t{});
    case DataType::int64:
      return visitor(std::int64_t{});
    case DataType::uint64:
      return visitor(std::uint64_t{});
    case DataType::float16:
      return visitor(Eigen::half{});
    case DataType::float32:
      return visitor(float{});
    case DataType::float64:
      return visitor(double{});
    case DataType::bfloat16:
      return visitor(Eigen::bfloat16{});
  }
}

}  // namespace lockstep
