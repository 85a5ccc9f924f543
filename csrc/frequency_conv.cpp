// A convolution in the Hartley domain, with a channel matrix R for each frequency:
//
//   output(k) = R(k) (U(k) + U(-k)) / 2 + R(-k) (U(k) - U(-k)) / 2
//
// The second term is computed at -k and then mirrored, so the weights are read once and in order.
#include <tuple>

#include "kernels.h"
#include "lookahead.h"
#include "parallel.h"

namespace fastops {
namespace {

constexpr Index SPAN = 1024;  // frequencies that a task takes
constexpr Index TALL = 2, WIDE = 2, DEEP = 6;  // a tile, and the terms that one pass adds to it

// Matrices of runs of frequencies: run (i, j) begins at data + i * row + j * step.
struct Runs {
  float* data;
  Index row, step;

  float* at(Index i, Index j) const { return data + i * row + j * step; }
  Runs transposed() const { return {data, step, row}; }
};

// to(i, j) = sum over p of a(i, p) * b(j, p), at each frequency.
void multiply_runs(int threads, Index rows, Index columns, Index depth, Index frequencies, Runs a,
                   Runs b, Runs to) {
  const Index tiles = ceil_div(rows, TALL);
  parallel_for(threads, ceil_div(frequencies, SPAN) * tiles, [=](int, Index task) {
    const Index first = task / tiles * SPAN, count = std::min(SPAN, frequencies - first);
    // At an odd edge the last row or column is computed twice.
    const Index i[TALL] = {task % tiles * TALL, std::min(i[0] + 1, rows - 1)};
    for (Index p = 0; p < depth; p += DEEP)
      for (Index column = 0; column < columns; column += WIDE) {
        const Index j[WIDE] = {column, std::min(column + 1, columns - 1)};
        const Index terms = std::min(DEEP, depth - p);
        const float *left[] = {a.at(i[0], p) + first, a.at(i[1], p) + first},
                    *right[] = {b.at(j[0], p) + first, b.at(j[1], p) + first};
        float* out[TALL * WIDE];
        UNROLL for (int t = 0; t < TALL * WIDE; ++t)
          out[t] = to.at(i[t / WIDE], j[t % WIDE]) + first;
        each_part(count, [&](Index f, auto lanes) INLINED {
          Vec sums[TALL * WIDE];
          UNROLL for (int t = 0; t < TALL * WIDE; ++t)
            sums[t] = p ? load(out[t] + f, lanes) : Vec{};
          for (Index term = 0; term < terms; ++term) {
            const Index in_a = f + term * a.step, in_b = f + term * b.step;
            UNROLL for (int r = 0; r < TALL; ++r) prefetch(left[r] + in_a, 8 * CACHE_LINE);
            UNROLL for (int t = 0; t < TALL * WIDE; ++t)
              sums[t] = fma(load(left[t / WIDE] + in_a, lanes), load(right[t % WIDE] + in_b, lanes),
                            sums[t]);
          }
          UNROLL for (int t = 0; t < TALL * WIDE; ++t) store(out[t] + f, sums[t], lanes);
        });
      }
  });
}

// Two spectra for each one of a batch: (batch, 2, channels, frequencies).
class Pairs {
 public:
  explicit Pairs(const Array& spectra)
      : spectra_(spectra), channels_(spectra.size[1]), run_(spectra.count() / volumes()),
        pitch_(padded(run_) | CACHE_LINE / sizeof(float)), memory_(2 * volumes() * pitch_) {}

  Runs runs() const { return {memory_, channels_ * pitch_, pitch_}; }

  // The pair becomes (U + mirror U, mirror U - U) / 2 for `halves`, and otherwise (U, mirror U).
  void split(int threads, bool halves) const {
    each_volume(threads, [=](float* whole, float* first, float* second) {
      mirror(whole, second);
      for (Index f = 0; f < run_; ++f) {
        first[f] = halves ? (second[f] + whole[f]) / 2 : whole[f];
        if (halves) second[f] = (second[f] - whole[f]) / 2;
      }
    });
  }

  // The transpose of `split`.
  void join(int threads, bool halves) const {
    each_volume(threads, [=](float* whole, float* first, float* second) {
      for (Index f = 0; halves && f < run_; ++f)
        std::tie(first[f], second[f]) =
            std::pair{(first[f] - second[f]) / 2, (first[f] + second[f]) / 2};
      mirror(second, whole);
      for (Index f = 0; f < run_; ++f) whole[f] += first[f];
    });
  }

 private:
  Index volumes() const { return spectra_.size[0] * channels_; }

  template <class Visit>
  void each_volume(int threads, Visit visit) const {
    parallel_for(threads, volumes(), [&](int, Index i) {
      const Index pair = i / channels_ * 2, channel = i % channels_;
      visit(spectra_.floats() + i * run_, runs().at(pair, channel), runs().at(pair + 1, channel));
    });
  }

  void mirror(const float* __restrict from, float* __restrict to) const {
    const Index depth = spectra_.size[2], height = spectra_.size[3], width = spectra_.size[4];
    for (Index d = 0; d < depth; ++d)
      for (Index h = 0; h < height; ++h, to += width) {
        const float* row = from + ((d ? depth - d : 0) * height + (h ? height - h : 0)) * width;
        to[0] = row[0];
        for (Index w = 1; w < width; ++w) to[w] = row[width - w];
      }
  }

  const Array& spectra_;
  Index channels_, run_, pitch_;
  Scratch memory_;
};

}  // namespace

void frequency_conv(int threads, Index missing, Array weight, Array input, Array output) {
  const Index batch = input.size[0], outputs = weight.size[0], inputs = weight.size[1];
  const Index d = weight.size[2], h = weight.size[3], w = weight.size[4], frequencies = d * h * w;
  require(weight.is_packed_floats({outputs, inputs, d, h, w}) &&
              input.is_packed_floats({batch, inputs, d, h, w}) &&
              output.is_packed_floats({batch, outputs, d, h, w}) && missing <= OUTPUT,
          "the weight and the spectra do not match");
  threads = useful_threads(threads, batch * weight.count() / 4);
  const Pairs in(input), out(output);
  const Runs matrices{weight.floats(), inputs * frequencies, frequencies};
  if (missing != INPUT) in.split(threads, true);
  if (missing != OUTPUT) out.split(threads, false);
  if (missing == WEIGHT) {
    prefer_huge_pages(weight);
    multiply_runs(threads, outputs, inputs, 2 * batch, frequencies, out.runs().transposed(),
                  in.runs().transposed(), matrices);
  } else if (missing == INPUT) {
    multiply_runs(threads, inputs, 2 * batch, outputs, frequencies, matrices.transposed(),
                  out.runs(), in.runs().transposed());
    in.join(threads, true);
  } else {
    multiply_runs(threads, outputs, 2 * batch, inputs, frequencies, matrices, in.runs(),
                  out.runs().transposed());
    out.join(threads, false);
  }
}

}  // namespace fastops
