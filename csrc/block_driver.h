// What the fused block's two directions share: checks, and the walk over a batch's slices.
//
// A slice is one depth of one sample, with all its channels. It is synthesised from the incoming
// spectra, finished in chunks of voxels and analysed again, all while it is in cache.
#pragma once

#include "outer_sums.h"
#include "transform.h"

namespace fastops {

constexpr Index CHUNK = 384;
static_assert(CHUNK % PANEL == 0);

// The arguments that define u = weight (x - centre) + bias + idht(far).
struct BlockInputs {
  std::optional<Geometry> geometry;
  bool skip;
  Array x, centre;
  Maybe weight, bias, far;
  Index batch, channels, depth, voxels;  // voxels of one plane

  BlockInputs(const std::optional<Bases>& bases, bool skip, const Array& x, const Array& centre,
              const Maybe& weight, const Maybe& bias, const Maybe& far)
      : skip(skip), x(x), centre(centre), weight(weight), bias(bias), far(far), batch(x.size[0]),
        channels(x.size[1]), depth(x.size[2]), voxels(x.size[3] * x.size[4]) {
    check_volume(x);
    if (bases) geometry.emplace(*bases).check_volume(x);
    require(centre.is_packed_floats({batch, channels}), "bad centre");
    check_affine(weight, bias);
    require(weight || (skip && !far), "without weights the step is the identity");
    check_spectrum(far);
  }

  void check_volume(const Maybe& volume) const {
    require(!volume || (volume->has_shape({batch, channels, depth, x.size[3], x.size[4]}) &&
                        volume->contiguous_from(3)),
            "volumes must have one shape, and contiguous planes");
  }

  void check_spectrum(const Maybe& spectrum) const {
    require(!spectrum || geometry, "a spectrum needs bases");
    if (spectrum) geometry->check_spectrum(*spectrum, x);
  }

  void check_affine(const Maybe& matrix, const Maybe& vector) const {
    require(matrix ? vector && matrix->is_packed_floats({batch, channels, channels}) &&
                         vector->is_packed_floats({batch, channels})
                   : !vector,
            "bad weight or bias");
  }

  void check_sums(const Maybe& sums) const {
    require(!sums || sums->is_packed_floats({batch, depth, channels, channels + 1}), "bad sums");
  }

  const float* vector(const Maybe& vectors, Index sample) const {
    return vectors->floats() + sample * channels;
  }
  Scalars matrix(const Maybe& matrices, Index sample) const {
    return {matrices->floats() + sample * channels * channels, channels, 1};
  }
  float* sums_of(const Maybe& sums, Index sample, Index d) const {
    return sums->floats() + (sample * depth + d) * channels * (channels + 1);
  }
};

// The planes of a slice, in a volume or in scratch memory.
struct Slice {
  const Array& volume;
  Index offset;

  Slice(const Array& volume, Index sample, Index d)
      : volume(volume), offset(sample * volume.stride[0] + d * volume.stride[2]) {}

  Index plane(Index channel) const { return offset + channel * volume.stride[1]; }
  float* floats(Index channel) const { return volume.floats() + plane(channel); }
  template <class Use>
  INLINE void typed(Index channel, Index first, Use use) const {
    volume.typed(plane(channel) + first, use);
  }

  // Lists the chunk that starts at voxel `first`, as far as there is one.
  void list(LineList& lines, Index first) const {
    const Index count = std::min(CHUNK, volume.size[3] * volume.size[4] - first);
    for (Index c = 0; count > 0 && c < volume.size[1]; ++c)
      typed(c, first, [&](auto* run) { lines.add(run, count * sizeof *run); });
  }
};

// Room for one float32 slice, which stands for any slice of a volume.
class ScratchSlice {
 public:
  ScratchSlice(const BlockInputs& in, bool needed)
      : plane_(padded(in.voxels) | CACHE_LINE / sizeof(float)),  // off the cache's own period
        memory_(needed ? in.channels * plane_ : 0), array(in.x) {
    array.data = memory_;
    array.is_bfloat16 = false;
    array.stride = {0, plane_, 0, in.x.size[4], 1};
  }

 private:
  Index plane_;
  Scratch memory_;

 public:
  Array array;
};

// The sheets of a few samples, on their way from one spectrum, to another, or both.
class Sheets {
 public:
  Sheets(const BlockInputs& in, int threads, const Maybe& source, const Maybe& target)
      : in_(in),
        memory_(source || target ? samples(in) * in.channels * in.geometry->volume_sheets : 0) {
    if (source) source_.emplace(*in.geometry, *source, samples(in) * in.channels, threads);
    if (target) target_.emplace(*in.geometry, *target, samples(in) * in.channels, threads);
  }

  static Index samples(const BlockInputs& in) {
    if (!in.geometry) return in.batch;
    return std::clamp<Index>(SHEET_BUDGET / (in.channels * in.geometry->volume_sheets), 1,
                             in.batch);
  }

  void from_source(Index first, Index count, float scale) {
    if (source_) source_->synthesise(memory_, first * in_.channels, count * in_.channels, scale);
  }
  void to_target(Index first, Index count, float scale) {
    if (target_) target_->analyse(memory_, first * in_.channels, count * in_.channels, scale);
  }

  void synthesise(PlaneTransform& transform, Index sample, Index d, const Slice& to) const {
    for (Index c = 0; source_ && c < in_.channels; ++c)
      transform.synthesise(sheet(sample, c, d), to.volume, to.plane(c), to.volume.stride[1]);
  }
  void analyse(PlaneTransform& transform, Index sample, Index d, const Slice& from) const {
    for (Index c = 0; target_ && c < in_.channels; ++c)
      transform.analyse(from.volume, from.plane(c), from.volume.stride[1], sheet(sample, c, d));
  }

 private:
  float* sheet(Index sample, Index channel, Index d) const {
    const Index volume = sample % samples(in_) * in_.channels + channel;
    return memory_ + (volume * in_.depth + d) * in_.geometry->sheet_size;
  }

  const BlockInputs& in_;
  Scratch memory_;
  std::optional<DepthTransform> source_, target_;
};

// One thread's buffers that both directions need.
struct BlockWorkspace {
  const BlockInputs& in;
  std::optional<PlaneTransform> transform;
  OuterSums sums;
  LineList lines;
  Scratch memory;
  Rows centred, mixed;

  explicit BlockWorkspace(const BlockInputs& in)
      : in(in), sums(in.channels, in.channels), memory(2 * in.channels * CHUNK),
        centred{memory, CHUNK}, mixed{memory + in.channels * CHUNK, CHUNK} {
    if (in.geometry) transform.emplace(*in.geometry);
  }

  // Fills `centred` with a chunk of x - centre, and `mixed` with its product with the weights.
  void begin_chunk(const Slice& x, Index sample, Index first, Index count,
                   LineList::Cursor& ahead) {
    for (Index c = 0; c < in.channels; ++c)
      x.typed(c, first, [&, to = centred[c]](auto* from) INLINED {
        const Vec centre = splat(in.centre.floats()[sample * in.channels + c]);
        each_part(count, [=](Index i, auto lanes) INLINED {
          store(to + i, keep(load(from + i, lanes) - centre, lanes));
        });
      });
    if (in.weight)
      multiply(in.channels, count, in.channels, in.matrix(in.weight, sample), centred,
               Assign{mixed}, ahead);
  }
};

}  // namespace fastops
