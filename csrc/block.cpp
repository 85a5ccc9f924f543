// The fused block, forward: one read of x and one write of y.
#include "block_driver.h"
#include "kernels.h"
#include "selu.h"

namespace fastops {
namespace {

struct Workspace : BlockWorkspace {
  ScratchSlice scratch;
  Workspace(const BlockInputs& in, bool needs_scratch)
      : BlockWorkspace(in), scratch(in, needs_scratch) {}
};

// One channel of a chunk. `mixed` becomes y - centre (y itself without a skip), whose sum is
// returned. `far`, if any, is in y's place where y is float32.
template <bool FAR, class Item>
Vec activate(const float* centred, float* mixed, const float* far, Item* y, Index count, float bias,
             float centre, float skip) {
  Vec sum{};
  map_selu(
      count,
      [&](Index i, auto lanes) INLINED {
        const Vec near = load(mixed + i) + bias;
        return FAR ? near + load(far + i, lanes) : near;
      },
      [&](Index i, auto lanes, Vec value) INLINED {
        const Vec shifted = keep(fma(load(centred + i), splat(skip), value), lanes);
        store(mixed + i, shifted);
        store(y + i, shifted + centre, lanes);
        sum += shifted;
      });
  return sum;
}

void finish_slice(Workspace& w, Index sample, const Slice& x, const Slice& far, const Slice& y,
                  bool wants_sums) {
  const BlockInputs& in = w.in;
  const Index tiles = product_tiles(in.channels, CHUNK) + w.sums.tiles() / 2;
  for (Index first = 0; first < in.voxels; first += CHUNK) {
    const Index count = std::min(CHUNK, in.voxels - first);
    w.lines.clear();
    x.list(w.lines, first + CHUNK);
    auto ahead = w.lines.spread_over(tiles);
    w.begin_chunk(x, sample, first, count, ahead);
    for (Index c = 0; c < in.channels; ++c) {
      Vec sum{};
      if (in.weight)
        y.typed(c, first, [&](auto* to) {
          const float bias = in.vector(in.bias, sample)[c];
          const float centre = in.skip ? in.centre.floats()[sample * in.channels + c] : 0;
          sum = in.far ? activate<true>(w.centred[c], w.mixed[c], far.floats(c) + first, to, count,
                                        bias, centre, in.skip)
                       : activate<false>(w.centred[c], w.mixed[c], nullptr, to, count, bias, centre,
                                         in.skip);
        });
      else
        for (Index i = 0; i < count; i += LANES) sum += load(w.centred[c] + i);
      if (wants_sums) w.sums.add_alone(c, sum);
    }
    if (wants_sums) w.sums.add_symmetric(in.weight ? w.mixed : w.centred, count, ahead);
  }
}

}  // namespace

void block(int threads, std::optional<Bases> bases, bool skip, Array x, Array centre, Maybe weight,
           Maybe bias, Maybe far, Maybe y, Maybe spectrum, Maybe sums) {
  const BlockInputs in(bases, skip, x, centre, weight, bias, far);
  require(bool(y) == bool(weight), "y is written exactly where there are weights");
  in.check_volume(y);
  in.check_spectrum(spectrum);
  in.check_sums(sums);
  if (y) prefer_huge_pages(*y);

  const Array& result = y ? *y : x;
  auto workspaces = per_thread<Workspace>(threads, in, far && result.is_bfloat16);
  Sheets sheets(in, threads, far, spectrum);
  for (Index first = 0; first < in.batch; first += Sheets::samples(in)) {
    const Index samples = std::min(Sheets::samples(in), in.batch - first);
    sheets.from_source(first, samples, 1.f);
    parallel_for(threads, samples * in.depth, [&](int thread, Index task) {
      Workspace& w = workspaces[thread];
      const Index sample = first + task / in.depth, d = task % in.depth;
      const Slice out(result, sample, d);
      const Slice synthesised(result.is_bfloat16 ? w.scratch.array : result, sample, d);
      if (far) sheets.synthesise(*w.transform, sample, d, synthesised);
      finish_slice(w, sample, {x, sample, d}, synthesised, out, bool(sums));
      if (sums) w.sums.finish(in.sums_of(sums, sample, d));
      if (spectrum) sheets.analyse(*w.transform, sample, d, out);
    });
    sheets.to_target(first, samples, float(1.0 / (in.depth * in.voxels)));
  }
}

}  // namespace fastops
