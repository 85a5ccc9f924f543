// dht and idht: bundles of channels go through both halves of the transform, a few at a time.
#include "kernels.h"
#include "transform.h"

namespace fastops {
namespace {

enum class Direction { FORWARD, INVERSE };

constexpr Index NARROW = 4;          // samples
constexpr Index FETCH_AHEAD = 2048;  // elements: memory takes longer to answer than a small plane

// A bundle's planes at one depth. Bundles are numbered through the batch.
Planes planes_of(const Geometry& g, const Array& volume, Index bundle, Index d) {
  const Index sample = bundle / g.bundles, channel = bundle % g.bundles * g.bundle;
  return {volume, sample * volume.stride[0] + channel * volume.stride[1] + d * volume.stride[2]};
}

// Some threads, and their buffers, for transforming up to `most` bundles at once.
class Team {
 public:
  Team(int threads, Index most, const Geometry& g, const Array& volume, const Spectrum& spectrum)
      : threads_(threads), g_(g), volume_(volume), sheets_(most * g.bundle_sheets),
        planes_(per_thread<PlaneTransform>(threads, g, FETCH_AHEAD)),
        depth_(g, spectrum, most, threads) {}

  void run(Direction direction, Index first, Index count, float scale) {
    const Index depth = g_.depth.size;
    const Index lead = ceil_div(FETCH_AHEAD, g_.bundle * g_.height.size * g_.width.size);
    if (direction == Direction::INVERSE) depth_.synthesise(sheets_, first, count, scale);
    parallel_for(threads_, count * depth, [&](int thread, Index task) {
      const Planes own = planes(first * depth + task), next = planes(first * depth + task + lead);
      float* sheet = sheets_ + task * g_.sheet_size;
      if (direction == Direction::FORWARD) planes_[thread].analyse(own, sheet, next);
      else planes_[thread].synthesise(sheet, own, next);
    });
    if (direction == Direction::FORWARD) depth_.analyse(sheets_, first, count, scale);
  }

 private:
  // `number` counts the depths of each bundle in turn.
  Planes planes(Index number) const {
    return planes_of(g_, volume_, number / g_.depth.size, number % g_.depth.size);
  }

  int threads_;
  const Geometry& g_;
  const Array& volume_;
  Scratch sheets_;
  std::vector<PlaneTransform> planes_;
  DepthTransform depth_;
};

// One thread, for a deep stack of small or narrow planes. Those cost more to visit than to
// transform, so the depth goes first, and leaves a plane for each of its waves.
class DepthFirst {
 public:
  static bool suits(int threads, const Array& basis, const Array& volume) {
    const Index items = volume.size[3] * volume.size[4], waves = basis.size[0];
    if (volume.is_bfloat16 || !volume.contiguous_from(3) || items < LANES) return false;
    const bool is_cached = items < SMALL_PLANE && items * volume.size[2] <= SMALL_STACK;
    const bool gains = is_cached || (volume.size[4] <= NARROW && volume.size[2] >= 8 * waves);
    const bool busies_all = volume.size[0] * volume.size[1] >= threads;
    return volume.size[2] >= 2 * waves && (items <= TINY_PLANE || (gains && busies_all));
  }

  DepthFirst(const Geometry& g, const Array& volume, const Spectrum& spectrum)
      : g_(g), volume_(volume), items_(g.height.size * g.width.size), waves_(volume),
        memory_(g.bundle * g.depth.waves * padded(items_)), folded_(g.depth.scratch_size()),
        planes_(g), depth_(g, spectrum, 1, 1) {
    waves_.data = memory_;
    waves_.stride = {0, g.depth.waves * padded(items_), padded(items_), g.width.size, 1};
  }

  void run(Direction direction, Index bundle, float scale) {
    const bool is_forward = direction == Direction::FORWARD;
    if (is_forward) along_depth(direction, bundle);
    else depth_.from_spectrum(bundle, 1, scale);
    for (Index wave = 0; wave < g_.depth.waves; ++wave) {
      const Planes own{waves_, wave * waves_.stride[2]};
      float* sheet = depth_.amplitudes() + wave * g_.sheet_size;
      if (is_forward) planes_.analyse(own, sheet, own);
      else planes_.synthesise(sheet, own, own);
    }
    if (is_forward) depth_.to_spectrum(bundle, 1, scale);
    else along_depth(direction, bundle);
  }

 private:
  static constexpr Index TINY_PLANE = 64, SMALL_PLANE = 1024, SMALL_STACK = 1 << 19;  // elements

  void along_depth(Direction direction, Index bundle) const {
    const Axis& axis = g_.depth;
    const bool is_forward = direction == Direction::FORWARD;
    const Index row = volume_.stride[2];
    const Index steps =
        is_forward ? axis.analysis_steps(items_, row) : axis.synthesis_steps(items_, row);
    const Index pace = ceil_div(axis.size * items_ * sizeof(float), steps);
    for (Index c = 0; c < g_.bundle; ++c) {
      float* start = volume_.floats() + planes_of(g_, volume_, bundle, 0).offset;
      const Rows samples{start + c * volume_.stride[1], row};
      const Rows amplitudes{memory_ + c * waves_.stride[1], waves_.stride[2]};
      Lookahead next_channel(samples.data, volume_.stride[1] * sizeof(float), pace);
      if (is_forward) axis.analyse(samples, amplitudes, items_, folded_, next_channel);
      else axis.synthesise(amplitudes, samples, items_, next_channel);
    }
  }

  const Geometry& g_;
  const Array& volume_;
  Index items_;  // of a plane
  Array waves_;
  Scratch memory_, folded_;
  PlaneTransform planes_;
  DepthTransform depth_;
};

using Order = std::array<int, 3>;

// The transform is the same along each axis, so they can be taken in any order.
void reorder(Order order, Bases& bases, Array& volume, Spectrum& spectrum) {
  const auto apply = [order](auto* values) {
    const std::array moved{values[order[0]], values[order[1]], values[order[2]]};
    std::copy(moved.begin(), moved.end(), values);
  };
  apply(bases.data());
  for (Index* each : {&volume.size[2], &volume.stride[2], &spectrum.groups[0],
                      &spectrum.group_stride[0], &spectrum.members[0], &spectrum.member_stride[0]})
    apply(each);
}

Order order_in_memory(const Array& volume) {
  Order order{0, 1, 2};
  std::sort(order.begin(), order.end(), [&](int a, int b) {
    return std::pair{volume.stride[2 + a], b} > std::pair{volume.stride[2 + b], a};
  });
  return order;
}

void transform(Direction direction, int threads, Bases bases, float scale, Array volume,
               Spectrum spectrum) {
  reorder(order_in_memory(volume), bases, volume, spectrum);
  threads = useful_threads(threads, volume.count());
  const bool is_deep = DepthFirst::suits(threads, bases[0], volume);
  // A last axis that would fill little of a vector goes first instead.
  if (!is_deep && volume.stride[4] == 1 && volume.size[4] <= NARROW && volume.size[3] >= LANES)
    reorder({2, 0, 1}, bases, volume, spectrum);
  const Index batch = volume.size[0], channels = volume.size[1];
  const bool interleaved = channels > 1 && volume.stride[1] == 1 && volume.stride[4] == channels;
  const Geometry g(bases, volume, interleaved, ceil_div(threads, std::max<Index>(batch, 1)));
  g.check_spectrum(spectrum, volume);
  const Index bundles = batch * g.bundles;
  if (is_deep) {
    auto each = per_thread<DepthFirst>(threads, g, volume, spectrum);
    return parallel_for(threads, bundles,
                        [&](int thread, Index i) { each[thread].run(direction, i, scale); });
  }
  if (shares_evenly(threads, bundles)) {
    // With a bundle to itself, a thread keeps its sheets in its own cache.
    auto teams = per_thread<Team>(threads, 1, 1, g, volume, spectrum);
    return parallel_for(threads, bundles,
                        [&](int thread, Index i) { teams[thread].run(direction, i, 1, scale); });
  }
  const Index most = std::clamp<Index>(SHEET_BUDGET / g.bundle_sheets, 1, bundles);
  Team team(threads, most, g, volume, spectrum);
  for (Index first = 0; first < bundles; first += most)
    team.run(direction, first, std::min(most, bundles - first), scale);
}

}  // namespace

void dht(int threads, Bases bases, float scale, Array volume, Array spectrum) {
  transform(Direction::FORWARD, threads, bases, scale, volume, Spectrum(spectrum));
}

void idht(int threads, Bases bases, float scale, Array spectrum, Array volume) {
  prefer_huge_pages(volume);
  transform(Direction::INVERSE, threads, bases, scale, volume, Spectrum(spectrum));
}

}  // namespace fastops
