// A mean from a few voxels, about which the block sums its products.
#include "kernels.h"
#include "parallel.h"

namespace fastops {

void sampled_mean(int threads, Array x, Array mean) {
  require(x.rank == 5 && mean.is_packed_floats({x.size[0], x.size[1]}), "bad volume or mean");
  const auto step = [&](int axis) { return std::max<Index>(x.size[axis] / 8 + 1, 8); };
  const Index d_step = step(2), h_step = step(3), w_step = step(4);
  const Index depth = ceil_div(x.size[2], d_step), height = ceil_div(x.size[3], h_step),
              width = ceil_div(x.size[4], w_step);
  const Index voxels = depth * height * width;
  threads = useful_threads(threads, mean.count() * voxels * 16);  // each is a line to fetch
  parallel_for(threads, mean.count(), [&](int, Index i) {
    x.typed(i / x.size[1] * x.stride[0] + i % x.size[1] * x.stride[1], [&](auto* channel) {
      double total = 0;
      for (Index d = 0; d < depth; ++d)
        for (Index h = 0; h < height; ++h) {
          const auto* row = channel + d * d_step * x.stride[2] + h * h_step * x.stride[3];
          double sum = 0;
          for (Index w = 0; w < width; ++w) sum += read(row + w * w_step * x.stride[4]);
          total += sum;
        }
      mean.floats()[i] = float(total / voxels);
    });
  });
}

}  // namespace fastops
