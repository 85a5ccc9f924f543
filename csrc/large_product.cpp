#include "large_product.h"

namespace fastops {

constexpr Index MOST_DEPTH = 6144 / PANEL;  // of a panel, which stays in the first cache

void large_product(Index rows, Index columns, Index depth, Scalars a, Scalars b, Rows to,
                   bool adds) {
  alignas(CACHE_LINE) float memory[MOST_DEPTH * PANEL];
  const Index band = even_share(rows, BAND_ROWS), step = even_share(depth, MOST_DEPTH);
  NoLookahead idle;
  for (Index i = 0; i < rows; i += band)
    for (Index p = 0; p < depth; p += step)
      each_panel(columns, [&](Index j, auto vectors) {
        const Rows panel{memory, vectors * LANES}, sums{to[i] + j, to.row};
        const Index count = std::min(step, depth - p), width = std::min(panel.row, columns - j);
        copy_padded({b.data + p * b.row + j * b.step, b.row, b.step}, panel, count, width);
        multiply_panel<vectors>(
            std::min(band, rows - i), 0, count, {a.data + i * a.row + p * a.step, a.row, a.step},
            panel, Write{adds || p ? sums : Rows{}, nullptr, sums.data, to.row, width}, idle);
      });
}

}  // namespace fastops
