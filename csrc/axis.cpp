#include "axis.h"

namespace fastops {

constexpr int SYNTHESIS_ROWS = REGISTERS == 16 ? 3 : 6;  // whose sums fit in registers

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
  walks_ = walks_in_eighths(basis_, size, modes);
  if (!walks_) walks_ = walks_in_registers(basis_, size, modes);
}

Index Axis::analysis_steps(Index columns, Index row) const {
  if (walks_to_analyse(row)) return walks_->analysis.steps(columns);
  return ceil_div(columns, PANEL) * folded_ + product_steps(waves, columns, folded_);
}

Index Axis::synthesis_steps(Index columns, Index row) const {
  if (walks_to_synthesise(row)) return walks_->synthesis.steps(columns);
  return ceil_div(folded_, SYNTHESIS_ROWS) * ceil_div(columns, 2 * LANES) *
         (modes + parts_ / 2 * SYNTHESIS_ROWS);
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
void Axis::analyse_panels(Rows samples, Rows amplitudes, Index columns, float* scratch,
                          Lookahead& ahead) const {
  float* zeros = scratch + folded_ * parts_ * PANEL;
  UNROLL for (int i = 0; i < PANEL; i += LANES) store(zeros + i, Vec{});
  each_panel(columns, [&](Index j, auto vectors) {
    Lookahead folding = ahead;
    for (Index n = 0; n < folded_; ++n) {
      const auto from = mirrors({samples.data + j, samples.row}, n, zeros);
      float* to = scratch + n * parts_ * PANEL;
      folding.step();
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

namespace {

// Rows n... of the samples, from the waves' values there and their amplitudes at some columns.
template <int ROWS, int VECTORS>
struct SynthesisTile {
  const float *wave, *amplitude;  // of wave 0
  Index wave_row, amplitude_row, second;  // `second`: the other vector's place, as it may overlap

  using Sums = Vec[ROWS][VECTORS];

  INLINE void start(Sums& sums, bool with_constant) const {
    UNROLL for (int r = 0; r < ROWS; ++r)
      UNROLL for (int v = 0; v < VECTORS; ++v)
        sums[r][v] = with_constant ? load(amplitude + v * second) : Vec{};
  }

  INLINE void add(Sums& sums, const float* values, const float* amplitudes) const {
    Vec across[VECTORS];
    UNROLL for (int v = 0; v < VECTORS; ++v) across[v] = in_register(load(amplitudes + v * second));
    UNROLL for (int r = 0; r < ROWS; ++r) {
      const Vec factor = splat(values[r]);
      UNROLL for (int v = 0; v < VECTORS; ++v) sums[r][v] = fma(factor, across[v], sums[r][v]);
    }
  }

  // Adds `count` waves from `first` on to `a` and `b` in turn.
  INLINE void add_alternately(Sums& a, Sums& b, Index first, Index count, Lookahead& ahead) const {
    const float *values = wave + first * wave_row, *amplitudes = amplitude + first * amplitude_row;
    const auto add_next = [&](Sums& sums) INLINED {
      add(sums, values, amplitudes);
      values = opaque(values + wave_row);
      amplitudes = opaque(amplitudes + amplitude_row);
    };
    for (Index pairs = count / 2; pairs > 0; --pairs) {
      ahead.step();
      add_next(a);
      add_next(b);
    }
    if (count % 2) add_next(a);
  }

  // Adds the cosines of 1..modes to one, and the sines to the other.
  INLINE void add_both(Sums& cosines, Sums& sines, Index modes, Lookahead& ahead) const {
    const float *values = wave, *amplitudes = amplitude;
    for (Index f = modes; f > 0; --f) {
      ahead.step();
      add(cosines, values += wave_row, amplitudes += amplitude_row);
      add(sines, opaque(values + modes * wave_row), opaque(amplitudes + modes * amplitude_row));
    }
  }

  // Stores cosines + sines from `up` upwards, and cosines - sines from `down` downwards.
  INLINE void unfold(const Sums& cosines, const Sums& sines, float* up, float* down, Index row,
                     Lookahead& ahead) const {
    UNROLL for (int r = 0; r < ROWS; ++r) {
      ahead.step();  // or few modes would make too few steps for all that is written
      UNROLL for (int v = 0; v < VECTORS; ++v) {
        store(up + v * second, cosines[r][v] + sines[r][v]);
        store(down + v * second, cosines[r][v] - sines[r][v]);
      }
      up = opaque(up + row);
      down = opaque(down - row);
    }
  }

  // (even, odd) to (even + odd, even - odd): their sum at n, and at size / 2 + n.
  static INLINE void combine(Sums& even, Sums& odd) {
    UNROLL for (int r = 0; r < ROWS; ++r)
      UNROLL for (int v = 0; v < VECTORS; ++v) {
        const Vec sum = even[r][v] + odd[r][v];
        odd[r][v] = even[r][v] - odd[r][v];
        even[r][v] = sum;
      }
  }
};

}  // namespace

// Products this shallow are unfolded straight from the registers. A row that mirrors onto itself
// is written twice, with the same values.
template <int PARTS, int ROWS>
void Axis::synthesise_rows(Index n, Rows amplitudes, Rows samples, Index columns,
                           Lookahead& lookahead) const {
  Lookahead ahead = lookahead;
  const Index length = size, k = modes;
  const auto run = [&](auto tile, Index j) INLINED {
    float *up = samples[n] + j, *down = samples[n ? length - n : 0] + j;
    typename decltype(tile)::Sums cosines, sines, far_cosines, far_sines;
    tile.start(cosines, true);
    if constexpr (PARTS == 2) {
      tile.start(sines, false);
      tile.add_both(cosines, sines, k, ahead);
    } else {
      tile.start(far_cosines, false);
      tile.add_alternately(far_cosines, cosines, 1, k, ahead);
      tile.combine(cosines, far_cosines);
      tile.start(sines, false);
      tile.start(far_sines, false);
      tile.add_alternately(far_sines, sines, k + 1, k, ahead);
      tile.combine(sines, far_sines);
      tile.unfold(far_cosines, far_sines, samples[length / 2 + n] + j, samples[length / 2 - n] + j,
                  samples.row, ahead);
    }
    tile.unfold(cosines, sines, up, down, samples.row, ahead);
  };
  Index j = 0;
  for (; j + LANES < columns; j += 2 * LANES) {
    const Index second = std::min<Index>(LANES, columns - LANES - j);
    run(SynthesisTile<ROWS, 2>{basis_ + n, amplitudes.data + j, length, amplitudes.row, second}, j);
  }
  if (j < columns) {
    j = columns - LANES;
    run(SynthesisTile<ROWS, 1>{basis_ + n, amplitudes.data + j, length, amplitudes.row, 0}, j);
  }
  lookahead = ahead;
}

template <int PARTS>
void Axis::synthesise_parts(Rows amplitudes, Rows samples, Index columns, Lookahead& ahead) const {
  synthesise_rows<PARTS, 1>(0, amplitudes, samples, columns, ahead);
  for (Index n = 1; n < folded_; n += SYNTHESIS_ROWS)
    with_constant<SYNTHESIS_ROWS>(folded_ - n, [&](auto rows) {
      synthesise_rows<PARTS, rows>(n, amplitudes, samples, columns, ahead);
    });
}

void Axis::synthesise_tiles(Rows amplitudes, Rows samples, Index columns, Lookahead& ahead) const {
  if (parts_ == 2) synthesise_parts<2>(amplitudes, samples, columns, ahead);
  else synthesise_parts<4>(amplitudes, samples, columns, ahead);
}

}  // namespace fastops
