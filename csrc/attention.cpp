// SELU attention. Queries lie along the vector lanes, so keys and values are read where they are,
// one number at a time, whatever their strides. Scores exist only as a tile in the first cache.
#include <numeric>

#include "kernels.h"
#include "multiply.h"
#include "parallel.h"
#include "selu.h"

namespace fastops {
namespace {

constexpr Index QUERIES = 96;  // a task's share: each tile of keys is fetched once for them all
constexpr Index KEYS = 48;
static_assert(QUERIES % PANEL == 0);

// One head's (tokens, features) matrix, from some token on.
struct Tokens {
  float* data;
  Index token, feature;

  Tokens(const Array& array, Index head, Index first)
      : data(array.floats() + head / array.size[1] * array.stride[0] +
             head % array.size[1] * array.stride[1] + first * array.stride[2]),
        token(array.stride[2]), feature(array.stride[3]) {}

  Scalars by_token() const { return {data, token, feature}; }
  Scalars by_feature() const { return {data, feature, token}; }
  float& at(Index i, Index f) const { return data[i * token + f * feature]; }
};

// Up to QUERIES tokens, transposed: (panels, features, PANEL).
class Panels {
 public:
  explicit Panels(Index features) : features_(features), data_(QUERIES * features) {}

  Rows panel(Index first_query) const { return {data_ + first_query * features_, PANEL}; }
  void clear() { std::fill_n(&data_[0], QUERIES * features_, 0.f); }

  void pack(Tokens from, Index count, float scale) {
    if (count < QUERIES) clear();
    each(count, [&](Index i, Index f, float& x) { x = scale * from.at(i, f); });
  }

  void unpack(Tokens to, Index count, float scale) {
    each(count, [&](Index i, Index f, float x) { to.at(i, f) = scale * x; });
  }

 private:
  template <class Visit>
  void each(Index count, Visit visit) {
    for (Index i = 0; i < count; ++i) {
      float* column = panel(i - i % PANEL).data + i % PANEL;
      for (Index f = 0; f < features_; ++f) visit(i, f, column[f * PANEL]);
    }
  }

  Index features_;
  Scratch data_;
};

struct Sizes {
  Index heads, queries, keys, features, values;  // heads counts those of the whole batch

  Sizes(const Array& q, const Array& k, const Array& v, const Array& out)
      : heads(q.size[0] * q.size[1]), queries(q.size[2]), keys(k.size[2]), features(q.size[3]),
        values(v.size[3]) {
    const Index b = q.size[0], h = q.size[1];
    require(q.is_floats({b, h, queries, features}) && k.is_floats({b, h, keys, features}) &&
                v.is_floats({b, h, keys, values}) && out.is_floats({b, h, queries, values}),
            "queries, keys, values and output do not match");
  }
};

// Fills `weights` with SELU(keys . queries), as (key, query).
void activate(Tokens keys, Index count, Rows queries, Index columns, Index features, Rows weights) {
  multiply(count, columns, features, keys.by_token(), queries, Assign{weights});
  for (Index j = 0; j < count; ++j)
    map_selu(
        padded(columns), [&](Index i, auto) INLINED { return load(weights[j] + i); },
        [&](Index i, auto, Vec value) INLINED { store(weights[j] + i, value); });
}

// Finishes a product by multiplying it with the slope of SELU at these weights.
struct TimesSlope {
  Rows weights, to;
  INLINE auto at(Index i, Index j) const {
    return [from = weights[i] + j, row = to[i] + j](int lane, Vec sum) INLINED {
      store(row + lane, sum * selu_slope(load(from + lane)));
    };
  }
};

struct Forward {
  Panels q, out;
  Scratch weights;
  explicit Forward(const Sizes& n) : q(n.features), out(n.values), weights(KEYS * PANEL) {}
};

struct Backward {
  Panels q, grad_out, grad_q;
  Scratch q_rows, grad_out_rows, weights, grad_scores;
  explicit Backward(const Sizes& n)
      : q(n.features), grad_out(n.values), grad_q(n.features),
        q_rows(Scratch::zeros(QUERIES * padded(n.features))),
        grad_out_rows(Scratch::zeros(QUERIES * padded(n.values))), weights(KEYS * QUERIES),
        grad_scores(KEYS * QUERIES) {}
};

Rows pack_rows(Tokens from, Index count, Index features, float* scratch) {
  const Rows to{scratch, padded(features)};
  for (Index i = 0; i < count; ++i) copy_run(&from.at(i, 0), from.feature, to[i], 1, features);
  return to;
}

// The gradient of keys or values, summed apart by each share of the queries.
class PartialSums {
 public:
  PartialSums(const Array& total, Index shares)
      : total_(total), shares_(shares), row_(padded(total.size[3])), size_(total.size[2] * row_),
        data_(total.size[0] * total.size[1] * shares * size_) {}

  Rows share(Index task, Index first_key) const {
    return {data_ + task * size_ + first_key * row_, row_};
  }
  void clear(Index task) { std::fill_n(share(task, 0).data, size_, 0.f); }

  void finish(int threads, float scale) {
    const Index keys = total_.size[2];
    parallel_for(threads, total_.size[0] * total_.size[1] * keys, [&](int, Index row) {
      const Index head = row / keys, key = row % keys;
      float* sums = share(head * shares_, key).data;
      for (Index f = 0; f < row_; f += LANES) {
        Vec sum{};
        for (Index s = 0; s < shares_; ++s) sum += load(sums + s * size_ + f);
        store(sums + f, sum * scale);
      }
      const Tokens to(total_, head, key);
      copy_run(sums, 1, to.data, to.feature, total_.size[3]);
    });
  }

 private:
  const Array& total_;
  Index shares_, row_, size_;
  Scratch data_;
};

}  // namespace

void attention(int threads, float scale, Array q, Array k, Array v, Array out) {
  const Sizes n(q, k, v, out);
  auto workspaces = per_thread<Forward>(threads, n);
  // Small problems take fewer queries a task, so that every thread has work.
  const Index step = std::min(QUERIES, ceil_div(n.heads * n.queries, 4 * threads * PANEL) * PANEL);
  const Index blocks = ceil_div(n.queries, step);
  parallel_for(threads, n.heads * blocks, [&](int thread, Index task) {
    Forward& w = workspaces[thread];
    const Index head = task / blocks, first = task % blocks * step;
    const Index queries = std::min(step, n.queries - first);
    const Rows weights{w.weights, PANEL};
    w.q.pack({q, head, first}, queries, scale);
    w.out.clear();
    for (Index j = 0; j < n.keys; j += KEYS) {
      const Index keys = std::min(KEYS, n.keys - j);
      for (Index i = 0; i < queries; i += PANEL) {
        const Index columns = std::min<Index>(PANEL, queries - i);
        activate({k, head, j}, keys, w.q.panel(i), columns, n.features, weights);
        multiply(n.values, columns, keys, Tokens(v, head, j).by_feature(), weights,
                 Accumulate{w.out.panel(i)});
      }
    }
    w.out.unpack({out, head, first}, queries, 1.f);
  });
}

void attention_backward(int threads, float scale, Array q, Array k, Array v, Array grad_out,
                        Array grad_q, Array grad_k, Array grad_v) {
  const Sizes n(q, k, v, grad_out), gradients(grad_q, grad_k, grad_v, grad_out);
  require(n.keys == gradients.keys && n.features == gradients.features, "gradients do not match");
  const Index panels = ceil_div(n.queries, PANEL);
  const Index shares =
      std::min(panels, n.heads >= 8 * threads ? 1 : threads / std::gcd<Index>(n.heads, threads));
  auto workspaces = per_thread<Backward>(threads, n);
  PartialSums key_sums(grad_k, shares), value_sums(grad_v, shares);
  parallel_for(threads, n.heads * shares, [&](int thread, Index task) {
    Backward& w = workspaces[thread];
    const Index head = task / shares, share = task % shares;
    const Index end = std::min(n.queries, (share + 1) * panels / shares * PANEL);
    key_sums.clear(task);
    value_sums.clear(task);
    for (Index first = share * panels / shares * PANEL; first < end; first += QUERIES) {
      const Index queries = std::min(QUERIES, end - first);
      const Tokens q_block(q, head, first), grad_block(grad_out, head, first);
      w.q.pack(q_block, queries, scale);
      w.grad_out.pack(grad_block, queries, 1.f);
      w.grad_q.clear();
      const Rows q_rows = pack_rows(q_block, queries, n.features, w.q_rows);
      const Rows grad_rows = pack_rows(grad_block, queries, n.values, w.grad_out_rows);
      for (Index j = 0; j < n.keys; j += KEYS) {
        const Index keys = std::min(KEYS, n.keys - j);
        for (Index i = 0; i < queries; i += PANEL) {
          const Index columns = std::min<Index>(PANEL, queries - i);
          const Rows weights{w.weights + i, QUERIES}, grad_scores{w.grad_scores + i, QUERIES};
          activate({k, head, j}, keys, w.q.panel(i), columns, n.features, weights);
          multiply(keys, columns, n.values, Tokens(v, head, j).by_token(), w.grad_out.panel(i),
                   TimesSlope{weights, grad_scores});
          multiply(n.features, columns, keys, Tokens(k, head, j).by_feature(), grad_scores,
                   Accumulate{w.grad_q.panel(i)});
        }
        multiply(keys, n.values, queries, {w.weights, QUERIES, 1}, grad_rows,
                 Accumulate{value_sums.share(task, j)});
        multiply(keys, n.features, queries, {w.grad_scores, QUERIES, 1}, q_rows,
                 Accumulate{key_sums.share(task, j)});
      }
      w.grad_q.unpack({grad_q, head, first}, queries, scale);
    }
  });
  key_sums.finish(threads, scale);
  value_sums.finish(threads, 1.f);
}

}  // namespace fastops
