#include "axis.h"

namespace fastops {

constexpr int FOLD_STEPS = 3;  // folding a row takes as long as this many steps of a product

// The rows of samples whose sums fit in registers.
static constexpr int unfolded_rows(Index parts) { return std::min<int>(6, REGISTERS * 3 / 4 / parts); }

Axis::Axis(const Array& basis)
    : size(basis.size[1]), modes(basis.size[0] / 2), waves(2 * modes + 1), basis_(basis.floats()) {
  require(basis.is_packed_floats({waves, size}) && modes >= 1 && 2 * modes <= size, "bad basis");
  if (size % 2) {
    parts_ = 2;
    folded_ = size / 2 + 1;
    part_ = {{{0, 1, modes + 1}, {modes + 1, 1, modes}}};
  } else {
    const Index even = modes / 2, odd = modes - even;
    parts_ = 4;
    folded_ = size / 4 + 1;
    part_ = {{{0, 2, even + 1}, {1, 2, odd}, {modes + 2, 2, even}, {modes + 1, 2, odd}}};
  }
}

Index Axis::analysis_steps(Index columns) const {
  return ceil_div(columns, PANEL) * folded_ * (FOLD_STEPS + ceil_div(waves, tile_rows(TILE_VECTORS)));
}

Index Axis::synthesis_steps(Index columns) const {
  return ceil_div(folded_, unfolded_rows(parts_)) * ceil_div(columns, LANES) * (modes / 2);
}

INLINE std::array<float*, 4> Axis::mirrors(Rows samples, Index n, float* spare) const {
  const Index half = size / 2;
  const bool has_second_pair = parts_ == 4 && 2 * n != half;
  return {samples[n], n ? samples[size - n] : spare,
          has_second_pair && n ? samples[half - n] : spare,
          has_second_pair ? samples[half + n] : spare};
}

namespace {

// Visits a panel's vectors. The last one stops at the end of the row by overlapping the one before.
template <int VECTORS, class Visit>
INLINE void each_in_panel(Index columns_left, Visit visit) {
  UNROLL for (int v = 0; v < VECTORS - 1; ++v) visit(v * LANES);
  visit(std::min<Index>(columns_left, VECTORS * LANES) - LANES);
}

}  // namespace

// A panel at a time, so that the folded rows stay in the first cache.
void Axis::analyse(Rows samples, Rows amplitudes, Index columns, float* scratch,
                   Lookahead& ahead) const {
  float* zeros = scratch + folded_ * parts_ * PANEL;
  UNROLL for (int i = 0; i < PANEL; i += LANES) store(zeros + i, Vec{});
  each_panel(columns, [&](Index j, auto vectors) {
    Lookahead folding = ahead;
    for (Index n = 0; n < folded_; ++n) {
      const auto from = mirrors({samples.data + j, samples.row}, n, zeros);
      float* to = scratch + n * parts_ * PANEL;
      UNROLL for (int i = 0; i < FOLD_STEPS; ++i) folding.step();
      if (parts_ == 2)
        each_in_panel<vectors>(columns - j, [&](Index i) INLINED {
          const Vec a = load(from[0] + i), b = load(from[1] + i);
          store(to + i, a + b);
          store(to + PANEL + i, a - b);
        });
      else
        each_in_panel<vectors>(columns - j, [&](Index i) INLINED {
          const Vec a = load(from[0] + i), b = load(from[1] + i);
          const Vec c = load(from[2] + i), d = load(from[3] + i);
          store(to + i, (a + b) + (d + c));
          store(to + PANEL + i, (a + b) - (d + c));
          store(to + 2 * PANEL + i, (a - b) + (d - c));
          store(to + 3 * PANEL + i, (a - b) - (d - c));
        });
    }
    ahead = folding;
    for (Index p = 0; p < parts_; ++p) {
      const auto [first, step, count] = part_[p];
      multiply_panel<vectors>(count, 0, folded_, {basis_ + first * size, step * size, 1},
                              {scratch + p * PANEL, parts_ * PANEL},
                              Assign{{amplitudes[first] + j, step * amplitudes.row}}, ahead);
    }
  });
}

// Products this shallow are unfolded straight from the registers. Part p of `sums` is the cosines
// (p < PARTS / 2) or sines of the frequencies that leave remainder p when divided by PARTS / 2.
template <int PARTS, int ROWS>
void Axis::synthesise_rows(Index n, Rows amplitudes, Rows samples, Index columns,
                           Lookahead& lookahead) const {
  if constexpr (ROWS > 1)
    if (folded_ - n < ROWS)
      return synthesise_rows<PARTS, ROWS - 1>(n, amplitudes, samples, columns, lookahead);
  // A row that mirrors onto itself is written twice, with the same values.
  float *a = samples[n], *b = samples[n ? size - n : 0];
  float *c = samples[size / 2 - n], *d = samples[size / 2 + n];
  Lookahead ahead = lookahead;
  const Index wave_row = size, sines = modes * size, sine_amplitudes = modes * amplitudes.row;
  const Index frequencies = modes;
  for (Index next = 0; next < columns; next += LANES) {
    const Index j = std::min(next, columns - LANES);
    const float *wave = basis_ + n, *amplitude = amplitudes.data + j;
    Vec sums[ROWS][PARTS];
    UNROLL for (int r = 0; r < ROWS; ++r)
      UNROLL for (int p = 0; p < PARTS; ++p) sums[r][p] = p ? Vec{} : load(amplitude);
    const auto add_frequency = [&](int p) INLINED {
      wave += wave_row;
      amplitude += amplitudes.row;
      const Vec cosine = load(amplitude), sine = load(amplitude + sine_amplitudes);
      const float* sine_wave = opaque(wave + sines);
      UNROLL for (int r = 0; r < ROWS; ++r) {
        sums[r][p] = fma(splat(wave[r]), cosine, sums[r][p]);
        sums[r][p + PARTS / 2] = fma(splat(sine_wave[r]), sine, sums[r][p + PARTS / 2]);
      }
    };
    for (Index pairs = frequencies / 2; pairs > 0; --pairs) {
      ahead.step();
      add_frequency(PARTS / 2 - 1);
      add_frequency(0);
    }
    if (frequencies % 2) add_frequency(PARTS / 2 - 1);
    Index up = opaque(j), down = up;
    UNROLL for (int r = 0; r < ROWS; ++r) {
      const Vec* s = sums[r];
      if constexpr (PARTS == 2) {
        store(a + up, s[0] + s[1]);
        store(b + down, s[0] - s[1]);
      } else {
        store(a + up, (s[0] + s[1]) + (s[2] + s[3]));
        store(b + down, (s[0] + s[1]) - (s[2] + s[3]));
        store(c + down, (s[0] - s[1]) - (s[2] - s[3]));
        store(d + up, (s[0] - s[1]) + (s[2] - s[3]));
      }
      up = opaque(up + samples.row);
      down = opaque(down - samples.row);
    }
  }
  lookahead = ahead;
}

template <int PARTS>
void Axis::synthesise_parts(Rows amplitudes, Rows samples, Index columns, Lookahead& ahead) const {
  synthesise_rows<PARTS, 1>(0, amplitudes, samples, columns, ahead);
  for (Index n = 1; n < folded_; n += unfolded_rows(PARTS))
    synthesise_rows<PARTS, unfolded_rows(PARTS)>(n, amplitudes, samples, columns, ahead);
}

void Axis::synthesise(Rows amplitudes, Rows samples, Index columns, Lookahead& ahead) const {
  if (parts_ == 2) synthesise_parts<2>(amplitudes, samples, columns, ahead);
  else synthesise_parts<4>(amplitudes, samples, columns, ahead);
}

}  // namespace fastops
