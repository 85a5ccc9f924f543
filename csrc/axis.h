// The transform along one axis: projection onto cosines 0..k and sines 1..k, and its transpose.
//
// Samples n and size - n meet the same cosine and opposite sines, so adding and subtracting them
// first halves the product. On an even size, n and size / 2 - n pair up too, with a sign that
// alternates with the frequency, which halves it again.
//
// Where one vector of every wave fits in registers, a column of samples is folded and projected in
// one pass (axis_in_registers.cpp). More waves go through tiled products (axis.cpp).
#pragma once

#include "array.h"
#include "multiply.h"

namespace fastops {

constexpr int MOST_MODES_IN_REGISTERS = (REGISTERS - 4) / 2;

// An axis whose waves fit in registers, with the kernels for their number.
struct WaveTable {
  using Kernel = void (*)(const WaveTable&, Rows from, Rows to, Index columns, Lookahead&);

  Index size, folded;
  // (folded rows, waves). Analysis reads a row that mirrors onto itself twice, so it halves those.
  std::vector<float> values, halved;
  Kernel analyse, synthesise;

  WaveTable(const float* basis, Index size, Index modes, Index folded);
  Index steps(Index columns) const { return ceil_div(columns, LANES) * folded; }
};

class Axis {
 public:
  Index size, modes, waves;  // waves = 2 * modes + 1

  explicit Axis(const Array& basis);

  // Floats of scratch that `analyse` needs.
  Index scratch_size() const { return table_ ? 0 : (parts_ * folded_ + 1) * PANEL; }
  Index analysis_steps(Index columns) const;
  Index synthesis_steps(Index columns) const;

  // (size, columns) to (waves, columns), for columns >= LANES. Rows of samples are touched only
  // up to `columns`; rows of amplitudes are padded to whole vectors.
  void analyse(Rows samples, Rows amplitudes, Index columns, float* scratch,
               Lookahead& ahead) const {
    if (table_) table_->analyse(*table_, samples, amplitudes, columns, ahead);
    else analyse_panels(samples, amplitudes, columns, scratch, ahead);
  }
  void synthesise(Rows amplitudes, Rows samples, Index columns, Lookahead& ahead) const {
    if (walks_columns(columns)) table_->synthesise(*table_, amplitudes, samples, columns, ahead);
    else synthesise_tiles(amplitudes, samples, columns, ahead);
  }

 private:
  // The waves that share one symmetry: rows first, first + step, ... of the basis.
  struct Part {
    Index first, step, count;
  };

  // Long rows of a round length share few of the cache's sets, so are not written in columns.
  bool walks_columns(Index columns) const { return table_ && (columns < 512 || columns % 128); }

  // The rows that fold onto row n. Where two of them are the same row, `spare` stands in for one.
  std::array<float*, 4> mirrors(Rows samples, Index n, float* spare) const;

  template <int PARTS, int ROWS>
  void synthesise_rows(Index n, Rows amplitudes, Rows samples, Index columns, Lookahead&) const;
  template <int PARTS>
  void synthesise_parts(Rows amplitudes, Rows samples, Index columns, Lookahead&) const;

  void analyse_panels(Rows samples, Rows amplitudes, Index columns, float* scratch,
                      Lookahead&) const;
  void synthesise_tiles(Rows amplitudes, Rows samples, Index columns, Lookahead&) const;

  const float* basis_;
  std::optional<WaveTable> table_;
  Index parts_, folded_;
  std::array<Part, 4> part_;
};

}  // namespace fastops
