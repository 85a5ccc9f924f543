#include "axis.h"

namespace fastops {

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

Index Axis::analysis_steps(Index columns) const { return product_steps(waves, columns, folded_); }
Index Axis::synthesis_steps(Index columns) const { return product_steps(folded_, columns, waves); }

INLINE std::array<float*, 4> Axis::mirrors(Rows samples, Index n, float* spare) const {
  const Index half = size / 2;
  const bool has_second_pair = parts_ == 4 && 2 * n != half;
  return {samples[n], n ? samples[size - n] : spare,
          has_second_pair && n ? samples[half - n] : spare,
          has_second_pair ? samples[half + n] : spare};
}

void Axis::analyse(Rows samples, Rows amplitudes, Index columns, float* scratch,
                   Lookahead& ahead) const {
  const Index row = padded(columns), block = folded_ * row;
  float* zeros = scratch + parts_ * block;
  std::fill_n(zeros, row, 0.f);
  for (Index n = 0; n < folded_; ++n) {
    const auto from = mirrors(samples, n, zeros);
    float* to = scratch + n * row;
    if (parts_ == 2)
      each_vector(columns, [&](Index j) INLINED {
        const Vec a = load(from[0] + j), b = load(from[1] + j);
        store(to + j, a + b);
        store(to + block + j, a - b);
      });
    else
      each_vector(columns, [&](Index j) INLINED {
        const Vec a = load(from[0] + j), b = load(from[1] + j);
        const Vec c = load(from[2] + j), d = load(from[3] + j);
        store(to + j, (a + b) + (d + c));
        store(to + block + j, (a + b) - (d + c));
        store(to + 2 * block + j, (a - b) + (d - c));
        store(to + 3 * block + j, (a - b) - (d - c));
      });
  }
  for (Index p = 0; p < parts_; ++p) {
    const auto [first, step, count] = part_[p];
    multiply(count, columns, folded_, {basis_ + first * size, step * size, 1},
             {scratch + p * block, row}, Assign{{amplitudes[first], step * amplitudes.row}}, ahead);
  }
}

void Axis::synthesise(Rows amplitudes, Rows samples, Index columns, float* scratch,
                      Lookahead& ahead) const {
  const Index row = padded(columns), block = folded_ * row;
  for (Index p = 0; p < parts_; ++p) {
    const auto [first, step, count] = part_[p];
    multiply(folded_, columns, count, {basis_ + first * size, 1, step * size},
             {amplitudes[first], step * amplitudes.row}, Assign{{scratch + p * block, row}}, ahead);
  }
  for (Index n = 0; n < folded_; ++n) {
    const auto to = mirrors(samples, n, scratch + parts_ * block);
    const float* from = scratch + n * row;
    if (parts_ == 2)
      each_vector(columns, [&](Index j) INLINED {
        const Vec cosine = load(from + j), sine = load(from + block + j);
        store(to[0] + j, cosine + sine);
        store(to[1] + j, cosine - sine);
      });
    else
      each_vector(columns, [&](Index j) INLINED {
        const Vec cos_even = load(from + j), cos_odd = load(from + block + j);
        const Vec sin_even = load(from + 2 * block + j), sin_odd = load(from + 3 * block + j);
        store(to[0] + j, (cos_even + cos_odd) + (sin_even + sin_odd));
        store(to[1] + j, (cos_even + cos_odd) - (sin_even + sin_odd));
        store(to[2] + j, (cos_even - cos_odd) - (sin_even - sin_odd));
        store(to[3] + j, (cos_even - cos_odd) + (sin_even - sin_odd));
      });
  }
}

}  // namespace fastops
