#include "patch_gather.h"

#include "parallel.h"

namespace fastops {
namespace {

typedef float Quad __attribute__((vector_size(16), aligned(4)));

INLINE Quad& quad(float* at) { return *reinterpret_cast<Quad*>(at); }

// The operator has checked every index. This keeps reads in bounds even if they change meanwhile.
INLINE Index within(std::int64_t index, Index count) {
  return std::min<Index>(std::uint32_t(index), count - 1);
}

// visit(c) for each four channels. Usually there is only one.
template <class Visit>
INLINE void each_quad(Index stride, Visit visit) {
  visit(0);
  for (Index c = 4; __builtin_expect(c < stride, 0); c += 4) visit(c);
}

template <int CHANNELS, class Item>
void interleave(const Item* __restrict from, Index channel_stride, float* __restrict to,
                Index count) {
  for (Index i = 0; i < count; ++i)
    UNROLL for (int c = 0; c < 4; ++c)
      to[4 * i + c] = c < CHANNELS ? read(from + c * channel_stride + i) : 0;
}

template <int CHANNELS>
void separate(const float* __restrict from, float* __restrict to, Index count) {
  for (Index i = 0; i < count; ++i)
    UNROLL for (int c = 0; c < CHANNELS; ++c) to[c * count + i] = from[4 * i + c];
}

}  // namespace

PatchTables::PatchTables(const Array& x, const AnyIndices& patches,
                         const std::optional<Indices>& taps, const Maybe& tap_weights,
                         const std::optional<Indices>& choice)
    : patches(patches), taps(taps), tap_weights(tap_weights), choice(choice), batch(x.size[0]),
      channels(x.size[1]), vertices(x.size[2]), count(patches.size[0]), size(patches.size[1]),
      features(size * channels), targets(taps ? taps->size[1] : vertices) {
  require(x.rank == 3 && patches.rank == 2, "bad surface or patches");
  require(!taps || (taps->rank == 3 && taps->size[2] == 3 && tap_weights && choice &&
                    tap_weights->is_packed_floats({taps->size[0], targets, 3}) &&
                    choice->rank == 1 && choice->size[0] == batch),
          "bad tables");
}

PatchGather::PatchGather(const PatchTables& tables)
    : t_(tables), stride_(ceil_div(tables.channels, 4) * 4), source_((t_.vertices + 1) * stride_),
      resampled_(t_.taps ? t_.targets * stride_ : 0) {
  std::fill_n(source_ + t_.vertices * stride_, stride_, 0.f);
}

// visit(first, count) for as many vertices as stay in cache while they are transposed.
template <class Visit>
INLINE void PatchGather::each_strip(int threads, Visit visit) const {
  constexpr Index STRIP = 512;
  parallel_for(threads, ceil_div(t_.vertices, STRIP), [&](int, Index i) {
    visit(i * STRIP, std::min(STRIP, t_.vertices - i * STRIP));
  });
}

// visit(a resampled vertex, its three sources, their weights)
template <class Visit>
INLINE void PatchGather::each_target(Index sample, Visit visit) const {
  if (!t_.taps) return;
  const Index vertices = t_.vertices, targets = t_.targets, stride = stride_;
  const Index table = within(t_.choice->data[sample], t_.taps->size[0]) * targets * 3;
  const std::int32_t* indices = t_.taps->data + table;
  const float* weights = t_.tap_weights->floats() + table;
  float *const source = source_, *target = resampled_;
  for (Index v = 0; v < targets; ++v, indices += 3, weights += 3, target += stride) {
    float* taps[3];
    UNROLL for (int i = 0; i < 3; ++i) {
      std::uint32_t bits;
      std::memcpy(&bits, weights + i, sizeof bits);
      const std::int32_t weightless = -std::int32_t(bits << 1 == 0);  // all ones, with no branch
      taps[i] = source + within(indices[i] | weightless, vertices + 1) * stride;
    }
    visit(target, taps, weights);
  }
}

// visit(a vertex's place in its row, the vertex)
template <class Visit>
INLINE void PatchGather::each_patch_vertex(Index first_patch, Index patches, Rows rows,
                                           Visit visit) const {
  const Index size = t_.size, channels = t_.channels, targets = t_.targets, stride = stride_;
  float* const surface = t_.taps ? resampled_ : source_;
  for (Index p = 0; p < patches; ++p)
    t_.patches.typed((first_patch + p) * size, [=](auto* patch) INLINED {
      float* place = rows[p];
      for (Index v = 0; v < size; ++v, place += channels) {
        float* vertex = surface + within(patch[v], targets) * stride;
        each_quad(stride, [=](Index c) INLINED { visit(quad(place + c), quad(vertex + c)); });
      }
    });
}

void PatchGather::read(int threads, const Array& x, Index sample) {
  x.typed(sample * x.stride[0], [&](auto* from) {
    if (x.stride[2] == 1 && t_.channels <= 4) {
      if (t_.channels == 1) interleave<1>(from, x.stride[1], source_, t_.vertices);
      if (t_.channels == 2) interleave<2>(from, x.stride[1], source_, t_.vertices);
      if (t_.channels == 3) interleave<3>(from, x.stride[1], source_, t_.vertices);
      if (t_.channels == 4) interleave<4>(from, x.stride[1], source_, t_.vertices);
      return;
    }
    for (Index i = 0; stride_ > t_.channels && i < t_.vertices; ++i)
      quad(source_ + (i + 1) * stride_ - 4) = Quad{};
    if (x.stride[2] == 1 && !x.is_bfloat16)
      return each_strip(threads, [&](Index first, Index count) {
        copy_transposed({x.floats() + sample * x.stride[0] + first, x.stride[1], 1},
                        {source_ + first * stride_, stride_}, t_.channels, count);
      });
    for (Index i = 0; i < t_.vertices; ++i)
      copy_run(from + i * x.stride[2], x.stride[1], source_ + i * stride_, 1, t_.channels);
  });
  each_target(sample, [stride = stride_](float* target, auto& taps, const float* w) INLINED {
    each_quad(stride, [&](Index c) INLINED {
      quad(target + c) =
          w[0] * quad(taps[0] + c) + w[1] * quad(taps[1] + c) + w[2] * quad(taps[2] + c);
    });
  });
  sample_ = sample;
}

void PatchGather::gather(int threads, const Array& x, Index sample, Index first_patch,
                         Index patches, Rows to) {
  if (t_.channels == 1 && !t_.taps)  // a copy would bring nothing together
    return x.typed(sample * x.stride[0], [&](auto* values) {
      parallel_for(threads, patches, [&](int, Index p) {
        t_.patches.typed((first_patch + p) * t_.size, [&, row = to[p]](auto* patch) INLINED {
          const Index size = t_.size, vertices = t_.vertices, step = x.stride[2];
          for (Index v = 0; v < size; ++v)
            row[v] = fastops::read(values + within(patch[v], vertices) * step);
        });
      });
    });
  if (sample != sample_) read(threads, x, sample);
  parallel_for(threads, patches, [&](int, Index p) {
    each_patch_vertex(first_patch + p, 1, to.from(p),
                      [](Quad& place, Quad& vertex) INLINED { place = vertex; });
  });
}

void PatchGather::clear(int threads) {
  each_strip(threads, [&](Index first, Index count) {
    std::fill_n(source_ + first * stride_, count * stride_, 0.f);
  });
  std::fill_n(source_ + t_.vertices * stride_, stride_, 0.f);
  if (t_.taps) std::fill_n(&resampled_[0], t_.targets * stride_, 0.f);
}

// What runs over a vertex's channels lands in its padding, which `write` leaves behind.
void PatchGather::scatter(Rows from, Index first_patch, Index patches) {
  each_patch_vertex(first_patch, patches, from,
                    [](Quad& place, Quad& vertex) INLINED { vertex += place; });
}

void PatchGather::write(int threads, const Array& x, Index sample) {
  each_target(sample, [stride = stride_](float* target, auto& taps, const float* w) INLINED {
    each_quad(stride, [&](Index c) INLINED {
      UNROLL for (int i = 0; i < 3; ++i) quad(taps[i] + c) += w[i] * quad(target + c);
    });
  });
  float* to = x.floats() + sample * x.stride[0];
  if (t_.channels == 1) return separate<1>(source_, to, t_.vertices);
  if (t_.channels == 2) return separate<2>(source_, to, t_.vertices);
  if (t_.channels == 3) return separate<3>(source_, to, t_.vertices);
  if (t_.channels == 4) return separate<4>(source_, to, t_.vertices);
  each_strip(threads, [&](Index first, Index count) {
    for (Index c = 0; c < t_.channels; c += SQUARE) {
      const Index some = std::min<Index>(SQUARE, t_.channels), at = std::min(c, t_.channels - some);
      copy_transposed({source_ + first * stride_ + at, stride_, 1},
                      {to + at * t_.vertices + first, t_.vertices}, count, some);
    }
  });
}

}  // namespace fastops
