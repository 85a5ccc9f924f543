// Winograd's F(4, 3): four outputs of a filter of three, from six products instead of twelve.
//
// The terms are a polynomial's values at 0, +-A, +-B and infinity. These points round a third less
// than 1 and 2 do, and their powers are exact in float32.
#pragma once

#include <array>

#include "simd.h"

namespace fastops::winograd {

constexpr int OUTPUTS = 4, TERMS = 6;
constexpr float A = 0.625f, B = 1.5f, A2 = A * A, B2 = B * B;
// Lagrange's denominators at 0, at +-A and at +-B.
constexpr float AT_0 = A2 * B2, AT_A = 2 * A2 * (A2 - B2), AT_B = 2 * B2 * (B2 - A2);

// Each step takes a function that gives its inputs by their numbers.
constexpr auto of_samples = [](auto get) INLINED {
  const auto x1 = get(1), x2 = get(2), x3 = get(3), x4 = get(4);
  const auto even_a = x4 - B2 * x2, odd_a = x3 - B2 * x1;
  const auto even_b = x4 - A2 * x2, odd_b = x3 - A2 * x1;
  return std::array{x4 - (A2 + B2) * x2 + AT_0 * get(0),
                    even_a + A * odd_a,
                    even_a - A * odd_a,
                    even_b + B * odd_b,
                    even_b - B * odd_b,
                    get(5) - (A2 + B2) * x3 + AT_0 * x1};
};

constexpr auto of_filter = [](auto g) INLINED {
  const auto at = [&](float x) INLINED { return g(0) + x * x * g(2) + x * g(1); };
  return std::array{g(0) * (1 / AT_0), at(A) * (1 / AT_A),  at(-A) * (1 / AT_A),
                    at(B) * (1 / AT_B), at(-B) * (1 / AT_B), g(2)};
};

constexpr auto to_outputs = [](auto m) INLINED {
  const auto even_a = m(1) + m(2), odd_a = m(1) - m(2), even_b = m(3) + m(4), odd_b = m(3) - m(4);
  return std::array{m(0) + even_a + even_b, A * odd_a + B * odd_b, A2 * even_a + B2 * even_b,
                    m(5) + A2 * A * odd_a + B2 * B * odd_b};
};

// The transposes of the last two, for the filter's gradient.
constexpr auto to_filter = [](auto u) INLINED {
  const auto even_a = (u(1) + u(2)) / AT_A, odd_a = (u(1) - u(2)) / AT_A;
  const auto even_b = (u(3) + u(4)) / AT_B, odd_b = (u(3) - u(4)) / AT_B;
  return std::array{u(0) / AT_0 + even_a + even_b, A * odd_a + B * odd_b,
                    u(5) + A2 * even_a + B2 * even_b};
};

constexpr auto of_outputs = [](auto get) INLINED {
  const auto y0 = get(0), y1 = get(1), y2 = get(2), y3 = get(3);
  const auto even_a = y0 + A2 * y2, odd_a = y1 + A2 * y3;
  const auto even_b = y0 + B2 * y2, odd_b = y1 + B2 * y3;
  return std::array{y0, even_a + A * odd_a, even_a - A * odd_a, even_b + B * odd_b,
                    even_b - B * odd_b, y3};
};

// put(i, result i of the step). All inputs are read first.
template <class Step, class Get, class Put>
INLINE void apply(Step step, Get get, Put put) {
  const auto results = step(get);
  UNROLL for (int i = 0; i < int(results.size()); ++i) put(i, results[i]);
}

}  // namespace fastops::winograd
