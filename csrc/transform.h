// The truncated 3D Hartley transform in two halves, which fused kernels use separately:
//
//   volume  <-- PlaneTransform -->  sheets  <-- DepthTransform -->  spectrum
//
// A sheet holds one (height, width) plane's amplitudes, as (width waves, padded height waves).
#pragma once

#include "axis.h"
#include "parallel.h"

namespace fastops {

constexpr Index SHEET_BUDGET = 1 << 20;  // floats: the sheets in flight should stay in cache

struct Geometry {
  Axis depth, height, width;
  Index sheet_row, sheet_size, volume_sheets;  // in floats

  explicit Geometry(const Bases& bases)
      : depth(bases[0]), height(bases[1]), width(bases[2]), sheet_row(padded(height.waves)),
        sheet_size(width.waves * sheet_row), volume_sheets(depth.size * sheet_size) {}

  // (batch, channels, depth, height, width)
  void check_volume(const Array& volume) const;
  // (batch, channels, then for each axis: groups, frequencies in a group)
  void check_spectrum(const Array& spectrum, const Array& volume) const;
};

// One thread's transform of planes.
class PlaneTransform {
 public:
  explicit PlaneTransform(const Geometry&);

  // On the plane at `offset` of a volume with any strides and element type. The plane that lies
  // `next` elements further on is fetched meanwhile.
  void analyse(const Array& volume, Index offset, Index next, float* sheet);
  void synthesise(float* sheet, const Array& volume, Index offset, Index next);

 private:
  bool usable_in_place(const Array& volume) const;

  const Geometry& g_;
  Index columns_, row_;
  Scratch folded_, by_height_, by_width_, staged_;
};

// Joins the sheets of whole volumes into spectra, or splits spectra into sheets. Volumes are
// numbered batch * channels + channel, and `sheets` holds `count` of them from `first` on.
class DepthTransform {
 public:
  DepthTransform(const Geometry&, const Array& spectrum, Index most_volumes, int threads);

  void analyse(float* sheets, Index first, Index count, float scale);
  void synthesise(float* sheets, Index first, Index count, float scale);

 private:
  // Where the cosine and sine of one frequency lie among the amplitudes, and its positive and
  // negative in the spectrum. Frequency 0 has no sine and no negative; frequency k no positive.
  struct Pair {
    Index wave[2], sign[2];
  };

  std::vector<Pair> pairs(const Axis&, Index wave_stride, int dimension) const;
  template <class Visit>
  void each_strip(float* sheets, Index count, Visit);
  template <class Visit>
  void each_frequency(Index first, Index count, Visit);

  const Geometry& g_;
  const Array& spectrum_;
  int threads_;
  Scratch amplitudes_;  // (volumes, depth waves, sheet)
  std::vector<Scratch> folded_;
  std::vector<Pair> depth_, height_, width_;
};

}  // namespace fastops
