#include "large_product.h"

namespace fastops {
namespace {

// With so few rows, copying the right factor would take longer than multiplying it.
constexpr Index FEW_ROWS = 8, FEW_ROWS_DEPTH = 32;

// The next panel is fetched meanwhile: its rows are too many for the processor to foresee.
template <int VECTORS>
INLINE void copy_panel(const float* from, Index row, Rows to, Index rows) {
  constexpr Index BYTES = VECTORS * sizeof(Vec);
  for (Index r = 0; r < rows; ++r, from += row) {
    UNROLL for (int v = 0; v < VECTORS; ++v) store(to[r] + v * LANES, load(from + v * LANES));
    UNROLL for (Index i = 0; i < BYTES; i += CACHE_LINE) prefetch(from, 2 * BYTES - 1 - i);
  }
}

// For factors that both have their depth in one run, and at least a vector of columns.
void inner_products(Index rows, Index columns, Index depth, Scalars a, Scalars b, Rows to) {
  each_vector(columns, [&](Index j) {
    for (Index i = 0; i < rows; ++i) {
      Vec sums[LANES] = {};
      each_part(depth, [&](Index p, auto lanes) INLINED {
        const Vec left = load(a.data + i * a.row + p, lanes);
        UNROLL for (int c = 0; c < LANES; ++c)
          sums[c] = fma(left, load(b.data + (j + c) * b.step + p, lanes), sums[c]);
      });
      store(to[i] + j, lane_sums(sums));
    }
  });
}

}  // namespace

void large_product(Index rows, Index columns, Index depth, Scalars a, Scalars b, Rows to,
                   Rows addend, const float* bias) {
  const bool adds = addend.data || bias;
  if (rows <= FEW_ROWS / 2 && a.step == 1 && b.row == 1 && columns >= LANES && !adds)
    return inner_products(rows, columns, depth, a, b, to);
  alignas(CACHE_LINE) float memory[PANEL_DEPTH * PANEL];
  const bool in_place = rows <= FEW_ROWS && b.step == 1;
  const Index band = even_share(rows, BAND_ROWS);
  const Index step = even_share(depth, in_place ? FEW_ROWS_DEPTH : PANEL_DEPTH);
  NoLookahead idle;
  for (Index i = 0; i < rows; i += band)
    for (Index p = 0; p < depth; p += step)
      each_panel(columns, [&](Index j, auto vectors) {
        Rows panel{memory, vectors * LANES};
        const Rows sums{to[i] + j, to.row};
        const Index count = std::min(step, depth - p), width = std::min(panel.row, columns - j);
        const float* corner = b.data + p * b.row + j * b.step;
        if (in_place && width == panel.row) panel = {const_cast<float*>(corner), b.row};
        else if (b.step == 1 && width == panel.row)
          copy_panel<vectors>(corner, b.row, panel, count);
        else copy_padded({corner, b.row, b.step}, panel, count, width);
        const Rows earlier = p ? sums : addend.data ? Rows{addend[i] + j, addend.row} : Rows{};
        multiply_panel<vectors>(
            std::min(band, rows - i), 0, count, {a.data + i * a.row + p * a.step, a.row, a.step},
            panel, Write{earlier, bias && !p ? bias + i : nullptr, sums.data, to.row, width}, idle);
      });
}

}  // namespace fastops
