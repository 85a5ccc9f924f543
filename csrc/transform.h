// The truncated 3D Hartley transform in two halves, which fused kernels use separately:
//
//   volume  <-- PlaneTransform -->  sheets  <-- DepthTransform -->  spectrum
//
// Neighbouring channels travel as a bundle, so that small planes still fill whole vectors. A sheet
// holds a bundle's amplitudes at one depth, as (width waves, channels and height waves).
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

  // Where a sheet's row has a channel's height wave.
  Index column(Index channel, Index wave) const {
    return interleaved ? wave * bundle + channel : channel * height.waves + wave;
  }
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
  Lookahead fetch(Planes own, Planes upcoming, Index plane, Index steps) const;
  template <class Visit>
  void each_interleaved_run(Visit);

  const Geometry& g_;
  Index planes_, items_, columns_, row_;  // the height pass's planes, and their rows' lengths
  Index lead_;                            // in planes
  Scratch folded_, by_height_, by_width_, staged_;
};

// Joins the sheets of whole bundles into spectra, or splits spectra into sheets. Bundles are
// numbered through the batch, and `sheets` holds `count` of them from `first` on.
class DepthTransform {
 public:
  DepthTransform(const Geometry&, const Spectrum& spectrum, Index most_bundles, int threads);

  void analyse(float* sheets, Index first, Index count, float scale);
  void synthesise(float* sheets, Index first, Index count, float scale);

 private:
  struct Workspace {
    Scratch folded;
    // For one depth frequency d, a row of cas(d + w) and one of cas(-d + w) for each w in -k .. k.
    Scratch cas;
    explicit Workspace(const Geometry&);
  };

  template <class Visit>
  void each_strip(float* sheets, Index count, Visit);
  template <class Visit>
  void each_depth_frequency(Index first, Index count, Visit);
  template <class Visit>
  void each_quadruple(float* amplitudes, float* cas, Index f, Visit) const;
  template <class Visit>
  void each_height_pair(float* values, float* cas, Index f, Visit) const;

  const Geometry& g_;
  Spectrum spectrum_;
  int threads_;
  Scratch amplitudes_;  // (bundles, depth waves, sheet)
  std::vector<Workspace> workspaces_;
  std::array<std::vector<Index>, 3> places_;  // in the spectrum, of the frequencies -k .. k-1
};

}  // namespace fastops
