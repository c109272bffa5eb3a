#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace lockstep {

/// The median of any number of values, in fixed memory: exact up to `capacity`, and then that of a uniform sample.
class RunningMedian {
 public:
  explicit RunningMedian(std::size_t capacity = 1 << 14);

  void add(double value);
  std::optional<double> median() const;

 private:
  std::size_t capacity_;
  std::vector<double> sample_;
  std::uint64_t seen_ = 0;
};

}  // namespace lockstep
