#include "transform.h"

namespace fastops {
namespace {

constexpr Index STRIP = 2 * PANEL;  // columns of the sheets that one task takes
constexpr Index ABSENT = -1;

// The eight corners of a frequency's cube: bit 2 is depth, bit 1 height and bit 0 width.
template <class Visit>
INLINE void each_corner(const Index (&d)[2], const Index (&h)[2], const Index (&w)[2],
                        Visit visit) {
  UNROLL for (int corner = 0; corner < 8; ++corner) {
    const Index a = d[corner >> 2], b = h[corner >> 1 & 1], c = w[corner & 1];
    if ((a | b | c) >= 0) visit(corner, a + b + c);
  }
}

// Turns (cosine, sine) into (cosine + sine, cosine - sine) along each axis. Its own transpose.
INLINE void butterfly(float (&cube)[8]) {
  UNROLL for (int bit = 1; bit < 8; bit *= 2)
    UNROLL for (int i = 0; i < 8; ++i)
      if (!(i & bit)) {
        const float low = cube[i], high = cube[i | bit];
        cube[i] = low + high;
        cube[i | bit] = low - high;
      }
}

// cas(a + b + c) is the sum of all products of a cosine or sine of each, with these signs.
constexpr float CAS_SIGN[8] = {1, 1, 1, -1, 1, -1, -1, -1};

}  // namespace

void Geometry::check_spectrum(const Array& spectrum, const Array& volume) const {
  const auto& n = spectrum.size;
  require(
      spectrum.is_floats({volume.size[0], volume.size[1], n[2], n[3], n[4], n[5], n[6], n[7]}) &&
          n[2] * n[3] == 2 * depth.modes && n[4] * n[5] == 2 * height.modes &&
          n[6] * n[7] == 2 * width.modes,
      "the spectrum does not match the volume and the bases");
}

DepthTransform::DepthTransform(const Geometry& g, const Array& spectrum, Index most_volumes,
                               int threads)
    : g_(g), spectrum_(spectrum), threads_(threads),
      amplitudes_(most_volumes * g.depth.waves * g.sheet_size),
      folded_(per_thread<Scratch>(threads, g.depth.scratch_size())),
      depth_(pairs(g.depth, g.sheet_size, 2)), height_(pairs(g.height, 1, 4)),
      width_(pairs(g.width, g.sheet_row, 6)) {}

auto DepthTransform::pairs(const Axis& axis, Index wave_stride, int dimension) const
    -> std::vector<Pair> {
  const Index group = spectrum_.size[dimension + 1], k = axis.modes;
  const auto place = [&](Index i) {
    return i / group * spectrum_.stride[dimension] + i % group * spectrum_.stride[dimension + 1];
  };
  std::vector<Pair> all(k + 1);
  for (Index f = 0; f <= k; ++f)
    all[f] = {{f * wave_stride, f ? (k + f) * wave_stride : ABSENT},
              {f < k ? place(f) : ABSENT, f ? place(2 * k - f) : ABSENT}};
  return all;
}

template <class Visit>
void DepthTransform::each_strip(float* sheets, Index count, Visit visit) {
  const Index size = g_.sheet_size, strips = ceil_div(size, STRIP);
  parallel_for(threads_, count * strips, [&](int thread, Index task) {
    const Index volume = task / strips, j = task % strips * STRIP;
    Lookahead idle(folded_[thread], 0, 0, 0);
    visit(Rows{sheets + volume * g_.volume_sheets + j, size},
          Rows{amplitudes_ + volume * g_.depth.waves * size + j, size}, std::min(STRIP, size - j),
          folded_[thread], idle);
  });
}

template <class Visit>
void DepthTransform::each_frequency(Index first, Index count, Visit visit) {
  // Channels of one frequency may share a cache line, so they go to one thread.
  parallel_for(threads_, Index(depth_.size()) * count, [&](int, Index task) {
    const Index volume = task % count, number = first + volume, channels = spectrum_.size[1];
    float* amplitudes = amplitudes_ + volume * g_.depth.waves * g_.sheet_size;
    float* values = spectrum_.floats() + number / channels * spectrum_.stride[0] +
                    number % channels * spectrum_.stride[1];
    const Pair d = depth_[task / count];
    for (const Pair h : height_)
      for (const Pair& w : width_) visit(amplitudes, values, d, h, w);
  });
}

void DepthTransform::analyse(float* sheets, Index first, Index count, float scale) {
  each_strip(sheets, count, [&](Rows planes, Rows waves, Index columns, float* folded, auto& idle) {
    g_.depth.analyse(planes, waves, columns, folded, idle);
  });
  each_frequency(first, count,
                 [scale](float* amplitudes, float* values, auto& d, auto& h, auto& w) INLINED {
    float cube[8] = {};
    each_corner(d.wave, h.wave, w.wave,
                [&](int i, Index at) INLINED { cube[i] = CAS_SIGN[i] * amplitudes[at]; });
    butterfly(cube);
    each_corner(d.sign, h.sign, w.sign,
                [&](int i, Index at) INLINED { values[at] = scale * cube[i]; });
  });
}

void DepthTransform::synthesise(float* sheets, Index first, Index count, float scale) {
  const Index rows = count * g_.depth.waves * g_.width.waves;
  for (Index row = 1; row <= rows; ++row) store(amplitudes_ + row * g_.sheet_row - LANES, Vec{});
  each_frequency(first, count,
                 [scale](float* amplitudes, float* values, auto& d, auto& h, auto& w) INLINED {
    float cube[8] = {};
    each_corner(d.sign, h.sign, w.sign,
                [&](int i, Index at) INLINED { cube[i] = scale * values[at]; });
    butterfly(cube);
    each_corner(d.wave, h.wave, w.wave,
                [&](int i, Index at) INLINED { amplitudes[at] = CAS_SIGN[i] * cube[i]; });
  });
  each_strip(sheets, count, [&](Rows planes, Rows waves, Index columns, float*, auto& idle) {
    g_.depth.synthesise(waves, planes, columns, idle);
  });
}

}  // namespace fastops
