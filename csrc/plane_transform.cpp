#include "transform.h"

namespace fastops {

void Geometry::check_volume(const Array& volume) const {
  require(volume.has_shape({volume.size[0], volume.size[1], depth.size, height.size, width.size}),
          "the volume does not match the bases");
}

// Padding lanes are zeroed once: stale denormals there would slow the arithmetic down.
PlaneTransform::PlaneTransform(const Geometry& g)
    : g_(g), columns_(std::max<Index>(g.width.size, LANES)), row_(padded(columns_)),
      folded_(Scratch::zeros(std::max(g.height.scratch_size(), g.width.scratch_size()))),
      by_height_(Scratch::zeros(g.sheet_row * row_)), by_width_(Scratch::zeros(row_ * g.sheet_row)),
      staged_(g.height.size * row_) {
  if (g.width.size < LANES) std::fill_n(&staged_[0], g.height.size * row_, 0.f);
}

bool PlaneTransform::usable_in_place(const Array& volume) const {
  return !volume.is_bfloat16 && volume.stride[4] == 1 && g_.width.size >= LANES;
}

static Lookahead plane_lookahead(const Array& volume, Index offset, Index steps) {
  const Index items = volume.contiguous_from(3) ? volume.size[3] * volume.size[4] : 0;
  return {volume.data, offset * volume.item_bytes(), items * volume.item_bytes(), steps};
}

void PlaneTransform::analyse(const Array& volume, Index offset, Index next, float* sheet) {
  Rows plane{staged_, row_};
  if (usable_in_place(volume)) plane = {volume.floats() + offset, volume.stride[3]};
  else
    volume.typed(offset, [&](auto* start) {
      for (Index h = 0; h < g_.height.size; ++h)
        copy_run(start + h * volume.stride[3], volume.stride[4], plane[h], 1, g_.width.size);
    });
  const Index steps = g_.height.analysis_steps(columns_) + g_.width.analysis_steps(g_.sheet_row);
  Lookahead ahead = plane_lookahead(volume, offset + next, steps);
  g_.height.analyse(plane, {by_height_, row_}, columns_, folded_, ahead);
  transpose(by_height_, row_, by_width_, g_.sheet_row, g_.height.waves, g_.width.size);
  g_.width.analyse({by_width_, g_.sheet_row}, {sheet, g_.sheet_row}, g_.sheet_row, folded_, ahead);
}

void PlaneTransform::synthesise(float* sheet, const Array& volume, Index offset, Index next) {
  const bool in_place = usable_in_place(volume);
  const Rows plane =
      in_place ? Rows{volume.floats() + offset, volume.stride[3]} : Rows{staged_, row_};
  const Index steps = g_.height.synthesis_steps(columns_) + g_.width.synthesis_steps(g_.sheet_row);
  Lookahead ahead = plane_lookahead(volume, offset + next, steps);
  g_.width.synthesise({sheet, g_.sheet_row}, {by_width_, g_.sheet_row}, g_.sheet_row, ahead);
  transpose(by_width_, g_.sheet_row, by_height_, row_, g_.width.size, g_.height.waves);
  g_.height.synthesise({by_height_, row_}, plane, columns_, ahead);
  if (!in_place)
    volume.typed(offset, [&](auto* start) {
      for (Index h = 0; h < g_.height.size; ++h)
        copy_run(plane[h], 1, start + h * volume.stride[3], volume.stride[4], g_.width.size);
    });
}

}  // namespace fastops
