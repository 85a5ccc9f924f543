// The 3 x 3 x 3 convolution. Along one axis it is Winograd's, which halves the products.
#include "kernels.h"
#include "local_band.h"
#include "outer_sums.h"

namespace fastops {
namespace {

using namespace local;

constexpr Index BAND_FLOATS = 8192;  // of one term, inputs and outputs: all fit the second cache
constexpr Index LEAST_PART = 16, MOST_PARTS = 8;  // of a sum: its bands, and how many a thread has
constexpr int SIDE = 3, TAPS = SIDE * SIDE, FILTER = SIDE * TAPS;

// Where a filter's tap k lies in the weight, if the volumes' depth and height are `swapped`.
constexpr int tap_place(int k, bool swapped) {
  return swapped ? k / SIDE % SIDE * TAPS + k / TAPS * SIDE + k % SIDE : k;
}

struct Workspace {
  Terms<1> in;
  Terms<0> out;
  LineList lines;
  Workspace(const Layout& n, const Array& from, const Array& to) : in(n, from), out(n, to) {}
};

// A product's sums, added to those of earlier inputs if there were any. `Write` would do, but
// takes a tenth longer with AVX2.
struct Total {
  Rows to;
  bool begins;
  template <class Sums>
  INLINE void operator()(Index i, Index j, Sums& sums) const {
    begins ? Assign{to}(i, j, sums) : Accumulate{to}(i, j, sums);
  }
};

// The filters' terms. Inputs go in shares, so that a panel of them stays in the first cache.
class Filters {
 public:
  // If `adjoint`, they are mirrored, and lead from the weight's outputs to its inputs.
  Filters(int threads, const Array& weight, bool adjoint, bool swapped, Index groups)
      : inputs_(adjoint ? weight.size[0] / groups : weight.size[1]),
        outputs_(adjoint ? weight.size[1] : weight.size[0] / groups),
        share_(even_share(inputs_, MOST_SHARE)), term_(outputs_ * inputs_ * TAPS),
        memory_(groups * TERMS * term_) {
    int places[FILTER];
    for (int k = 0; k < FILTER; ++k) places[k] = tap_place(adjoint ? FILTER - 1 - k : k, swapped);
    const Index across = FILTER * (adjoint ? outputs_ : 1), down = FILTER * (adjoint ? 1 : inputs_);
    parallel_for(useful_threads(threads, weight.count()), groups * outputs_, [&](int, Index task) {
      const Index group = task / outputs_, o = task % outputs_;
      const float* given = weight.floats() + group * outputs_ * inputs_ * FILTER + o * down;
      for (Index first = 0; first < inputs_; first += share_) {
        const Index count = std::min(share_, inputs_ - first);
        float* terms = start(group, 0, first) + o * count * TAPS;
        expand(given + first * across, across, places, count, {terms, term_});
      }
    });
  }

  // Fills the output's terms from the input's.
  void apply(const Layout& n, Index group, Workspace& w) const {
    auto ahead = w.lines.spread_over(TERMS * SIDE * product_steps(outputs_, n.columns, inputs_));
    for (int t = 0; t < TERMS; ++t)
      for (Index first = 0; first < inputs_; first += share_) {
        const Index count = std::min(share_, inputs_ - first);
        each_run_of_panels(n.columns, [&](Index j, auto vectors, Index panels) {
          multiply_panel<vectors, false, SIDE>(
              outputs_, j, count, {start(group, t, first), count * TAPS, TAPS},
              {w.in[t].from(first), n.pitch}, Total{w.out[t], first == 0}, ahead, panels);
        });
      }
  }

 private:
  static constexpr Index MOST_SHARE = 24;

  static void expand(const float* given, Index step, const int* places, Index count, Rows terms) {
    float planes[SIDE][MOST_SHARE * TAPS];
    for (Index c = 0; c < count; ++c, given += step)
      UNROLL for (int k = 0; k < FILTER; ++k)
        planes[k / TAPS][c * TAPS + k % TAPS] = given[places[k]];
    each_part(count * TAPS, [&](Index at, auto lanes) INLINED {
      winograd::apply(
          winograd::of_filter, [&](int i) INLINED { return load(planes[i] + at, lanes); },
          [&](int t, Vec u) INLINED { store(terms[t] + at, u, lanes); });
    });
  }

  // A share is (outputs, its inputs, TAPS).
  float* start(Index group, Index term, Index first) const {
    return memory_ + (group * TERMS + term) * term_ + first * outputs_ * TAPS;
  }

  Index inputs_, outputs_, share_, term_;
  Scratch memory_;
};

void convolve(int threads, const Filters& filters, const float* bias, Index groups,
              const Array& from, const Array& to) {
  const Layout n(from, groups, BAND_FLOATS * groups / (from.size[1] + to.size[1]), threads);
  auto workspaces = per_thread<Workspace>(threads, n, from, to);
  prefer_huge_pages(to);
  parallel_for(threads, groups * n.in_group, [&](int thread, Index task) {
    Workspace& w = workspaces[thread];
    const Index group = task / n.in_group, number = task % n.in_group;
    const Band band = n.band(group, number);
    w.in.read(band, winograd::of_samples);
    w.lines.clear();
    w.out.list(band, w.lines);
    if (number + 1 < n.in_group) w.in.list(n.band(group, number + 1), w.lines);
    filters.apply(n, group, w);
    w.out.write(band, bias);
  });
}

// One thread's sums over bands, of each term's products: (TERMS, inputs, TAPS) rows of outputs.
class TermSums {
 public:
  TermSums(const Layout& n, const Array& x, const Array& grad)
      : w(n, x, grad), n_(n), inputs_(w.in.channels), outputs_(w.out.channels),
        turned_(is_wide(outputs_) ? n.columns * padded(outputs_) : 0) {
    for (int t = 0; !is_wide(outputs_) && t < TERMS; ++t) {
      summers_.emplace_back(TAPS * inputs_, outputs_);
      for (Index i = 0; i < inputs_ * TAPS; ++i) shifted_.push_back(under(t, i % TAPS)[i / TAPS]);
    }
  }

  // Many outputs go along the lanes, which then need no adding up.
  static bool is_wide(Index outputs) {
    return outputs >= 2 * LANES && 8 * outputs > 7 * padded(outputs);
  }
  static Index row(Index outputs) { return is_wide(outputs) ? padded(outputs) : outputs + 1; }

  // Adds the band that `w` holds. Narrow sums fetch the `next` one meanwhile.
  void add(float* part, bool is_first, Band next) {
    if (is_wide(outputs_)) return add_wide({part, row(outputs_)}, is_first);
    w.lines.clear();
    w.in.list(next, w.lines);
    w.out.list(next, w.lines);
    auto ahead = w.lines.spread_over(TERMS * summers_[0].steps(n_.columns));
    for (int t = 0; t < TERMS; ++t)
      summers_[t].add(&shifted_[t * inputs_ * TAPS], w.out[t], n_.columns, ahead);
  }

  void finish(float* part) {
    for (OuterSums& each : summers_) each.finish(part), part += inputs_ * TAPS * row(outputs_);
  }

  Workspace w;

 private:
  Rows under(int term, int tap) const {
    return {w.in[term].data + tap / SIDE * n_.pitch + tap % SIDE, w.in[term].row};
  }

  void add_wide(Rows part, bool is_first) {
    const Rows turned{turned_, part.row};
    for (int t = 0; t < TERMS; ++t) {
      copy_padded({w.out[t].data, 1, w.out[t].row}, turned, n_.columns, outputs_);
      for (int tap = 0; tap < TAPS; ++tap) {
        const Rows x = under(t, tap), sums{part[t * inputs_ * TAPS + tap], TAPS * part.row};
        const auto product = [&](auto finish) {
          multiply(inputs_, outputs_, n_.columns, {x.data, x.row, 1}, turned, finish);
        };
        is_first ? product(Assign{sums}) : product(Accumulate{sums});
      }
    }
  }

  const Layout& n_;
  Index inputs_, outputs_;
  Scratch turned_;
  std::vector<OuterSums> summers_;
  std::vector<const float*> shifted_;  // (TERMS, inputs, TAPS)
};

// Adds up the parts of each group, and turns their terms into filters.
void write_filters(int threads, const PartSums& sums, Index parts, Index groups, bool swapped,
                   const Array& weight) {
  const Index inputs = weight.size[1], outputs = weight.size[0] / groups;
  const Index row = TermSums::row(outputs), term = inputs * TAPS * row;
  const auto stages = per_thread<Scratch>(threads, FILTER * padded(outputs));
  parallel_for(threads, groups * inputs, [&](int thread, Index task) {
    const Index group = task / inputs, c = task % inputs;
    const Rows taps{stages[thread], padded(outputs)};
    for (int k = 0; k < TAPS; ++k)
      each_part(outputs, [&](Index o, auto lanes) INLINED {
        Vec totals[TERMS] = {};
        for (Index part = 0; part < parts; ++part)
          UNROLL for (int t = 0; t < TERMS; ++t)
            totals[t] += load(sums.part(group, part) + t * term + (c * TAPS + k) * row + o, lanes);
        winograd::apply(
            winograd::to_filter, [&](int t) INLINED { return totals[t]; },
            [&](int i, Vec u) INLINED { store(taps[tap_place(TAPS * i + k, swapped)] + o, u); });
      });
    const Rows to{weight.floats() + (group * outputs * inputs + c) * FILTER, inputs * FILTER};
    copy_transposed({taps.data, taps.row, 1}, to, FILTER, outputs);
  });
}

void weight_gradient(int threads, Index groups, bool swapped, const Array& x, const Array& grad,
                     const Array& weight) {
  const Index inputs = x.size[1] / groups, outputs = grad.size[1] / groups;
  // Lanes are added up after each band, which takes longer bands to pay for.
  const Index floats = TermSums::is_wide(outputs) ? BAND_FLOATS : 2 * BAND_FLOATS;
  const Layout n(x, groups, floats / (inputs + outputs), threads);
  const Index bands = n.in_group, teams = std::min<Index>(threads, bands);
  const Index parts = teams * std::clamp<Index>(bands / teams / LEAST_PART, 1, MOST_PARTS);
  const int busy = int(std::min<Index>(threads, parts * groups));
  auto summers = per_thread<TermSums>(busy, n, x, grad);
  const PartSums sums(groups, parts, TERMS * inputs * TAPS * TermSums::row(outputs));
  parallel_for(busy, parts * groups, [&](int thread, Index task) {
    TermSums& own = summers[thread];
    const Index part = task / groups, group = task % groups, first = part * bands / parts;
    for (Index i = first; i < (part + 1) * bands / parts; ++i) {
      own.w.in.read(n.band(group, i), winograd::of_samples);
      own.w.out.read(n.band(group, i), winograd::of_outputs);
      own.add(sums.part(group, part), i == first, n.band(group, std::min(i + 1, bands - 1)));
    }
    own.finish(sums.part(group, part));
  });
  write_filters(useful_threads(threads, weight.count()), sums, parts, groups, swapped, weight);
}

// Winograd's axis is rounded up to a multiple of four, which wastes much of a thin depth.
bool is_better_along_height(Index depth, Index height) {
  return 8 * ceil_div(depth, OUTPUTS) * height > 9 * ceil_div(height, OUTPUTS) * depth;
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
  const bool adjoint = missing == INPUT, swapped = is_better_along_height(d, h);
  const Array &from = adjoint ? output : input, &to = adjoint ? input : output;
  require(missing == WEIGHT || to.contiguous_from(0) || to.is_channels_last(),
          "the result must be dense");
  for (Array* map : {&input, &output})
    if (swapped) std::swap(map->size[2], map->size[3]), std::swap(map->stride[2], map->stride[3]);

  threads = useful_threads(threads, output.count() * weight.size[1]);
  if (missing == WEIGHT) return weight_gradient(threads, groups, swapped, input, output, weight);
  const Filters filters(threads, weight, adjoint, swapped, groups);
  convolve(threads, filters, bias ? bias->floats() : nullptr, groups, from, to);
}

}  // namespace fastops
