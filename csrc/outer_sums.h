// Sums over voxels of the products of pairs of channels: covariances and weight gradients.
#pragma once

#include "array.h"
#include "multiply.h"

namespace fastops {

// sum of a[i] * b[j] for every i and j, with the sum of a[i] alone as one more column. Lanes are
// kept apart until `finish`. Rows must be zero from `count` up to padded(count).
class OuterSums {
 public:
  OuterSums(Index rows, Index columns)
      : rows_(rows), columns_(columns), lanes_(Scratch::zeros(rows * (columns + 1) * LANES)) {}

  Index tiles() const { return ceil_div(rows_, TALL) * ceil_div(columns_, 3); }

  template <class Ahead>
  void add(Rows a, Rows b, Index count, Ahead& ahead) {
    for (Index i = 0; i < rows_; i += TALL)
      for (Index j = 0; j < columns_; j += 3) tile<TALL, 3>(a, b, i, j, count, ahead);
  }

  // As add(a, a), but only on and below the diagonal.
  template <class Ahead>
  void add_symmetric(Rows a, Index count, Ahead& ahead) {
    symmetric_ = true;
    for (Index i = 0; i < rows_; i += SIDE)
      for (Index j = 0; j <= i; j += SIDE) tile<SIDE, SIDE>(a, a, i, j, count, ahead);
  }

  // For the last column. Callers have these vectors in registers already.
  INLINE void add_alone(Index i, Vec sum) { store(at(i, columns_), load(at(i, columns_)) + sum); }

  // Writes (rows, columns + 1) and starts again from zero.
  void finish(float* to) {
    for (Index i = 0; i < rows_; ++i)
      for (Index j = 0; j <= columns_; ++j) {
        const float* lanes = symmetric_ && j > i && j < columns_ ? at(j, i) : at(i, j);
        float total = 0;
        UNROLL for (int lane = 0; lane < LANES; ++lane) total += lanes[lane];
        *to++ = total;
      }
    std::fill_n(&lanes_[0], rows_ * (columns_ + 1) * LANES, 0.f);
  }

 private:
  static constexpr int TALL = REGISTERS == 16 ? 4 : 6, SIDE = REGISTERS == 16 ? 3 : 4;

  INLINE float* at(Index i, Index j) const { return lanes_ + (i * (columns_ + 1) + j) * LANES; }

  template <int ROWS, int COLUMNS, class Ahead>
  INLINE void tile(Rows a, Rows b, Index i, Index j, Index count, Ahead& ahead) {
    if constexpr (ROWS > 1)
      if (rows_ - i < ROWS) return tile<ROWS - 1, COLUMNS>(a, b, i, j, count, ahead);
    ahead.tile();
    sum_tile<ROWS, COLUMNS>({a[i], a.row}, {b[j], b.row}, columns_ - j, count,
                            {at(i, j), (columns_ + 1) * LANES});
  }

  template <int ROWS, int COLUMNS>
  static void sum_tile(Rows a, Rows b, Index columns, Index count, Rows to) {
    if constexpr (COLUMNS > 1)
      if (columns < COLUMNS) return sum_tile<ROWS, COLUMNS - 1>(a, b, columns, count, to);
    Vec sums[ROWS][COLUMNS];
    UNROLL for (int r = 0; r < ROWS; ++r)
      UNROLL for (int c = 0; c < COLUMNS; ++c) sums[r][c] = Vec{};
    for (Index p = 0; p < count; p += LANES) {
      Vec right[COLUMNS];
      UNROLL for (int c = 0; c < COLUMNS; ++c) right[c] = in_register(load(b[c] + p));
      UNROLL for (int r = 0; r < ROWS; ++r) {
        const Vec left = in_register(load(a[r] + p));
        UNROLL for (int c = 0; c < COLUMNS; ++c) sums[r][c] = fma(left, right[c], sums[r][c]);
      }
    }
    UNROLL for (int r = 0; r < ROWS; ++r)
      UNROLL for (int c = 0; c < COLUMNS; ++c)
        store(to[r] + c * LANES, load(to[r] + c * LANES) + sums[r][c]);
  }

  Index rows_, columns_;
  bool symmetric_ = false;
  Scratch lanes_;
};

}  // namespace fastops
