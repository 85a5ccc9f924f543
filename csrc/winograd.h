// Winograd's F(2, 3): two outputs of a filter of three, from four products instead of six.
#pragma once

#include <array>

#include "simd.h"

namespace fastops::winograd {

constexpr auto of_samples = [](const auto& x) INLINED {
  return std::array{x[0] - x[2], x[1] + x[2], x[2] - x[1], x[1] - x[3]};
};
constexpr auto of_filter = [](const auto& g) INLINED {
  return std::array{g[0], (g[0] + g[2] + g[1]) / 2, (g[0] + g[2] - g[1]) / 2, g[2]};
};
constexpr auto to_outputs = [](const auto& m) INLINED {
  return std::array{m[0] + m[1] + m[2], m[1] - m[2] - m[3]};
};

// The transposes of the last two, for the filter's gradient.
constexpr auto to_filter = [](const auto& u) INLINED {
  return std::array{u[0] + (u[1] + u[2]) / 2, (u[1] - u[2]) / 2, (u[1] + u[2]) / 2 + u[3]};
};
constexpr auto of_outputs = [](const auto& y) INLINED {
  return std::array{y[0], y[0] + y[1], y[0] - y[1], -y[1]};
};

// One of those along both axes of a square of SIDE: get(i, j) comes in, and put(i, j, value) goes.
template <int SIDE, class Step, class Get, class Put>
INLINE void on_square(Step step, Get get, Put put) {
  using Line = std::array<decltype(get(0, 0)), SIDE>;
  Line line;
  decltype(step(line)) rows[SIDE];
  constexpr int RESULTS = std::tuple_size_v<decltype(step(line))>;
  UNROLL for (int i = 0; i < SIDE; ++i) {
    UNROLL for (int j = 0; j < SIDE; ++j) line[j] = get(i, j);
    rows[i] = step(line);
  }
  UNROLL for (int j = 0; j < RESULTS; ++j) {
    UNROLL for (int i = 0; i < SIDE; ++i) line[i] = rows[i][j];
    const auto column = step(line);
    UNROLL for (int i = 0; i < RESULTS; ++i) put(i, j, column[i]);
  }
}

}  // namespace fastops::winograd
