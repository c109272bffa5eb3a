#pragma once

// Winograd's F(2x2, 3x3), as in Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks" (2015).
// A tile of 2x2 outputs is A'[(G g G') * (B' d B)]A, for a filter g and 4x4 inputs d, with * taken point by point.

#include <Eigen/Core>
#include <array>
#include <cstddef>

namespace lockstep::winograd {

/// One value in each of a few channels.
using Channels = Eigen::Array<float, 8, 1>;

template <std::size_t Size>
using Line = std::array<Channels, Size>;

/// B'
inline Line<4> of_input(const Line<4>& d) { return {d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]}; }

/// G
inline Line<4> of_filter(const Line<3>& g) {
  return {g[0], 0.5F * (g[0] + g[2] + g[1]), 0.5F * (g[0] + g[2] - g[1]), g[2]};
}

/// A'
inline Line<2> to_output(const Line<4>& m) { return {m[0] + m[1] + m[2], m[1] - m[2] - m[3]}; }

/// A
inline Line<4> of_output_gradient(const Line<2>& y) { return {y[0], y[0] + y[1], y[0] - y[1], -y[1]}; }

/// G'
inline Line<3> to_filter_gradient(const Line<4>& u) {
  return {u[0] + 0.5F * (u[1] + u[2]), 0.5F * (u[1] - u[2]), 0.5F * (u[1] + u[2]) + u[3]};
}

/// Applies one of those along both axes of a square. `from(place)` and `to(place)` point at `count` channels each,
/// and places are counted row by row.
template <auto Transform, std::size_t In, class From, class To>
[[gnu::flatten]] void transform(std::size_t count, const From& from, const To& to) {
  constexpr std::size_t kOut = std::tuple_size_v<decltype(Transform(Line<In>()))>;
  for (std::size_t at = 0; at < count; at += Channels::SizeAtCompileTime) {
    std::array<Line<In>, kOut> turned;
#pragma GCC unroll 4
    for (std::size_t column = 0; column < In; ++column) {
      Line<In> line;
#pragma GCC unroll 4
      for (std::size_t row = 0; row < In; ++row) line[row] = Channels::Map(from(row * In + column) + at);
      const Line<kOut> result = Transform(line);
#pragma GCC unroll 4
      for (std::size_t row = 0; row < kOut; ++row) turned[row][column] = result[row];
    }
#pragma GCC unroll 4
    for (std::size_t row = 0; row < kOut; ++row) {
      const Line<kOut> result = Transform(turned[row]);
#pragma GCC unroll 4
      for (std::size_t column = 0; column < kOut; ++column)
        Channels::Map(to(row * kOut + column) + at) = result[column];
    }
  }
}

}  // namespace lockstep::winograd
