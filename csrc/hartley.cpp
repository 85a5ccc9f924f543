// dht and idht: bundles of channels go through both halves of the transform, a few at a time.
#include "kernels.h"
#include "transform.h"

namespace fastops {
namespace {

enum class Direction { FORWARD, INVERSE };

constexpr Index NARROW = 4;          // samples
constexpr Index FETCH_AHEAD = 2048;  // elements: memory takes longer to answer than a small plane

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
    const Index bundle = number / g_.depth.size, d = number % g_.depth.size;
    const Index sample = bundle / g_.bundles, channel = bundle % g_.bundles * g_.bundle;
    return {volume_,
            sample * volume_.stride[0] + channel * volume_.stride[1] + d * volume_.stride[2]};
  }

  int threads_;
  const Geometry& g_;
  const Array& volume_;
  Scratch sheets_;
  std::vector<PlaneTransform> planes_;
  DepthTransform depth_;
};

// The transform is the same along each axis, so they are taken in their order in memory. A last
// axis that would fill little of a vector goes first instead.
std::array<int, 3> order_of_axes(const Array& volume) {
  std::array order{0, 1, 2};
  std::sort(order.begin(), order.end(), [&](int a, int b) {
    return std::pair{volume.stride[2 + a], b} > std::pair{volume.stride[2 + b], a};
  });
  const bool is_narrow = volume.stride[2 + order[2]] == 1 && volume.size[2 + order[2]] <= NARROW &&
                         volume.size[2 + order[1]] >= LANES;
  if (is_narrow) std::rotate(order.begin(), order.begin() + 2, order.end());
  return order;
}

void reorder(Bases& bases, Array& volume, Spectrum& spectrum) {
  const auto apply = [order = order_of_axes(volume)](auto* values) {
    const std::array moved{values[order[0]], values[order[1]], values[order[2]]};
    std::copy(moved.begin(), moved.end(), values);
  };
  apply(bases.data());
  for (Index* each : {&volume.size[2], &volume.stride[2], &spectrum.groups[0],
                      &spectrum.group_stride[0], &spectrum.members[0], &spectrum.member_stride[0]})
    apply(each);
}

void transform(Direction direction, int threads, Bases bases, float scale, Array volume,
               Spectrum spectrum) {
  reorder(bases, volume, spectrum);
  threads = useful_threads(threads, volume.count());
  const Index batch = volume.size[0], channels = volume.size[1];
  const bool interleaved = channels > 1 && volume.stride[1] == 1 && volume.stride[4] == channels;
  const Geometry g(bases, volume, interleaved, ceil_div(threads, std::max<Index>(batch, 1)));
  g.check_spectrum(spectrum, volume);
  const Index bundles = batch * g.bundles;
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
