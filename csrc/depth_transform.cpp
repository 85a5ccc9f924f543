// Products of cosines and sines become Hartley values in two steps. Depth and width combine a whole
// row at a time; then cas(x + h) = cas(x) cos(h) + cas(-x) sin(h) brings in the height.
#include "transform.h"

namespace fastops {

namespace {

constexpr Index STRIP = 2 * PANEL;  // columns of the sheets that one task takes
constexpr Index SHORTEST_RUN = 4;   // that is worth a vector

Index cas_rows(const Geometry& g) { return ceil_div(2 * g.width.modes, SQUARE) * SQUARE + 1; }

INLINE float* moved(float* start, Index offset) { return start + offset; }
INLINE std::nullptr_t moved(std::nullptr_t, Index) { return nullptr; }

// Operands that are nullptr itself count as zero and are not written.
template <class A, class B, class Sum, class Difference, class Lanes>
INLINE void butterfly(A a, B b, Sum sum, Difference difference, Index i, Lanes lanes) {
  constexpr bool SCALAR = std::is_null_pointer_v<Lanes>;
  const auto get = [&](auto from) INLINED {
    if constexpr (std::is_null_pointer_v<decltype(from)>) return 0.f;
    else if constexpr (SCALAR) return from[i];
    else return load(from + i, lanes);
  };
  const auto put = [&](auto to, auto value) INLINED {
    if constexpr (std::is_null_pointer_v<decltype(to)>) return;
    else if constexpr (SCALAR) to[i] = value;
    else store(to + i, value, lanes);
  };
  const auto x = get(a);
  const auto y = get(b);
  put(sum, x + y);
  put(difference, x - y);
}

}  // namespace

void Geometry::check_spectrum(const Spectrum& spectrum, const Array& volume) const {
  require(spectrum.batch == volume.size[0] && spectrum.channels == volume.size[1] &&
              spectrum.side(0) == 2 * depth.modes && spectrum.side(1) == 2 * height.modes &&
              spectrum.side(2) == 2 * width.modes,
          "the spectrum does not match the volume and the bases");
}

DepthTransform::Workspace::Workspace(const Geometry& g)
    : folded(g.depth.scratch_size()), cas(Scratch::zeros(2 * cas_rows(g) * g.sheet_row)),
      cas_size(cas_rows(g) * g.sheet_row),
      by_width(Scratch::zeros(g.sheet_row * padded(2 * g.width.modes))) {}

DepthTransform::DepthTransform(const Geometry& g, const Spectrum& spectrum, Index most_bundles,
                               int threads)
    : g_(g), spectrum_(spectrum), threads_(threads),
      along_width_(spectrum.members[2] == 1 && spectrum.group_stride[2] == 1 &&
                   spectrum.side(2) >= SHORTEST_RUN),
      signs_(g.sheet_row), amplitudes_(most_bundles * g.depth.waves * g.sheet_size),
      workspaces_(per_thread<Workspace>(threads, g)) {
  for (Index j = 0; j < g.sheet_row; ++j) signs_[j] = j < (g.height.modes + 1) * g.bundle ? 1 : -1;
  for (int axis = 0; axis < 3; ++axis) {
    places_[axis].resize(spectrum.side(axis));
    for (Index i = 0; i < spectrum.side(axis); ++i) places_[axis][i] = spectrum.place(axis, i);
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

// visit(a bundle's amplitudes, its spectrum, the thread's workspace, the depth frequency)
template <class Visit>
void DepthTransform::each_depth_frequency(Index first, Index count, Visit visit) {
  // A thread takes neighbours in the spectrum: whole channels, or all channels of a frequency.
  const Index frequencies = g_.depth.modes + 1;
  const bool by_channel = spectrum_.channel_stride > 1;
  parallel_for(threads_, frequencies * count, [&](int thread, Index task) {
    const Index bundle = by_channel ? task / frequencies : task % count, number = first + bundle;
    visit(amplitudes_ + bundle * g_.depth.waves * g_.sheet_size,
          spectrum_.at(number / g_.bundles, number % g_.bundles * g_.bundle),
          workspaces_[thread], by_channel ? task % frequencies : task / count);
  });
}

// visit(waves, cas) for each width frequency w. `waves` are the rows of cos d cos w, cos d sin w,
// sin d cos w and sin d sin w, null where a sine is of zero. `cas` are those of d + w, d - w,
// -d + w and -d - w. The spare row stands in for +k and for -0.
template <class Visit>
INLINE void DepthTransform::each_quadruple(float* amplitudes, const Workspace& workspace, Index f,
                                           Visit visit) const {
  const Index k = g_.width.modes, size = g_.sheet_size, row = g_.sheet_row;
  float *cosines = amplitudes + f * size, *sines = amplitudes + (g_.depth.modes + f) * size;
  float *up = workspace.cas, *down = up + workspace.cas_size;
  const Index spare = workspace.cas_size - row;
  for (Index w = 0; w <= k; ++w) {
    const Index at = w * row, plus = w < k ? at : spare, minus = w ? 2 * k * row - at : spare;
    visit(std::array{cosines + at, w ? cosines + at + k * row : nullptr, f ? sines + at : nullptr,
                     f && w ? sines + at + k * row : nullptr},
          std::array{up + plus, up + minus, down + plus, down + minus});
  }
}

float* DepthTransform::plane(float* values, Index f, int sign) const {
  return values + places_[0][sign ? 2 * g_.depth.modes - f : f];
}

// visit(cas(x) cos h, cas(-x) sin h, the spectrum at +h, at -h, an offset to all four, lanes).
// Frequency 0 has no sine and no negative, and frequency k no positive: those are nullptr itself,
// as `lanes` is for one number. `cas` is transposed where vectors run along the width.
template <class Visit>
INLINE void DepthTransform::each_height_pair(float* plane, float* cas, Visit visit) const {
  const Index kh = g_.height.modes, side = 2 * g_.width.modes, bundle = g_.bundle;
  const Index row = g_.sheet_row, channel = spectrum_.channel_stride;
  const Index column = along_width_ ? padded(side) : 1, *at_w = places_[2].data();
  const auto at_height = [&](auto cosine, auto sine, auto up, auto down) INLINED {
    const auto run = [&](Index in_cas, Index in_plane, auto count) INLINED {
      const auto part = [&](Index i, auto lanes) INLINED {
        visit(moved(cosine, in_cas), moved(sine, in_cas), moved(up, in_plane),
              moved(down, in_plane), i, lanes);
      };
      if constexpr (std::is_null_pointer_v<decltype(count)>) part(0, nullptr);
      else if (count < LANES) part(0, int(count));
      else each_vector(count, [&](Index i) INLINED { part(i, Whole{}); });
    };
    if (along_width_)
      for (Index c = 0; c < bundle; ++c) run(c * column, c * channel, side);
    else if (channel == 1 && bundle >= SHORTEST_RUN)
      for (Index w = 0; w < side; ++w) run(w * row, at_w[w], bundle);
    else
      for (Index c = 0; c < bundle; ++c)
        for (Index w = 0; w < side; ++w) run(w * row + c, at_w[w] + c * channel, nullptr);
  };
  const auto wave = [&](Index number) INLINED { return cas + number * bundle * column; };
  const Index* at_h = places_[1].data();
  at_height(wave(0), nullptr, plane, nullptr);
  for (Index h = 1; h < kh; ++h)
    at_height(wave(h), wave(kh + h), plane + at_h[h], plane + at_h[2 * kh - h]);
  at_height(wave(kh), wave(2 * kh), nullptr, plane + at_h[kh]);
}

void DepthTransform::analyse(float* sheets, Index first, Index count, float scale) {
  each_strip(sheets, count, [&](Rows planes, Rows waves, Index columns, float* folded, auto& idle) {
    g_.depth.analyse(planes, waves, columns, folded, idle);
  });
  to_spectrum(first, count, scale);
}

void DepthTransform::synthesise(float* sheets, Index first, Index count, float scale) {
  from_spectrum(first, count, scale);
  each_strip(sheets, count, [&](Rows planes, Rows waves, Index columns, float*, auto& idle) {
    g_.depth.synthesise(waves, planes, columns, idle);
  });
}

void DepthTransform::to_spectrum(Index first, Index count, float scale) {
  const Index row = g_.sheet_row, side = 2 * g_.width.modes, columns = g_.bundle * g_.height.waves;
  const float* signs = signs_;
  each_depth_frequency(first, count, [&](float* amplitudes, float* values, Workspace& w, Index f) {
    each_quadruple(amplitudes, w, f, [=](auto waves, auto to) INLINED {
      for (Index j = 0; j < row; j += LANES) {
        const auto get = [&](int i) INLINED {
          return waves[i] ? scale * load(waves[i] + j) : Vec{};
        };
        const Vec cc = get(0), cs = get(1), sc = get(2), ss = get(3), sign = load(signs + j);
        store(to[0] + j, (cc - ss) + sign * (sc + cs));
        store(to[1] + j, (cc + ss) + sign * (sc - cs));
        store(to[2] + j, (cc + ss) - sign * (sc - cs));
        store(to[3] + j, (cc - ss) - sign * (sc + cs));
      }
    });
    for (int sign : {0, 1}) {
      if (!has_sign(f, sign)) continue;
      float* cas = w.cas + sign * w.cas_size;
      if (along_width_) transpose(cas, row, w.by_width, padded(side), side, columns);
      each_height_pair(plane(values, f, sign), along_width_ ? w.by_width : cas,
                       [](auto... operands) INLINED { butterfly(operands...); });
    }
  });
}

void DepthTransform::from_spectrum(Index first, Index count, float scale) {
  const Index row = g_.sheet_row, side = 2 * g_.width.modes, columns = g_.bundle * g_.height.waves;
  const float* signs = signs_;
  each_depth_frequency(first, count, [&](float* amplitudes, float* values, Workspace& w, Index f) {
    for (int sign : {0, 1}) {
      float* cas = w.cas + sign * w.cas_size;
      if (!has_sign(f, sign)) {
        std::fill_n(cas, side * row, 0.f);
        continue;
      }
      each_height_pair(plane(values, f, sign), along_width_ ? w.by_width : cas,
                       [](auto cosine, auto sine, auto up, auto down, auto... part) INLINED {
                         butterfly(up, down, cosine, sine, part...);
                       });
      if (along_width_) transpose(w.by_width, padded(side), cas, row, columns, side);
    }
    each_quadruple(amplitudes, w, f, [=](auto waves, auto from) INLINED {
      for (Index j = 0; j < row; j += LANES) {
        const Vec a = load(from[0] + j), b = load(from[1] + j);
        const Vec c = load(from[2] + j), d = load(from[3] + j), sign = load(signs + j);
        const Vec sums[] = {(a + d) + (b + c), sign * ((a - d) - (b - c)),
                            sign * ((a - d) + (b - c)), (b + c) - (a + d)};
        UNROLL for (int i = 0; i < 4; ++i)
          if (waves[i]) store(waves[i] + j, scale * sums[i]);
      }
    });
  });
}

}  // namespace fastops
