#pragma once

// The fixture of the suite that every Backend must pass. Its tests, in unit/backend_*_test.cpp, touch a back end's
// memory only through upload, download and fence. To run them on another back end:
//   INSTANTIATE_TEST_SUITE_P(Name, BackendConformance, testing::Values(BackendMaker{...}), maker_name);

#include <gtest/gtest.h>

#include <cmath>
#include <cstring>
#include <functional>
#include <limits>
#include <memory>
#include <string>
#include <vector>

#include "backend/backend.hpp"
#include "kernels/random.hpp"

namespace lockstep {

using Floats = std::vector<float>;
using Doubles = std::vector<double>;

inline constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

/// Uniform between -scale and scale.
inline Floats random_floats(std::size_t count, std::uint64_t seed, float scale = 1) {
  const RandomKey key{mix_bits(seed)};
  Floats values(count);
  for (std::size_t at = 0; at < count; ++at) values[at] = scale * (2 * key.uniform(at) - 1);
  return values;
}

inline Doubles times(Doubles values, double factor) {
  for (double& value : values) value *= factor;
  return values;
}

/// As torch.testing.assert_close, with NaN equal to NaN.
inline testing::AssertionResult are_close(const Floats& actual, const Doubles& expected, double absolute = 1e-6,
                                          double relative = 1e-4) {
  if (actual.size() != expected.size()) return testing::AssertionFailure() << "the sizes differ";
  for (std::size_t at = 0; at < actual.size(); ++at) {
    const double got = actual[at];
    const double wanted = expected[at];
    const bool close = std::isfinite(wanted) ? std::abs(got - wanted) <= absolute + relative * std::abs(wanted)
                                             : got == wanted || (std::isnan(got) && std::isnan(wanted));
    if (!close) return testing::AssertionFailure() << "element " << at << " is " << got << ", not " << wanted;
  }
  return testing::AssertionSuccess();
}

/// A back end, and the memory that a test takes from it.
class BackendRig {
 public:
  explicit BackendRig(std::unique_ptr<Backend> backend) : backend_(std::move(backend)) {}

  Backend* operator->() const { return backend_.get(); }

  template <class T>
  std::span<T> put(const std::vector<T>& values) {
    const std::span<T> target = buffers_.emplace_back(backend_->allocate(values.size() * sizeof(T))).template as<T>();
    backend_->upload(std::as_writable_bytes(target), [&](std::span<std::byte> host) {
      const auto bytes = std::as_bytes(std::span(values));
      std::copy(bytes.begin(), bytes.end(), host.begin());
    });
    return target;
  }

  Matrix put(const Floats& values, std::size_t rows, std::size_t columns) {
    return {put(values).data(), rows, columns};
  }

  Tensor put(const Floats& values, std::size_t rows, Shape shape) { return {put(values).data(), rows, shape}; }

  /// For a result. It starts as rubbish, so that a call that adds to its target, or misses a part, shows.
  Matrix result(std::size_t rows, std::size_t columns) { return put(Floats(rows * columns, 12345), rows, columns); }
  Tensor result(std::size_t rows, Shape shape) { return {result(rows, shape.size()).data, rows, shape}; }

  template <class T>
  std::vector<T> get(std::span<T> source) {
    const Buffer host = backend_->allocate_readback(source.size_bytes());
    backend_->download(host.as<std::byte>(), std::as_bytes(source));
    const Request fence = backend_->fence();
    while (!fence.finished()) {
    }
    return {host.as<T>().begin(), host.as<T>().end()};
  }

  Floats get(Matrix source) { return get(source.values()); }

 private:
  std::unique_ptr<Backend> backend_;
  std::vector<Buffer> buffers_;
};

struct BackendMaker {
  std::string name;
  std::function<std::unique_ptr<Backend>()> make;

  friend void PrintTo(const BackendMaker& maker, std::ostream* out) { *out << maker.name; }
};

inline std::string maker_name(const testing::TestParamInfo<BackendMaker>& info) { return info.param.name; }

class BackendConformance : public testing::TestWithParam<BackendMaker> {
 protected:
  BackendRig rig_{GetParam().make()};
};

/// The part for back ends that run convolutions, pools and batch norm.
class ImageConformance : public BackendConformance {};

/// The part for those that run language models.
class SequenceConformance : public BackendConformance {};

/// The part for those that run any model, which a CPU's with only one of its matmul engines does not.
class ModelConformance : public BackendConformance {};

}  // namespace lockstep
