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

void PlaneTransform::analyse(Rows plane, float* sheet, const void* next, Index next_bytes) {
  Lookahead ahead(next, next_bytes,
                  g_.height.analysis_steps(columns_) + g_.width.analysis_steps(g_.sheet_row));
  g_.height.analyse(plane, {by_height_, row_}, columns_, folded_, ahead);
  transpose(by_height_, row_, by_width_, g_.sheet_row, g_.height.waves, g_.width.size);
  g_.width.analyse({by_width_, g_.sheet_row}, {sheet, g_.sheet_row}, g_.sheet_row, folded_, ahead);
}

void PlaneTransform::synthesise(float* sheet, Rows plane, const void* next, Index next_bytes) {
  Lookahead ahead(next, next_bytes,
                  g_.height.synthesis_steps(columns_) + g_.width.synthesis_steps(g_.sheet_row));
  g_.width.synthesise({sheet, g_.sheet_row}, {by_width_, g_.sheet_row}, g_.sheet_row, ahead);
  transpose(by_width_, g_.sheet_row, by_height_, row_, g_.width.size, g_.height.waves);
  g_.height.synthesise({by_height_, row_}, plane, columns_, ahead);
}

bool PlaneTransform::usable_in_place(const Array& volume) const {
  return !volume.is_bfloat16 && volume.stride[4] == 1 && g_.width.size >= LANES;
}

namespace {

Index plane_bytes(const Array& volume) {
  return volume.contiguous_from(3) ? volume.size[3] * volume.size[4] * volume.item_bytes() : 0;
}

}  // namespace

void PlaneTransform::analyse(const Array& volume, Index offset, float* sheet) {
  volume.typed(offset, [&](auto* start) {
    Rows plane{staged_, row_};
    if (usable_in_place(volume)) plane = {volume.floats() + offset, volume.stride[3]};
    else
      for (Index h = 0; h < g_.height.size; ++h)
        copy_run(start + h * volume.stride[3], volume.stride[4], plane[h], 1, g_.width.size);
    analyse(plane, sheet, start + volume.stride[2], plane_bytes(volume));
  });
}

void PlaneTransform::synthesise(float* sheet, const Array& volume, Index offset) {
  volume.typed(offset, [&](auto* start) {
    const bool in_place = usable_in_place(volume);
    const Rows plane =
        in_place ? Rows{volume.floats() + offset, volume.stride[3]} : Rows{staged_, row_};
    synthesise(sheet, plane, start + volume.stride[2], plane_bytes(volume));
    if (!in_place)
      for (Index h = 0; h < g_.height.size; ++h)
        copy_run(plane[h], 1, start + h * volume.stride[3], volume.stride[4], g_.width.size);
  });
}

}  // namespace fastops
