// dht and idht: volumes go through both halves of the transform, a few at a time.
#include "kernels.h"
#include "transform.h"

namespace fastops {
namespace {

constexpr Index SHEET_BUDGET = 1 << 20;  // floats: the sheets in flight should stay in cache

class VolumeTransform {
 public:
  VolumeTransform(int threads, const Bases& bases, const Array& volume, const Array& spectrum)
      : threads_(threads), g_(checked(bases, volume, spectrum)), volume_(volume),
        spectrum_(spectrum), volumes_(volume.size[0] * volume.size[1]),
        interleaved_(volume.size[1] > 1 && volume.stride[1] < volume.stride[2]),
        at_once_(std::min(volumes_, std::max<Index>(SHEET_BUDGET / g_.volume_sheets,
                                                    interleaved_ ? 16 : 1))),
        sheets_(at_once_ * g_.volume_sheets), planes_(per_thread<PlaneTransform>(threads, g_)),
        depth_(g_, at_once_, threads) {}

  void forward(float scale) {
    for (Index first = 0; first < volumes_; first += at_once_) {
      const Index count = std::min(at_once_, volumes_ - first);
      each_plane(first, count, [&](PlaneTransform& plane, Index offset, float* sheet) {
        plane.analyse(volume_, offset, sheet);
      });
      depth_.analyse(sheets_, spectrum_, first, count, scale);
    }
  }

  void inverse(float scale) {
    prefer_huge_pages(volume_);
    for (Index first = 0; first < volumes_; first += at_once_) {
      const Index count = std::min(at_once_, volumes_ - first);
      depth_.synthesise(spectrum_, sheets_, first, count, scale);
      each_plane(first, count, [&](PlaneTransform& plane, Index offset, float* sheet) {
        plane.synthesise(sheet, volume_, offset);
      });
    }
  }

 private:
  static Geometry checked(const Bases& bases, const Array& volume, const Array& spectrum) {
    const Geometry geometry(bases);
    geometry.check_volume(volume);
    geometry.check_spectrum(spectrum, volume);
    return geometry;
  }

  // Planes are taken in the order of memory: channels-last ones share their cache lines.
  template <class Visit>
  void each_plane(Index first, Index count, Visit visit) {
    const Index depth = g_.depth.size, channels = volume_.size[1];
    parallel_for(threads_, count * depth, [&](int thread, Index task) {
      const Index i = interleaved_ ? task % count : task / depth;
      const Index d = interleaved_ ? task / count : task % depth;
      const Index offset = (first + i) / channels * volume_.stride[0] +
                           (first + i) % channels * volume_.stride[1] + d * volume_.stride[2];
      visit(planes_[thread], offset, sheets_ + (i * depth + d) * g_.sheet_size);
    });
  }

  const int threads_;
  const Geometry g_;
  const Array &volume_, &spectrum_;
  const Index volumes_;
  const bool interleaved_;
  const Index at_once_;
  Scratch sheets_;
  std::vector<PlaneTransform> planes_;
  DepthTransform depth_;
};

}  // namespace

void dht(int threads, Bases bases, float scale, Array volume, Array spectrum) {
  VolumeTransform(threads, bases, volume, spectrum).forward(scale);
}

void idht(int threads, Bases bases, float scale, Array spectrum, Array volume) {
  VolumeTransform(threads, bases, volume, spectrum).inverse(scale);
}

}  // namespace fastops
