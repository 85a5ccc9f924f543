// Given queries, keys and values, checked against each other and against the results.
#pragma once

#include "attention_tiles.h"

namespace fastops {

struct AttentionOperands {
  const Array &q, &k, &v;
  Index heads, queries, keys, features, values;  // heads counts those of the whole batch

  AttentionOperands(const Array& q, const Array& k, const Array& v, const Array& out)
      : q(q), k(k), v(v), heads(q.size[0] * q.size[1]), queries(q.size[2]), keys(k.size[2]),
        features(q.size[3]), values(v.size[3]) {
    check(q, queries, features), check(k, keys, features), check(v, keys, values);
    check(out, queries, values);
  }

  void check(const Array& array, Index tokens, Index width) const {
    require(array.is_floats({q.size[0], q.size[1], tokens, width}),
            "queries, keys, values and output do not match");
  }
  void check_written(const Array& array, Index tokens, Index width) const {
    check(array, tokens, width);
    require(array.contiguous_from(3), "results must have contiguous features");
  }
  void check_gradients(const Array& of_q, const Array& of_k, const Array& of_v) const {
    check_written(of_q, queries, features), check_written(of_k, keys, features);
    check_written(of_v, keys, values);
  }
  void check_weights(const Array& weights) const {
    require(weights.is_packed_floats({q.size[0], q.size[1], queries, keys}), "bad weights");
  }
  void check_totals(const Array& totals) const {
    require(totals.is_packed_floats({q.size[0], q.size[1], queries}), "bad totals");
  }

  Keys keys_of(Index head) const {
    return {Tokens::of(k, head), Tokens::of(v, head), keys, features, values};
  }
  int useful(int threads) const {
    const Index rows = std::max<Index>(queries, 8);  // reading the keys takes as long as so many
    return useful_threads(threads, heads * rows * keys * (features + values) / 64);
  }
};

}  // namespace fastops
