#include "patch_gather.h"

namespace fastops {
namespace {

typedef float Quad __attribute__((vector_size(16), aligned(4)));

INLINE Quad& quad(float* at) { return *reinterpret_cast<Quad*>(at); }

// The operator has checked every index. This keeps reads in bounds even if they change meanwhile.
INLINE Index within(std::int64_t index, Index count) {
  return std::min<Index>(std::uint32_t(index), count - 1);
}

template <int CHANNELS, class Item>
void interleave(const Item* __restrict from, Index channel_stride, Index step,
                float* __restrict to, Index count) {
  const auto copy = [=](Index step) INLINED {
    for (Index i = 0; i < count; ++i)
      UNROLL for (int c = 0; c < GROUP; ++c)
        to[GROUP * i + c] = c < CHANNELS ? read(from + c * channel_stride + i * step) : 0;
  };
  if (step == 1) copy(1);  // in vectors
  else copy(step);
}

template <int CHANNELS>
void separate(const float* __restrict from, float* __restrict to, Index channel_stride,
              Index count) {
  for (Index i = 0; i < count; ++i)
    UNROLL for (int c = 0; c < CHANNELS; ++c) to[c * channel_stride + i] = from[GROUP * i + c];
}

template <bool TO_GROUPS>
void reorder(const PatchTables& t, const float* from, float* to) {
  const Index size = t.size, channels = t.channels;
  for (Index group = 0; group < t.groups; ++group)
    with_constant<GROUP>(t.channels_of(group), [&](auto count) {
      for (Index v = 0; v < size; ++v) {
        const Index plain = v * channels + GROUP * group;
        const Index grouped = t.first_feature(group) + v * count;
        std::memcpy(to + (TO_GROUPS ? grouped : plain), from + (TO_GROUPS ? plain : grouped),
                    count * sizeof(float));
      }
    });
}

}  // namespace

PatchTables::PatchTables(const Array& x, const AnyIndices& patches,
                         const std::optional<Indices>& taps, const Maybe& tap_weights,
                         const std::optional<Indices>& choice)
    : patches(patches), taps(taps), tap_weights(tap_weights), choice(choice), batch(x.size[0]),
      channels(x.size[1]), vertices(x.size[2]), count(patches.size[0]), size(patches.size[1]),
      features(size * channels), targets(taps ? taps->size[1] : vertices),
      groups(ceil_div(channels, GROUP)) {
  require(x.rank == 3 && patches.rank == 2, "bad surface or patches");
  require(!taps || (taps->rank == 3 && taps->size[2] == 3 && tap_weights && choice &&
                    tap_weights->is_packed_floats({taps->size[0], targets, 3}) &&
                    choice->rank == 1 && choice->size[0] == batch),
          "bad tables");
}

void PatchTables::to_groups(const float* from, float* to) const { reorder<true>(*this, from, to); }

void PatchTables::from_groups(const float* from, float* to) const {
  reorder<false>(*this, from, to);
}

PatchGather::PatchGather(const PatchTables& tables)
    : t_(tables), source_((t_.vertices + 1) * GROUP), resampled_(t_.taps ? t_.targets * GROUP : 0) {
  quad(source_ + t_.vertices * GROUP) = Quad{};
}

// visit(a resampled vertex, its three sources, their weights)
template <class Visit>
INLINE void PatchGather::each_target(Index sample, Visit visit) const {
  if (!t_.taps) return;
  const Index vertices = t_.vertices, targets = t_.targets;
  const Index table = within(t_.choice->data[sample], t_.taps->size[0]) * targets * 3;
  const std::int32_t* indices = t_.taps->data + table;
  const float* weights = t_.tap_weights->floats() + table;
  float *const source = source_, *target = resampled_;
  for (Index v = 0; v < targets; ++v, indices += 3, weights += 3, target += GROUP) {
    float* taps[3];
    UNROLL for (int i = 0; i < 3; ++i) {
      std::uint32_t bits;
      std::memcpy(&bits, weights + i, sizeof bits);
      const std::int32_t weightless = -std::int32_t(bits << 1 == 0);  // all ones, with no branch
      taps[i] = source + within(indices[i] | weightless, vertices + 1) * GROUP;
    }
    visit(quad(target), taps, weights);
  }
}

// visit(a vertex's place in its row, the vertex)
template <class Visit>
INLINE void PatchGather::each_patch_vertex(Piece piece, Index first_patch, Index patches, Rows rows,
                                           Visit visit) const {
  const Index size = t_.size, channels = t_.channels_of(piece.group), targets = t_.targets;
  float* const surface = t_.taps ? resampled_ : source_;
  for (Index p = 0; p < patches; ++p)
    t_.patches.typed((first_patch + p) * size, [=](auto* patch) INLINED {
      float* place = rows[p];
      for (Index v = 0; v < size; ++v, place += channels)
        visit(quad(place), quad(surface + within(patch[v], targets) * GROUP));
    });
}

void PatchGather::read(const Array& x, Piece piece) {
  x.typed(piece.start_in(x), [&](auto* from) {
    with_constant<GROUP>(t_.channels_of(piece.group), [&](auto channels) {
      interleave<channels>(from, x.stride[1], x.stride[2], source_, t_.vertices);
    });
  });
  each_target(piece.sample, [](Quad& target, auto& taps, const float* w) INLINED {
    target = w[0] * quad(taps[0]) + w[1] * quad(taps[1]) + w[2] * quad(taps[2]);
  });
  held_ = piece;
}

void PatchGather::gather(const Array& x, Piece piece, Index first_patch, Index patches, Rows to) {
  if (t_.channels_of(piece.group) == 1 && !t_.taps)  // a copy would bring nothing together
    return x.typed(piece.start_in(x), [&](auto* values) {
      for (Index p = 0; p < patches; ++p)
        t_.patches.typed((first_patch + p) * t_.size, [&, row = to[p]](auto* patch) INLINED {
          const Index size = t_.size, vertices = t_.vertices, step = x.stride[2];
          for (Index v = 0; v < size; ++v)
            row[v] = fastops::read(values + within(patch[v], vertices) * step);
        });
    });
  if (piece.sample != held_.sample || piece.group != held_.group) read(x, piece);
  each_patch_vertex(piece, first_patch, patches, to,
                    [](Quad& place, Quad& vertex) INLINED { place = vertex; });
}

void PatchGather::clear() {
  std::fill_n(&source_[0], (t_.vertices + 1) * GROUP, 0.f);
  if (t_.taps) std::fill_n(&resampled_[0], t_.targets * GROUP, 0.f);
}

// What runs over a vertex's channels lands in its padding, which `write` leaves behind.
void PatchGather::scatter(Rows from, Piece piece, Index first_patch, Index patches) {
  each_patch_vertex(piece, first_patch, patches, from,
                    [](Quad& place, Quad& vertex) INLINED { vertex += place; });
}

void PatchGather::resample_back(Index sample) {
  each_target(sample, [](Quad& target, auto& taps, const float* w) INLINED {
    UNROLL for (int i = 0; i < 3; ++i) quad(taps[i]) += w[i] * target;
  });
}

void PatchGather::add(const PatchGather& other, Index first, Index count) {
  add_run(other.source_ + first * GROUP, source_ + first * GROUP, count * GROUP);
}

void PatchGather::write(const Array& x, Piece piece, Index first, Index count) const {
  with_constant<GROUP>(t_.channels_of(piece.group), [&](auto channels) {
    separate<channels>(source_ + first * GROUP, x.floats() + piece.start_in(x) + first, x.stride[1],
                       count);
  });
}

}  // namespace fastops
