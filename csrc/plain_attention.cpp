// SELU attention as plain products, with features or keys along the vector lanes. That suits wide
// features, few keys and few queries. The backward pass reads the weights if they were kept.
#include "attention_operands.h"
#include "kernels.h"
#include "large_product.h"

namespace fastops {
namespace {

constexpr Index LEAST_SHARE = 16;  // queries or keys

Rows rows_of(Tokens tokens) { return {tokens.data, tokens.token}; }

// visit(a band of `whole`, whether one came before it)
template <class Visit>
void each_band(Block whole, Visit visit) {
  const Index step = even_share(whole.count, BAND_ROWS);
  for (Index i = 0; i < whole.count; i += step)
    visit(Block{whole.first + i, std::min(step, whole.count - i)}, i > 0);
}

// A team takes whole heads. Its threads share the keys or the queries, whichever are more.
struct Shares : Teams {
  Index queries, keys, each;
  bool by_keys;

  Shares(int threads, const AttentionOperands& in)
      : Teams(threads, shares_evenly(threads, in.heads)), queries(in.queries), keys(in.keys),
        each(std::clamp<Index>(std::max(queries, keys) / LEAST_SHARE, 1, size)),
        by_keys(keys > queries) {}

  Index tile() const { return std::min(queries, BAND_ROWS) * std::min(keys, BAND_ROWS); }

  // visit(the share's number, its queries, its keys)
  template <class Visit>
  void run(Visit visit) const {
    parallel_for(size, each, [&](int, Index share) {
      const auto part = [&](Index count, bool is_shared) {
        const Index first = share * count / each;
        return is_shared ? Block{first, (share + 1) * count / each - first} : Block{0, count};
      };
      visit(share, part(queries, !by_keys), part(keys, by_keys));
    });
  }
};

// Where all shares add to the same rows of a result, each but the first has a copy of its own.
class Result {
 public:
  Result(const Array& array, const Shares& shares, bool is_common)
      : array_(array), rows_(array.size[2]), width_(array.size[3]),
        copies_(is_common ? shares.each - 1 : 0), memory_(copies_ * rows_ * width_) {}

  Rows of(Index head, Index share) const {
    if (!share || !copies_) return rows_of(Tokens::of(array_, head));
    return {memory_ + (share - 1) * rows_ * width_, width_};
  }

  void add_copies(int threads, Index head) const {
    if (!copies_) return;
    const Rows total = of(head, 0);
    parallel_for(useful_threads(threads, rows_ * width_ * copies_ / 4), ceil_div(rows_, 16),
                 [&](int, Index task) {
      for (Index row = 16 * task; row < std::min(rows_, 16 * task + 16); ++row)
        for (Index share = 1; share <= copies_; ++share)
          add_run(of(head, share)[row], total[row], width_);
    });
  }

 private:
  const Array& array_;
  Index rows_, width_, copies_;
  Scratch memory_;
};

// The weights of a band of queries on a band of keys.
struct Tile {
  Block queries, keys;
  Rows weights;

  Tile(Block queries, Block keys, const Maybe& kept, Index head, float* scratch)
      : queries(queries), keys(keys), weights{scratch, keys.count} {
    if (!kept) return;
    const Tokens all = Tokens::of(*kept, head);
    weights = {all.from(queries.first).data + keys.first, kept->size[3]};
  }

  Scalars by_query() const { return {weights.data, weights.row, 1}; }

  // visit(a row, how many numbers from its start), on one run if the rows adjoin.
  template <class Visit>
  void each_run(Visit visit) const {
    if (weights.row == keys.count) return visit(0, queries.count * keys.count);
    for (Index row = 0; row < queries.count; ++row) visit(row, keys.count);
  }

  void weigh(float scale, const AttentionOperands& in, Index head) const {
    large_product(queries.count, keys.count, in.features,
                  Tokens::of(in.q, head).from(queries.first).by_token(),
                  Tokens::of(in.k, head).from(keys.first).by_feature(), weights);
    each_run([&](Index row, Index count) {
      float* run = weights[row];
      map_selu(
          count, [=](Index i, auto lanes) INLINED { return scale * load(run + i, lanes); },
          [=](Index i, auto lanes, Vec u) INLINED { store(run + i, u, lanes); });
    });
  }
};

}  // namespace

void plain_attention(int threads, float scale, Array q, Array k, Array v, Array out,
                     Maybe weights) {
  const AttentionOperands in(q, k, v, out);
  in.check_written(out, in.queries, in.values);
  if (weights) in.check_weights(*weights);
  threads = in.useful(threads);
  const Shares shares(threads, in);
  const auto scratch = per_thread<Scratch>(threads, weights ? 0 : shares.tile());
  const Result sums(out, shares, shares.by_keys);
  parallel_for(shares.count, in.heads, [&](int team, Index head) {
    shares.run([&](Index share, Block its_queries, Block its_keys) {
      each_band(its_queries, [&](Block queries, bool) {
        each_band(its_keys, [&](Block keys, bool adds) {
          const Tile tile(queries, keys, weights, head, scratch[team + share]);
          tile.weigh(scale, in, head);
          large_product(queries.count, in.values, keys.count, tile.by_query(),
                        Tokens::of(v, head).from(keys.first).by_token(),
                        sums.of(head, share).from(queries.first), adds);
        });
      });
    });
    sums.add_copies(shares.size, head);
  });
}

void plain_attention_backward(int threads, float scale, Array q, Array k, Array v, Maybe weights,
                              Array grad_out, Array grad_q, Array grad_k, Array grad_v) {
  const AttentionOperands in(q, k, v, grad_out);
  in.check_gradients(grad_q, grad_k, grad_v);
  if (weights) in.check_weights(*weights);
  threads = in.useful(threads);
  const Shares shares(threads, in);
  const auto scratch = per_thread<Scratch>(threads, (weights ? 1 : 2) * shares.tile());
  const Result of_q(grad_q, shares, shares.by_keys), of_k(grad_k, shares, !shares.by_keys),
      of_v(grad_v, shares, !shares.by_keys);
  parallel_for(shares.count, in.heads, [&](int team, Index head) {
    const auto band = [head](const Array& array, Block block) {
      return Tokens::of(array, head).from(block.first).by_token();
    };
    shares.run([&](Index share, Block its_queries, Block its_keys) {
      each_band(its_queries, [&](Block queries, bool after_queries) {
        each_band(its_keys, [&](Block keys, bool after_keys) {
          const Rows slopes{scratch[team + share], keys.count};
          const Tile tile(queries, keys, weights, head, slopes[queries.count]);
          if (!weights) tile.weigh(scale, in, head);
          large_product(queries.count, keys.count, in.values, band(grad_out, queries),
                        band(v, keys).transposed(), slopes);
          tile.each_run([&](Index row, Index count) {
            each_part(count, [=, to = slopes[row], kept = tile.weights[row]](Index i, auto lanes) {
              store(to + i, scale * load(to + i, lanes) * selu_slope(load(kept + i, lanes)), lanes);
            });
          });
          const Scalars grad_scores{slopes.data, slopes.row, 1};
          large_product(queries.count, in.features, keys.count, grad_scores, band(k, keys),
                        of_q.of(head, share).from(queries.first), after_keys);
          large_product(keys.count, in.features, queries.count, grad_scores.transposed(),
                        band(q, queries), of_k.of(head, share).from(keys.first), after_queries);
          large_product(keys.count, in.values, queries.count, tile.by_query().transposed(),
                        band(grad_out, queries), of_v.of(head, share).from(keys.first),
                        after_queries);
        });
      });
    });
    for (const Result* each : {&of_q, &of_k, &of_v}) each->add_copies(shares.size, head);
  });
}

}  // namespace fastops
