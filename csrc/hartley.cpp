// dht and idht: volumes go through both halves of the transform, a few at a time.
#include "kernels.h"
#include "transform.h"

namespace fastops {
namespace {

enum class Direction { FORWARD, INVERSE };

// Channels-last planes share their cache lines, and must be taken together.
bool is_interleaved(const Array& volume) {
  return volume.size[1] > 1 && volume.stride[1] < volume.stride[2];
}

// Some threads, and their buffers, for transforming up to `most` volumes at once.
class Team {
 public:
  Team(int threads, Index most, const Geometry& g, const Array& volume, const Array& spectrum)
      : threads_(threads), g_(g), volume_(volume), sheets_(most * g.volume_sheets),
        planes_(per_thread<PlaneTransform>(threads, g)), depth_(g, spectrum, most, threads) {}

  void run(Direction direction, Index first, Index count, float scale) {
    const bool interleaved = is_interleaved(volume_);
    const Index depth = g_.depth.size, channels = volume_.size[1], next = volume_.stride[2];
    if (direction == Direction::INVERSE) depth_.synthesise(sheets_, first, count, scale);
    parallel_for(threads_, count * depth, [&](int thread, Index task) {
      const Index i = interleaved ? task % count : task / depth;
      const Index d = interleaved ? task / count : task % depth;
      const Index offset = (first + i) / channels * volume_.stride[0] +
                           (first + i) % channels * volume_.stride[1] + d * volume_.stride[2];
      float* sheet = sheets_ + (i * depth + d) * g_.sheet_size;
      if (direction == Direction::FORWARD) planes_[thread].analyse(volume_, offset, next, sheet);
      else planes_[thread].synthesise(sheet, volume_, offset, next);
    });
    if (direction == Direction::FORWARD) depth_.analyse(sheets_, first, count, scale);
  }

 private:
  int threads_;
  const Geometry& g_;
  const Array& volume_;
  Scratch sheets_;
  std::vector<PlaneTransform> planes_;
  DepthTransform depth_;
};

void transform(Direction direction, int threads, const Bases& bases, float scale,
               const Array& volume, const Array& spectrum) {
  const Geometry g(bases);
  g.check_volume(volume);
  g.check_spectrum(spectrum, volume);
  const Index volumes = volume.size[0] * volume.size[1];
  if (!is_interleaved(volume) && (volumes % threads == 0 || volumes >= 8 * threads)) {
    // With a volume to itself, a thread keeps its sheets in its own cache.
    auto teams = per_thread<Team>(threads, 1, 1, g, volume, spectrum);
    return parallel_for(threads, volumes,
                        [&](int thread, Index i) { teams[thread].run(direction, i, 1, scale); });
  }
  const Index least = is_interleaved(volume) ? 16 : 1;
  const Index most = std::min(volumes, std::max(SHEET_BUDGET / g.volume_sheets, least));
  Team team(threads, most, g, volume, spectrum);
  for (Index first = 0; first < volumes; first += most)
    team.run(direction, first, std::min(most, volumes - first), scale);
}

}  // namespace

void dht(int threads, Bases bases, float scale, Array volume, Array spectrum) {
  transform(Direction::FORWARD, threads, bases, scale, volume, spectrum);
}

void idht(int threads, Bases bases, float scale, Array spectrum, Array volume) {
  prefer_huge_pages(volume);
  transform(Direction::INVERSE, threads, bases, scale, volume, spectrum);
}

}  // namespace fastops
