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
      : rows_(rows), columns_(columns), across_(ceil_div(columns, WIDE)),
        size_(tiles() * TILE + rows * LANES), sums_(Scratch::zeros(size_)) {}

  Index steps(Index count) const { return tiles() * ceil_div(count, LANES); }

  // `a` is Rows, or a list of rows.
  template <class Left, class Ahead = NoLookahead>
  void add(const Left& a, Rows b, Index count, Ahead&& ahead = {}) {
    for (Index i = 0; i < rows_; i += TALL) {
      const float* left[TALL];
      UNROLL for (int r = 0; r < TALL; ++r) left[r] = a[std::min(i + r, rows_ - 1)];
      for (Index j = 0; j < (symmetric_ ? std::min(i + TALL, columns_) : columns_); j += WIDE)
        sum_tile<TALL, WIDE>(left, b.from(j), rows_ - i, columns_ - j, count, tile(i, j), ahead);
    }
  }

  // As add(a, a), but only on and below the diagonal.
  void add_symmetric(Rows a, Index count) {
    symmetric_ = true;
    add(a, a, count);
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

  Index tiles() const { return ceil_div(rows_, TALL) * across_; }
  INLINE float* tile(std::size_t i, std::size_t j) const {
    return sums_ + (i / TALL * across_ + j / WIDE) * TILE;
  }
  INLINE float at(std::size_t i, std::size_t j) const {
    return tile(i, j)[i % TALL * WIDE + j % WIDE];
  }
  INLINE float* alone(Index i) const { return sums_ + size_ - (i + 1) * LANES; }

  template <int ROWS, int COLUMNS, class Ahead>
  static void sum_tile(const float* const* a, Rows b, Index rows, Index columns, Index count,
                       float* to, Ahead& lookahead) {
    if constexpr (ROWS > 1)
      if (rows < ROWS)
        return sum_tile<ROWS - 1, COLUMNS>(a, b, rows, columns, count, to, lookahead);
    if constexpr (COLUMNS > 1)
      if (columns < COLUMNS)
        return sum_tile<ROWS, COLUMNS - 1>(a, b, rows, columns, count, to, lookahead);
    Ahead ahead = lookahead;
    Vec sums[TILE];
    UNROLL for (int i = 0; i < TILE; ++i) sums[i] = Vec{};
    for (Index p = 0; p < count; p += LANES) {
      ahead.step();
      Vec right[COLUMNS];
      UNROLL for (int c = 0; c < COLUMNS; ++c) right[c] = in_register(load(b[c] + p));
      UNROLL for (int r = 0; r < ROWS; ++r) {
        const Vec left = in_register(load(a[r] + p));
        UNROLL for (int c = 0; c < COLUMNS; ++c)
          sums[r * WIDE + c] = fma(left, right[c], sums[r * WIDE + c]);
      }
    }
    lookahead = ahead;
    UNROLL for (int i = 0; i < TILE; i += LANES) store(to + i, load(to + i) + lane_sums(sums + i));
  }

  Index rows_, columns_, across_, size_;
  bool symmetric_ = false;
  Scratch sums_;  // tile by tile, then the last column's lanes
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
