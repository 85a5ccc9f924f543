// The fused block, backward. It recomputes y from x, and then
//
//   g      = grad_y + idht(grad_spectrum) / voxels + pull (y - centre) + push
//   grad_u = g * SELU'(u)
//   grad_x = weight^T grad_u, plus g with a skip
//
// `pull` and `push` are what the gradients of y's covariance and mean ask of each voxel.
#include "block_driver.h"
#include "kernels.h"
#include "selu.h"

namespace fastops {
namespace {

struct Gradients {
  Maybe y, spectrum, pull, push;
  Array x;
};

struct Workspace : BlockWorkspace {
  ScratchSlice u, g;
  Scratch more;
  Rows shifted, total;

  Workspace(const BlockInputs& in, const Gradients& grad)
      : BlockWorkspace(in),
        u(in, bool(in.far)),
        g(in, grad.spectrum && grad.x.is_bfloat16),
        more(2 * in.channels * CHUNK),
        shifted{more, CHUNK},
        total{more + in.channels * CHUNK, CHUNK} {}
};

// Turns `mixed` into SELU'(u), and fills `shifted` with y - centre (y itself without a skip).
void recompute(Workspace& w, Index sample, const Slice& far, Index first, Index count) {
  const BlockInputs& in = w.in;
  for (Index c = 0; c < in.channels; ++c) {
    const float bias = in.vector(in.bias, sample)[c], skip = in.skip;
    const float *centred = w.centred[c], *from_far = in.far ? far.floats(c) + first : nullptr;
    float *mixed = w.mixed[c], *shifted = w.shifted[c];
    map_selu(
        count,
        [=](Index i, auto lanes) INLINED {
          const Vec near = load(mixed + i) + bias;
          return from_far ? near + load(from_far + i, lanes) : near;
        },
        [=](Index i, auto, Vec value) INLINED {
          store(shifted + i, fma(load(centred + i), splat(skip), value));
          store(mixed + i, selu_slope(value));
        });
  }
}

// Completes g in `total`, which holds the pull. With weights, `mixed` and `grad_u` become grad_u.
template <class Item>
void gather(Workspace& w, Index c, Index count, float push, const Item* grad_y,
            const float* synthesised, float* grad_u) {
  float *total = w.total[c], *mixed = w.mixed[c];
  const bool weighted = bool(w.in.weight);
  const float skip = w.in.skip;
  Vec sum{};
  each_part(count, [&](Index i, auto lanes) INLINED {
    Vec g = load(total + i) + push;
    if (grad_y) g += load(grad_y + i, lanes);
    if (synthesised) g += load(synthesised + i, lanes);
    store(total + i, g * skip);
    if (!weighted) return;
    g = keep(g * load(mixed + i), lanes);
    store(mixed + i, g);
    if (grad_u) store(grad_u + i, g, lanes);
    sum += g;
  });
  w.sums.add_alone(c, sum);
}

void finish_slice(Workspace& w, const Gradients& grad, Index sample, Index d, const Slice& u,
                  const Slice& synthesised) {
  const BlockInputs& in = w.in;
  const Index channels = in.channels, tiles = 3 * product_tiles(channels, CHUNK) + w.sums.tiles();
  const Slice x(in.x, sample, d), grad_x(grad.x, sample, d),
      grad_y(grad.y ? *grad.y : in.x, sample, d);
  for (Index first = 0; first < in.voxels; first += CHUNK) {
    const Index count = std::min(CHUNK, in.voxels - first);
    w.lines.clear();
    x.list(w.lines, first + CHUNK);
    if (grad.y) grad_y.list(w.lines, first + CHUNK);
    auto ahead = w.lines.spread_over(tiles);

    w.begin_chunk(x, sample, first, count, ahead);
    if (in.weight) recompute(w, sample, u, first, count);
    if (grad.pull)
      multiply(channels, count, channels, in.matrix(grad.pull, sample),
               in.weight ? w.shifted : w.centred, Assign{w.total}, ahead);
    else
      std::fill_n(w.total.data, channels * CHUNK, 0.f);
    for (Index c = 0; c < channels; ++c)
      grad_y.typed(c, first, [&](auto* from) {
        gather(w, c, count, grad.push ? in.vector(grad.push, sample)[c] : 0,
               grad.y ? from : nullptr, grad.spectrum ? synthesised.floats(c) + first : nullptr,
               in.far ? u.floats(c) + first : nullptr);
      });
    if (in.weight) {
      const Scalars transposed{in.matrix(in.weight, sample).data, 1, channels};
      multiply(channels, count, channels, transposed, w.mixed, Accumulate{w.total}, ahead);
      w.sums.add(w.mixed, w.centred, count, ahead);
    }
    for (Index c = 0; c < channels; ++c)
      grad_x.typed(c, first, [&](auto* to) { copy_run(w.total[c], 1, to, 1, count); });
  }
}

}  // namespace

void block_backward(int threads, std::optional<Bases> bases, bool skip, Array x, Array centre,
                    Maybe weight, Maybe bias, Maybe far, Maybe grad_y, Maybe grad_spectrum,
                    Maybe pull, Maybe push, Array grad_x, Maybe grad_far, Maybe sums) {
  const BlockInputs in(bases, skip, x, centre, weight, bias, far);
  require(bool(grad_far) == bool(far) && bool(sums) == bool(weight), "a gradient is missing");
  in.check_volume(grad_y);
  in.check_volume(grad_x);
  in.check_spectrum(grad_spectrum);
  in.check_spectrum(grad_far);
  in.check_affine(pull, push);
  in.check_sums(sums);
  prefer_huge_pages(grad_x);

  const Gradients grad{grad_y, grad_spectrum, pull, push, grad_x};
  auto workspaces = per_thread<Workspace>(threads, in, grad);
  Sheets u_sheets(in, threads, far, grad_far), g_sheets(in, threads, grad_spectrum, {});
  for (Index first = 0; first < in.batch; first += Sheets::samples(in)) {
    const Index samples = std::min(Sheets::samples(in), in.batch - first);
    u_sheets.from_source(first, samples, 1.f);
    g_sheets.from_source(first, samples, float(1.0 / (in.depth * in.voxels)));
    parallel_for(threads, samples * in.depth, [&](int thread, Index task) {
      Workspace& w = workspaces[thread];
      const Index sample = first + task / in.depth, d = task % in.depth;
      const Slice u(w.u.array, sample, d), g(grad_x.is_bfloat16 ? w.g.array : grad_x, sample, d);
      if (grad_spectrum) g_sheets.synthesise(*w.transform, sample, d, g);
      if (far) u_sheets.synthesise(*w.transform, sample, d, u);
      finish_slice(w, grad, sample, d, u, g);
      if (sums) w.sums.finish(in.sums_of(sums, sample, d));
      if (far) u_sheets.analyse(*w.transform, sample, d, u);
    });
    u_sheets.to_target(first, samples, 1.f);
  }
}

}  // namespace fastops
