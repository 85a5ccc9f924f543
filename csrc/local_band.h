// Moves bands of a volume between memory and the terms of Winograd's convolution.
//
// Voxels lie along the vector lanes. A band's rows follow each other with one zero between them,
// which pads both, so each of a plane's nine taps is a shift of the whole band.
#pragma once

#include "array.h"
#include "multiply.h"
#include "parallel.h"
#include "winograd.h"

namespace fastops::local {

using winograd::OUTPUTS, winograd::TERMS;

// Shorter bands are mostly halo, and longer ones gain nothing.
constexpr Index LEAST_COLUMNS = 144, MOST_COLUMNS = 512, LEAST_ROWS = 2;

// Some rows, from `h` on, of four planes, from `d` on.
struct Band {
  Index sample, group, d, h;
};

struct Layout {
  Index depth, height, width, pitch, slabs, groups, rows, in_plane, in_group, columns, row;

  Layout(const Array& x, Index groups, Index wanted_columns, int threads)
      : depth(x.size[2]), height(x.size[3]), width(x.size[4]), pitch(width + 1),
        slabs(ceil_div(depth, OUTPUTS)), groups(groups) {
    const Index most = std::clamp(wanted_columns, LEAST_COLUMNS, MOST_COLUMNS) / pitch;
    const Index shares = shares_for(threads, x.size[0] * slabs * groups);
    rows = ceil_div(height, shares * ceil_div(height, shares * std::max(most, LEAST_ROWS)));
    in_plane = ceil_div(height, rows);
    in_group = x.size[0] * in_plane * slabs;
    columns = rows * pitch - 1;
    row = padded(padded(columns) + 2 * pitch + 2) | CACHE_LINE / sizeof(float);
  }

  // The depth runs fastest, so that a band finds two of its six planes in cache.
  Band band(Index group, Index number) const {
    const Index stack = number / slabs;
    return {stack / in_plane, group, number % slabs * OUTPUTS, stack % in_plane * rows};
  }
};

// One group of a band of a volume, with a HALO of 0 or 1. Its planes and its TERMS share one place.
template <int HALO>
class Terms {
 public:
  Terms(const Layout& n, const Array& volume)
      : channels(volume.size[1] / n.groups), n_(n), volume_(volume), step_((TERMS + 1) * n.row),
        memory_(Scratch::zeros(channels * step_)) {}

  const Index channels;

  Rows operator[](Index term) const { return {memory_ + term * n_.row, step_}; }

  template <class Step>
  void read(Band band, Step step) const {
    const Index width = n_.width, channel = volume_.stride[1], voxel = volume_.stride[4];
    if (voxel != 1)
      each_row(band, [&](const float* from, Rows to) INLINED {
        if (from) return copy_transposed({from, voxel, channel}, to, width, channels);
        for (Index c = 0; c < channels; ++c) std::fill_n(to[c], width, 0.f);
      });
    for (Index c = 0; c < channels; ++c) {
      if (voxel == 1)
        each_row(band, [=](const float* from, Rows to) INLINED {
          if (from) copy_run(from + c * channel, 1, to[c], 1, width);
          else std::fill_n(to[c], width, 0.f);
        });
      transform(c, step, [](Vec x) INLINED { return x; });
    }
  }

  // To a volume whose rows or channels are contiguous.
  void write(Band band, const float* bias) const {
    const Index width = n_.width, channel = volume_.stride[1], voxel = volume_.stride[4];
    const bool is_planar = voxel == 1 || channel != 1;
    for (Index c = 0; c < channels; ++c) {
      const float add = bias ? bias[band.group * channels + c] : 0;
      transform(c, winograd::to_outputs, [=](Vec y) INLINED { return y + add; });
      if (is_planar)
        each_row(band, [=](float* to, Rows from) INLINED {
          if (to) copy_run(from[c], 1, to + c * channel, 1, width);
        });
    }
    if (!is_planar)
      each_row(band, [&](float* to, Rows from) INLINED {
        if (to) copy_transposed({from.data, from.row, 1}, {to, voxel}, channels, width);
      });
  }

  // Adds the band's memory to `lines`, but for the planes that the band before it has read.
  void list(Band band, LineList& lines) const {
    const auto& step = volume_.stride;
    const Index runs = step[3] != n_.width * step[4] ? 0 : step[4] == 1 ? channels : step[1] == 1;
    const Index top = std::max<Index>(band.h - HALO, 0);
    const Index rows = std::min(band.h + n_.rows + HALO, n_.height) - top;
    const Index end = std::min(band.d + OUTPUTS + HALO, n_.depth);
    for (Index c = 0; c < runs; ++c)
      for (Index d = band.d ? band.d + HALO : 0; d < end; ++d)
        lines.add(start(band) + c * step[1] + d * step[2] + top * step[3],
                  rows * step[3] * sizeof(float));
  }

 private:
  float* start(Band band) const {
    return volume_.floats() + band.sample * volume_.stride[0] +
           band.group * channels * volume_.stride[1];
  }

  // visit(a row of the volume as (channels, width), or null beyond its edges; its place here)
  template <class Visit>
  INLINE void each_row(Band band, Visit visit) const {
    const Index top = band.h - HALO, end = band.h + n_.rows + HALO;
    const Index pitch = n_.pitch, step = volume_.stride[3];
    float* const first = start(band);
    for (Index plane = 0; plane < OUTPUTS + 2 * HALO; ++plane) {
      const Index d = band.d + plane - HALO, height = d >= 0 && d < n_.depth ? n_.height : 0;
      const Index at = d * volume_.stride[2];
      Rows own{memory_ + plane * n_.row + HALO, step_};
      for (Index h = top; h < end; ++h, own.data += pitch)
        visit(h >= 0 && h < height ? first + (at + h * step) : nullptr, own);
    }
  }

  // The zeros between rows go through the step too, and stay zero.
  template <class Step, class Finish>
  INLINE void transform(Index c, Step step, Finish finish) const {
    const Rows own{memory_ + c * step_, n_.row};
    for (Index at = 0, end = n_.columns + HALO * (2 * n_.pitch + 1); at < end; at += LANES)
      winograd::apply(
          step, [=](int i) INLINED { return load(own[i] + at); },
          [=](int i, Vec x) INLINED { store(own[i] + at, finish(x)); });
  }

  const Layout& n_;
  const Array& volume_;
  Index step_;  // between channels; one row more keeps them off the cache's own period
  Scratch memory_;
};

}  // namespace fastops::local
