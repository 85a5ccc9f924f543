// The Pearson loss's sums and gradient, from the softmax of a part of the voxels at a time.
#include "activations.h"
#include "kernels.h"
#include "parallel.h"

namespace fastops {
namespace {

// Some voxels of one sample, in rows of whole vectors.
struct Part {
  Index classes, row, sample = 0, first = 0, count = 0;
  Scratch scores{classes * row}, labels{row}, peaks{row}, totals{row};

  Part(Index classes, Index voxels) : classes(classes), row(padded(voxels) + LANES) {}

  // visit(i) on each vector, the padded last one too.
  template <class Visit>
  INLINE void each(Visit visit) const {
    for (Index i = 0, end = count; i < end; i += LANES) visit(i);
  }

  Vec truth(Index c, Index i) const { return load(labels + i) == float(c) ? splat(1.f) : Vec{}; }

  void read(const Array& logits, const AnyIndices& numbers) {
    const Index last = padded(count) - LANES;
    const Index start = sample * logits.stride[0] + first * logits.stride[2];
    store(labels + last, splat(-1.f));
    numbers.typed(sample * logits.size[2] + first, [&](auto* from) {
      // Clamped, so that no label far outside the classes wraps into them.
      using Label = decltype(+*from);
      float* to = labels;
      for (Index i = 0, end = count; i < end; ++i)
        to[i] = float(int(std::clamp<Label>(from[i], -1, Label(classes))));
    });
    for (Index c = 0; c < classes; ++c) {
      float* to = scores + c * row;
      store(to + last, Vec{});
      logits.typed(start + c * logits.stride[1],
                   [&](auto* from) { copy_run(from, logits.stride[2], to, 1, count); });
      each([&](Index i) { store(peaks + i, larger(load(c ? peaks + i : to + i), load(to + i))); });
    }
    std::fill_n(+totals, padded(count), 0.f);
    for (Index c = 0, bytes = logits.item_bytes(); c < classes; ++c) {
      const Index next = start + c * logits.stride[1] + count * logits.stride[2];
      each([&, to = scores + c * row](Index i) {
        prefetch(logits.data, (next + i) * bytes);
        const Vec power = power_of_two((load(to + i) - load(peaks + i)) * LOG2_E);
        store(to + i, power), store(totals + i, load(totals + i) + power);
      });
    }
    each([&](Index i) { store(totals + i, 1.f / load(totals + i)); });
    for (Index c = 0; c < classes; ++c)
      each([&, to = scores + c * row](Index i) { store(to + i, load(to + i) * load(totals + i)); });
  }
};

// Calls use(part) with the softmax of each run of `voxels`.
template <class Use>
void each_softmax(int threads, Index voxels, const Array& logits, const AnyIndices& labels,
                  Use use) {
  const Index count = ceil_div(logits.size[2], voxels);
  threads = useful_threads(threads, logits.count());
  auto parts = per_thread<Part>(threads, logits.size[1], voxels);
  parallel_for(threads, logits.size[0] * count, [&](int thread, Index task) {
    Part& part = parts[thread];
    part.sample = task / count, part.first = task % count * voxels;
    part.count = std::min(voxels, logits.size[2] - part.first);
    part.read(logits, labels);
    use(part);
  });
}

void check(Index voxels, const Array& logits, const AnyIndices& labels) {
  require(logits.rank == 3 && labels.has_shape({logits.size[0], logits.size[2]}) &&
              logits.size[1] < 1 << 24 && voxels > 0 && voxels < 1 << 24,
          "bad logits, labels or size of a part");
}

}  // namespace

void pearson_sums(int threads, Index voxels, Array logits, AnyIndices labels, Array sums) {
  check(voxels, logits, labels);
  const Index batch = logits.size[0], classes = logits.size[1];
  const Index count = ceil_div(logits.size[2], voxels);
  require(sums.is_packed_floats({4, batch, classes, count}), "bad sums");
  each_softmax(threads, voxels, logits, labels, [&](const Part& part) {
    for (Index c = 0; c < classes; ++c) {
      const float* scores = part.scores + c * part.row;
      Vec total{}, hits{}, squares{}, products{};
      each_part(part.count, [&](Index i, auto lanes) INLINED {
        total += keep(load(scores + i), lanes);
      });
      const float mean = lane_sum(total) / float(part.count);
      each_part(part.count, [&](Index i, auto lanes) INLINED {
        const Vec score = keep(load(scores + i) - mean, lanes), truth = part.truth(c, i);
        hits += truth, squares += score * score, products += score * truth;
      });
      float* to = sums.floats() + (part.sample * classes + c) * count + part.first / voxels;
      const float results[] = {mean, lane_sum(hits), lane_sum(squares), lane_sum(products)};
      for (int n = 0; n < 4; ++n) to[n * batch * classes * count] = results[n];
    }
  });
}

void pearson_backward(int threads, Index voxels, Array logits, AnyIndices labels, Array slopes,
                      Array grad) {
  check(voxels, logits, labels);
  const Index batch = logits.size[0], classes = logits.size[1];
  require(slopes.is_packed_floats({batch, classes, 3}) &&
              grad.has_shape({batch, classes, logits.size[2]}) && grad.contiguous_from(0),
          "bad slopes or gradient");
  prefer_huge_pages(grad);
  each_softmax(threads, voxels, logits, labels, [&](const Part& part) {
    // use(i, lanes, the score, the loss's derivative by it) along class c.
    const auto each_slope = [&](Index c, auto use) INLINED {
      const float* of_class = slopes.floats() + (part.sample * classes + c) * 3;
      const float* scores = part.scores + c * part.row;
      const float constant = of_class[0], of_score = of_class[1], of_truth = of_class[2];
      each_part(part.count, [&](Index i, auto lanes) INLINED {
        const Vec score = load(scores + i);
        use(i, lanes, score, constant + of_score * score + of_truth * part.truth(c, i));
      });
    };
    float* totals = part.totals;
    std::fill_n(totals, padded(part.count), 0.f);
    for (Index c = 0; c < classes; ++c)
      each_slope(c, [=](Index i, auto, Vec score, Vec slope) INLINED {
        store(totals + i, load(totals + i) + score * slope);
      });
    for (Index c = 0; c < classes; ++c)
      grad.typed((part.sample * classes + c) * logits.size[2] + part.first, [&](auto* to) {
        each_slope(c, [=](Index i, auto lanes, Vec score, Vec slope) INLINED {
          store(to + i, score * (slope - load(totals + i)), lanes);
        });
      });
  });
}

}  // namespace fastops
