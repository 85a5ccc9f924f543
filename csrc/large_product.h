// A matrix product whose factors may outgrow the caches, and have any strides.
#pragma once

#include "multiply.h"

namespace fastops {

constexpr Index BAND_ROWS = 256;  // of the left factor, which stay in the second cache

// to = a b, or with `adds` to += a b. Nothing is touched past `columns`.
void large_product(Index rows, Index columns, Index depth, Scalars a, Scalars b, Rows to,
                   bool adds = false);

}  // namespace fastops
