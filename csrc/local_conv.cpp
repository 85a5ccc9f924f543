// The 3 x 3 x 3 convolution. Along the depth and the height it is Winograd's, so a square of 2 x 2
// outputs takes 16 products for each of the width's three taps, not 36.
//
// Voxels lie along the vector lanes. A band's rows follow each other with one zero between them,
// which pads both, so a tap is a shift of the whole band.
#include "kernels.h"
#include "large_product.h"
#include "outer_sums.h"
#include "parallel.h"
#include "winograd.h"

namespace fastops {
namespace {

constexpr Index BAND_COLUMNS = 144;
constexpr Index LEAST_PART = 64, MOST_PARTS = 8;  // of a sum: its bands, and how many a thread has
constexpr int TAPS = 3, TERMS = 16, FILTER = 27;

// Two planes of a sample, from `d` on, and some pairs of their rows, from `h` on.
struct Band {
  Index sample, d, h;
};

struct Layout {
  Index depth, height, width, pitch, pairs, in_plane, bands, columns, row;

  explicit Layout(const Array& x)
      : depth(x.size[2]), height(x.size[3]), width(x.size[4]), pitch(width + 1),
        pairs(even_share(ceil_div(height, 2), std::max<Index>(BAND_COLUMNS / pitch, 1))),
        in_plane(ceil_div(height, 2 * pairs)), bands(x.size[0] * ceil_div(depth, 2) * in_plane),
        columns(pairs * pitch - 1),
        row(padded(padded(columns + 2) + pitch + LANES) | CACHE_LINE / sizeof(float)) {}

  Band band(Index number) const {
    const Index planes = number / in_plane, in_sample = ceil_div(depth, 2);
    return {planes / in_sample, planes % in_sample * 2, number % in_plane * pairs * 2};
  }
};

// For each channel, `count` rows as long as a band. One more keeps them off the cache's own period.
class Stack {
 public:
  Stack(const Layout& n, Index channels, Index count)
      : channels(channels), row_(n.row), channel_((count + 1) * n.row),
        memory_(Scratch::zeros(channels * channel_)) {}

  const Index channels;

  Rows of_channel(Index c) const { return {memory_ + c * channel_, row_}; }
  Rows across_channels(Index i, Index first = 0) const {
    return {memory_ + i * row_ + first, channel_};
  }

 private:
  Index row_, channel_;
  Scratch memory_;
};

// visit(a row of the volume as (channels, width), or null beyond its edges; its place in `staged`)
// for a band with a `halo` of 0 or 1. Each plane's even rows, and its odd ones, lie together there.
template <class Visit>
INLINE void each_row(const Layout& n, const Array& volume, Band band, Index group, Index halo,
                     const Stack& staged, Visit visit) {
  const auto& step = volume.stride;
  float* start = volume.floats() + band.sample * step[0] + group * staged.channels * step[1];
  for (Index plane = 0; plane < 2 + 2 * halo; ++plane)
    for (Index r = 0; r < 2 * (n.pairs + halo); ++r) {
      const Index d = band.d + plane - halo, h = band.h + r - halo;
      const bool inside = d >= 0 && d < n.depth && h >= 0 && h < n.height;
      visit(inside ? start + d * step[2] + h * step[3] : nullptr,
            staged.across_channels(2 * plane + r % 2, r / 2 * n.pitch + halo));
    }
}

void stage(const Layout& n, const Array& volume, Band band, Index group, Index halo,
           const Stack& staged) {
  const Index channels = staged.channels, channel = volume.stride[1], step = volume.stride[4];
  const Index width = n.width;
  each_row(n, volume, band, group, halo, staged, [=](const float* from, Rows to) INLINED {
    if (from && step != 1) return copy_transposed({from, step, channel}, to, width, channels);
    for (Index c = 0; c < channels; ++c)
      if (from) copy_run(from + c * channel, 1, to[c], 1, width);
      else std::fill_n(to[c], width, 0.f);
  });
}

void unstage(const Layout& n, const Stack& staged, Band band, Index group, const Array& volume) {
  const Index channels = staged.channels, channel = volume.stride[1], step = volume.stride[4];
  const Index width = n.width;
  const bool is_planar = volume.contiguous_from(0);
  each_row(n, volume, band, group, 0, staged, [=](float* to, Rows from) INLINED {
    if (to && !is_planar) copy_transposed({from.data, from.row, 1}, {to, step}, channels, width);
    for (Index c = 0; to && is_planar && c < channels; ++c)
      copy_run(from[c], 1, to + c * channel, 1, width);
  });
}

// One group of a band of a volume, and its TERMS.
struct Side {
  Stack staged, terms;

  Side(const Layout& n, Index channels, Index halo)
      : staged(n, channels, 4 + 4 * halo), terms(n, channels, TERMS) {}

  template <int HALO, class Step>
  void expand(const Layout& n, const Array& volume, Band band, Index group, Step step) const {
    stage(n, volume, band, group, HALO, staged);
    const Index pitch = n.pitch, columns = n.columns + 2 * HALO;
    for (Index c = 0; c < staged.channels; ++c) {
      const Rows from = staged.of_channel(c), to = terms.of_channel(c);
      for (Index at = 0; at < columns; at += LANES)
        winograd::on_square<2 + 2 * HALO>(
            step,
            [=](int i, int j) INLINED { return load(from[2 * i + j % 2] + j / 2 * pitch + at); },
            [=](int i, int j, Vec x) INLINED { store(to[4 * i + j] + at, x); });
    }
  }

  void contract(const Layout& n, const float* bias, Band band, Index group,
                const Array& volume) const {
    for (Index c = 0, columns = n.columns; c < staged.channels; ++c) {
      const Rows from = terms.of_channel(c), to = staged.of_channel(c);
      const float add = bias ? bias[group * staged.channels + c] : 0;
      for (Index at = 0; at < columns; at += LANES)
        winograd::on_square<4>(
            winograd::to_outputs, [=](int i, int j) INLINED { return load(from[4 * i + j] + at); },
            [=](int i, int j, Vec y) INLINED { store(to[2 * i + j] + at, y + add); });
    }
    unstage(n, staged, band, group, volume);
  }
};

struct Workspace {
  Side in, out;
  Workspace(const Layout& n, Index inputs, Index outputs) : in(n, inputs, 1), out(n, outputs, 0) {}
};

// If `adjoint`, the filters are mirrored, and lead from the weight's outputs to its inputs.
void convolve(int threads, const Array& weight, bool adjoint, const float* bias, Index groups,
              const Array& from, const Array& to) {
  const Layout n(from);
  const Index inputs = from.size[1] / groups, outputs = to.size[1] / groups;
  const Index term = TAPS * inputs, row = TERMS * term + LANES;
  const Scratch filters(groups * outputs * row);  // (outputs, TERMS, inputs, TAPS)
  parallel_for(useful_threads(threads, weight.count()), groups * outputs, [&](int, Index o) {
    const Index first = o / outputs * outputs * inputs, step = adjoint ? -1 : 1;
    for (Index c = 0; c < inputs; ++c) {
      const Index number = adjoint ? first + c * outputs + o % outputs : o * inputs + c;
      const float* given = weight.floats() + number * FILTER + adjoint * (FILTER - 1);
      float* terms = filters + o * row + TAPS * c;
      for (int k = 0; k < TAPS; ++k)
        winograd::on_square<3>(
            winograd::of_filter, [=](int i, int j) { return given[(9 * i + 3 * j + k) * step]; },
            [=](int i, int j, float u) { terms[(4 * i + j) * term + k] = u; });
    }
  });

  prefer_huge_pages(to);
  const auto workspaces = per_thread<Workspace>(threads, n, inputs, outputs);
  parallel_for(threads, n.bands, [&](int thread, Index number) {
    const Workspace& w = workspaces[thread];
    const Band band = n.band(number);
    NoLookahead idle;
    for (Index g = 0; g < groups; ++g) {
      w.in.expand<1>(n, from, band, g, winograd::of_samples);
      for (int t = 0; t < TERMS; ++t)
        each_run_of_panels(n.columns, [&](Index j, auto vectors, Index panels) {
          multiply_panel<vectors, false, TAPS>(
              outputs, j, inputs, {filters + g * outputs * row + t * term, row, TAPS},
              w.in.terms.across_channels(t), Assign{w.out.terms.across_channels(t)}, idle, panels);
        });
      w.out.contract(n, bias, band, g, to);
    }
  });
}

// One thread's sums over bands, of each term's products: (TERMS, inputs, TAPS, outputs + 1).
class TermSums {
 public:
  TermSums(const Layout& n, Index inputs, Index outputs)
      : w(n, inputs, outputs), inputs_(inputs), outputs_(outputs), columns_(n.columns),
        is_wide_(outputs >= 2 * LANES && 8 * outputs > 7 * padded(outputs)),
        turned_(is_wide_ ? columns_ * padded(outputs) : 0) {
    for (int t = 0; !is_wide_ && t < TERMS; ++t) {
      summers_.emplace_back(TAPS * inputs, outputs);
      for (Index i = 0; i < inputs * TAPS; ++i)
        shifted_.push_back(w.in.terms.across_channels(t, i % TAPS)[i / TAPS]);
    }
  }

  static Index term_size(Index inputs, Index outputs) { return TAPS * inputs * (outputs + 1); }

  // Adds the band that `w` holds. Many outputs go along the lanes, which then need no adding up.
  void add(float* part, bool is_first) {
    if (is_wide_ && is_first) std::fill_n(part, TERMS * term_size(inputs_, outputs_), 0.f);
    for (int t = 0; t < TERMS; ++t, part += term_size(inputs_, outputs_)) {
      const Rows grad = w.out.terms.across_channels(t), turned{turned_, padded(outputs_)};
      if (!is_wide_) {
        summers_[t].add(&shifted_[t * inputs_ * TAPS], grad, columns_);
        continue;
      }
      copy_padded({grad.data, 1, grad.row}, turned, columns_, outputs_);
      for (int tap = 0; tap < TAPS; ++tap) {
        const Rows x = w.in.terms.across_channels(t, tap);
        const Rows sums{part + tap * (outputs_ + 1), TAPS * (outputs_ + 1)};
        multiply(inputs_, outputs_, columns_, {x.data, x.row, 1}, turned,
                 Write{sums, nullptr, sums.data, sums.row, outputs_});
      }
    }
  }

  void finish(float* part) {
    for (OuterSums& each : summers_) each.finish(part), part += term_size(inputs_, outputs_);
  }

  Workspace w;

 private:
  Index inputs_, outputs_, columns_;
  bool is_wide_;
  Scratch turned_;
  std::vector<OuterSums> summers_;
  std::vector<const float*> shifted_;  // (TERMS, inputs, TAPS)
};

void weight_gradient(int threads, Index groups, const Array& x, const Array& grad,
                     const Array& weight) {
  const Layout n(x);
  const Index inputs = x.size[1] / groups, outputs = grad.size[1] / groups;
  const Index term = TermSums::term_size(inputs, outputs);
  threads = int(std::min<Index>(threads, n.bands));
  const Index parts = threads * std::clamp<Index>(n.bands / threads / LEAST_PART, 1, MOST_PARTS);
  auto summers = per_thread<TermSums>(threads, n, inputs, outputs);
  const PartSums sums(groups, parts, TERMS * term);
  parallel_for(threads, parts * groups, [&](int thread, Index task) {
    TermSums& own = summers[thread];
    const Index part = task / groups, g = task % groups, first = part * n.bands / parts;
    for (Index i = first; i < (part + 1) * n.bands / parts; ++i) {
      own.w.in.expand<1>(n, x, n.band(i), g, winograd::of_samples);
      own.w.out.expand<0>(n, grad, n.band(i), g, winograd::of_outputs);
      own.add(sums.part(g, part), i == first);
    }
    own.finish(sums.part(g, part));
  });

  for (Index g = 0; g < groups; ++g) {
    const std::vector<double> total = sums.total(g);
    parallel_for(useful_threads(threads, total.size()), inputs, [&](int, Index c) {
      for (Index o = 0; o < outputs; ++o)
        for (int k = 0; k < TAPS; ++k) {
          const double* terms = &total[(TAPS * c + k) * (outputs + 1) + o];
          float* filter = weight.floats() + ((g * outputs + o) * inputs + c) * FILTER + k;
          winograd::on_square<4>(
              winograd::to_filter, [=](int i, int j) { return terms[(4 * i + j) * term]; },
              [=](int i, int j, double sum) { filter[9 * i + 3 * j] = float(sum); });
        }
    });
  }
}

}  // namespace

void local_conv(int threads, Index missing, Index groups, Array weight, Array input, Array output,
                Maybe bias) {
  const Index batch = input.size[0], inputs = input.size[1], outputs = output.size[1];
  const Index d = input.size[2], h = input.size[3], w = input.size[4];
  require(groups > 0 && inputs % groups == 0 && outputs % groups == 0 && missing <= OUTPUT &&
              weight.is_packed_floats({outputs, inputs / groups, 3, 3, 3}) &&
              input.is_floats({batch, inputs, d, h, w}) &&
              output.is_floats({batch, outputs, d, h, w}),
          "the weight, the groups and the maps do not match");
  require(!bias || (missing == OUTPUT && bias->is_packed_floats({outputs})), "bad bias");
  threads = useful_threads(threads, output.count() * weight.size[1]);
  if (missing == WEIGHT) return weight_gradient(threads, groups, input, output, weight);
  const bool adjoint = missing == INPUT;
  const Array &from = adjoint ? output : input, &to = adjoint ? input : output;
  require(to.contiguous_from(0) || to.is_channels_last(), "the result must be dense");
  convolve(threads, weight, adjoint, bias ? bias->floats() : nullptr, groups, from, to);
}

}  // namespace fastops
