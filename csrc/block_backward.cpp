// The fused block, backward. It takes y if that was kept, or recomputes it from x, and then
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

// With a skip, SELU(u) is y - x, which has y's rounding. That decides a sign near zero about as
// well as recomputing does, unless y is this many times as large as u, or as 1.
constexpr double MOST_ROUNDING = 64;

bool reveals_activation(const BlockInputs& in, const Doubles& mean, const Doubles& covariance) {
  const Index n = in.channels;
  for (Index i = 0; in.skip && i < in.batch * n; ++i) {
    const float* weights = in.weight->floats() + i * n;
    const double of_y = mean.data[i] * mean.data[i] + covariance.data[i * n + i % n];
    const double bias = in.bias->floats()[i];
    double of_u = bias * bias;
    for (Index j = 0, first = i / n * n; j < n; ++j)
      of_u += double(weights[j]) * weights[j] * covariance.data[(first + j) * n + j];
    if (!(of_y <= MOST_ROUNDING * MOST_ROUNDING * std::min(of_u, 1.0))) return false;
  }
  return true;
}

struct Gradients {
  Maybe kept;  // y itself
  Maybe y, passed, spectrum;
  Array x;
  std::vector<float> pull, push;  // empty without moments

  bool in_place() const { return y && y->data == x.data; }
  // Whether idht(spectrum) can wait in x's gradient.
  bool x_is_free() const { return !x.is_bfloat16 && !in_place(); }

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
  Planar y, grad_y, passed, grad_x;  // those that are missing stand for x, and are not read
  ScratchSlice u, g;
  Scratch more;
  Rows shifted, total;
  LineList lines;

  Workspace(const BlockInputs& in, const Gradients& grad)
      : BlockWorkspace(in), y(in, grad.kept ? *grad.kept : in.x),
        grad_y(in, grad.y ? *grad.y : in.x), passed(in, grad.passed ? *grad.passed : in.x),
        grad_x(in, grad.x), u(in, in.far || (grad.kept && grad.spectrum)),
        g(in, grad.spectrum && !grad.x_is_free() && !grad.kept),
        more(2 * in.channels * CHUNK_ROW), shifted{more, CHUNK_ROW},
        total{shifted[in.channels], CHUNK_ROW} {}
};

// Turns `mixed` into SELU'(u), and fills `shifted` with y - centre (y itself without a skip).
void recompute(Workspace& w, Index sample, const Slice& far, Index first, Index count,
               const Slice& x, const Slice& grad_y) {
  const BlockInputs& in = w.in;
  w.mix_chunk(sample, count);
  for (Index c = 0; c < in.channels; ++c) {
    const float skip = in.skip, *centred = w.centred[c];
    float *mixed = w.mixed[c], *shifted = w.shifted[c];
    const Coming of_grad = grad_y.coming(c, first + CHUNK);
    const auto write = [&](Index i, auto, Vec value) INLINED {
      of_grad.fetch(i);
      store(shifted + i, fma(load(centred + i), splat(skip), value));
      store(mixed + i, selu_slope(value));
    };
    with_flag(bool(in.far), [&](auto has_far) INLINED {
      w.each_activated<has_far>(sample, c, first, count, x, far, write);
    });
  }
}

// The same, from y.
void recall(Workspace& w, Index sample, const Slice& y, Index first, Index count, const Slice& x,
            const Slice& grad_y) {
  for (Index c = 0; c < w.in.channels; ++c) {
    const float shift = w.in.shift(sample, c), skip = w.in.skip;
    const float *centred = w.centred[c], *from = y.floats(c) + first;
    float *mixed = w.mixed[c], *shifted = w.shifted[c];
    const Coming of_x = x.coming(c, first + CHUNK), of_grad = grad_y.coming(c, first + CHUNK);
    each_part(count, [&](Index i, auto lanes) INLINED {
      of_x.fetch(i);
      of_grad.fetch(i);
      const Vec value = load(from + i, lanes) - shift;
      store(shifted + i, value);
      store(mixed + i, selu_slope(skip ? value - load(centred + i) : value));
    });
  }
}

alignas(CACHE_LINE) constexpr float ZEROS[CHUNK] = {};

// Calls `use` with a channel's chunk, or with zeros if the volume is not there.
template <class Use>
INLINE void chunk_or_zeros(bool exists, const Slice& slice, Index c, Index first, Use use) {
  if (exists && slice.volume.is_bfloat16)
    use(static_cast<const BFloat16*>(slice.volume.data) + slice.plane(c) + first);
  else use(exists ? slice.floats(c) + first : ZEROS);
}

// Completes g, whose pull is in `total`, and leaves there all of grad_x but the weights' part.
// With weights, `mixed` and `grad_u` become grad_u.
template <bool WEIGHTED, class Item, class Passed>
void gather(Workspace& w, Index c, Index count, const float* pull, float push, const Item* grad_y,
            const Passed* passed, const float* synthesised, float* grad_u) {
  float *total = w.total[c], *mixed = w.mixed[c];
  const Vec skip = splat(w.in.skip);
  Vec sum{};
  each_part(count, [&](Index i, auto lanes) INLINED {
    Vec g = (load(pull + i) + push) + (load(grad_y + i, lanes) + load(synthesised + i, lanes));
    store(total + i, fma(g, skip, load(passed + i, lanes)));
    if (!WEIGHTED) return;
    g = keep(g * load(mixed + i), lanes);
    store(mixed + i, g);
    store(grad_u + i, g, lanes);
    sum += g;
  });
  w.sums.add_alone(c, sum);
}

void finish_slice(Workspace& w, const Gradients& grad, Index sample, Index d, const Slice& u,
                  const Slice& synthesised) {
  const BlockInputs& in = w.in;
  const Index channels = in.channels;
  const bool pulled = !grad.pull.empty();
  const Slice x = w.x.read(sample, d), y = grad.kept ? w.y.read(sample, d) : x,
              grad_y = grad.y ? w.grad_y.read(sample, d) : x,
              passed = grad.passed ? w.passed.read(sample, d) : x,
              grad_x = w.grad_x.slice(sample, d), next = grad_x.ahead(in);
  for (Index first = 0; first < in.voxels; first += CHUNK) {
    const Index count = std::min(CHUNK, in.voxels - first);
    w.lines.clear();
    if (grad.passed) passed.list(first + CHUNK, CHUNK, w.lines);
    if (grad.kept) y.list(first + CHUNK, CHUNK, w.lines);
    if (!grad.in_place() && grad.kept) grad_x.list(first + CHUNK, CHUNK, w.lines);
    if (!grad.in_place() && !grad.kept) next.list(first, count, w.lines);
    if (!in.weight) grad_y.list(first + CHUNK, CHUNK, w.lines);
    if (!in.weight) x.list(first + CHUNK, CHUNK, w.lines);
    const Index steps = product_steps(channels, count, channels);
    auto ahead =
        w.lines.spread_over(pulled * steps + (in.weight ? steps + w.sums.steps(count) : 0));
    w.begin_chunk(x, sample, first, count);
    if (grad.kept) recall(w, sample, y, first, count, x, grad_y);
    else if (in.weight) recompute(w, sample, u, first, count, x, grad_y);
    if (pulled)
      multiply(channels, count, channels, {&grad.pull[sample * channels * channels], channels, 1},
               in.weight ? w.shifted : w.centred, Assign{w.total}, ahead);
    for (Index c = 0; c < channels; ++c)
      chunk_or_zeros(bool(grad.y), grad_y, c, first, [&](auto* of_y) INLINED {
        chunk_or_zeros(bool(grad.passed), passed, c, first, [&](auto* added) INLINED {
          with_flag(bool(in.weight), [&](auto weighted) INLINED {
            gather<weighted>(w, c, count, pulled ? w.total[c] : ZEROS,
                             pulled ? grad.push[sample * channels + c] : 0, of_y, added,
                             grad.spectrum ? synthesised.floats(c) + first : ZEROS,
                             in.far ? u.floats(c) + first : w.mixed[c]);
          });
        });
      });
    grad_x.typed(0, first, [&](auto* to) {
      const Index step = grad_x.volume.stride[1];
      if (in.weight)
        multiply(channels, count, channels, {in.matrix(in.weight, sample).data, 1, channels},
                 w.mixed, Write{w.total, nullptr, to, step, count}, ahead);
      else
        for (Index c = 0; c < channels; ++c) copy_run(w.total[c], 1, to + c * step, 1, count);
    });
    if (in.weight) w.sums.add(w.mixed, w.centred, count, ahead);
  }
  w.grad_x.write(sample, d);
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
                    Maybe weight, Maybe bias, Maybe far, Maybe y, MaybeDoubles mean,
                    MaybeDoubles covariance, Maybe grad_y, Maybe passed, Maybe grad_spectrum,
                    MaybeDoubles grad_mean, MaybeDoubles grad_covariance, Array grad_x,
                    Maybe grad_weight, Maybe grad_bias, Maybe grad_far) {
  const BlockInputs in(bases, skip, x, centre, weight, bias, far);
  threads = useful_threads(threads, x.count());
  require(bool(grad_far) == bool(far) && bool(grad_weight) == bool(weight),
          "a gradient is missing");
  require(!y || (weight && mean && !y->is_bfloat16), "y is float32, with weights and moments");
  in.check_volume(y);
  in.check_volume(grad_y);
  in.check_volume(passed);
  in.check_volume(grad_x);
  in.check_spectrum(grad_spectrum);
  in.check_spectrum(grad_far);
  in.check_affine(grad_weight, grad_bias);
  if (y) in.check_moments(mean, covariance);
  in.check_moments(mean, grad_covariance);
  in.check_moments(grad_mean, grad_covariance);
  prefer_huge_pages(grad_x);

  if (y && !reveals_activation(in, *mean, *covariance)) y.reset();
  Gradients grad{y, grad_y, passed, grad_spectrum, grad_x, {}, {}};
  if (mean) grad.add_moments(in, *mean, *grad_mean, *grad_covariance);
  auto workspaces = per_thread<Workspace>(threads, in, grad);
  const PartSums sums = in.slice_sums(bool(weight));
  Sheets u_sheets(in, threads, y ? Maybe{} : far, grad_far);
  Sheets g_sheets(in, threads, grad_spectrum, {});
  for (Index first = 0; first < in.batch; first += Sheets::samples(in)) {
    const Index samples = std::min(Sheets::samples(in), in.batch - first);
    u_sheets.from_source(first, samples, 1.f);
    g_sheets.from_source(first, samples, float(1.0 / (in.depth * in.voxels)));
    parallel_for(threads, samples * in.depth, [&](int thread, Index task) {
      Workspace& w = workspaces[thread];
      const Index sample = first + task / in.depth, d = task % in.depth;
      const Slice u(w.u.array, sample, d);
      const Slice g(y ? w.u.array : grad.x_is_free() ? w.grad_x.array() : w.g.array, sample, d);
      if (grad_spectrum) g_sheets.synthesise(*w.transform, sample, d, g, w.grad_y.slice(sample, d));
      if (far && !y) u_sheets.synthesise(*w.transform, sample, d, u, w.x.slice(sample, d));
      finish_slice(w, grad, sample, d, u, g);
      if (weight) w.sums.finish(sums.part(sample, d));
      if (far)
        u_sheets.analyse(*w.transform, sample, d, u, (y ? w.x : w.grad_y).slice(sample, d + 1));
    });
    u_sheets.to_target(first, samples, 1.f);
  }
  if (weight) write_gradients(in, sums, grad_weight->floats(), grad_bias->floats());
}

}  // namespace fastops
