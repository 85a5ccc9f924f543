// The fused block, forward: one read of x and one write of y.
#include "block_driver.h"
#include "kernels.h"

namespace fastops {
namespace {

struct Workspace : BlockWorkspace {
  Planar y;
  ScratchSlice scratch;
  Workspace(const BlockInputs& in, const Maybe& written)
      : BlockWorkspace(in), y(in, written ? *written : in.x),
        scratch(in, in.far && y.array().is_bfloat16) {}
};

// Writes a chunk of y. With `far`, that is in y's place where y is float32. If SUMS, `mixed`
// becomes y - centre (y itself without a skip), which is added up.
template <bool FAR, bool SUMS, class Item>
__attribute__((noinline)) void activate(Workspace& w, Index sample, Index first, Index count,
                                        const Slice& x, const Slice& far, Item* y, Index plane,
                                        const Slice& next_y) {
  const BlockInputs& in = w.in;
  const Vec skip = splat(in.skip);
  for (Index c = 0; c < in.channels; ++c, y += plane) {
    const Vec centre = splat(in.shift(sample, c));
    const Coming of_y = next_y.coming(c, first);
    float *centred = w.centred[c], *mixed = w.mixed[c];
    Vec sum{};
    const auto write = [&](Index i, auto lanes, Vec value) INLINED {
      of_y.fetch(i);
      const Vec shifted = keep(fma(load(centred + i), skip, value), lanes);
      store(y + i, shifted + centre, lanes);
      if (SUMS) store(mixed + i, shifted), sum += shifted;
    };
    w.each_activated<FAR>(sample, c, first, count, x, far, write);
    if (SUMS) w.sums.add_alone(c, sum);
  }
}

void finish_slice(Workspace& w, Index sample, const Slice& x, const Slice& far, const Slice& y,
                  bool wants_sums) {
  const BlockInputs& in = w.in;
  const Slice next_y = y.ahead(in);
  for (Index first = 0; first < in.voxels; first += CHUNK) {
    const Index count = std::min(CHUNK, in.voxels - first);
    if (in.weight) {
      w.begin_chunk(x, sample, first, count);
      w.mix_chunk(sample, count);
      y.typed(0, first, [&](auto* to) {
        with_flag(bool(in.far), [&](auto has_far) {
          with_flag(wants_sums, [&](auto sums) {
            activate<decltype(has_far)::value, sums>(w, sample, first, count, x, far, to,
                                                     y.volume.stride[1], next_y);
          });
        });
      });
    } else if (wants_sums) {
      w.begin_chunk<true>(x, sample, first, count);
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
      const Slice given = w.x.read(sample, d), out(result, sample, d);
      const Slice synthesised(result.is_bfloat16 ? w.scratch.array : result, sample, d);
      if (far) sheets.synthesise(*w.transform, sample, d, synthesised, given);
      finish_slice(w, sample, given, synthesised, out, bool(mean));
      if (y) w.y.write(sample, d);
      if (mean) w.sums.finish(sums.part(sample, d));
      if (spectrum) sheets.analyse(*w.transform, sample, d, out, w.x.slice(sample, d + 1));
    });
    sheets.to_target(first, samples, float(1.0 / (in.depth * in.voxels)));
  }
  if (mean) write_moments(in, sums, *mean, *covariance);
}

}  // namespace fastops
