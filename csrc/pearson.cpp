// The Pearson loss's sums and gradient, from the softmax of a part of the voxels at a time.
#include <cmath>

#include "activations.h"
#include "kernels.h"
#include "parallel.h"

namespace fastops {
namespace {

// Some voxels of one sample, in rows of whole vectors.
struct Part {
  Index classes, row, sample = 0, first = 0, count = 0;
  Scratch scores{classes * row}, labels{row}, totals{row};

  Part(Index classes, Index voxels) : classes(classes), row(padded(voxels) + LANES) {}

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
    logits.typed(start, [&](auto* from) {
      if (logits.stride[2] == 1) return softmax(from, logits.stride[1]);
      for (Index c = 0; c < classes; ++c)
        copy_strided(from + c * logits.stride[1], logits.stride[2], scores + c * row, 1, count);
      softmax(+scores, row);
    });
  }

 private:
  // Fills `scores` from rows that are `step` apart, and fetches the voxels after them.
  template <class Item>
  void softmax(const Item* from, Index step) const {
    const Index classes = this->classes, row = this->row, ahead = count * sizeof *from;
    each_part(count, [=, to = +scores](Index i, auto lanes) INLINED {
      Vec peak = splat(-INFINITY), total{};
      for (Index c = 0; c < classes; ++c) {  // a copy: the rows may all share one set of the cache
        const Vec logit = load(from + c * step + i, lanes);
        store(to + c * row + i, logit), peak = larger(peak, logit);
      }
      for (Index c = 0; c < classes; ++c) {
        prefetch(from + c * step + i, ahead);
        const Vec power = power_of_two((load(to + c * row + i) - peak) * LOG2_E);
        store(to + c * row + i, power), total += power;
      }
      const Vec share = 1.f / total;
      for (Index c = 0; c < classes; ++c) store(to + c * row + i, load(to + c * row + i) * share);
    });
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

// Of one class in one part. The last two are about the part's own mean.
struct PartSum {
  float mean, hits, squares, products;
};

// Writes a class's five sums, `step` apart, and returns how many voxels have its label.
double join(const PartSum* parts, Index voxels, Index all, float* to, Index step) {
  const auto each = [=](auto visit) {
    for (Index i = 0, first = 0; first < all; ++i, first += voxels)
      visit(parts[i], double(std::min(voxels, all - first)));
  };
  double mean = 0, hits = 0, squares = 0, products = 0;
  each([&](PartSum part, double size) { mean += size * part.mean, hits += part.hits; });
  mean /= all;
  each([&](PartSum part, double size) {
    const double shift = part.mean - mean;
    squares += part.squares + size * shift * shift, products += part.products + part.hits * shift;
  });
  const double truth = hits * (all - hits) / all;
  Index at = 0;
  for (double sum : {mean, hits / all, squares, truth, products * (truth > 0)})
    to[at] = float(sum), at += step;
  return hits;
}

}  // namespace

bool pearson_sums(int threads, Index voxels, Array logits, AnyIndices labels, Array sums) {
  check(voxels, logits, labels);
  const Index batch = logits.size[0], classes = logits.size[1], all = logits.size[2];
  const Index count = ceil_div(all, voxels), rows = batch * classes;
  require(sums.is_packed_floats({5, batch, classes}), "bad sums");
  std::vector<PartSum> parts(rows * count);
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
      parts[(part.sample * classes + c) * count + part.first / voxels] = {
          mean, lane_sum(hits), lane_sum(squares), lane_sum(products)};
    }
  });
  double labelled = 0;
  for (Index i = 0; i < rows; ++i)
    labelled += join(&parts[i * count], voxels, all, sums.floats() + i, rows);
  return labelled == batch * all;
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
