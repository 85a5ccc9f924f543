// The transform along one axis: projection onto cosines 0..k and sines 1..k, and its transpose.
//
// Samples n and size - n meet the same cosine and opposite sines, so adding and subtracting them
// first halves the product. On an even size, n and size / 2 - n pair up too, with a sign that
// alternates with the frequency, which halves it again.
//
// Up to 16 modes, a column of samples is folded and projected with its sums in registers
// (axis_walk.h), if the size allows. The rest go through tiled products (axis.cpp).
#pragma once

#include <numeric>

#include "array.h"
#include "axis_walk.h"

namespace fastops {

class Axis {
 public:
  Index size, modes, waves;  // waves = 2 * modes + 1

  explicit Axis(const Array& basis);

  // Floats of scratch that `analyse` needs.
  Index scratch_size() const {
    return always_walks() ? size * LANES : (parts_ * folded_ + 1) * PANEL;
  }
  Index analysis_steps(Index columns, Index row) const;
  Index synthesis_steps(Index columns, Index row) const;

  // (size, columns) to (waves, columns), for columns >= LANES. Rows of samples are touched only
  // up to `columns`; rows of amplitudes are padded to whole vectors.
  void analyse(Rows samples, Rows amplitudes, Index columns, float* scratch,
               Lookahead& ahead) const {
    if (walks_to_analyse(samples.row))
      walks_->analysis.run(samples, amplitudes, columns, scratch, ahead);
    else analyse_panels(samples, amplitudes, columns, scratch, ahead);
  }
  void synthesise(Rows amplitudes, Rows samples, Index columns, Lookahead& ahead) const {
    if (walks_to_synthesise(samples.row))
      walks_->synthesis.run(samples, amplitudes, columns, nullptr, ahead);
    else synthesise_tiles(amplitudes, samples, columns, ahead);
  }

 private:
  // The waves that share one symmetry: rows first, first + step, ... of the basis.
  struct Part {
    Index first, step, count;
  };

  // Rows of a round length share few of the cache's sets, and are better taken in tiles. That holds
  // most where a vector is part of a line, which may be gone before the next column is walked.
  static constexpr bool SPLITS_LINES = sizeof(Vec) < CACHE_LINE;
  bool is_crowded(Index row) const {
    return row % (SPLITS_LINES ? 128 : 512) == 0 && size * std::gcd(row, 1024) > 8192;
  }
  // With few modes, memory sets the pace of an analysis, and a walk fetches more evenly.
  bool always_walks() const { return walks_ && (!SPLITS_LINES || modes <= 6 || size < 64); }
  bool walks_to_analyse(Index row) const {
    return always_walks() || (walks_ && !is_crowded(row));
  }
  bool walks_to_synthesise(Index row) const { return walks_ && !is_crowded(row); }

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
  std::optional<Walks> walks_;
  Index parts_, folded_;
  std::array<Part, 4> part_;
};

}  // namespace fastops
