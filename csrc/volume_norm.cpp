// A norm over each sample of a channels-last map, with the activation that follows it.
#include <cmath>

#include "activations.h"
#include "kernels.h"
#include "outer_sums.h"
#include "parallel.h"

namespace fastops {
namespace {

enum Activation { IDENTITY, RELU, SELU };

constexpr Index RUN_FLOATS = 768, RUNS_IN_PART = 32;

bool is_channels_last(Array x) {
  std::rotate(&x.size[1], &x.size[2], &x.size[5]);
  std::rotate(&x.stride[1], &x.stride[2], &x.stride[5]);
  return x.rank == 5 && x.contiguous_from(0);
}

// A sample is cut into runs of whole voxels, along which a channel's numbers repeat.
struct Layout {
  Index batch, channels, size, run, parts;

  Layout(const Array& x, const Array& gain, const Doubles& moments, Index activation)
      : batch(x.size[0]), channels(x.size[1]) {
    require(is_channels_last(x) && moments.has_shape({batch, 2}) && activation <= SELU,
            "bad map, moments or activation");
    size = x.count() / batch, run = channels * ceil_div(RUN_FLOATS, channels);
    parts = ceil_div(size, run * RUNS_IN_PART);
    check_vector(gain);
  }

  void check_vector(const Array& vector) const {
    require(vector.is_packed_floats({channels}), "bad gain or shift");
  }

  static void check_alike(const Array& x, const Array& other) {
    require(other.size == x.size && is_channels_last(other) && other.is_bfloat16 == x.is_bfloat16,
            "the maps must have one shape and type");
  }

  Scratch repeated(const Array& vector) const {
    Scratch values = Scratch::zeros(padded(run));
    for (Index i = 0; i < run; i += channels) std::copy_n(vector.floats(), channels, values + i);
    return values;
  }

  // visit(offset, count) for the runs of a task, which is sample * parts + part.
  template <class Visit>
  INLINE void each_run(Index task, Visit visit) const {
    const Index first = task % parts * run * RUNS_IN_PART;
    for (Index i = first; i < std::min(size, first + run * RUNS_IN_PART); i += run)
      visit(task / parts * size + i, std::min(run, size - i));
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
    n.each_run(task, [&](Index at, Index count) { part.add(moments_of(x + at, count)); });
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
    n.each_run(task, [=](Index at, Index count) {
      const auto give = [=](Index i, auto lanes) INLINED {
        return fma(standardise(load(x + at + i, lanes)), load(gain + i), load(shift + i));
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

template <class Item>
void backward(int threads, const Layout& n, Index activation, const Item* x, const float* gain,
              const Item* y, const Doubles& moments, const Item* grad_y, Item* grad_x,
              float* grad_gain, float* grad_shift) {
  const auto before_activation = [=](Index i, auto lanes) INLINED {
    const Vec grad = load(grad_y + i, lanes);
    if (activation == IDENTITY) return grad;
    const Vec value = load(y + i, lanes);
    return activation == SELU ? grad * selu_slope(value) : value <= 0.f ? Vec{} : grad;
  };
  const Index row = padded(n.run), channels = n.channels;
  const PartSums sums(n.batch, n.parts, 2 * channels);
  const auto scratch = per_thread<Scratch>(threads, 2 * row);
  parallel_for(threads, n.batch * n.parts, [&](int thread, Index task) {
    const Standardise standardise(moments, task / n.parts);
    float *alone = scratch[thread], *weighted = alone + row, *part = sums.part(0, task);
    std::fill_n(alone, 2 * row, 0.f);
    n.each_run(task, [=](Index at, Index count) {
      each_part(count, [=](Index i, auto lanes) INLINED {
        const Vec grad = before_activation(at + i, lanes);
        const Vec product = keep(grad * standardise(load(x + at + i, lanes)), lanes);
        store(alone + i, load(alone + i) + grad);
        store(weighted + i, load(weighted + i) + product);
      });
    });
    std::fill_n(part, 2 * channels, 0.f);
    for (Index i = 0; i < n.run; i += channels)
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
    n.each_run(task, [=](Index at, Index count) {
      each_part(count, [=](Index i, auto lanes) INLINED {
        const Vec own = before_activation(at + i, lanes) * load(gain + i);
        const Vec shared = mean + slope * standardise(load(x + at + i, lanes));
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

void volume_norm_backward(int threads, Index activation, Array x, Array gain, Array y,
                          Doubles moments, Array grad_y, Array grad_x, Array grad_gain,
                          Array grad_shift) {
  const Layout n(x, gain, moments, activation);
  for (const Array& each : {grad_gain, grad_shift}) n.check_vector(each);
  for (const Array& each : {y, grad_y, grad_x}) n.check_alike(x, each);
  prefer_huge_pages(grad_x);
  x.typed(0, [&](auto* from) {
    const auto data = [](const Array& array) { return static_cast<decltype(from)>(array.data); };
    backward(useful_threads(threads, x.count()), n, activation, from, n.repeated(gain), data(y),
             moments, data(grad_y), data(grad_x), grad_gain.floats(), grad_shift.floats());
  });
}

}  // namespace fastops
