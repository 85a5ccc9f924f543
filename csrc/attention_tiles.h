// What all attention kernels share. Queries lie along the vector lanes, so keys and values are read
// where they are, one number at a time, whatever their strides. Scores exist only as a tile.
#pragma once

#include <numeric>

#include "activations.h"
#include "array.h"
#include "multiply.h"
#include "parallel.h"

namespace fastops {

constexpr Index QUERIES = 96;  // a block: each tile of keys is fetched once for them all
constexpr Index KEYS = 48;
static_assert(QUERIES % PANEL == 0);

// One head's (tokens, features) matrix.
struct Tokens {
  float* data;
  Index token, feature;

  // Of (batch, heads, tokens, features). `head` counts through the batch.
  static Tokens of(const Array& array, Index head) {
    return {array.floats() + head / array.size[1] * array.stride[0] +
                head % array.size[1] * array.stride[1],
            array.stride[2], array.stride[3]};
  }

  Tokens from(Index first) const { return {data + first * token, token, feature}; }
  Scalars by_token() const { return {data, token, feature}; }
  Scalars by_feature() const { return {data, feature, token}; }
};

struct Keys {
  Tokens k, v;
  Index count, features, values;
};

// Whole vectors of one head's queries.
struct Block {
  Index first, count;
};

// Splits each head's queries into even blocks, and those into shares. Where the heads would leave
// threads idle, there are more shares.
struct Blocks {
  Index queries, vectors, shares, count;

  Blocks(Index heads, Index queries, int threads)
      : queries(queries), vectors(ceil_div(queries, LANES)),
        shares(std::min(vectors, heads >= 8 * threads ? 1 : threads / std::gcd(heads, threads))),
        count(std::min(vectors, ceil_div(vectors, QUERIES / LANES * shares) * shares)) {}

  Block operator[](Index i) const {
    const Index first = i * vectors / count * LANES;
    return {first, std::min(queries, (i + 1) * vectors / count * LANES) - first};
  }

  template <class Visit>
  void each_in_share(Index share, Visit visit) const {
    for (Index i = share * count / shares; i < (share + 1) * count / shares; ++i) visit((*this)[i]);
  }
};

// A block of tokens, transposed: (features, QUERIES). Lanes past the block's end are zero.
class Columns : public Rows {
 public:
  explicit Columns(Index features)
      : Rows{nullptr, QUERIES}, features_(features), memory_(features * QUERIES) {
    data = memory_;
  }

  void clear(Index count) const {
    for (Index f = 0; f < features_; ++f)
      for (Index i = 0; i < count; i += LANES) store((*this)[f] + i, Vec{});
  }

  void scale(float factor, Index count) const {
    for (Index f = 0; f < features_; ++f) scale_row(factor, (*this)[f], count);
  }

  void read(Tokens tokens, Block block) const { read(tokens, block, features_); }
  void read(Tokens tokens, Block block, Index features) const {
    copy_padded(tokens.from(block.first).by_feature(), *this, features, block.count);
  }

  // `tokens` must have contiguous features.
  void write(Tokens tokens, Block block) const {
    copy_transposed({data, row, 1}, {tokens.from(block.first).data, tokens.token}, features_,
                    block.count);
  }

 private:
  Index features_;
  Scratch memory_;
};

// An activation turns a tile of scores, (keys, queries from `first` on), into weights in place.
struct Selu {
  void start() {}

  void activate(Rows scores, Index keys, Index, Index queries) const {
    for (Index j = 0; j < keys; ++j)
      map_selu(
          padded(queries), [&](Index i, auto) INLINED { return load(scores[j] + i); },
          [&](Index i, auto, Vec value) INLINED { store(scores[j] + i, value); });
  }
  void reactivate(Rows scores, Index keys, Index first, Index queries) const {
    activate(scores, keys, first, queries);
  }

  // What the sums over earlier keys become beside those over this tile.
  INLINE Vec carried(Index, Vec sums) const { return sums; }
  INLINE Vec score_gradient(Index, Vec weight, Vec gradient) const {
    return gradient * selu_slope(weight);
  }
};

// Finishes a product with finish(the column, what `from` has there, the sum), and stores that.
template <class Finish>
struct Combine {
  Rows from, to;
  Finish finish;
  template <class Sums>
  INLINE void operator()(Index i, Index j, Sums& sums) const {
    each_of(sums, [&, old = from[i] + j, row = to[i] + j](int at, Vec sum) INLINED {
      store(row + at, finish(j + at, load(old + at), sum));
    });
  }
};

template <class Finish>
Combine(Rows, Rows, Finish) -> Combine<Finish>;

// One thread's attention for a block of queries, which the caller puts in `q`, scaled.
struct Attention {
  Columns q, out;
  Scratch weights;

  Attention(Index features, Index values) : q(features), out(values), weights(KEYS * PANEL) {}

  template <class Activation>
  void run(Activation& activation, const Keys& keys, Index queries) const {
    const Rows tile{weights, PANEL};
    out.clear(queries);
    activation.start();
    for (Index j = 0; j < keys.count; j += KEYS)
      each_panel(queries, [&](Index i, auto vectors) {
        const Index count = std::min(KEYS, keys.count - j);
        const Rows sums{out.data + i, QUERIES};
        NoLookahead idle;
        multiply_panel<vectors>(count, 0, keys.features, keys.k.from(j).by_token(),
                                {q.data + i, QUERIES}, Assign{tile}, idle);
        activation.activate(tile, count, i, vectors * LANES);
        add_values<vectors>(activation, i, keys.v.from(j).by_feature(), keys.values, count, sums);
      });
  }

 private:
  template <int VECTORS, class Activation>
  void add_values(const Activation& activation, Index first, Scalars v, Index values, Index keys,
                  Rows sums) const {
    NoLookahead idle;
    const auto add = [&activation, first](Index i, Vec old, Vec sum) INLINED {
      return activation.carried(first + i, old) + sum;
    };
    multiply_panel<VECTORS>(values, 0, keys, v, {weights, PANEL}, Combine{sums, sums, add}, idle);
  }
};

// The same, backward. The caller fills `q`, scaled, and `grad_out`. `grad_q` is of the scaled q.
struct AttentionBackward {
  Columns q, grad_out, grad_q;
  Scratch q_rows, grad_out_rows, weights, grad_scores;

  AttentionBackward(Index features, Index values)
      : q(features), grad_out(values), grad_q(features),
        q_rows(Scratch::zeros(QUERIES * pitch(features))),
        grad_out_rows(Scratch::zeros(QUERIES * pitch(values))), weights(KEYS * QUERIES),
        grad_scores(KEYS * QUERIES) {}

  // Adds to `grad_k` and `grad_v`, which may be the same rows.
  template <class Activation>
  void run(const Activation& activation, const Keys& keys, Index queries, Rows grad_k,
           Rows grad_v) const {
    const Rows of_q{q_rows, pitch(keys.features)}, of_out{grad_out_rows, pitch(keys.values)};
    q.write({of_q.data, of_q.row, 1}, {0, queries});
    grad_out.write({of_out.data, of_out.row, 1}, {0, queries});
    grad_q.clear(queries);
    const Rows tile{weights, QUERIES}, slopes{grad_scores, QUERIES};
    const auto through = [&activation](Index i, Vec weight, Vec sum) INLINED {
      return activation.score_gradient(i, weight, sum);
    };
    for (Index j = 0; j < keys.count; j += KEYS) {
      const Index count = std::min(KEYS, keys.count - j);
      const Tokens k = keys.k.from(j), v = keys.v.from(j);
      multiply(count, queries, keys.features, k.by_token(), q, Assign{tile});
      activation.reactivate(tile, count, 0, queries);
      multiply(count, keys.values, queries, {weights, QUERIES, 1}, of_out,
               Accumulate{{grad_v[j], grad_v.row}});
      multiply(count, queries, keys.values, v.by_token(), grad_out, Combine{tile, slopes, through});
      multiply(keys.features, queries, count, k.by_feature(), slopes, Accumulate{grad_q});
      multiply(count, keys.features, queries, {grad_scores, QUERIES, 1}, of_q,
               Accumulate{{grad_k[j], grad_k.row}});
    }
  }

 private:
  // Off the cache's own period.
  static Index pitch(Index floats) { return padded(floats) + (floats % 64 ? 0 : 16); }
};

// The gradient of keys or values, summed apart by each share of the queries.
class KeySums {
 public:
  KeySums(Index heads, Index shares, Index keys, Index features)
      : heads_(heads), shares_(shares), keys_(keys), features_(features), row_(padded(features)),
        memory_(heads * shares * keys * row_) {}

  // `task` is head * shares + share.
  Rows cleared(Index task) const {
    const Rows rows{memory_ + task * keys_ * row_, row_};
    std::fill_n(rows.data, keys_ * row_, 0.f);
    return rows;
  }

  // Adds up the shares of some of a head's keys.
  void write(Index head, Index first, Index end, Tokens to) const {
    const Index size = keys_ * row_;
    for (Index key = first; key < end; ++key) {
      const float* sums = memory_ + head * shares_ * size + key * row_;
      each_part(features_, [&, row = to.from(key).data](Index f, auto lanes) INLINED {
        Vec sum = load(sums + f);
        for (Index share = 1; share < shares_; ++share) sum += load(sums + share * size + f);
        store(row + f, sum, lanes);
      });
    }
  }

  // `total(head)` gives the Tokens to write.
  template <class Total>
  void finish(int threads, Total total) const {
    const Index tiles = ceil_div(keys_, KEYS);
    parallel_for(threads, heads_ * tiles, [&](int, Index task) {
      const Index head = task / tiles, first = task % tiles * KEYS;
      write(head, first, std::min(keys_, first + KEYS), total(head));
    });
  }

 private:
  Index heads_, shares_, keys_, features_, row_;
  Scratch memory_;
};

}  // namespace fastops
