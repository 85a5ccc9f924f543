// SELU, its slope, and the softmax's exponential, on vectors.
#pragma once

#include "simd.h"

namespace fastops {

constexpr float LOG2_E = 1.4426950408889634f;
constexpr float SELU_SCALE = 1.0507009873554805f;
constexpr float SELU_FLOOR = 1.7580993408473766f;  // scale * alpha: selu(-inf) is minus this

constexpr float ROUNDER = 12582912.f;  // added to x, it leaves round(x) in the low bits
// (2^r - 1) / r for |r| <= 1/2, from the highest power of r down.
constexpr float SERIES[] = {0.00133335384f, 0.00966624563f, 0.0555050022f, 0.240223513f,
                            0.693147144f};

// For x <= 0. Results stop at 2^-60, so that their products stay clear of denormals.
INLINE Vec power_of_two(Vec x) {
  x = larger(splat(-60.f), x);  // keeps NaN
  const Vec rounded = x + ROUNDER, r = x - (rounded - ROUNDER);
  const Vec power = Vec(Bits(splat(1.f)) + (Bits(rounded) << 23));
  Vec series = splat(SERIES[0]);
  UNROLL for (int i = 1; i < 5; ++i) series = fma(series, r, splat(SERIES[i]));
  return fma(series * r, power, power);
}

// In place, within 6e-7 relative however small x is. The vectors advance together, a step at a
// time: one alone is a chain too long for the processor to overlap with the next.
template <int COUNT>
INLINE void selu(Vec (&x)[COUNT]) {
  const Vec log2e = splat(LOG2_E), rounder = splat(ROUNDER);
  Vec r[COUNT], power[COUNT], series[COUNT];
#define EACH UNROLL for (int v = 0; v < COUNT; ++v)
  EACH r[v] = larger(smaller(x[v], Vec{}), splat(-30.f));
  EACH power[v] = fma(r[v], log2e, rounder);  // the low bits now hold n = round(x log2 e)
  EACH r[v] = fma(r[v], log2e, rounder - power[v]);
  EACH power[v] = Vec(Bits(splat(SELU_FLOOR)) + (Bits(power[v]) << 23));  // SELU_FLOOR * 2^n
  EACH series[v] = fma(r[v], splat(SERIES[0]), splat(SERIES[1]));
  EACH x[v] = fma(larger(Vec{}, x[v]), splat(SELU_SCALE), power[v] - SELU_FLOOR);  // keeps NaN
  EACH series[v] = fma(series[v], r[v], splat(SERIES[2]));
  EACH power[v] *= r[v];
  EACH series[v] = fma(series[v], r[v], splat(SERIES[3]));
  EACH series[v] = fma(series[v], r[v], splat(SERIES[4]));
  EACH x[v] = fma(series[v], power[v], x[v]);
#undef EACH
}

// For each part of [0, count), as in each_part: take(i, lanes, SELU(give(i, lanes))).
template <class Give, class Take>
INLINE void map_selu(Index count, Give give, Take take) {
  constexpr int TOGETHER = 3;
  Index first = 0;
  for (; first + TOGETHER * LANES <= count; first += TOGETHER * LANES) {
    Vec x[TOGETHER];
    UNROLL for (int v = 0; v < TOGETHER; ++v) x[v] = give(first + v * LANES, Whole{});
    selu(x);
    UNROLL for (int v = 0; v < TOGETHER; ++v) take(first + v * LANES, Whole{}, x[v]);
  }
  each_part(count - first, [&](Index i, auto lanes) INLINED {
    Vec x[] = {give(first + i, lanes)};
    selu(x);
    take(first + i, lanes, x[0]);
  });
}

// The derivative, from the value that selu returned.
INLINE Vec selu_slope(Vec value) { return value > 0.f ? splat(SELU_SCALE) : value + SELU_FLOOR; }

// The same from selu's argument.
INLINE Vec selu_slope_at(Vec x) {
  return x > 0.f ? splat(SELU_SCALE) : SELU_FLOOR * power_of_two(x * LOG2_E);
}

}  // namespace fastops
