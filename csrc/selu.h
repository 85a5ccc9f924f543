// SELU and its slope on a vector.
#pragma once

#include "simd.h"

namespace fastops {

constexpr float SELU_SCALE = 1.0507009873554805f;
constexpr float SELU_FLOOR = 1.7580993408473766f;  // scale * alpha: selu(-inf) is minus this

// SELU_FLOOR * expm1(x) for x <= 0, within 6e-7 relative however small x is.
INLINE Vec selu_negative(Vec x) {
  const Vec log2e = splat(1.4426950408889634f), rounder = splat(12582912.f);
  x = at_least(x, splat(-30.f));
  const Vec shifted = fma(x, log2e, rounder);  // the low bits now hold n = round(x log2 e)
  const Vec r = fma(x, log2e, rounder - shifted);
  Vec series = fma(r, splat(0.00133335384f), splat(0.00966624563f));  // minimax (2^r - 1) / r
  series = fma(series, r, splat(0.0555050022f));
  series = fma(series, r, splat(0.240223513f));
  series = fma(series, r, splat(0.693147144f));
  const Vec power = Vec(Bits(splat(SELU_FLOOR)) + (Bits(shifted) << 23));  // SELU_FLOOR * 2^n
  return fma(series * r, power, power - SELU_FLOOR);
}

// NaN takes the linear branch, and so stays NaN.
INLINE Vec selu(Vec x) { return x <= 0.f ? selu_negative(x) : x * SELU_SCALE; }

// The derivative, from the value that selu returned.
INLINE Vec selu_slope(Vec value) { return value > 0.f ? splat(SELU_SCALE) : value + SELU_FLOOR; }

}  // namespace fastops
