#include "patch_gather.h"

namespace fastops {
namespace {

typedef float Quad __attribute__((vector_size(16), aligned(4)));

INLINE Quad& quad(float* at) { return *reinterpret_cast<Quad*>(at); }

// The operator has checked every index. This keeps reads in bounds even if they change meanwhile.
INLINE Index within(std::int32_t index, Index count) {
  return std::min<Index>(std::uint32_t(index), count - 1);
}

template <int COUNT>
struct Taps {
  float* vertex[COUNT];
  float weight[COUNT];
};

template <int CHANNELS, class Item>
void interleave(const Item* __restrict from, Index channel_stride, float* __restrict to, Index count) {
  for (Index i = 0; i < count; ++i)
    UNROLL for (int c = 0; c < 4; ++c)
      to[4 * i + c] = c < CHANNELS ? read(from + c * channel_stride + i) : 0;
}

}  // namespace

PatchTables::PatchTables(const Array& x, const Indices& patches, const std::optional<Indices>& taps,
                         const Maybe& tap_weights, const std::optional<Indices>& choice)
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
    : t_(tables), stride_(ceil_div(tables.channels, 4) * 4), surface_((tables.vertices + 1) * stride_) {
  std::fill_n(surface_ + t_.vertices * stride_, stride_, 0.f);
}

void PatchGather::read(const Array& x, Index sample) {
  if (sample == sample_) return;
  sample_ = sample;
  x.typed(sample * x.stride[0], [&](auto* from) {
    if (x.stride[2] == 1 && t_.channels <= 4) {
      if (t_.channels == 1) interleave<1>(from, x.stride[1], surface_, t_.vertices);
      if (t_.channels == 2) interleave<2>(from, x.stride[1], surface_, t_.vertices);
      if (t_.channels == 3) interleave<3>(from, x.stride[1], surface_, t_.vertices);
      if (t_.channels == 4) interleave<4>(from, x.stride[1], surface_, t_.vertices);
      return;
    }
    for (Index i = 0; i < t_.vertices; ++i) {
      quad(surface_ + (i + 1) * stride_ - 4) = Quad{};
      copy_run(from + i * x.stride[2], x.stride[1], surface_ + i * stride_, 1, t_.channels);
    }
  });
}

// visit(the vertex's place in its row, its taps)
template <class Visit>
INLINE void PatchGather::each_vertex(Index sample, Index first_patch, Index patches, Rows rows,
                                     Visit visit) const {
  const Index size = t_.size, channels = t_.channels, vertices = t_.vertices, targets = t_.targets;
  const Index stride = stride_;
  float* const surface = surface_;
  for (Index p = 0; p < patches; ++p) {
    const std::int32_t* patch = t_.patches.data + (first_patch + p) * size;
    float* row = rows[p];
    if (!t_.taps) {
      for (Index v = 0; v < size; ++v)
        visit(row + v * channels, Taps<1>{{surface + within(patch[v], vertices) * stride}, {1.f}});
      continue;
    }
    const Index table = within(t_.choice->data[sample], t_.taps->size[0]) * targets * 3;
    const std::int32_t* indices = t_.taps->data + table;
    const float* weights = t_.tap_weights->floats() + table;
    for (Index v = 0; v < size; ++v) {
      const Index at = within(patch[v], targets) * 3;
      Taps<3> taps;
      UNROLL for (int i = 0; i < 3; ++i) {
        taps.weight[i] = weights[at + i];
        const Index vertex = within(indices[at + i], vertices);
        taps.vertex[i] = surface + (taps.weight[i] != 0 ? vertex : vertices) * stride;
      }
      visit(row + v * channels, taps);
    }
  }
}

void PatchGather::gather(const Array& x, Index sample, Index first_patch, Index patches, Rows to) {
  read(x, sample);
  each_vertex(sample, first_patch, patches, to, [stride = stride_](float* place, auto taps) INLINED {
    Index c = 0;
    do {
      Quad sum = taps.weight[0] * quad(taps.vertex[0] + c);
      for (std::size_t i = 1; i < std::size(taps.weight); ++i)
        sum += taps.weight[i] * quad(taps.vertex[i] + c);
      quad(place + c) = sum;
    } while ((c += 4) < stride);
  });
}

void PatchGather::clear() { std::fill_n(&surface_[0], (t_.vertices + 1) * stride_, 0.f); }

// What runs over a vertex's channels lands in its padding, which `write` leaves behind.
void PatchGather::scatter(Rows from, Index sample, Index first_patch, Index patches) {
  each_vertex(sample, first_patch, patches, from, [stride = stride_](float* place, auto taps) INLINED {
    for (Index c = 0; c < stride; c += 4)
      for (std::size_t i = 0; i < std::size(taps.weight); ++i)
        quad(taps.vertex[i] + c) += taps.weight[i] * quad(place + c);
  });
}

void PatchGather::write(const Array& x, Index sample) const {
  for (Index c = 0; c < t_.channels; ++c)
    copy_run(surface_ + c, stride_, x.floats() + sample * x.stride[0] + c * x.stride[1], 1,
             t_.vertices);
}

}  // namespace fastops
