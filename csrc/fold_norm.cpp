// A block's layer norm, folded into its weights. fastops/fold_norm/reference.py has the formulas.
#include <cmath>
#include <numeric>

#include "kernels.h"
#include "outer_sums.h"
#include "parallel.h"
#include "spectrum.h"

namespace fastops {
namespace {

constexpr Index CHUNK = 192, CHUNK_ROW = CHUNK + 16, PART = 8 * CHUNK;  // frequencies
using Vector = std::vector<double>;

// A spectrum as (batch, channels, frequencies), of which zero is the first.
struct Waves : Spectrum {
  Index step;

  Waves(const Array& array, const Array& like) : Spectrum(array), step(frequency_stride()) {
    require(array.size == like.size && step, "spectra must have one shape, and no gaps");
  }

  // Frequency zero is left out, and the rows are padded with zeros.
  void read(Index sample, Index first, Index count, Rows to) const {
    copy_padded({at(sample, 0) + first * step, channel_stride, step}, to, channels, count);
    for (Index c = 0; !first && c < channels; ++c) to[c][0] = 0;
  }

  void write(Rows from, Index sample, Index first, Index count) const {
    float* to = at(sample, 0) + first * step;
    if (channel_stride == 1 && step != 1)
      return copy_transposed({from.data, from.row, 1}, {to, step}, channels, count);
    for (Index c = 0; c < channels; ++c) copy_run(from[c], 1, to + c * channel_stride, step, count);
  }
};

// Where `far` is a matrix, it stands for its product with the spectrum.
bool is_mixer(const Maybe& far) { return far && far->rank == 2; }

struct Workspace {
  Scratch memory;
  Rows far, spectrum, other, result;
  OuterSums sums;

  explicit Workspace(Index channels)
      : memory(4 * channels * CHUNK_ROW),
        far{memory, CHUNK_ROW},
        spectrum{far[channels], CHUNK_ROW},
        other{spectrum[channels], CHUNK_ROW},
        result{other[channels], CHUNK_ROW},
        sums(channels, channels) {}
};

// One sample's z = W x + b + idht(far), before the norm.
struct Terms {
  Vector offsets;  // of each channel's mean from the mean of them all
  Vector at_centre;  // the same, with x at its rounded mean
  Vector spread;  // W covariance + 2 far spectrum^T
  Vector alone;  // for each channel, the sum of far times its partner
};

class Folding {
 public:
  const Index batch, channels;
  Vector weight;

  Folding(int threads, const Doubles& mean, const Doubles& covariance, const Maybe& spectrum,
          const Maybe& far, const Maybe& matrix, const Maybe& bias)
      : batch(mean.size[0]), channels(mean.size[1]), mean_(mean),
        covariance_(covariance), bias_(bias) {
    require(mean.rank == 2 && covariance.has_shape({batch, channels, channels}), "bad moments");
    check_layer(matrix, bias);
    require(far ? spectrum && matrix : !spectrum, "the two spectra come together, with weights");
    weight.resize(channels * channels);
    if (matrix) std::copy_n(matrix->floats(), weight.size(), weight.begin());
    else for (Index c = 0; c < channels; ++c) weight[c * channels + c] = 1;
    if (!far) return;
    spectrum_.emplace(*spectrum, *spectrum);
    require(spectrum_->batch == batch && spectrum_->channels == channels, "bad spectrum");
    if (is_mixer(far)) check_layer(far, bias), mixer_ = far->floats();
    else far_.emplace(*far, *spectrum);
    parts_ = ceil_div(spectrum_->frequencies(), PART);
    threads_ = useful_threads(threads, spectrum->count());
    workspaces_ = per_thread<Workspace>(threads_, channels);
  }

  void check_layer(const Maybe& matrix, const Maybe& vector) const {
    require(matrix ? vector && matrix->is_packed_floats({channels, channels}) &&
                         vector->is_packed_floats({channels})
                   : !vector,
            "bad weight or bias");
  }

  void check_affine(const Array& matrices, const Array& vectors) const {
    require(matrices.is_packed_floats({batch, channels, channels}) &&
                vectors.is_packed_floats({batch, channels}),
            "bad weights or biases of the samples");
  }

  const double* mean(Index sample) const { return mean_.data + sample * channels; }
  const double* covariance(Index sample) const {
    return covariance_.data + sample * channels * channels;
  }

  PartSums part_sums() const { return {batch, parts_, channels * (channels + 1)}; }

  // visit(a workspace that holds chunks of far and the spectrum, sample, first, count). With
  // `sums`, what the workspace has summed goes there.
  template <class Visit>
  void each_chunk(const PartSums* sums, Visit visit) {
    parallel_for(threads_, batch * parts_, [&](int thread, Index task) {
      Workspace& w = workspaces_[thread];
      const Index sample = task / parts_, part = task % parts_;
      const Index end = std::min(spectrum_->frequencies(), (part + 1) * PART);
      for (Index first = part * PART; first < end; first += CHUNK) {
        const Index count = std::min(CHUNK, end - first);
        spectrum_->read(sample, first, count, w.spectrum);
        if (far_) far_->read(sample, first, count, w.far);
        else multiply(channels, count, channels, {mixer_, channels, 1}, w.spectrum, Assign{w.far});
        visit(w, sample, first, count);
      }
      if (sums) w.sums.finish(sums->part(sample, part));
    });
  }

  // The sums over frequencies that `terms` needs. Without a `partner`, far is its own.
  PartSums sum_waves(const std::optional<Waves>& partner) {
    PartSums sums = part_sums();
    each_chunk(&sums, [&](Workspace& w, Index sample, Index first, Index count) {
      w.sums.add(w.far, w.spectrum, count);
      if (partner) partner->read(sample, first, count, w.other);
      for (Index c = 0; c < channels; ++c) {
        const float *own = w.far[c], *other = partner ? w.other[c] : own;
        Vec sum{};
        for (Index i = 0; i < count; i += LANES) sum = fma(load(own + i), load(other + i), sum);
        w.sums.add_alone(c, sum);
      }
    });
    return sums;
  }

  Terms terms(Index sample, const PartSums& sums) const {
    const Vector zeros(channels), total = sums.total(sample);
    const double *m = mean(sample), *g = covariance(sample);
    Terms t{zeros, zeros, Vector(weight.size()), zeros};
    for (Index i = 0; i < channels; ++i) {
      double *spread = &t.spread[i * channels];
      t.offsets[i] = (bias_ ? bias_->floats()[i] : 0.0) + far_constant(sample, i);
      t.alone[i] = total[i * (channels + 1) + channels];
      for (Index j = 0; j < channels; ++j) spread[j] = 2 * total[i * (channels + 1) + j];
      for (Index p = 0; p < channels; ++p) {
        const double w = weight[i * channels + p];
        t.offsets[i] += w * m[p];
        t.at_centre[i] += w * (float(m[p]) - m[p]);
        for (Index j = 0; j < channels; ++j) spread[j] += w * g[p * channels + j];
      }
    }
    centre(t.offsets);
    for (Index i = 0; i < channels; ++i) t.at_centre[i] += t.offsets[i];
    return t;
  }

  static void centre(Vector& values) {
    const double mean = std::accumulate(values.begin(), values.end(), 0.0) / values.size();
    for (double& value : values) value -= mean;
  }

 private:
  double far_constant(Index sample, Index i) const {
    double sum = far_ ? *far_->at(sample, i) : 0;
    for (Index j = 0; mixer_ && j < channels; ++j)
      sum += double(mixer_[i * channels + j]) * *spectrum_->at(sample, j);
    return sum;
  }

  const float* mixer_ = nullptr;
  int threads_ = 1;
  const Doubles &mean_, &covariance_;
  const Maybe& bias_;
  std::optional<Waves> far_, spectrum_;
  Index parts_ = 0;
  std::vector<Workspace> workspaces_;
};

double dot(const Vector& a, const Vector& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

// to = a * x + b * y
void blend(float a, const float* x, float b, const float* y, float* to, Index count) {
  for (Index i = 0; i < count; i += LANES) store(to + i, a * load(x + i) + b * load(y + i));
}

}  // namespace

bool fold_norm(int threads, double eps, double most_cancellation, Doubles mean, Doubles covariance,
               Maybe spectrum, Maybe far, Maybe weight, Maybe bias, Array gain, Array shift,
               MaybeDoubles known, Array centre, Array new_weight, Array new_bias, Maybe new_far,
               Doubles scale) {
  Folding f(threads, mean, covariance, spectrum, far, weight, bias);
  const Index batch = f.batch, n = f.channels;
  f.check_affine(new_weight, new_bias);
  require(gain.is_packed_floats({n}) && shift.is_packed_floats({n}) &&
              centre.is_packed_floats({batch, n}) && scale.has_shape({batch}) &&
              (!known || known->has_shape({batch})) && bool(new_far) == bool(far),
          "bad norm or outputs");

  const PartSums sums = f.sum_waves({});
  bool cancels = false;
  for (Index sample = 0; sample < batch; ++sample) {
    const Terms t = f.terms(sample, sums);
    const double energy = std::accumulate(t.alone.begin(), t.alone.end(), 0.0);
    const double within = known ? known->data[sample] : dot(t.spread, f.weight) + energy;
    const double rest = dot(t.offsets, t.offsets) + n * eps;
    scale.data[sample] = 1 / std::sqrt((std::max(within, 0.0) + rest) / n);
    double largest = 0;
    for (Index i = 0, at = sample * n; i < n; ++i, ++at) {
      const double factor = gain.floats()[i] * scale.data[sample];
      centre.floats()[at] = float(mean.data[at]);
      new_bias.floats()[at] = float(shift.floats()[i] + factor * t.at_centre[i]);
      for (Index j = 0; j < n; ++j) {
        const double w = f.weight[i * n + j];
        new_weight.floats()[at * n + j] = float(factor * w);
        largest += w * w * f.covariance(sample)[j * n + j];
      }
    }
    cancels |= largest > most_cancellation * (within + rest);
  }
  if (!far) return cancels;
  const Waves scaled(*new_far, *spectrum);
  f.each_chunk(nullptr, [&](Workspace& w, Index sample, Index first, Index count) {
    for (Index c = 0; c < n; ++c)
      scale_row(float(gain.floats()[c] * scale.data[sample]), w.far[c], count);
    scaled.write(w.far, sample, first, count);
  });
  return cancels;
}

void fold_norm_backward(int threads, Doubles mean, Doubles covariance, Maybe spectrum, Maybe far,
                        Maybe weight, Maybe bias, Array gain, Doubles scale, Array grad_new_weight,
                        Array grad_new_bias, Maybe grad_new_far, Doubles grad_mean,
                        Doubles grad_covariance, Maybe grad_spectrum, Maybe grad_far,
                        Maybe grad_weight, Maybe grad_bias, Array grad_gain, Array grad_shift) {
  Folding f(threads, mean, covariance, spectrum, far, weight, bias);
  const Index batch = f.batch, n = f.channels;
  f.check_affine(grad_new_weight, grad_new_bias);
  f.check_layer(grad_weight, grad_bias);
  require(gain.is_packed_floats({n}) && scale.has_shape({batch}) &&
              grad_gain.is_packed_floats({n}) && grad_shift.is_packed_floats({n}) &&
              grad_mean.has_shape({batch, n}) && grad_covariance.has_shape({batch, n, n}) &&
              (!far || (grad_new_far && grad_spectrum && grad_far)),
          "bad norm or gradients");
  std::optional<Waves> incoming;
  if (far) incoming.emplace(*grad_new_far, *spectrum);

  const PartSums sums = f.sum_waves(incoming);
  Vector gram(n * n), of_weight(n * n), of_bias(n), of_gain(n), of_shift(n);
  for (Index p = 0; p < n; ++p)
    for (Index i = 0; i < n; ++i)
      for (Index j = 0; j < n; ++j) gram[i * n + j] += f.weight[p * n + i] * f.weight[p * n + j];
  Vector of_variance(batch), of_constants;  // the former of n times the variance
  for (Index sample = 0; sample < batch; ++sample) {
    const Terms t = f.terms(sample, sums);
    const float *of_matrix = grad_new_weight.floats() + sample * n * n,
                *of_vector = grad_new_bias.floats() + sample * n;
    const double r = scale.data[sample], *m = f.mean(sample), *g = f.covariance(sample);
    double& pull = of_variance[sample];
    for (Index i = 0; i < n; ++i) {
      const double of_factor = std::inner_product(of_matrix + i * n, of_matrix + (i + 1) * n,
                                                  &f.weight[i * n],
                                                  of_vector[i] * t.at_centre[i] + t.alone[i]);
      of_gain[i] += of_factor * r;
      of_shift[i] += of_vector[i];
      pull -= of_factor * gain.floats()[i] * r * r * r / (2 * n);
    }
    Vector of_means(n);
    for (Index i = 0; i < n; ++i)
      of_means[i] = of_vector[i] * r * gain.floats()[i] + 2 * pull * t.offsets[i];
    Folding::centre(of_means);
    of_constants.insert(of_constants.end(), of_means.begin(), of_means.end());
    double* of_mean = grad_mean.data + sample * n;
    std::fill_n(of_mean, n, 0.0);
    for (Index i = 0; i < n; ++i) {
      const double factor = r * gain.floats()[i], of_offset = of_vector[i] * factor;
      double* of_row = &of_weight[i * n];
      of_bias[i] += of_means[i];
      for (Index j = 0; j < n; ++j) {
        of_row[j] += factor * of_matrix[i * n + j] + of_offset * (float(m[j]) - m[j]) +
                     of_means[i] * m[j] + pull * t.spread[i * n + j];
        of_mean[j] += f.weight[i * n + j] * (of_means[i] - of_offset);
        grad_covariance.data[(sample * n + i) * n + j] = pull * gram[i * n + j];
      }
      for (Index p = 0; p < n; ++p)  // the covariance is symmetric
        for (Index j = 0; j < n; ++j) of_row[j] += pull * f.weight[i * n + p] * g[p * n + j];
    }
  }
  std::copy(of_gain.begin(), of_gain.end(), grad_gain.floats());
  std::copy(of_shift.begin(), of_shift.end(), grad_shift.floats());
  if (grad_weight) {
    std::copy(of_weight.begin(), of_weight.end(), grad_weight->floats());
    std::copy(of_bias.begin(), of_bias.end(), grad_bias->floats());
  }
  if (!far) return;

  const bool mixes = is_mixer(far);
  const Waves given(*spectrum, *spectrum), of_spectrum(*grad_spectrum, *spectrum);
  std::optional<Waves> of_far;
  if (mixes) f.check_layer(grad_far, grad_bias);
  else of_far.emplace(*grad_far, *spectrum);
  f.each_chunk(mixes ? &sums : nullptr, [&](Workspace& w, Index sample, Index first, Index count) {
    const float pull = float(2 * of_variance[sample]);
    multiply(n, count, n, {weight->floats(), 1, n}, w.far, Assign{w.result});
    multiply(n, count, n, {weight->floats(), n, 1}, w.spectrum, Accumulate{w.far});
    incoming->read(sample, first, count, w.other);
    for (Index c = 0; c < n; ++c) {
      scale_row(pull, w.result[c], count);
      const float factor = float(gain.floats()[c] * scale.data[sample]);
      blend(pull, w.far[c], factor, w.other[c], w.far[c], count);
      if (!first) w.far[c][0] = float(of_constants[sample * n + c]);
    }
    if (mixes) {
      multiply(n, count, n, {far->floats(), 1, n}, w.far, Accumulate{w.result});
      w.sums.add(w.far, w.spectrum, count);
    } else of_far->write(w.far, sample, first, count);
    of_spectrum.write(w.result, sample, first, count);
  });
  if (!mixes) return;
  Vector of_mixer(n * n);
  for (Index sample = 0; sample < batch; ++sample) {
    const Vector total = sums.total(sample);
    for (Index i = 0; i < n; ++i)
      for (Index j = 0; j < n; ++j)
        of_mixer[i * n + j] +=
            total[i * (n + 1) + j] + of_constants[sample * n + i] * *given.at(sample, j);
  }
  std::copy(of_mixer.begin(), of_mixer.end(), grad_far->floats());
}

}  // namespace fastops
