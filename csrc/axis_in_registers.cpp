// An axis with few waves: a column of amplitudes stays in registers while the samples stream by.
#include <utility>

#include "axis.h"

namespace fastops {
namespace {

struct Pass {
  const float* table;
  Index size, folded, columns;
  Rows samples, amplitudes;
};

// Walks the rows that fold together: n and size - n, then size / 2 + n and size / 2 - n.
struct Mirrors {
  float *up, *down, *far_up, *far_down, *end;
  Index row;

  INLINE Mirrors(const Pass& pass, Index j)
      : up(pass.samples.data + j), down(up), far_up(pass.samples[pass.size / 2] + j),
        far_down(far_up), end(pass.samples[pass.size] + j), row(pass.samples.row) {}

  INLINE void next() {
    up += row;
    down = end -= row;
    far_up += row;
    far_down -= row;
  }
};

// The vector of columns from j on, and with two VECTORS that from j + second on.
template <int MODES, int PARTS, int VECTORS>
INLINE void analyse_vectors(const Pass& pass, Index j, Index second, Lookahead& ahead) {
  constexpr int WAVES = 2 * MODES + 1;
  Vec sums[WAVES][VECTORS];
  UNROLL for (int w = 0; w < WAVES; ++w)
    UNROLL for (int v = 0; v < VECTORS; ++v) sums[w][v] = Vec{};
  Mirrors at(pass, j);
  const float* values = pass.table;
  for (Index n = pass.folded; n != 0; --n, values += WAVES, at.next()) {
    UNROLL for (int v = 0; v < VECTORS; ++v) ahead.step();
    Vec folded[2][2][VECTORS];  // for cosines and for sines, of even and of odd frequency
    UNROLL for (int v = 0; v < VECTORS; ++v) {
      const auto get = [&](float* row) INLINED { return in_register(load(row + v * second)); };
      const Vec a = get(at.up), b = get(at.down), near[] = {a + b, a - b};
      const Vec c = PARTS == 4 ? get(at.far_up) : a, d = PARTS == 4 ? get(at.far_down) : b;
      const Vec far[] = {c + d, c - d};
      UNROLL for (int sine = 0; sine < 2; ++sine) {
        folded[sine][0][v] = PARTS == 4 ? near[sine] + far[sine] : near[sine];
        folded[sine][1][v] = PARTS == 4 ? near[sine] - far[sine] : near[sine];
      }
    }
    UNROLL for (int w = 0; w < WAVES; ++w) {
      const int sine = w > MODES, odd = (w - sine * MODES) % 2;
      UNROLL for (int v = 0; v < VECTORS; ++v)
        sums[w][v] = fma(splat(values[w]), folded[sine][odd][v], sums[w][v]);
    }
  }
  float* to = pass.amplitudes.data + j;
  UNROLL for (int w = 0; w < WAVES; ++w, to = opaque(to + pass.amplitudes.row))
    UNROLL for (int v = 0; v < VECTORS; ++v) store(to + v * second, sums[w][v]);
}

// Loads set the pace, so where registers allow it two vectors share each number of the table.
template <int MODES, int PARTS>
void analyse_columns(const WaveTable& table, Rows samples, Rows amplitudes, Index columns,
                     Lookahead& lookahead) {
  const Pass pass{table.halved.data(), table.size, table.folded, columns, samples, amplitudes};
  Lookahead ahead = lookahead;  // local copies stay in registers
  const Index last = pass.columns - LANES;
  Index j = 0;
  if constexpr (2 * (2 * MODES + 1) + 9 <= REGISTERS)
    for (; j < last; j += 2 * LANES)
      analyse_vectors<MODES, PARTS, 2>(pass, j, std::min<Index>(LANES, last - j), ahead);
  for (; j < pass.columns; j += LANES)
    analyse_vectors<MODES, PARTS, 1>(pass, std::min(j, last), 0, ahead);
  lookahead = ahead;
}

// A row that mirrors onto itself is written twice.
template <int MODES, int PARTS>
void synthesise_columns(const WaveTable& table, Rows amplitudes, Rows samples, Index columns,
                        Lookahead& lookahead) {
  constexpr int WAVES = 2 * MODES + 1;
  const Pass pass{table.values.data(), table.size, table.folded, columns, samples, amplitudes};
  Lookahead ahead = lookahead;
  for (Index first = 0; first < pass.columns; first += LANES) {
    const Index j = std::min(first, pass.columns - LANES);
    Vec amplitudes[WAVES];
    const float* from = pass.amplitudes.data + j;
    UNROLL for (int w = 0; w < WAVES; ++w, from = opaque(from + pass.amplitudes.row))
      amplitudes[w] = load(from);
    Mirrors at(pass, j);
    const float* values = pass.table;
    for (Index n = pass.folded; n != 0; --n, values += WAVES, at.next()) {
      ahead.step();
      Vec cosines[2] = {amplitudes[0]}, sines[2] = {};  // of even and of odd frequency
      UNROLL for (int f = 1; f <= MODES; ++f) {
        cosines[f % 2] = fma(splat(values[f]), amplitudes[f], cosines[f % 2]);
        sines[f % 2] = fma(splat(values[MODES + f]), amplitudes[MODES + f], sines[f % 2]);
      }
      const auto unfold = [](float* up, float* down, Vec cosine, Vec sine) INLINED {
        store(up, cosine + sine);
        store(down, cosine - sine);
      };
      if (PARTS == 4) unfold(at.far_up, at.far_down, cosines[0] - cosines[1], sines[0] - sines[1]);
      unfold(at.up, at.down, cosines[0] + cosines[1], sines[0] + sines[1]);
    }
  }
  lookahead = ahead;
}

struct Kernels {
  WaveTable::Kernel analyse, synthesise;
};

// By modes - 1, and by whether the size is odd.
template <int... I>
constexpr auto all_kernels(std::integer_sequence<int, I...>) {
  return std::array{
      std::array{Kernels{analyse_columns<I + 1, 4>, synthesise_columns<I + 1, 4>},
                 Kernels{analyse_columns<I + 1, 2>, synthesise_columns<I + 1, 2>}}...};
}

constexpr auto KERNELS = all_kernels(std::make_integer_sequence<int, MOST_MODES_IN_REGISTERS>{});

}  // namespace

WaveTable::WaveTable(const float* basis, Index size, Index modes, Index folded)
    : size(size), folded(folded), values(folded * (2 * modes + 1)), halved(values.size()),
      analyse(KERNELS[modes - 1][size % 2].analyse),
      synthesise(KERNELS[modes - 1][size % 2].synthesise) {
  for (Index n = 0, at = 0; n < folded; ++n)
    for (Index w = 0; w <= 2 * modes; ++w, ++at) {
      values[at] = basis[w * size + n];
      halved[at] = n == 0 || 4 * n == size ? values[at] / 2 : values[at];
    }
}

}  // namespace fastops
