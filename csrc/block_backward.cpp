// The fused block, backward. It recomputes y from x, and then
//
//   g      = grad_y + idht(grad_spectrum) / voxels + pull (y - centre) + push
//   grad_u = g * SELU'(u)
//   grad_x = weight^T grad_u + passed, plus g with a skip
//
// `pull` and `push` are what the gradients of y's covariance and mean ask of each voxel.
#include "block_driver.h"
#include "kernels.h"
#include "activations.h"

namespace fastops {
namespace {

struct Gradients {
  Maybe y, passed, spectrum;
  Array x;
  std::vector<float> pull, push;  // empty without moments

  void add_moments(const BlockInputs& in, const Doubles& mean, const Doubles& grad_mean,
                   const Doubles& grad_covariance) {
    const Index channels = in.channels;
    const double share = 1.0 / (in.depth * in.voxels);
    for (Index sample = 0; sample < in.batch; ++sample)
      for (Index i = 0; i < channels; ++i) {
        const double* matrix = grad_covariance.data + sample * channels * channels;
        double constant = share * grad_mean.data[sample * channels + i];
        for (Index j = 0; j < channels; ++j) {
          const double factor = share * (matrix[i * channels + j] + matrix[j * channels + i]);
          constant -= factor * (mean.data[sample * channels + j] - in.shift(sample, j));
          pull.push_back(float(factor));
        }
        push.push_back(float(constant));
      }
  }
};

struct Workspace : BlockWorkspace {
  ScratchSlice u, g;
  Scratch more;
  Rows shifted, total;
  LineList lines;

  Workspace(const BlockInputs& in, const Gradients& grad)
      : BlockWorkspace(in), u(in, bool(in.far)), g(in, grad.spectrum && grad.x.is_bfloat16),
        more(2 * in.channels * CHUNK_ROW), shifted{more, CHUNK_ROW},
        total{shifted[in.channels], CHUNK_ROW} {}
};

// Turns `mixed` into SELU'(u), and fills `shifted` with y - centre (y itself without a skip).
void recompute(Workspace& w, Index sample, const Slice& far, Index first, Index count,
               const Slice& x, const Slice& grad_y) {
  const BlockInputs& in = w.in;
  for (Index c = 0; c < in.channels; ++c) {
    const float bias = in.vector(in.bias, sample)[c], skip = in.skip;
    const float *centred = w.centred[c], *from_far = in.far ? far.floats(c) + first : nullptr;
    float *mixed = w.mixed[c], *shifted = w.shifted[c];
    Lookahead x_ahead = x.fetch(c, first + CHUNK), grad_ahead = grad_y.fetch(c, first + CHUNK);
    map_selu(
        count,
        [&](Index i, auto lanes) INLINED {
          x_ahead.step();
          const Vec near = load(mixed + i) + bias;
          return from_far ? near + load(from_far + i, lanes) : near;
        },
        [&](Index i, auto, Vec value) INLINED {
          grad_ahead.step();
          store(shifted + i, fma(load(centred + i), splat(skip), value));
          store(mixed + i, selu_slope(value));
        });
  }
}

// Completes g in `total`, which holds any pull. With weights, `mixed` and `grad_u` become grad_u.
template <class Item>
void gather(Workspace& w, Index c, Index count, const float* push, const Item* grad_y,
            const float* synthesised, float* grad_u) {
  float *total = w.total[c], *mixed = w.mixed[c];
  const bool weighted = bool(w.in.weight);
  const float skip = w.in.skip, constant = push ? *push : 0;
  Vec sum{};
  each_part(count, [&](Index i, auto lanes) INLINED {
    Vec g = push ? load(total + i) + constant : Vec{};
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

template <class From, class To>
void add_run(const float* total, const From* from, To* to, Index count) {
  each_part(count, [&](Index i, auto lanes) INLINED {
    store(to + i, load(total + i) + load(from + i, lanes), lanes);
  });
}

void finish_slice(Workspace& w, const Gradients& grad, Index sample, Index d, const Slice& u,
                  const Slice& synthesised) {
  const BlockInputs& in = w.in;
  const Index channels = in.channels;
  const bool pulled = !grad.pull.empty();
  const Slice x(in.x, sample, d), grad_x(grad.x, sample, d), next(grad.x, sample, d + 1),
      grad_y(grad.y ? *grad.y : in.x, sample, d),
      passed(grad.passed ? *grad.passed : in.x, sample, d);
  for (Index first = 0; first < in.voxels; first += CHUNK) {
    const Index count = std::min(CHUNK, in.voxels - first);
    w.lines.clear();
    if (grad.passed) passed.list(first + CHUNK, CHUNK, w.lines);
    next.list(first, count, w.lines);
    if (!in.weight) grad_y.list(first + CHUNK, CHUNK, w.lines);
    if (!in.weight) x.list(first + CHUNK, CHUNK, w.lines);
    const Index steps = product_steps(channels, count, channels);
    auto ahead =
        w.lines.spread_over(pulled * steps + (in.weight ? steps + w.sums.steps(count) : 0));
    w.begin_chunk(x, sample, first, count);
    if (in.weight) recompute(w, sample, u, first, count, x, grad_y);
    if (pulled)
      multiply(channels, count, channels, {&grad.pull[sample * channels * channels], channels, 1},
               in.weight ? w.shifted : w.centred, Assign{w.total}, ahead);
    for (Index c = 0; c < channels; ++c)
      grad_y.typed(c, first, [&](auto* from) {
        gather(w, c, count, pulled ? &grad.push[sample * channels + c] : nullptr,
               grad.y ? from : nullptr, grad.spectrum ? synthesised.floats(c) + first : nullptr,
               in.far ? u.floats(c) + first : nullptr);
      });
    if (in.weight) {
      const Scalars transposed{in.matrix(in.weight, sample).data, 1, channels};
      multiply(channels, count, channels, transposed, w.mixed, Accumulate{w.total}, ahead);
      w.sums.add(w.mixed, w.centred, count, ahead);
    }
    for (Index c = 0; c < channels; ++c)
      grad_x.typed(c, first, [&](auto* to) {
        if (!grad.passed) return copy_run(w.total[c], 1, to, 1, count);
        passed.typed(c, first, [&](auto* from) { add_run(w.total[c], from, to, count); });
      });
  }
}

void write_gradients(const BlockInputs& in, const PartSums& sums, float* weight, float* bias) {
  for (Index sample = 0; sample < in.batch; ++sample) {
    const std::vector<double> total = sums.total(sample);
    for (auto row = total.begin(); row != total.end(); row += in.channels + 1) {
      weight = std::copy_n(row, in.channels, weight);
      *bias++ = float(row[in.channels]);
    }
  }
}

}  // namespace

void block_backward(int threads, std::optional<Bases> bases, bool skip, Array x, Array centre,
                    Maybe weight, Maybe bias, Maybe far, MaybeDoubles mean, Maybe grad_y,
                    Maybe passed, Maybe grad_spectrum, MaybeDoubles grad_mean,
                    MaybeDoubles grad_covariance, Array grad_x, Maybe grad_weight, Maybe grad_bias,
                    Maybe grad_far) {
  const BlockInputs in(bases, skip, x, centre, weight, bias, far);
  threads = useful_threads(threads, x.count());
  require(bool(grad_far) == bool(far) && bool(grad_weight) == bool(weight),
          "a gradient is missing");
  in.check_volume(grad_y);
  in.check_volume(passed);
  in.check_volume(grad_x);
  in.check_spectrum(grad_spectrum);
  in.check_spectrum(grad_far);
  in.check_affine(grad_weight, grad_bias);
  in.check_moments(mean, grad_covariance);
  in.check_moments(grad_mean, grad_covariance);
  prefer_huge_pages(grad_x);

  Gradients grad{grad_y, passed, grad_spectrum, grad_x, {}, {}};
  if (mean) grad.add_moments(in, *mean, *grad_mean, *grad_covariance);
  auto workspaces = per_thread<Workspace>(threads, in, grad);
  const PartSums sums = in.slice_sums(bool(weight));
  Sheets u_sheets(in, threads, far, grad_far), g_sheets(in, threads, grad_spectrum, {});
  const Array& incoming = grad_y ? *grad_y : x;
  for (Index first = 0; first < in.batch; first += Sheets::samples(in)) {
    const Index samples = std::min(Sheets::samples(in), in.batch - first);
    u_sheets.from_source(first, samples, 1.f);
    g_sheets.from_source(first, samples, float(1.0 / (in.depth * in.voxels)));
    parallel_for(threads, samples * in.depth, [&](int thread, Index task) {
      Workspace& w = workspaces[thread];
      const Index sample = first + task / in.depth, d = task % in.depth;
      const Slice u(w.u.array, sample, d), g(grad_x.is_bfloat16 ? w.g.array : grad_x, sample, d);
      if (grad_spectrum) g_sheets.synthesise(*w.transform, sample, d, g, {incoming, sample, d});
      if (far) u_sheets.synthesise(*w.transform, sample, d, u, {x, sample, d});
      finish_slice(w, grad, sample, d, u, g);
      if (weight) w.sums.finish(sums.part(sample, d));
      if (far) u_sheets.analyse(*w.transform, sample, d, u, {incoming, sample, d + 1});
    });
    u_sheets.to_target(first, samples, 1.f);
  }
  if (weight) write_gradients(in, sums, grad_weight->floats(), grad_bias->floats());
}

}  // namespace fastops
