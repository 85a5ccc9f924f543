// What the fused block's two directions share: checks, and the walk over a batch's slices.
//
// A slice is one depth of one sample, with all its channels. It is synthesised from the incoming
// spectra, finished in chunks of voxels and analysed again, all while it is in cache.
#pragma once

#include "activations.h"
#include "outer_sums.h"
#include "transform.h"

namespace fastops {

constexpr Index CHUNK = 192;
constexpr Index CHUNK_ROW = CHUNK + 16;  // off the cache's own period
static_assert(CHUNK % PANEL == 0);
constexpr Index LARGE_SLICE = 48 << 10;  // elements: a few such outgrow the second cache

// As each_part, with one more argument: the vector's number, if the chunk is whole, or else 0.
template <class Visit>
INLINE void each_of_chunk(Index count, Visit visit) {
  if (count < CHUNK)
    return each_part(count, [&](Index i, auto lanes) INLINED { visit(i, lanes, 0); });
  _Pragma("GCC unroll 48") for (int turn = 0; turn < CHUNK / LANES; ++turn)
    visit(turn * LANES, Whole{}, turn);
}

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
    if (bases) geometry.emplace(*bases, x, false);
    require(centre.is_packed_floats({batch, channels}), "bad centre");
    check_affine(weight, bias);
    require(weight || (skip && !far), "without weights the step is the identity");
    check_spectrum(far);
  }

  void check_volume(const Maybe& volume) const {
    if (!volume) return;
    const auto& stride = volume->stride;
    const bool interleaved = stride[1] == 1 && (x.size[4] == 1 || stride[4] == channels) &&
                             (x.size[3] == 1 || stride[3] == x.size[4] * channels);
    require(volume->has_shape({batch, channels, depth, x.size[3], x.size[4]}) &&
                (volume->contiguous_from(3) || interleaved),
            "volumes must have one shape, and contiguous planes or slices");
  }

  void check_spectrum(const Maybe& spectrum) const {
    require(!spectrum || geometry, "a spectrum needs bases");
    if (spectrum) geometry->check_spectrum(Spectrum(*spectrum), x);
  }

  void check_affine(const Maybe& matrix, const Maybe& vector) const {
    require(matrix ? vector && matrix->is_packed_floats({batch, channels, channels}) &&
                         vector->is_packed_floats({batch, channels})
                   : !vector,
            "bad weight or bias");
  }

  void check_moments(const MaybeDoubles& mean, const MaybeDoubles& covariance) const {
    require(mean ? covariance && mean->has_shape({batch, channels}) &&
                       covariance->has_shape({batch, channels, channels})
                 : !covariance,
            "bad mean or covariance");
  }

  // Whether to fetch only the next bundle or chunk. A slice ahead, lines would be evicted unused.
  bool fetches_near() const {
    return channels > 1 && channels * voxels >= LARGE_SLICE && third_cache_is_slow();
  }

  // Room for each slice's OuterSums.
  PartSums slice_sums(bool needed) const {
    return {batch, depth, needed ? channels * (channels + 1) : 0};
  }

  const float* vector(const Maybe& vectors, Index sample) const {
    return vectors->floats() + sample * channels;
  }
  Scalars matrix(const Maybe& matrices, Index sample) const {
    return {matrices->floats() + sample * channels * channels, channels, 1};
  }
  // What is subtracted from y before its products are summed.
  float shift(Index sample, Index c) const {
    return skip ? centre.floats()[sample * channels + c] : 0;
  }
};

// A run of memory that is fetched in step with a loop over floats, at no cost but the fetching.
struct Coming {
  std::uintptr_t address;
  INLINE void fetch(Index i) const {
    prefetch(reinterpret_cast<const void*>(address), i * sizeof(float));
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

  // What to fetch while this slice is written a chunk at a time.
  Slice ahead(const BlockInputs& in) const {
    Slice later = *this;
    later.offset += in.fetches_near() ? CHUNK : volume.stride[2];
    return later;
  }

  // Adds some voxels of every channel to `lines`. The slice need not exist.
  void list(Index first, Index count, LineList& lines) const {
    const Index bytes = volume.item_bytes();
    for (Index c = 0; c < volume.size[1]; ++c)
      lines.add(volume.data, count * bytes, (plane(c) + first) * bytes);
  }

  // For fetching a channel from voxel `first` on. The slice need not exist.
  Coming coming(Index channel, Index first) const {
    return {reinterpret_cast<std::uintptr_t>(volume.data) +
            (plane(channel) + first) * volume.item_bytes()};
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

// One thread's view of a volume with contiguous planes. If the volume is channels-last, that is a
// copy of one slice.
class Planar {
 public:
  Planar(const BlockInputs& in, const Array& volume)
      : in_(in), volume_(volume), is_copy_(!volume.contiguous_from(3)), slice_(in, is_copy_),
        strip_(is_copy_ && volume.is_bfloat16 ? STRIP * in.channels : 0) {}

  const Array& array() const { return is_copy_ ? slice_.array : volume_; }
  Slice slice(Index sample, Index d) const { return {array(), sample, d}; }

  Slice read(Index sample, Index d) const {
    each_strip(sample, d, [&](auto* voxels, float* floats, Rows planes, Index count) {
      if (floats == strip_) copy_run(voxels, 1, floats, 1, count * in_.channels);
      copy_transposed({floats, in_.channels, 1}, planes, count, in_.channels);
    });
    return slice(sample, d);
  }

  void write(Index sample, Index d) const {
    each_strip(sample, d, [&](auto* voxels, float* floats, Rows planes, Index count) {
      copy_transposed({planes.data, planes.row, 1}, {floats, in_.channels}, in_.channels, count);
      if (floats == strip_) copy_run(floats, 1, voxels, 1, count * in_.channels);
    });
  }

 private:
  static constexpr Index STRIP = 32;  // voxels

  float* in_float32(float* voxels) const { return voxels; }
  float* in_float32(BFloat16*) const { return strip_; }

  template <class Visit>
  void each_strip(Index sample, Index d, Visit visit) const {
    const Index bytes = STRIP * in_.channels * volume_.item_bytes();
    for (Index first = 0; is_copy_ && first < in_.voxels; first += STRIP)
      Slice(volume_, sample, d).typed(0, first * in_.channels, [&](auto* voxels) {
        for (Index i = 0; i < bytes; i += CACHE_LINE) prefetch(voxels, 2 * bytes + i);
        visit(voxels, in_float32(voxels),
              Rows{slice_.array.floats() + first, slice_.array.stride[1]},
              std::min(STRIP, in_.voxels - first));
      });
  }

  const BlockInputs& in_;
  const Array& volume_;
  bool is_copy_;
  ScratchSlice slice_;
  Scratch strip_;
};

// The sheets of a few samples, on their way from one spectrum, to another, or both.
class Sheets {
 public:
  Sheets(const BlockInputs& in, int threads, const Maybe& source, const Maybe& target)
      : bundles_(source || target ? in.geometry->bundles : 0), samples_(samples(in)),
        fetches_near_(in.fetches_near()), g_(in.geometry),
        memory_(bundles_ ? samples_ * bundles_ * g_->bundle_sheets : 0) {
    if (source) source_.emplace(*g_, Spectrum(*source), samples_ * bundles_, threads);
    if (target) target_.emplace(*g_, Spectrum(*target), samples_ * bundles_, threads);
  }

  static Index samples(const BlockInputs& in) {
    if (!in.geometry) return in.batch;
    const Index each = in.geometry->bundles * in.geometry->bundle_sheets;
    return std::clamp<Index>(SHEET_BUDGET / each, 1, in.batch);
  }

  void from_source(Index first, Index count, float scale) {
    if (source_) source_->synthesise(memory_, first * bundles_, count * bundles_, scale);
  }
  void to_target(Index first, Index count, float scale) {
    if (target_) target_->analyse(memory_, first * bundles_, count * bundles_, scale);
  }

  void synthesise(PlaneTransform& transform, Index sample, Index d, const Slice& to,
                  const Slice& upcoming) const {
    for (Index i = 0; i < bundles_; ++i)
      transform.synthesise(sheet(sample, i, d), planes(to, i), fetched(to, upcoming, i));
  }
  void analyse(PlaneTransform& transform, Index sample, Index d, const Slice& from,
               const Slice& upcoming) const {
    for (Index i = 0; i < bundles_; ++i)
      transform.analyse(planes(from, i), sheet(sample, i, d), fetched(from, upcoming, i));
  }

 private:
  Planes planes(const Slice& slice, Index bundle) const {
    return {slice.volume, slice.plane(bundle * g_->bundle)};
  }
  Planes fetched(const Slice& own, const Slice& upcoming, Index bundle) const {
    if (!fetches_near_) return planes(upcoming, bundle);
    return bundle + 1 < bundles_ ? planes(own, bundle + 1) : planes(upcoming, 0);
  }
  float* sheet(Index sample, Index bundle, Index d) const {
    return memory_ + (sample % samples_ * bundles_ + bundle) * g_->bundle_sheets +
           d * g_->sheet_size;
  }

  Index bundles_, samples_;
  bool fetches_near_;
  const std::optional<Geometry>& g_;
  Scratch memory_;
  std::optional<DepthTransform> source_, target_;
};

// One thread's buffers that both directions need.
struct BlockWorkspace {
  const BlockInputs& in;
  std::optional<PlaneTransform> transform;
  OuterSums sums;
  Planar x;
  Scratch memory;
  Rows centred, mixed;

  explicit BlockWorkspace(const BlockInputs& in)
      : in(in), sums(in.channels, in.channels), x(in, in.x), memory(2 * in.channels * CHUNK_ROW),
        centred{memory, CHUNK_ROW}, mixed{centred[in.channels], CHUNK_ROW} {
    if (in.geometry) transform.emplace(*in.geometry);
  }

  // Fills `centred` with a chunk of x - centre. If SUMS, that is added up, and the next is fetched.
  template <bool SUMS = false>
  void begin_chunk(const Slice& given, Index sample, Index first, Index count) {
    const Index channels = in.channels, plane = given.volume.stride[1];
    const float* centres = in.centre.floats() + sample * channels;
    given.typed(0, first, [&](auto* from) INLINED {
      float* to = centred.data;
      for (Index c = 0; c < channels; ++c, from += plane, to += CHUNK_ROW) {
        const Vec centre = splat(centres[c]);
        Vec two[2] = {};  // sums, since one would wait for each addition
        each_of_chunk(count, [&](Index i, auto lanes, int turn) INLINED {
          const Vec value = keep(load(from + i, lanes) - centre, lanes);
          store(to + i, value);
          if (SUMS) two[turn % 2] += value;
          if (SUMS && turn * LANES * sizeof *from % CACHE_LINE == 0)
            prefetch(from, (CHUNK + i) * sizeof *from);
        });
        if (SUMS) sums.add_alone(c, two[0] + two[1]);
      }
    });
  }

  // Fills `mixed` with that chunk's product with the weights.
  void mix_chunk(Index sample, Index count) {
    multiply(in.channels, count, in.channels, in.matrix(in.weight, sample), centred, Assign{mixed});
  }

  // take(i, lanes, SELU(u)) along one channel of a mixed chunk, while x's next chunk is fetched.
  template <bool FAR, class Take>
  INLINE void each_activated(Index sample, Index c, Index first, Index count, const Slice& given,
                             const Slice& far, Take take) const {
    const float *near = mixed[c], *from_far = FAR ? far.floats(c) + first : nullptr;
    const Vec bias = splat(in.vector(in.bias, sample)[c]);
    const Coming next = given.coming(c, first + CHUNK);
    const auto u = [&](Index i, auto lanes) INLINED {
      next.fetch(i);
      const Vec biased = load(near + i) + bias;
      return FAR ? biased + load(from_far + i, lanes) : biased;
    };
    map_selu(count, u, take);
  }
};

}  // namespace fastops
