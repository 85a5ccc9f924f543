// An axis with few waves: a column of amplitudes stays in registers while the samples stream by.
#include "axis_walk.h"

namespace fastops {
namespace {

using Pass = Walk::Pass;

constexpr int MOST_MODES = (REGISTERS - 4) / 2;

// Walks the rows that fold together: n and size - n, then size / 2 + n and size / 2 - n.
struct Mirrors {
  float *up, *down, *far_up, *far_down;
  Index row;

  INLINE Mirrors(const Pass& pass, Index j)
      : up(pass.samples.data + j), down(up + pass.end), far_up(up + pass.half), far_down(far_up),
        row(pass.samples.row) {}

  INLINE void next() {
    up += row;
    down -= row;
    far_up += row;
    far_down -= row;
  }
};

// The vector of columns from j on, and with two VECTORS that from j + second on.
template <int MODES, int PARTS, int VECTORS>
INLINE void analyse_vectors(const Pass& pass, Index j, Index second, Lookahead& ahead) {
  constexpr int WAVES = 2 * MODES + 1;
  Vec sums[WAVES][VECTORS];
  Mirrors at(pass, j);
  UNROLL for (int v = 0; v < VECTORS; ++v) {
    ahead.step();
    const Quarters quarters(pass, at.up + v * second);
    UNROLL for (int f = 0; f <= MODES; ++f) sums[f][v] = quarters.cosine(f);
    UNROLL for (int f = 1; f <= MODES; ++f) sums[MODES + f][v] = quarters.sine(f);
  }
  const float* values = pass.table;
  for (Index n = pass.turns; n != 0; --n, values += WAVES) {
    at.next();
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
      sums[0][v] += folded[0][0][v];
    }
    UNROLL for (int w = 1; w < WAVES; ++w) {
      const int sine = w > MODES, odd = (w - sine * MODES) % 2;
      UNROLL for (int v = 0; v < VECTORS; ++v)
        sums[w][v] = fma(splat(values[w]), folded[sine][odd][v], sums[w][v]);
    }
  }
  UNROLL for (int v = 0; v < VECTORS; ++v) ahead.step();
  float* to = pass.amplitudes.data + j;
  UNROLL for (int w = 0; w < WAVES; ++w, to = opaque(to + pass.amplitudes.row))
    UNROLL for (int v = 0; v < VECTORS; ++v) store(to + v * second, sums[w][v]);
}

// Loads set the pace, so where registers allow it two vectors share each number of the table.
template <int MODES, int PARTS>
void analyse_columns(const Pass& given, Lookahead& lookahead) {
  const Pass pass = given;  // local copies stay in registers
  Lookahead ahead = lookahead;
  const Index last = pass.columns - LANES;
  Index j = 0;
  if constexpr (2 * (2 * MODES + 1) + 9 <= REGISTERS)
    for (; j < last; j += 2 * LANES)
      analyse_vectors<MODES, PARTS, 2>(pass, j, std::min<Index>(LANES, last - j), ahead);
  for (; j < pass.columns; j += LANES)
    analyse_vectors<MODES, PARTS, 1>(pass, std::min(j, last), 0, ahead);
  lookahead = ahead;
}

template <int MODES, int PARTS>
INLINE void synthesise_column(const Pass& pass, Index j, Lookahead& ahead) {
  constexpr int WAVES = 2 * MODES + 1;
  Vec amplitudes[WAVES];
  begin_synthesis(pass, j, amplitudes);
  Mirrors at(pass, j);
  const float* values = pass.table;
  for (Index n = pass.turns; n != 0; --n, values += WAVES) {
    at.next();
    ahead.step();
    Vec cosines[2] = {amplitudes[0]}, sines[2] = {};  // of even and of odd frequency
    UNROLL for (int f = 1; f <= MODES; ++f) {
      cosines[f % 2] = fma(splat(values[f]), amplitudes[f], cosines[f % 2]);
      sines[f % 2] = fma(splat(values[MODES + f]), amplitudes[MODES + f], sines[f % 2]);
    }
    if (PARTS == 4) unfold(at.far_up, at.far_down, cosines[0] - cosines[1], sines[0] - sines[1]);
    unfold(at.up, at.down, cosines[0] + cosines[1], sines[0] + sines[1]);
  }
}

}  // namespace

std::optional<Walks> walks_in_registers(const float* basis, Index size, Index modes) {
  if (modes > MOST_MODES) return {};
  std::optional<Walks> walks;
  with_constant<MOST_MODES>(modes, [&](auto count) {
    with_flag(size % 2, [&](auto is_odd) {
      constexpr int MODES = decltype(count)::value, PARTS = is_odd ? 2 : 4;
      walks.emplace(analyse_columns<MODES, PARTS>, each_column<synthesise_column<MODES, PARTS>>,
                    PARTS, basis, size, modes);
    });
  });
  return walks;
}

}  // namespace fastops
