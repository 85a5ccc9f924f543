// The truncated 3D Hartley transform in two halves, which fused kernels use separately:
//
//   volume  <-- PlaneTransform -->  sheets  <-- DepthTransform -->  spectrum
//
// Neighbouring channels travel as a bundle, so that small planes still fill whole vectors. A sheet
// holds a bundle's amplitudes at one depth, as (width waves, height waves and channels).
#pragma once

#include "axis.h"
#include "parallel.h"
#include "spectrum.h"

namespace fastops {

constexpr Index SHEET_BUDGET = 1 << 20;  // floats: the sheets in flight should stay in cache

struct Geometry {
  Axis depth, height, width;
  bool interleaved;  // channels-last: a row of the volume holds all channels, as one bundle
  Index bundle, bundles;  // channels in one, and how many a sample has
  Index sheet_row, sheet_size, bundle_sheets;  // in floats

  // `volume` is (batch, channels, depth, height, width). A sample gets at least `least_bundles`
  // where its channels allow.
  Geometry(const Bases& bases, const Array& volume, bool interleaved, Index least_bundles = 1);

  void check_spectrum(const Spectrum& spectrum, const Array& volume) const;
};

// A bundle's planes at one depth of a volume, which may have any strides and element type.
struct Planes {
  const Array& volume;
  Index offset;
};

// One thread's transform of planes. The `upcoming` ones are fetched meanwhile.
class PlaneTransform {
 public:
  // With `lead`, fetching runs only so many elements ahead, into the planes that come next.
  explicit PlaneTransform(const Geometry&, Index lead = 0);

  void analyse(Planes from, float* sheet, Planes upcoming);
  void synthesise(float* sheet, Planes to, Planes upcoming);

 private:
  template <class Visit>
  void each_row(Planes, Index plane, Visit);
  Rows rows(Planes, Index plane) const;
  Rows waves(Index plane) const { return {by_height_ + plane * row_, planes_ * row_}; }
  Index pace(Planes, Index height_steps, Index width_steps) const;
  Lookahead fetch(Planes own, Planes upcoming, Index plane, Index pace) const;
  Lookahead fetch_next(const float* sheet, Index steps) const;
  template <class Visit>
  void each_interleaved_run(Visit);

  const Geometry& g_;
  Index planes_, items_, columns_, row_;  // the height pass's planes, and their rows' lengths
  Index lead_;                            // in planes
  Scratch folded_, by_height_, by_width_, staged_;
};

// Joins the sheets of whole bundles into spectra, or splits spectra into sheets: one object serves
// one direction. Bundles are numbered through the batch; `sheets` holds `count` from `first` on.
class DepthTransform {
 public:
  DepthTransform(const Geometry&, const Spectrum& spectrum, Index most_bundles, int threads);

  void analyse(float* sheets, Index first, Index count, float scale);
  void synthesise(float* sheets, Index first, Index count, float scale);

  // The same without the pass along the depth: `amplitudes` has a sheet for each of its waves.
  float* amplitudes() const { return amplitudes_; }
  void to_spectrum(Index first, Index count, float scale);
  void from_spectrum(Index first, Index count, float scale);

 private:
  struct Workspace {
    Scratch folded;
    // For +d and for -d, a row for each width frequency w, in the spectrum's order, and a spare
    // one. With x = +-d + w, it has cas(x) under the height's cosines and cas(-x) under its sines.
    Scratch cas;
    Index cas_size;
    Scratch by_width;  // one of the two, transposed
    explicit Workspace(const Geometry&);
  };

  template <class Visit>
  void each_strip(float* sheets, Index count, Visit);
  template <class Visit>
  void each_depth_frequency(Index first, Index count, Visit);
  template <class Visit>
  void each_quadruple(float* amplitudes, const Workspace&, Index f, Visit) const;
  template <class Visit>
  void each_height_pair(float* plane, float* cas, Visit) const;
  bool has_sign(Index f, int sign) const { return sign ? f > 0 : f < g_.depth.modes; }
  float* plane(float* values, Index f, int sign) const;

  const Geometry& g_;
  Spectrum spectrum_;
  int threads_;
  bool along_width_;    // whether vectors run along the spectrum's rows
  Scratch signs_;       // for each column of a sheet: 1 under a cosine, -1 under a sine
  Scratch amplitudes_;  // (bundles, depth waves, sheet)
  std::vector<Workspace> workspaces_;
  std::array<std::vector<Index>, 3> places_;  // in the spectrum, of each axis's frequencies
};

}  // namespace fastops
