// A norm over each sample of a map, with the activation that follows it.
#include <cmath>

#include "activations.h"
#include "kernels.h"
#include "outer_sums.h"
#include "parallel.h"

namespace fastops {
namespace {

enum Activation { IDENTITY, RELU, SELU };

constexpr Index RUN_FLOATS = 768, PART_FLOATS = 32 * RUN_FLOATS;

// Some numbers that lie side by side: whole voxels of a channels-last map, or part of one channel.
struct Run {
  Index at, count;
  bool is_planar;
  Index channel;

  // `values` is what Layout::repeated gives.
  INLINE Vec of_channels(const float* values, Index i) const {
    return is_planar ? splat(values[channel]) : load(values + i);
  }
};

// A sample is cut into stretches, which are its channels or else all of it, and those into runs.
struct Layout {
  bool is_planar;
  Index batch, channels, size, stretch, run, runs_in_stretch, runs, runs_in_part, parts;

  Layout(const Array& x, const Array& gain, const Doubles& moments, Index activation)
      : is_planar(!x.is_channels_last()), batch(x.size[0]), channels(x.size[1]) {
    require(fits(x) && moments.has_shape({batch, 2}) && activation <= SELU,
            "bad map, moments or activation");
    size = x.count() / batch, stretch = is_planar ? size / channels : size;
    run = is_planar ? std::min(stretch, RUN_FLOATS) : whole_voxels();
    runs_in_stretch = ceil_div(stretch, run), runs = size / stretch * runs_in_stretch;
    runs_in_part = ceil_div(PART_FLOATS, run), parts = ceil_div(runs, runs_in_part);
    check_vector(gain);
  }

  bool fits(const Array& map) const {
    return is_planar ? map.rank == 5 && map.contiguous_from(0) : map.is_channels_last();
  }
  Index whole_voxels() const { return channels * ceil_div(RUN_FLOATS, channels); }

  void check_vector(const Array& vector) const {
    require(vector.is_packed_floats({channels}), "bad gain or shift");
  }

  void check_alike(const Array& x, const Array& other) const {
    require(other.size == x.size && fits(other) && other.is_bfloat16 == x.is_bfloat16,
            "the maps must have one shape, layout and type");
  }

  Scratch repeated(const Array& vector) const {
    Scratch values = Scratch::zeros(padded(whole_voxels()));
    for (Index i = 0; i < whole_voxels(); i += channels)
      std::copy_n(vector.floats(), channels, values + i);
    return values;
  }

  // visit(Run) for those of a task, which is sample * parts + part.
  template <class Visit>
  INLINE void each_run(Index task, Visit visit) const {
    const Index first = task % parts * runs_in_part;
    for (Index i = first; i < std::min(runs, first + runs_in_part); ++i) {
      const Index channel = i / runs_in_stretch, start = i % runs_in_stretch * run;
      visit(Run{task / parts * size + channel * stretch + start, std::min(run, stretch - start),
                is_planar, channel});
    }
  }
};

// Of some numbers, to which others can be added without cancellation.
struct Moments {
  double count = 0, mean = 0, squares = 0;

  void add(const Moments& other) {
    const double gap = other.mean - mean, share = other.count / (count + other.count);
    squares += other.squares + gap * gap * count * share;
    mean += gap * share;
    count += other.count;
  }
};

// The mean is in two parts, so that a large one costs no digits.
struct Standardise {
  float high, low, scale;

  Standardise(const Doubles& moments, Index sample)
      : high(float(moments.data[2 * sample])), low(float(moments.data[2 * sample] - high)),
        scale(float(moments.data[2 * sample + 1])) {}

  INLINE Vec operator()(Vec x) const { return (x - high - low) * scale; }
};

template <class Item>
Moments moments_of(const Item* x, Index count) {
  const float centre = read(x);
  Vec first{}, sum{}, squares{};
  each_part(count, [&](Index i, auto lanes) INLINED {
    first += keep(load(x + i, lanes) - centre, lanes);
  });
  const float rough = centre + lane_sum(first) / count;
  each_part(count, [&](Index i, auto lanes) INLINED {
    prefetch(x + i, 2 * RUN_FLOATS * sizeof *x);  // or memory would rest during this second visit
    const Vec centred = keep(load(x + i, lanes) - rough, lanes);
    sum += centred;
    squares += centred * centred;
  });
  const double rest = double(lane_sum(sum)) / count;
  return {double(count), rough + rest, std::max(lane_sum(squares) - rest * rest * count, 0.0)};
}

template <class Item>
void forward(int threads, const Layout& n, Index activation, double eps, const Item* x,
             const float* gain, const float* shift, Item* y, const Doubles& moments) {
  std::vector<Moments> parts(n.batch * n.parts);
  parallel_for(threads, parts.size(), [&](int, Index task) {
    Moments part;
    n.each_run(task, [&](Run run) { part.add(moments_of(x + run.at, run.count)); });
    parts[task] = part;
  });
  for (Index sample = 0; sample < n.batch; ++sample) {
    Moments all;
    for (Index part = 0; part < n.parts; ++part) all.add(parts[sample * n.parts + part]);
    moments.data[2 * sample] = all.mean;
    moments.data[2 * sample + 1] = 1 / std::sqrt(all.squares / all.count + eps);
  }
  parallel_for(threads, parts.size(), [&](int, Index task) {
    const Standardise standardise(moments, task / n.parts);
    n.each_run(task, [=](Run run) {
      const Index at = run.at, count = run.count;
      const auto give = [=](Index i, auto lanes) INLINED {
        return fma(standardise(load(x + at + i, lanes)), run.of_channels(gain, i),
                   run.of_channels(shift, i));
      };
      const auto take = [=](Index i, auto lanes, Vec u) INLINED { store(y + at + i, u, lanes); };
      if (activation == SELU) return map_selu(count, give, take);
      const Vec least = splat(activation == RELU ? 0 : -INFINITY);
      each_part(count, [=](Index i, auto lanes) INLINED {
        take(i, lanes, larger(least, give(i, lanes)));
      });
    });
  });
}

// The activation's slope is read from y, or without it found again from x and `shift`.
template <bool KEPT, class Item>
void backward(int threads, const Layout& n, Index activation, const Item* x, const float* gain,
              const float* shift, const Item* y, const Doubles& moments, const Item* grad_y,
              Item* grad_x, float* grad_gain, float* grad_shift) {
  const auto before_activation = [=](Run run, Index i, auto lanes, Vec standard) INLINED {
    const Vec grad = load(grad_y + run.at + i, lanes);
    if (activation == IDENTITY) return grad;
    const Vec value = KEPT ? load(y + run.at + i, lanes)
                           : fma(standard, run.of_channels(gain, i), run.of_channels(shift, i));
    if (activation == RELU) return value <= 0.f ? Vec{} : grad;
    return grad * (KEPT ? selu_slope(value) : selu_slope_at(value));
  };
  const Index row = padded(n.run), channels = n.channels;
  const PartSums sums(n.batch, n.parts, 2 * channels);
  const auto scratch = per_thread<Scratch>(threads, 2 * row);
  parallel_for(threads, n.batch * n.parts, [&](int thread, Index task) {
    const Standardise standardise(moments, task / n.parts);
    float *alone = scratch[thread], *weighted = alone + row, *part = sums.part(0, task);
    std::fill_n(alone, 2 * row, 0.f);
    std::fill_n(part, 2 * channels, 0.f);
    // add(place in the run, the gradient, its product with the standardised x)
    const auto each_term = [=](Run run, auto add) INLINED {
      each_part(run.count, [=](Index i, auto lanes) INLINED {
        const Vec standard = standardise(load(x + run.at + i, lanes));
        const Vec grad = before_activation(run, i, lanes, standard);
        add(i, grad, keep(grad * standard, lanes));
      });
    };
    n.each_run(task, [=](Run run) {
      if (!run.is_planar)
        return each_term(run, [=](Index i, Vec grad, Vec product) INLINED {
          store(alone + i, load(alone + i) + grad);
          store(weighted + i, load(weighted + i) + product);
        });
      Vec grads{}, products{};
      each_term(run, [&](Index, Vec grad, Vec product) INLINED {
        grads += grad, products += product;
      });
      part[run.channel] += lane_sum(grads);
      part[channels + run.channel] += lane_sum(products);
    });
    for (Index i = 0; !n.is_planar && i < n.run; i += channels)
      for (Index c = 0; c < channels; ++c) {
        part[c] += alone[i + c];
        part[channels + c] += weighted[i + c];
      }
  });
  std::vector<double> of_parameters(2 * channels), means(2 * n.batch);
  for (Index sample = 0; sample < n.batch; ++sample) {
    const std::vector<double> total = sums.total(sample);
    for (Index i = 0; i < 2 * channels; ++i) {
      of_parameters[i] += total[i];
      means[2 * sample + i / channels] += total[i] * gain[i % channels] / n.size;
    }
  }
  std::copy_n(of_parameters.begin(), channels, grad_shift);
  std::copy_n(of_parameters.begin() + channels, channels, grad_gain);
  parallel_for(threads, n.batch * n.parts, [&](int, Index task) {
    const Index sample = task / n.parts;
    const Standardise standardise(moments, sample);
    const float mean = float(means[2 * sample]), slope = float(means[2 * sample + 1]);
    n.each_run(task, [=](Run run) {
      each_part(run.count, [=, at = run.at](Index i, auto lanes) INLINED {
        const Vec standard = standardise(load(x + at + i, lanes));
        const Vec own = before_activation(run, i, lanes, standard) * run.of_channels(gain, i);
        const Vec shared = mean + slope * standard;
        store(grad_x + at + i, (own - shared) * standardise.scale, lanes);
      });
    });
  });
}

}  // namespace

void volume_norm(int threads, Index activation, double eps, Array x, Array gain, Array shift,
                 Array y, Doubles moments) {
  const Layout n(x, gain, moments, activation);
  n.check_vector(shift);
  n.check_alike(x, y);
  prefer_huge_pages(y);
  x.typed(0, [&](auto* from) {
    forward(useful_threads(threads, x.count()), n, activation, eps, from, n.repeated(gain),
            n.repeated(shift), static_cast<decltype(from)>(y.data), moments);
  });
}

void volume_norm_backward(int threads, Index activation, Array x, Array gain, Maybe shift, Maybe y,
                          Doubles moments, Array grad_y, Array grad_x, Array grad_gain,
                          Array grad_shift) {
  const Layout n(x, gain, moments, activation);
  require(bool(shift) != bool(y), "expected either y or the shift");
  const Array shifts = shift.value_or(gain), kept = y.value_or(x);
  for (const Array& each : {shifts, grad_gain, grad_shift}) n.check_vector(each);
  for (const Array& each : {kept, grad_y, grad_x}) n.check_alike(x, each);
  prefer_huge_pages(grad_x);
  x.typed(0, [&](auto* from) {
    const auto data = [](const Array& array) { return static_cast<decltype(from)>(array.data); };
    with_flag(bool(y), [&](auto is_kept) {
      backward<is_kept>(useful_threads(threads, x.count()), n, activation, from, n.repeated(gain),
                        n.repeated(shifts), data(kept), moments, data(grad_y), data(grad_x),
                        grad_gain.floats(), grad_shift.floats());
    });
  });
}

}  // namespace fastops
