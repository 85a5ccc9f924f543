// SELU attention on so few keys that the weights are about as small as the operands. It is then
// plain products, with features along the vector lanes, and the backward pass recomputes nothing.
#include "attention_operands.h"
#include "kernels.h"
#include "large_product.h"

namespace fastops {
namespace {

Rows rows_of(Tokens tokens) { return {tokens.data, tokens.token}; }

// A team takes whole heads, and its threads their bands of rows.
struct HeadTeams : Teams {
  HeadTeams(int threads, Index heads) : Teams(threads, shares_evenly(threads, heads)) {}

  Index band(Index rows) const {
    return even_share(rows, std::min(BAND_ROWS, ceil_div(rows, size)));
  }

  // visit(thread of the team, first row, rows)
  template <class Visit>
  void each_band(Index rows, Visit visit) const {
    const Index step = band(rows);
    parallel_for(size, ceil_div(rows, step), [&](int thread, Index i) {
      visit(thread, i * step, std::min(step, rows - i * step));
    });
  }
};

}  // namespace

void short_attention(int threads, float scale, Array q, Array k, Array v, Array out,
                     Maybe weights) {
  const AttentionOperands in(q, k, v, out);
  in.check_written(out, in.queries, in.values);
  if (weights) in.check_weights(*weights);
  threads = in.useful(threads);
  const HeadTeams teams(threads, in.heads);
  const auto bands = per_thread<Scratch>(threads, weights ? 0 : teams.band(in.queries) * in.keys);
  parallel_for(teams.count, in.heads, [&](int team, Index head) {
    const Keys keys = in.keys_of(head);
    teams.each_band(in.queries, [&](int thread, Index first, Index count) {
      const Tokens band = weights ? Tokens::of(*weights, head).from(first)
                                  : Tokens{bands[team + thread], in.keys, 1};
      large_product(count, in.keys, in.features, Tokens::of(q, head).from(first).by_token(),
                    keys.k.by_feature(), rows_of(band));
      map_selu(
          count * in.keys,
          [scale, from = band.data](Index i, auto lanes) INLINED {
            return scale * load(from + i, lanes);
          },
          [to = band.data](Index i, auto lanes, Vec u) INLINED { store(to + i, u, lanes); });
      large_product(count, in.values, in.keys, band.by_token(), keys.v.by_token(),
                    rows_of(Tokens::of(out, head).from(first)));
    });
  });
}

void short_attention_backward(int threads, float scale, Array q, Array k, Array v, Array weights,
                              Array grad_out, Array grad_q, Array grad_k, Array grad_v) {
  const AttentionOperands in(q, k, v, grad_out);
  in.check_gradients(grad_q, grad_k, grad_v);
  in.check_weights(weights);
  const HeadTeams teams(in.useful(threads), in.heads);
  const auto memory = per_thread<Scratch>(teams.count, in.queries * in.keys);
  parallel_for(teams.count, in.heads, [&](int team, Index head) {
    const auto of = [head](const Array& array) { return Tokens::of(array, head); };
    const Tokens grad_scores{memory[team], in.keys, 1};
    teams.each_band(in.queries, [&](int, Index first, Index count) {
      const Tokens band = grad_scores.from(first);
      large_product(count, in.keys, in.values, of(grad_out).from(first).by_token(),
                    of(v).by_feature(), rows_of(band));
      const float* kept = of(weights).from(first).data;
      each_part(count * in.keys, [=, to = band.data](Index i, auto lanes) INLINED {
        store(to + i, scale * load(to + i, lanes) * selu_slope(load(kept + i, lanes)), lanes);
      });
      large_product(count, in.features, in.keys, band.by_token(), of(k).by_token(),
                    rows_of(of(grad_q).from(first)));
    });
    teams.each_band(in.keys, [&](int, Index first, Index count) {
      large_product(count, in.features, in.queries, {grad_scores.data + first, 1, in.keys},
                    of(q).by_token(), rows_of(of(grad_k).from(first)));
      large_product(count, in.values, in.queries, {of(weights).data + first, 1, in.keys},
                    of(grad_out).by_token(), rows_of(of(grad_v).from(first)));
    });
  });
}

}  // namespace fastops
