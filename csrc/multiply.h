// The register-tiled matrix product on which every kernel is built.
#pragma once

#include "lookahead.h"

namespace fastops {

constexpr int TILE_VECTORS = 3;
constexpr int PANEL = TILE_VECTORS * LANES;

// The most rows whose sums fit in registers beside the operands.
constexpr int tile_rows(int vectors) { return std::min(8, REGISTERS * 3 / 4 / vectors); }

// The left factor, read one number at a time: (i, p) is at data[i * row + p * step].
struct Scalars {
  const float* data;
  Index row, step;
  Scalars transposed() const { return {data, step, row}; }
};

// A matrix used a vector at a time: (i, j) is at data[i * row + j].
struct Rows {
  float* data;
  Index row;
  float* operator[](Index i) const { return data + i * row; }
  Rows from(Index i) const { return {data + i * row, row}; }
};

// Rows that each hold a picture, whose lines begin `pitch` apart.
struct Pictures : Rows {
  Index pitch;
};

// How a product reads its right factor: under filters of TAPS x TAPS, or number by number.
template <int TAPS>
using Factor = std::conditional_t<TAPS == 1, Rows, Pictures>;

// Whole vectors of a row.
INLINE void scale_row(float factor, float* row, Index count) {
  for (Index i = 0; i < count; i += LANES) store(row + i, factor * load(row + i));
}

// Copies `count` columns, and zeroes the rest of each row's last vector.
template <class Item>
INLINE void copy_padded(const Item* from, Index from_row, Rows to, Index rows, Index count) {
  for (Index r = 0; r < rows; ++r, from += from_row)
    each_part(count, [=](Index i, auto lanes) INLINED { store(to[r] + i, load(from + i, lanes)); });
}

// As `copy_transposed`, for at least ROWS rows and 4 columns. The last strips overlap earlier ones.
template <int ROWS>
__attribute__((noinline)) void transpose_in_strips(const float* from, Index from_row, Rows to,
                                                   Index rows, Index columns) {
  for (Index i = 0; i < rows; i += ROWS) {
    const Index top = std::min(i, rows - ROWS), last = columns - 4;
    const float* row = from + top * from_row;
    for (Index j = 0; j < last; j += 4)
      transpose_strip<ROWS>(row + j, from_row, to[j] + top, to.row);
    transpose_strip<ROWS>(row + last, from_row, to[last] + top, to.row);
  }
}

// to[j][i] = from(i, j), touching nothing else.
inline void copy_transposed(Scalars from, Rows to, Index rows, Index columns) {
  if (from.step == 1 && rows >= 4 && columns >= 4)
    (rows >= SQUARE ? transpose_in_strips<SQUARE> : transpose_in_strips<4>)(from.data, from.row, to,
                                                                            rows, columns);
  else if (rows >= columns)
    for (Index j = 0; j < columns; ++j)
      copy_strided(from.data + j * from.step, from.row, to[j], 1, rows);
  else
    for (Index i = 0; i < rows; ++i)
      copy_strided(from.data + i * from.row, from.step, to.data + i, to.row, columns);
}

// to[i][j] = from(i, j), padded as above.
inline void copy_padded(Scalars from, Rows to, Index rows, Index count) {
  if (from.step == 1) return copy_padded(from.data, from.row, to, rows, count);
  for (Index r = 0; r < rows; ++r) store(to[r] + padded(count) - LANES, Vec{});
  copy_transposed(from.transposed(), to, count, rows);
}

// visit(a vector's first column, the vector)
template <int VECTORS, class Visit>
INLINE void each_of(Vec (&vectors)[VECTORS], Visit visit) {
  UNROLL for (int v = 0; v < VECTORS; ++v) visit(v * LANES, vectors[v]);
}

// Ways to finish a product. Each is called with the sums from (i, j) along the row.
struct Assign {
  Rows to;
  template <class Sums>
  INLINE void operator()(Index i, Index j, Sums& sums) const {
    each_of(sums, [row = to[i] + j](int at, Vec sum) INLINED { store(row + at, sum); });
  }
};

struct Accumulate {
  Rows to;
  template <class Sums>
  INLINE void operator()(Index i, Index j, Sums& sums) const {
    each_of(sums, [row = to[i] + j](int at, Vec sum) INLINED {
      store(row + at, load(row + at) + sum);
    });
  }
};

// Adds `earlier` and each row's `bias`, either of which may be null, and writes rows that end
// after `columns`.
template <class Item>
struct Write {
  Rows earlier;
  const float* bias;
  Item* to;
  Index row, columns;

  template <int VECTORS>
  INLINE void operator()(Index i, Index j, Vec (&sums)[VECTORS]) const {
    if (bias) each_of(sums, [add = bias[i]](int, Vec& sum) INLINED { sum += add; });
    const float* old = earlier.data ? earlier[i] + j : nullptr;
    const auto finish = [old, run = to + i * row + j](int at, Vec sum, auto lanes) INLINED {
      store(run + at, old ? sum + load(old + at, lanes) : sum, lanes);
    };
    each_of(sums, [&, left = columns - j](int at, Vec sum) INLINED {
      if (at < (VECTORS - 1) * LANES || at + LANES <= left) finish(at, sum, Whole{});
      else finish(at, sum, int(left - at));
    });
  }
};

template <class Item>
Write(Rows, const float*, Item*, Index, Index) -> Write<Item>;

// About how many steps a product of this size takes, for pacing what it fetches.
constexpr Index product_steps(Index rows, Index columns, Index depth) {
  return ceil_div(rows, tile_rows(TILE_VECTORS)) * ceil_div(columns, PANEL) *
         ceil_div(depth, STEP_DEPTH);
}

// Calls visit(first column, vectors, panels) for runs of equal panels that cover the columns, with
// `vectors` a compile-time constant. Only a lone panel is a single vector wide.
template <class Visit>
INLINE void each_run_of_panels(Index columns, Visit visit) {
  static_assert(TILE_VECTORS == 3);
  const Index vectors = ceil_div(columns, LANES);
  if (vectors == 1) return visit(0, std::integral_constant<int, 1>{}, 1);
  const Index narrow = 2 * vectors % 3;  // the fewest that leave a multiple of three
  const Index wide = (vectors - 2 * narrow) / 3;
  if (wide) visit(0, std::integral_constant<int, 3>{}, wide);
  if (narrow) visit(wide * PANEL, std::integral_constant<int, 2>{}, narrow);
}

// visit(first column, vectors) for each of those panels.
template <class Visit>
INLINE void each_panel(Index columns, Visit visit) {
  each_run_of_panels(columns, [&](Index j, auto vectors, Index panels) INLINED {
    for (; panels != 0; --panels, j += vectors * LANES) visit(j, vectors);
  });
}

// Calls `turn` so many times, with a step of `ahead` for every STEP_DEPTH.
template <bool UNROLLED, class Ahead, class Turn>
INLINE void each_turn(std::size_t count, Ahead& ahead, Turn turn) {
  if constexpr (UNROLLED) {
    constexpr int TOGETHER = 2 * STEP_DEPTH;
    for (std::size_t n = count / TOGETHER; n != 0; --n)
      UNROLL for (int i = 0; i < TOGETHER; ++i) {
        if (i % STEP_DEPTH == 0) ahead.step();
        turn();
      }
    count = opaque(count % TOGETHER);
  }
  for (; count != 0; --count) {
    if (count % STEP_DEPTH == 1) ahead.step();
    turn();
  }
}

// Rows i... of a product, where `a` begins at row i and `b` at column j.
template <int ROWS, int VECTORS, bool PAIRS, int TAPS, class Finish, class Ahead>
INLINE void multiply_tile(Index i, Index j, Index depth, Scalars a, Factor<TAPS> b,
                          const Finish& finish, Ahead& ahead) {
  Vec sums[ROWS][VECTORS];
  UNROLL for (int r = 0; r < ROWS; ++r)
    UNROLL for (int v = 0; v < VECTORS; ++v) sums[r][v] = Vec{};
  // One pointer reaches four rows, and the compiler is kept from giving each its own register.
  const float *left[ceil_div(ROWS, 4)], *right = b.data;
  UNROLL for (int r = 0; r < ROWS; r += 4) left[r / 4] = a.data + r * a.row;
  Index rows[] = {0, a.row, 2 * a.row, 3 * a.row};
  const auto turn = [&]() INLINED {
    UNROLL for (int tap = 0; tap < TAPS; ++tap) {
      Vec across[VECTORS];
      UNROLL for (int v = 0; v < VECTORS; ++v) across[v] = load(right + tap + v * LANES);
      UNROLL for (int r = 0; r < ROWS; ++r) {
        const Vec factor = splat(left[r / 4][rows[r % 4] + tap]);
        UNROLL for (int v = 0; v < VECTORS; ++v)
          if (PAIRS) sums[r][v] = fma_of_pairs(factor, across[v], sums[r][v]);
          else add_product(sums[r][v], factor, across[v]);
      }
    }
    UNROLL for (int r = 0; r < ROWS; r += 4) left[r / 4] = opaque(left[r / 4] + a.step);
    UNROLL for (int r = 1; r < 4; ++r) if (r < ROWS) rows[r] = opaque(rows[r]);
    right = opaque(right + b.row);
  };
  if constexpr (TAPS == 1)
    each_turn<(4 * ROWS >= 3 * tile_rows(VECTORS) && VECTORS > 1)>(depth, ahead, turn);
  else
    for (int line = TAPS; line != 0; line = opaque(line - 1)) {
      each_turn<false>(depth, ahead, turn);
      UNROLL for (int r = 0; r < ROWS; r += 4) left[r / 4] += TAPS - depth * a.step;
      right = b.data += b.pitch;
    }
  i = opaque(i);
  UNROLL for (int r = 0; r < ROWS; ++r) finish(i + r, j, sums[r]);
}

// The product for `panels` of VECTORS vectors of columns, from j on. With PAIRS, each number of the
// factors is two bfloat16, from neighbouring depths. With TAPS, each of the left one's is a filter
// of TAPS x TAPS, which slides over one of the right one's pictures.
template <int VECTORS, bool PAIRS = false, int TAPS = 1, class Finish, class Ahead>
__attribute__((noinline)) void multiply_panel(Index rows, Index j, Index depth, const Scalars& left,
                                              const Factor<TAPS>& right, const Finish& finisher,
                                              Ahead& lookahead, Index panels = 1) {
  constexpr int MOST = tile_rows(VECTORS);
  const Finish finish = finisher;  // local copies stay in registers
  Ahead ahead = lookahead;
  for (const Index end = j + panels * VECTORS * LANES; j < end; j += VECTORS * LANES) {
    Scalars a{left.data, left.row, left.step};
    Factor<TAPS> b = right;
    b.data += j;
    for (Index i = 0; i < rows;) {
      // The last two tiles share their rows evenly: a thin one would wait on its own sums.
      const Index rest = rows - i;
      const Index count = __builtin_expect(rest >= 2 * MOST, 1) ? MOST
                          : rest > MOST                         ? (rest + 1) / 2
                                                                : rest;
      with_constant<MOST>(count, [&](auto tall) INLINED {
        multiply_tile<tall, VECTORS, PAIRS, TAPS>(i, j, depth, a, b, finish, ahead);
      });
      i += count, a.data += count * a.row;
    }
  }
  lookahead = ahead;
}

// Panels that several files use. Only multiply.cpp compiles them, which shortens the build.
#define SHARED_PANEL(KEYWORDS, VECTORS, Finish, Ahead)                                   \
  KEYWORDS void multiply_panel<VECTORS>(Index, Index, Index, const Scalars&, const Rows&, \
                                        const Finish&, Ahead&, Index);
#define SHARED_PANELS_OF(KEYWORDS, VECTORS)                       \
  SHARED_PANEL(KEYWORDS, VECTORS, Assign, NoLookahead)            \
  SHARED_PANEL(KEYWORDS, VECTORS, Accumulate, NoLookahead)        \
  SHARED_PANEL(KEYWORDS, VECTORS, Write<float>, NoLookahead)      \
  SHARED_PANEL(KEYWORDS, VECTORS, Assign, LineList::Cursor)       \
  SHARED_PANEL(KEYWORDS, VECTORS, Write<float>, LineList::Cursor) \
  SHARED_PANEL(KEYWORDS, VECTORS, Write<BFloat16>, LineList::Cursor)
#define SHARED_PANELS(KEYWORDS) \
  SHARED_PANELS_OF(KEYWORDS, 1) SHARED_PANELS_OF(KEYWORDS, 2) SHARED_PANELS_OF(KEYWORDS, 3)

SHARED_PANELS(extern template)

// Hands `finish` the sum over p of a(i, p) * b[p][j], for every row i and vector of columns j.
// The rows of b must be readable up to padded(columns).
template <class Finish, class Ahead = NoLookahead>
void multiply(Index rows, Index columns, Index depth, const Scalars& a, const Rows& b,
              const Finish& finish, Ahead&& ahead = {}) {
  each_run_of_panels(columns, [&](Index j, auto vectors, Index panels) {
    multiply_panel<vectors>(rows, j, depth, a, b, finish, ahead, panels);
  });
}

}  // namespace fastops
