// Kernels that transform an axis by walking down one vector of columns at a time.
#pragma once

#include <optional>
#include <vector>

#include "multiply.h"

namespace fastops {

// One direction of one axis: its kernel, and the waves' values at the rows that it visits.
struct Walk {
  struct Pass {
    const float* table;  // (turns, waves), from row 1 on
    Index turns, columns;
    Rows samples, amplitudes;
    Index end, half, quarter;  // those rows' offsets, or 0 where the size has none
    float* scratch;            // for analysis: a vector for each row
  };
  using Kernel = void (*)(const Pass&, Lookahead&);

  // `together` rows, which are 2, 4 or 8, are folded in each turn.
  Walk(Kernel kernel, Index together, const float* basis, Index size, Index waves)
      : kernel(kernel), together(together), size(size),
        turns(together == 8 ? size / 8 : (size - 1) / together), table(turns * waves) {
    for (Index n = 1, at = 0; n <= turns; ++n)
      for (Index w = 0; w < waves; ++w) table[at++] = basis[w * size + n];
  }

  // Those of the turns, and one at each end of a column.
  Index steps(Index columns) const {
    return ceil_div(columns, LANES) * (2 + turns * ceil_div(together, 4));
  }

  void run(Rows samples, Rows amplitudes, Index columns, float* scratch, Lookahead& ahead) const {
    const Index end = size * samples.row, half = size % 2 ? 0 : end / 2;
    kernel({table.data(), turns, columns, samples, amplitudes, end, half, size % 4 ? 0 : half / 2,
            scratch},
           ahead);
  }

  Kernel kernel;
  Index together, size, turns;
  std::vector<float> table;
};

struct Walks {
  Walk analysis, synthesis;

  Walks(Walk::Kernel analyse, Walk::Kernel synthesise, Index together, const float* basis,
        Index size, Index modes)
      : analysis(analyse, together, basis, size, 2 * modes + 1), synthesis(analysis) {
    synthesis.kernel = synthesise;
  }
};

// Each gives nothing for a size or a number of modes that it does not serve.
std::optional<Walks> walks_in_eighths(const float* basis, Index size, Index modes);
std::optional<Walks> walks_in_registers(const float* basis, Index size, Index modes);

// The last vector overlaps the one before it.
template <void COLUMN(const Walk::Pass&, Index j, Lookahead&)>
void each_column(const Walk::Pass& given, Lookahead& lookahead) {
  const Walk::Pass pass = given;  // local copies stay in registers
  Lookahead ahead = lookahead;
  for (Index j = 0; j < pass.columns; j += LANES) {
    ahead.step();
    COLUMN(pass, std::min(j, pass.columns - LANES), ahead);
    ahead.step();
  }
  lookahead = ahead;
}

// At whole quarters of the size each wave is 0 or +-1. So those rows need no products, and the
// waves' sums begin with them.
class Quarters {
 public:
  INLINE Quarters(const Walk::Pass& pass, const float* column) {
    const Vec a = load(column), c = pass.half ? load(column + pass.half) : Vec{};
    Vec b{}, d{};
    if (pass.quarter) b = load(column + pass.quarter), d = load(column + 3 * pass.quarter);
    even_[0] = (a + c) + (b + d), even_[1] = (a + c) - (b + d), odd_ = a - c, sine_ = b - d;
  }

  INLINE Vec cosine(int f) const { return f % 2 ? odd_ : even_[f % 4 / 2]; }
  INLINE Vec sine(int f) const { return f % 2 == 0 ? Vec{} : f % 4 == 1 ? sine_ : -sine_; }

 private:
  Vec even_[2], odd_, sine_;
};

INLINE void unfold(float* up, float* down, Vec shared, Vec opposed) {
  store(up, shared + opposed);
  store(down, shared - opposed);
}

// Reads the amplitudes from column j on, and writes those rows.
template <int WAVES>
INLINE void begin_synthesis(const Walk::Pass& pass, Index j, Vec (&amplitudes)[WAVES]) {
  constexpr int MODES = WAVES / 2;
  const float* from = pass.amplitudes.data + j;
  UNROLL for (int w = 0; w < WAVES; ++w, from = opaque(from + pass.amplitudes.row))
    amplitudes[w] = load(from);
  Vec cosines[4] = {}, sine = amplitudes[MODES + 1];  // the first by frequency modulo 4
  UNROLL for (int f = 0; f <= MODES; ++f)
    cosines[f % 4] = f < 4 ? amplitudes[f] : cosines[f % 4] + amplitudes[f];
  UNROLL for (int f = 3; f <= MODES; f += 2)
    sine = f % 4 == 1 ? sine + amplitudes[MODES + f] : sine - amplitudes[MODES + f];
  const Vec even = cosines[0] + cosines[2], odd = cosines[1] + cosines[3];
  float* to = pass.samples.data + j;
  if (pass.half) unfold(to, to + pass.half, even, odd);
  else store(to, even + odd);
  if (pass.quarter)
    unfold(to + pass.quarter, to + 3 * pass.quarter, cosines[0] - cosines[2], sine);
}

}  // namespace fastops
