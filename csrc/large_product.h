// A matrix product whose factors may outgrow the caches, and have any strides.
#pragma once

#include "multiply.h"

namespace fastops {

constexpr Index BAND_ROWS = 256;  // of the left factor, which stay in the second cache
constexpr Index PANEL_DEPTH = 6144 / PANEL;  // of the right one, which stays in the first

// to = a b, plus `addend` and each row's `bias` where given. Nothing is touched past `columns`.
void large_product(Index rows, Index columns, Index depth, Scalars a, Scalars b, Rows to,
                   Rows addend = {}, const float* bias = nullptr);

// With `adds`, to += a b.
inline void large_product(Index rows, Index columns, Index depth, Scalars a, Scalars b, Rows to,
                          bool adds) {
  large_product(rows, columns, depth, a, b, to, adds ? to : Rows{});
}

}  // namespace fastops
