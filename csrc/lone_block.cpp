// A block that takes and gives a plain volume: its summary, folding and step in one call.
#include "kernels.h"

namespace fastops {
namespace {

// Hands out contiguous arrays from one run of memory.
template <class Item>
class Pool {
 public:
  Pool(Item* data, Index count) : next_(data), left_(count) {}

  Packed<Item> take(std::initializer_list<Index> shape) {
    Packed<Item> part{{int(shape.size()), {}}, next_};
    std::copy(shape.begin(), shape.end(), part.size.begin());
    require(part.count() <= left_, "too little room for what the block keeps");
    next_ += part.count(), left_ -= part.count();
    return part;
  }

 private:
  Item* next_;
  Index left_;
};

Array strided(const Packed<float>& packed) {
  Array array{packed, packed.data};
  for (Index axis = array.rank - 1, run = 1; axis >= 0; run *= array.size[axis--])
    array.stride[axis] = run;
  return array;
}

// Without a spectrum, any run of voxels will do for a slice. So where planes are too small to be
// worth a visit, contiguous and channels-last volumes are cut anew.
void reslice(std::initializer_list<Array*> volumes) {
  constexpr Index SHORTEST = 256, LONGEST = 8192;  // voxels
  const Array& x = **volumes.begin();
  const Index plane = x.size[3] * x.size[4], voxels = x.size[2] * plane;
  if (plane >= SHORTEST) return;
  const auto step_of = [](const Array* x) { return x->contiguous_from(2) ? 1 : x->size[1]; };
  for (const Array* each : volumes)
    if (each->rank != 5 || each->size != x.size || !each->contiguous_from(2, step_of(each))) return;
  Index length = 2 * SHORTEST;
  while (length <= LONGEST && voxels % length) ++length;
  if (length > LONGEST) return;
  for (Array* each : volumes) {
    const Index step = step_of(each);
    each->size[2] = voxels / length, each->size[3] = 1, each->size[4] = length;
    each->stride[2] = each->stride[3] = length * step, each->stride[4] = step;
  }
}

// What the three kernels pass to each other, or its gradients.
struct Between {
  Doubles mean, covariance, scale;
  Array centre, weight, bias;
  Maybe spectrum, far;

  Between(const std::optional<Bases>& bases, const Array& x, Pool<double> doubles,
          Pool<float> floats) {
    const Index batch = x.size[0], n = x.size[1];
    mean = doubles.take({batch, n}), covariance = doubles.take({batch, n, n});
    scale = doubles.take({batch});
    centre = strided(floats.take({batch, n})), bias = strided(floats.take({batch, n}));
    weight = strided(floats.take({batch, n, n}));
    if (!bases) return;
    const auto side = [&](int axis) { return (*bases)[axis].size[0] - 1; };
    for (Maybe* each : {&spectrum, &far})
      *each = strided(floats.take({batch, n, side(0), side(1), side(2)}));
  }
};

Between kept_in(const Doubles& moments, const Array& folded, const std::optional<Bases>& bases,
                const Array& x, const Maybe& mixer) {
  require(folded.is_packed_floats({folded.size[0]}), "bad room for what the block keeps");
  require(bool(mixer) == bool(bases) && (!mixer || mixer->rank == 2), "bad mixing matrix");
  return {bases, x, {moments.data, moments.count()}, {folded.floats(), folded.count()}};
}

}  // namespace

bool lone_block(int threads, std::optional<Bases> bases, bool skip, double eps,
                double most_cancellation, Array x, Maybe mixer, Maybe weight, Maybe bias,
                Array gain, Array shift, MaybeDoubles known, Array y, Doubles moments,
                Array folded) {
  const Between k = kept_in(moments, folded, bases, x, mixer);
  sampled_mean(threads, x, k.centre);
  if (!bases) reslice({&x, &y});
  block(threads, bases, true, x, k.centre, {}, {}, {}, {}, k.spectrum, k.mean, k.covariance);
  const bool cancels =
      fold_norm(threads, eps, most_cancellation, k.mean, k.covariance, k.spectrum, mixer, weight,
                bias, gain, shift, known, k.centre, k.weight, k.bias, k.far, k.scale);
  if (cancels && weight && !known) return true;
  block(threads, bases, skip, x, k.centre, k.weight, k.bias, k.far, y, {}, {}, {});
  return false;
}

void lone_block_backward(int threads, std::optional<Bases> bases, bool skip, bool of_x, Array x,
                         Maybe mixer, Maybe weight, Maybe bias, Array gain, Doubles moments,
                         Array folded, Array grad_y, Array grad_x, Maybe grad_mixer,
                         Maybe grad_weight, Maybe grad_bias, Array grad_gain, Array grad_shift) {
  const Between k = kept_in(moments, folded, bases, x, mixer);
  if (!bases) reslice({&x, &grad_y, &grad_x});
  std::vector<double> doubles(moments.count());
  const Scratch floats(folded.count());
  const Between g(bases, x, {doubles.data(), moments.count()}, {floats, folded.count()});
  block_backward(threads, bases, skip, x, k.centre, k.weight, k.bias, k.far, {}, {}, {}, grad_y, {},
                 {}, {}, {}, grad_x, g.weight, g.bias, g.far);
  fold_norm_backward(threads, k.mean, k.covariance, k.spectrum, mixer, weight, bias, gain, k.scale,
                     g.weight, g.bias, g.far, g.mean, g.covariance, g.spectrum, grad_mixer,
                     grad_weight, grad_bias, grad_gain, grad_shift);
  if (of_x)
    block_backward(threads, bases, true, x, k.centre, {}, {}, {}, {}, k.mean, {}, grad_x, {},
                   g.spectrum, g.mean, g.covariance, grad_x, {}, {}, {});
}

}  // namespace fastops
