// Sums over voxels of the products of pairs of channels: covariances and weight gradients.
#pragma once

#include <functional>

#include "array.h"
#include "multiply.h"

namespace fastops {

// sum of a[i] * b[j] for every i and j, with the sum of a[i] alone as one more column. From `count`
// up to padded(count), b's rows must be zero and a's finite.
class OuterSums {
 public:
  OuterSums(Index rows, Index columns)
      : rows_(rows), columns_(columns), across_(ceil_div(columns, WIDE) + 1),
        size_(ceil_div(rows, TALL) * across_ * TILE + rows * LANES), sums_(Scratch::zeros(size_)) {}

  Index steps(Index count) const {
    return ceil_div(rows_, TALL) * ceil_div(columns_, WIDE) * ceil_div(count, STEP_DEPTH * LANES);
  }

  // `a` is Rows, or a list of rows.
  template <class Left, class Ahead = NoLookahead>
  void add(const Left& a, Rows b, Index count, Ahead&& ahead = {}) {
    for (Index i = 0; i < rows_; i += TALL) add_rows(a, i, b, columns_, count, ahead);
  }

  // As add(a, a), but only on and below the diagonal.
  void add_symmetric(Rows a, Index count) {
    symmetric_ = true;
    NoLookahead idle;
    for (Index i = 0; i < rows_; i += TALL) {
      add_rows(a, i, a, i, count, idle);
      with_constant<TALL>(rows_ - i, [&](auto side) {
        sum_triangle<side>(a.from(i), count, triangle(i));
      });
    }
  }

  // For the last column. Callers have these vectors in registers already.
  INLINE void add_alone(Index i, Vec sum) { store(alone(i), load(alone(i)) + sum); }

  // Writes (rows, columns + 1) and starts again from zero.
  void finish(float* to) {
    for (Index i = 0; i < rows_; ++i) {
      for (Index j = 0; j < columns_; ++j) *to++ = symmetric_ && j > i ? at(j, i) : at(i, j);
      *to++ = lane_sum(load(alone(i)));
    }
    std::fill_n(&sums_[0], size_, 0.f);
  }

 private:
  static constexpr int TALL = 4, WIDE = REGISTERS == 16 ? 3 : 4, TILE = padded(TALL * WIDE);

  INLINE float* tile(std::size_t i, std::size_t j) const {
    return sums_ + (i / TALL * across_ + j / WIDE) * TILE;
  }
  INLINE float* triangle(Index i) const { return tile(i, (across_ - 1) * WIDE); }
  static constexpr Index in_triangle(Index r, Index c) { return r * (r + 1) / 2 + c; }
  INLINE float at(std::size_t i, std::size_t j) const {
    if (symmetric_ && i / TALL == j / TALL) return triangle(i)[in_triangle(i % TALL, j % TALL)];
    return tile(i, j)[i % TALL * WIDE + j % WIDE];
  }
  INLINE float* alone(Index i) const { return sums_ + size_ - (i + 1) * LANES; }

  template <class Left, class Ahead>
  void add_rows(const Left& a, Index i, Rows b, Index columns, Index count, Ahead& ahead) {
    const float* left[TALL];
    UNROLL for (int r = 0; r < TALL; ++r) left[r] = a[std::min(i + r, rows_ - 1)];
    with_constant<TALL>(rows_ - i, [&](auto tall) {
      for (Index j = 0; j < columns; j += WIDE)
        with_constant<WIDE>(columns - j, [&](auto wide) {
          sum_tile<decltype(tall)::value, wide>(left, b.from(j), count, tile(i, j), ahead);
        });
    });
  }

  // add(the sums, a vector's first voxel) for all vectors. The sums' lanes are then added to `to`.
  template <bool UNROLLED, class Ahead, class Add>
  static INLINE void sum_over(Index count, float* to, Ahead& lookahead, Add add) {
    Ahead ahead = lookahead;
    Vec sums[TILE];
    UNROLL for (int i = 0; i < TILE; ++i) sums[i] = Vec{};
    Index p = 0;
    each_turn<UNROLLED>(ceil_div(count, LANES), ahead, [&]() INLINED { add(sums, p), p += LANES; });
    lookahead = ahead;
    UNROLL for (int i = 0; i < TILE; i += LANES) store(to + i, load(to + i) + lane_sums(sums + i));
  }

  template <int ROWS, int COLUMNS, class Ahead>
  __attribute__((noinline)) static void sum_tile(const float* const* a, Rows b, Index count,
                                                 float* to, Ahead& ahead) {
    sum_over<ROWS == TALL>(count, to, ahead, [&](Vec (&sums)[TILE], Index p) INLINED {
      Vec right[COLUMNS];
      UNROLL for (int c = 0; c < COLUMNS; ++c) right[c] = in_register(load(b[c] + p));
      UNROLL for (int r = 0; r < ROWS; ++r) {
        const Vec left = in_register(load(a[r] + p));
        UNROLL for (int c = 0; c < COLUMNS; ++c) add_product(sums[r * WIDE + c], left, right[c]);
      }
    });
  }

  template <int SIDE>
  static void sum_triangle(Rows a, Index count, float* to) {
    NoLookahead idle;
    sum_over<true>(count, to, idle, [&](Vec (&sums)[TILE], Index p) INLINED {
      Vec x[SIDE];
      UNROLL for (int r = 0; r < SIDE; ++r) {
        x[r] = in_register(load(a[r] + p));
        UNROLL for (int c = 0; c <= r; ++c) add_product(sums[in_triangle(r, c)], x[r], x[c]);
      }
    });
  }

  Index rows_, columns_, across_, size_;
  bool symmetric_ = false;
  Scratch sums_;  // each row of tiles and its triangle, then the last column's lanes
};

// The sums of many parts of a sample, added in order and in double precision.
class PartSums {
 public:
  PartSums(Index samples, Index parts, Index size)
      : parts_(parts), size_(size), sums_(samples * parts * size) {}

  float* part(Index sample, Index part) const { return sums_ + (sample * parts_ + part) * size_; }

  std::vector<double> total(Index sample) const {
    std::vector<double> total(size_);
    for (Index p = 0; p < parts_; ++p)
      std::transform(total.begin(), total.end(), part(sample, p), total.begin(),
                     std::plus<double>());
    return total;
  }

  // The first sample's total, which holds OuterSums, without their last column.
  void write_matrices(Index columns, float* to) const {
    const std::vector<double> sums = total(0);
    for (auto row = sums.begin(); row != sums.end(); row += columns + 1)
      to = std::copy_n(row, columns, to);
  }

 private:
  Index parts_, size_;
  Scratch sums_;
};

}  // namespace fastops
