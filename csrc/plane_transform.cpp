#include "transform.h"

namespace fastops {
namespace {

constexpr Index BUNDLE_FLOATS = 4096;  // of height waves: they stay in the first cache
constexpr Index BUNDLE_COLUMNS = 128;  // with more, the last vector's waste no longer counts
constexpr Index PAGE_BYTES = 4096;

Index bundle_size(Index channels, Index least_bundles, Index waves, Index width) {
  Index most = std::min(BUNDLE_FLOATS / padded(width), BUNDLE_COLUMNS) / waves;
  most = std::max<Index>(1, std::min(most, channels / least_bundles));
  while (channels % most) --most;
  return most;
}

}  // namespace

Geometry::Geometry(const Bases& bases, const Array& volume, bool interleaved, Index least_bundles)
    : depth(bases[0]), height(bases[1]), width(bases[2]), interleaved(interleaved) {
  const Index channels = volume.size[1];
  require(volume.has_shape({volume.size[0], channels, depth.size, height.size, width.size}),
          "the volume does not match the bases");
  bundle = interleaved ? channels : bundle_size(channels, least_bundles, height.waves, width.size);
  bundles = channels / bundle;
  sheet_row = padded(bundle * height.waves);
  sheet_size = width.waves * sheet_row;
  bundle_sheets = depth.size * sheet_size;
}

// Padding lanes are zeroed once: stale denormals there would slow the arithmetic down.
PlaneTransform::PlaneTransform(const Geometry& g, Index lead)
    : g_(g), planes_(g.interleaved ? 1 : g.bundle), items_(g.width.size * g.bundle / planes_),
      columns_(std::max<Index>(items_, LANES)), row_(padded(columns_)),
      lead_(lead ? std::min(1 + ceil_div(lead, g.height.size * items_), planes_) : planes_),
      folded_(Scratch::zeros(std::max(g.height.scratch_size(), g.width.scratch_size()))),
      by_height_(Scratch::zeros(padded(planes_ * g.height.waves) * row_)),
      by_width_(Scratch::zeros(padded(g.width.size) * g.sheet_row)), staged_(g.height.size * row_) {
  if (items_ < LANES) std::fill_n(&staged_[0], g.height.size * row_, 0.f);
}

// The plane itself if the height pass can use it where it lies, or else its stand-in.
Rows PlaneTransform::rows(Planes planes, Index plane) const {
  const Array& volume = planes.volume;
  if (volume.is_bfloat16 || items_ < LANES || !(g_.interleaved || volume.stride[4] == 1))
    return {staged_, row_};
  return {volume.floats() + planes.offset + plane * volume.stride[1], volume.stride[3]};
}

// visit(a row of the plane, its step, the stand-in's row)
template <class Visit>
INLINE void PlaneTransform::each_row(Planes planes, Index plane, Visit visit) {
  const Array& volume = planes.volume;
  const Index step = g_.interleaved ? 1 : volume.stride[4], row = volume.stride[3];
  volume.typed(planes.offset + plane * volume.stride[1], [&](auto* start) INLINED {
    float* staged = staged_;
    for (Index h = g_.height.size; h > 0; --h, start += row, staged += row_)
      visit(start, step, staged);
  });
}

// A lone plane is fetched during both passes, and one of many during its own.
Index PlaneTransform::pace(Planes planes, Index height_steps, Index width_steps) const {
  const Index bytes = g_.height.size * items_ * planes.volume.item_bytes();
  return ceil_div(bytes, height_steps + (planes_ > 1 ? 0 : width_steps));
}

INLINE Lookahead PlaneTransform::fetch(Planes own, Planes upcoming, Index plane, Index pace) const {
  const bool is_own = (plane += lead_) < planes_;
  const Array& volume = is_own ? own.volume : upcoming.volume;
  if (volume.stride[3] != items_) return {};
  const Index start = is_own ? own.offset + plane * volume.stride[1]
                             : upcoming.offset + (plane - planes_) * volume.stride[1];
  const Index item = volume.item_bytes();
  // Finding a page takes longer than fetching a line, so those of the next depth are found now.
  for (Index i = 0; i < g_.height.size * items_ * item; i += PAGE_BYTES)
    prefetch(volume.data, (start + volume.stride[2]) * item + i);
  return {volume.data, start * item, pace};
}

Lookahead PlaneTransform::fetch_next(const float* sheet, Index steps) const {
  const Index bytes = g_.sheet_size * sizeof(float);
  return {sheet, bytes, ceil_div(bytes, steps)};
}

// visit(a voxel's channels among the height waves, the same among the width's samples)
template <class Visit>
INLINE void PlaneTransform::each_interleaved_run(Visit visit) {
  const Index channels = g_.bundle;
  for (Index wave = 0; wave < g_.height.waves; ++wave)
    for (Index w = 0; w < g_.width.size; ++w)
      visit(by_height_ + wave * row_ + w * channels, by_width_ + w * g_.sheet_row + wave * channels,
            channels);
}

void PlaneTransform::analyse(Planes from, float* sheet, Planes upcoming) {
  const Index items = items_, sheet_row = g_.sheet_row, rows_of_waves = planes_ * g_.height.waves;
  const Index width_steps = g_.width.analysis_steps(sheet_row, sheet_row);
  const Index height_steps = g_.height.analysis_steps(columns_, rows(from, 0).row);
  const Index bytes_a_step = pace(upcoming, height_steps, width_steps);
  Lookahead ahead;
  for (Index i = 0; i < planes_; ++i) {
    const Rows plane = rows(from, i);
    if (plane.data == staged_)
      each_row(from, i, [items](auto* row, Index step, float* staged) INLINED {
        copy_run(row, step, staged, 1, items);
      });
    ahead = fetch(from, upcoming, i, bytes_a_step);
    g_.height.analyse(plane, waves(i), columns_, folded_, ahead);
  }
  if (planes_ > 1) ahead = fetch_next(sheet, width_steps);
  if (g_.interleaved)
    each_interleaved_run([](float* a, float* b, Index count) { copy_run(a, 1, b, 1, count); });
  else transpose(by_height_, row_, by_width_, sheet_row, rows_of_waves, g_.width.size);
  g_.width.analyse({by_width_, sheet_row}, {sheet, sheet_row}, sheet_row, folded_, ahead);
}

void PlaneTransform::synthesise(float* sheet, Planes to, Planes upcoming) {
  const Index items = items_, sheet_row = g_.sheet_row, rows_of_waves = planes_ * g_.height.waves;
  const Index width_steps = g_.width.synthesis_steps(sheet_row, sheet_row);
  const Index height_steps = g_.height.synthesis_steps(columns_, rows(to, 0).row);
  const Index bytes_a_step = pace(upcoming, height_steps, width_steps);
  Lookahead ahead =
      planes_ > 1 ? fetch_next(sheet, width_steps) : fetch(to, upcoming, 0, bytes_a_step);
  g_.width.synthesise({sheet, sheet_row}, {by_width_, sheet_row}, sheet_row, ahead);
  if (g_.interleaved)
    each_interleaved_run([](float* a, float* b, Index count) { copy_run(b, 1, a, 1, count); });
  else transpose(by_width_, sheet_row, by_height_, row_, g_.width.size, rows_of_waves);
  for (Index i = 0; i < planes_; ++i) {
    const Rows plane = rows(to, i);
    if (planes_ > 1) ahead = fetch(to, upcoming, i, bytes_a_step);
    g_.height.synthesise(waves(i), plane, columns_, ahead);
    if (plane.data == staged_)
      each_row(to, i, [items](auto* row, Index step, float* staged) INLINED {
        copy_run(staged, 1, row, step, items);
      });
  }
}

}  // namespace fastops
