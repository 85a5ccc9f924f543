// The fused block, forward: one read of x and one write of y.
#include "block_driver.h"
#include "kernels.h"
#include "activations.h"

namespace fastops {
namespace {

struct Workspace : BlockWorkspace {
  Planar y;
  ScratchSlice scratch;
  Workspace(const BlockInputs& in, const Maybe& written)
      : BlockWorkspace(in), y(in, written ? *written : in.x),
        scratch(in, in.far && y.array().is_bfloat16) {}
};

// One channel of a chunk. `mixed` becomes y - centre (y itself without a skip), whose sum is
// returned. `far`, if any, is in y's place where y is float32.
template <bool FAR, class Item>
Vec activate(const float* centred, float* mixed, const float* far, Item* y, Index count, float bias,
             float centre, float skip, Lookahead x_ahead, Lookahead y_ahead) {
  Vec sum{};
  map_selu(
      count,
      [&](Index i, auto lanes) INLINED {
        x_ahead.step();
        const Vec near = load(mixed + i) + bias;
        return FAR ? near + load(far + i, lanes) : near;
      },
      [&](Index i, auto lanes, Vec value) INLINED {
        y_ahead.step();
        const Vec shifted = keep(fma(load(centred + i), splat(skip), value), lanes);
        store(mixed + i, shifted);
        store(y + i, shifted + centre, lanes);
        sum += shifted;
      });
  return sum;
}

// Of a padded row. Three sums, since one would wait for each addition.
INLINE Vec add_up(const float* row, Index count, Lookahead ahead) {
  Vec sums[TILE_VECTORS] = {};
  Index i = 0;
  for (; i + PANEL <= count; i += PANEL, ahead.steps<TILE_VECTORS>())
    each_of(sums, [&](int at, Vec& sum) INLINED { sum += load(row + i + at); });
  for (; i < count; i += LANES, ahead.step()) sums[0] += load(row + i);
  return sums[0] + sums[1] + sums[2];
}

void finish_slice(Workspace& w, Index sample, const Slice& x, const Slice& far, const Slice& y,
                  const Slice& next_y, bool wants_sums) {
  const BlockInputs& in = w.in;
  for (Index first = 0; first < in.voxels; first += CHUNK) {
    const Index count = std::min(CHUNK, in.voxels - first);
    w.begin_chunk(x, sample, first, count);
    if (in.weight) w.mix_chunk(sample, count);
    for (Index c = 0; c < in.channels; ++c) {
      Vec sum{};
      Lookahead ahead = x.fetch(c, first + CHUNK);
      if (in.weight)
        y.typed(c, first, [&](auto* to) {
          using Item = std::remove_pointer_t<decltype(to)>;
          sum = (in.far ? activate<true, Item> : activate<false, Item>)(
              w.centred[c], w.mixed[c], in.far ? far.floats(c) + first : nullptr, to, count,
              in.vector(in.bias, sample)[c], in.shift(sample, c), in.skip, ahead,
              next_y.fetch(c, first));
        });
      else sum = add_up(w.centred[c], count, ahead);
      if (wants_sums) w.sums.add_alone(c, sum);
    }
    if (wants_sums) w.sums.add_symmetric(in.weight ? w.mixed : w.centred, count);
  }
}

void write_moments(const BlockInputs& in, const PartSums& sums, const Doubles& mean,
                   const Doubles& covariance) {
  const Index channels = in.channels, row = channels + 1;
  const double share = 1.0 / (in.depth * in.voxels);
  double *means = mean.data, *products = covariance.data;
  for (Index sample = 0; sample < in.batch; ++sample) {
    const std::vector<double> total = sums.total(sample);
    const auto average = [&](Index i, Index j) { return share * total[i * row + j]; };
    for (Index i = 0; i < channels; ++i) {
      *means++ = average(i, channels) + in.shift(sample, i);
      for (Index j = 0; j < channels; ++j)
        *products++ = average(i, j) - average(i, channels) * average(j, channels);
    }
  }
}

}  // namespace

void block(int threads, std::optional<Bases> bases, bool skip, Array x, Array centre, Maybe weight,
           Maybe bias, Maybe far, Maybe y, Maybe spectrum, MaybeDoubles mean,
           MaybeDoubles covariance) {
  const BlockInputs in(bases, skip, x, centre, weight, bias, far);
  threads = useful_threads(threads, x.count());
  require(bool(y) == bool(weight), "y is written exactly where there are weights");
  in.check_volume(y);
  in.check_spectrum(spectrum);
  in.check_moments(mean, covariance);
  if (y) prefer_huge_pages(*y);

  auto workspaces = per_thread<Workspace>(threads, in, y);
  const PartSums sums = in.slice_sums(bool(mean));
  Sheets sheets(in, threads, far, spectrum);
  for (Index first = 0; first < in.batch; first += Sheets::samples(in)) {
    const Index samples = std::min(Sheets::samples(in), in.batch - first);
    sheets.from_source(first, samples, 1.f);
    parallel_for(threads, samples * in.depth, [&](int thread, Index task) {
      Workspace& w = workspaces[thread];
      const Index sample = first + task / in.depth, d = task % in.depth;
      const Array& result = (y ? w.y : w.x).array();
      const Slice given = w.x.read(sample, d), out(result, sample, d), next(result, sample, d + 1);
      const Slice synthesised(result.is_bfloat16 ? w.scratch.array : result, sample, d);
      if (far) sheets.synthesise(*w.transform, sample, d, synthesised, given);
      finish_slice(w, sample, given, synthesised, out, next, bool(mean));
      if (y) w.y.write(sample, d);
      if (mean) w.sums.finish(sums.part(sample, d));
      if (spectrum) sheets.analyse(*w.transform, sample, d, out, w.x.slice(sample, d + 1));
    });
    sheets.to_target(first, samples, float(1.0 / (in.depth * in.voxels)));
  }
  if (mean) write_moments(in, sums, *mean, *covariance);
}

}  // namespace fastops
