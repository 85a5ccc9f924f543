// Products of cosines and sines become Hartley values in two steps. Depth and width combine a whole
// row at a time; then cas(x + h) = cas(x) cos(h) + cas(-x) sin(h) brings in the height.
#include "transform.h"

namespace fastops {

constexpr Index STRIP = 2 * PANEL;  // columns of the sheets that one task takes

void Geometry::check_spectrum(const Spectrum& spectrum, const Array& volume) const {
  require(spectrum.batch == volume.size[0] && spectrum.channels == volume.size[1] &&
              spectrum.side(0) == 2 * depth.modes && spectrum.side(1) == 2 * height.modes &&
              spectrum.side(2) == 2 * width.modes,
          "the spectrum does not match the volume and the bases");
}

DepthTransform::Workspace::Workspace(const Geometry& g)
    : folded(g.depth.scratch_size()), cas(2 * g.sheet_size) {}

DepthTransform::DepthTransform(const Geometry& g, const Spectrum& spectrum, Index most_bundles,
                               int threads)
    : g_(g), spectrum_(spectrum), threads_(threads),
      amplitudes_(most_bundles * g.depth.waves * g.sheet_size),
      workspaces_(per_thread<Workspace>(threads, g)) {
  for (int axis = 0; axis < 3; ++axis) {
    const Index side = spectrum.side(axis);
    places_[axis].resize(side);
    for (Index i = 0; i < side; ++i) places_[axis][i] = spectrum.place(axis, (i + side / 2) % side);
  }
}

template <class Visit>
void DepthTransform::each_strip(float* sheets, Index count, Visit visit) {
  const Index size = g_.sheet_size, strips = ceil_div(size, STRIP);
  parallel_for(threads_, count * strips, [&](int thread, Index task) {
    const Index bundle = task / strips, j = task % strips * STRIP;
    Lookahead idle;
    visit(Rows{sheets + bundle * g_.bundle_sheets + j, size},
          Rows{amplitudes_ + bundle * g_.depth.waves * size + j, size}, std::min(STRIP, size - j),
          workspaces_[thread].folded, idle);
  });
}

// visit(a bundle's amplitudes, its spectrum, the thread's rows of cas, the depth frequency)
template <class Visit>
void DepthTransform::each_depth_frequency(Index first, Index count, Visit visit) {
  // A thread takes neighbours in the spectrum: whole channels, or all channels of a frequency.
  const Index frequencies = g_.depth.modes + 1;
  const bool by_channel = spectrum_.channel_stride > 1;
  parallel_for(threads_, frequencies * count, [&](int thread, Index task) {
    const Index bundle = by_channel ? task / frequencies : task % count, number = first + bundle;
    visit(amplitudes_ + bundle * g_.depth.waves * g_.sheet_size,
          spectrum_.at(number / g_.bundles, number % g_.bundles * g_.bundle),
          workspaces_[thread].cas, by_channel ? task % frequencies : task / count);
  });
}

// visit(waves, cas) for each width frequency w. `waves` are the rows of cos d cos w, cos d sin w,
// sin d cos w and sin d sin w, null where a sine is of zero. `cas` are those of d + w, d - w,
// -d + w and -d - w; for w = 0 there are only two.
template <class Visit>
INLINE void DepthTransform::each_quadruple(float* amplitudes, float* cas, Index f,
                                           Visit visit) const {
  const Index k = g_.width.modes, size = g_.sheet_size, row = g_.sheet_row;
  float *cosines = amplitudes + f * size, *sines = amplitudes + (g_.depth.modes + f) * size;
  float *up = cas + k * row, *down = up + size;
  for (Index w = 0; w <= k; ++w) {
    const Index at = w * row;
    visit(std::array{cosines + at, w ? cosines + at + k * row : nullptr, f ? sines + at : nullptr,
                     f && w ? sines + at + k * row : nullptr},
          std::array{up + at, up - at, down + at, down - at});
  }
}

// visit(cas(x) cos h, cas(-x) sin h, the spectrum at +h, at -h), for x = +-f + w. Frequency 0 has
// no sine and no negative, and frequency k no positive: those are nullptr itself.
template <class Visit>
INLINE void DepthTransform::each_height_pair(float* values, float* cas, Index f,
                                             Visit visit) const {
  const Index kd = g_.depth.modes, kh = g_.height.modes, kw = g_.width.modes, row = g_.sheet_row;
  const Index *at_h = places_[1].data() + kh, *at_w = places_[2].data();
  for (int sign = f == kd; sign < 1 + (f > 0); ++sign)
    for (Index c = 0; c < g_.bundle; ++c) {
      float* plane = values + c * spectrum_.channel_stride + places_[0][sign ? kd - f : kd + f];
      float *own = cas + sign * g_.sheet_size, *mirrored = cas + (2 - sign) * g_.sheet_size - row;
      const auto along_width = [&](Index h, auto has_up, auto has_down) INLINED {
        float *cosine = own + g_.column(c, h), *sine = mirrored + g_.column(c, kh + h);
        float *up = plane + (has_up ? at_h[h] : 0), *down = plane + at_h[-h];
        for (Index w = 0; w < 2 * kw; ++w, cosine += row, sine -= row)
          if constexpr (!has_down) visit(cosine, nullptr, up + at_w[w], nullptr);
          else if constexpr (!has_up) visit(cosine, sine, nullptr, down + at_w[w]);
          else visit(cosine, sine, up + at_w[w], down + at_w[w]);
      };
      along_width(0, std::true_type{}, std::false_type{});
      for (Index h = 1; h < kh; ++h) along_width(h, std::true_type{}, std::true_type{});
      along_width(kh, std::false_type{}, std::true_type{});
    }
}

INLINE float read(std::nullptr_t) { return 0; }
INLINE void write(std::nullptr_t, float) {}

void DepthTransform::analyse(float* sheets, Index first, Index count, float scale) {
  each_strip(sheets, count, [&](Rows planes, Rows waves, Index columns, float* folded, auto& idle) {
    g_.depth.analyse(planes, waves, columns, folded, idle);
  });
  each_depth_frequency(first, count, [&](float* amplitudes, float* values, float* cas, Index f) {
    each_quadruple(amplitudes, cas, f, [scale, row = g_.sheet_row](auto waves, auto to) INLINED {
      for (Index j = 0; j < row; j += LANES) {
        const auto get = [&](int i) INLINED {
          return waves[i] ? scale * load(waves[i] + j) : Vec{};
        };
        const Vec cc = get(0), cs = get(1), sc = get(2), ss = get(3);
        store(to[0] + j, (cc - ss) + (sc + cs));
        store(to[1] + j, (cc + ss) + (sc - cs));
        store(to[2] + j, (cc + ss) - (sc - cs));
        store(to[3] + j, (cc - ss) - (sc + cs));
      }
    });
    each_height_pair(values, cas, f, [](auto cosine, auto sine, auto up, auto down) INLINED {
      const float a = read(cosine), b = read(sine);
      write(up, a + b);
      write(down, a - b);
    });
  });
}

void DepthTransform::synthesise(float* sheets, Index first, Index count, float scale) {
  each_depth_frequency(first, count, [&](float* amplitudes, float* values, float* cas, Index f) {
    std::fill_n(cas, 2 * g_.sheet_size, 0.f);
    each_height_pair(values, cas, f, [](auto cosine, auto sine, auto up, auto down) INLINED {
      const float a = read(up), b = read(down);
      write(cosine, a + b);
      write(sine, a - b);
    });
    each_quadruple(amplitudes, cas, f, [scale, row = g_.sheet_row](auto waves, auto from) INLINED {
      const bool has_negative = from[0] != from[1];
      for (Index j = 0; j < row; j += LANES) {
        const Vec a = load(from[0] + j), b = has_negative ? load(from[1] + j) : Vec{};
        const Vec c = load(from[2] + j), d = has_negative ? load(from[3] + j) : Vec{};
        const Vec sums[] = {(a + d) + (b + c), (a - d) - (b - c), (a - d) + (b - c),
                            (b + c) - (a + d)};
        UNROLL for (int i = 0; i < 4; ++i)
          if (waves[i]) store(waves[i] + j, scale * sums[i]);
      }
    });
  });
  each_strip(sheets, count, [&](Rows planes, Rows waves, Index columns, float*, auto& idle) {
    g_.depth.synthesise(waves, planes, columns, idle);
  });
}

}  // namespace fastops
