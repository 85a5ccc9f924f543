// Attention on given queries, keys and values: with SELU, and with a softmax.
#include <cmath>
#include <limits>

#include "attention_operands.h"
#include "kernels.h"

namespace fastops {
namespace {

// Scores are in powers of two. Forward, each query keeps its running peak and total.
struct Softmax {
  alignas(CACHE_LINE) float peak[QUERIES], total[QUERIES], fade[QUERIES];
  // Backward, `peak` is the logarithm of the whole total, and this is grad_out . out.
  alignas(CACHE_LINE) float mean_gradient[QUERIES];

  void start() {
    std::fill_n(peak, QUERIES, std::numeric_limits<float>::lowest());
    std::fill_n(total, QUERIES, 0.f);
  }

  void activate(Rows scores, Index keys, Index first, Index queries) {
    for (Index i = 0; i < queries; i += LANES) {
      const Vec before = load(peak + first + i);
      Vec highest = before, sum{};
      for (Index j = 0; j < keys; ++j) highest = larger(load(scores[j] + i), highest);
      for (Index j = 0; j < keys; ++j) {
        const Vec weight = power_of_two(load(scores[j] + i) - highest);
        store(scores[j] + i, weight);
        sum += weight;
      }
      const Vec factor = power_of_two(before - highest);
      store(peak + first + i, highest);
      store(fade + first + i, factor);
      store(total + first + i, fma(load(total + first + i), factor, sum));
    }
  }

  void reactivate(Rows scores, Index keys, Index first, Index queries) const {
    for (Index j = 0; j < keys; ++j)
      for (Index i = 0; i < queries; i += LANES)
        store(scores[j] + i, power_of_two(load(scores[j] + i) - load(peak + first + i)));
  }

  INLINE Vec carried(Index i, Vec sums) const { return sums * load(fade + i); }
  INLINE Vec score_gradient(Index i, Vec weight, Vec gradient) const {
    return weight * (gradient - load(mean_gradient + i)) * (1 / LOG2_E);
  }
};

using Operands = AttentionOperands;

// finish(the activation, the block's output, head, block) comes before the output is written.
template <class Activation, class Finish>
void forward(int threads, float scale, const Operands& in, const Array& out, Finish finish) {
  in.check_written(out, in.queries, in.values);
  threads = in.useful(threads);
  const Blocks blocks(in.heads, in.queries, threads);
  const auto workspaces = per_thread<Attention>(threads, in.features, in.values);
  parallel_for(threads, in.heads * blocks.count, [&](int thread, Index task) {
    const Attention& w = workspaces[thread];
    const Index head = task / blocks.count;
    const Block block = blocks[task % blocks.count];
    Activation activation;
    w.q.read(Tokens::of(in.q, head), block);
    w.q.scale(scale, block.count);
    w.run(activation, in.keys_of(head), block.count);
    finish(activation, w.out, head, block);
    w.out.write(Tokens::of(out, head), block);
  });
}

// prepare(the activation, the workspace, head, block) comes once the block has been read.
template <class Activation, class Prepare>
void backward(int threads, float scale, const Operands& in, const Array& grad_out,
              const Array& grad_q, const Array& grad_k, const Array& grad_v, Prepare prepare) {
  in.check_gradients(grad_q, grad_k, grad_v);
  threads = in.useful(threads);
  const Blocks blocks(in.heads, in.queries, threads);
  const auto workspaces = per_thread<AttentionBackward>(threads, in.features, in.values);
  // A head that one thread takes whole is summed in that thread's own cache.
  const bool whole = blocks.shares == 1;
  const Index kept = whole ? threads : in.heads;
  const KeySums key_sums(kept, blocks.shares, in.keys, in.features),
      value_sums(kept, blocks.shares, in.keys, in.values);
  parallel_for(threads, in.heads * blocks.shares, [&](int thread, Index task) {
    const AttentionBackward& w = workspaces[thread];
    const Index head = task / blocks.shares, slot = whole ? thread : task;
    const Rows of_keys = key_sums.cleared(slot), of_values = value_sums.cleared(slot);
    blocks.each_in_share(task % blocks.shares, [&](Block block) {
      Activation activation;
      w.q.read(Tokens::of(in.q, head), block);
      w.q.scale(scale, block.count);
      w.grad_out.read(Tokens::of(grad_out, head), block);
      prepare(activation, w, head, block);
      w.run(activation, in.keys_of(head), block.count, of_keys, of_values);
      w.grad_q.scale(scale, block.count);
      w.grad_q.write(Tokens::of(grad_q, head), block);
    });
    if (!whole) return;
    key_sums.write(slot, 0, in.keys, Tokens::of(grad_k, head));
    value_sums.write(slot, 0, in.keys, Tokens::of(grad_v, head));
  });
  if (whole) return;
  key_sums.finish(threads, [&](Index head) { return Tokens::of(grad_k, head); });
  value_sums.finish(threads, [&](Index head) { return Tokens::of(grad_v, head); });
}

}  // namespace

void attention(int threads, float scale, Array q, Array k, Array v, Array out) {
  forward<Selu>(threads, scale, {q, k, v, out}, out, [](auto&&...) {});
}

void attention_backward(int threads, float scale, Array q, Array k, Array v, Array grad_out,
                        Array grad_q, Array grad_k, Array grad_v) {
  backward<Selu>(threads, scale, {q, k, v, grad_out}, grad_out, grad_q, grad_k, grad_v,
                 [](auto&&...) {});
}

void softmax_attention(int threads, float scale, Array q, Array k, Array v, Array out,
                       Array log_totals) {
  const Operands in(q, k, v, out);
  in.check_totals(log_totals);
  const auto normalise = [&](const Softmax& softmax, Rows sums, Index head, Block block) {
    for (Index i = 0; i < block.count; i += LANES) {
      const Vec factor = 1 / load(softmax.total + i);
      for (Index f = 0; f < in.values; ++f) store(sums[f] + i, load(sums[f] + i) * factor);
    }
    float* to = log_totals.floats() + head * in.queries + block.first;
    for (Index i = 0; i < block.count; ++i) to[i] = softmax.peak[i] + std::log2(softmax.total[i]);
  };
  forward<Softmax>(threads, scale * LOG2_E, in, out, normalise);
}

void softmax_attention_backward(int threads, float scale, Array q, Array k, Array v, Array out,
                                Array log_totals, Array grad_out, Array grad_q, Array grad_k,
                                Array grad_v) {
  const Operands in(q, k, v, grad_out);
  in.check(out, in.queries, in.values);
  in.check_totals(log_totals);
  require(in.values <= in.features, "values may be no wider than keys");
  const auto recall = [&](Softmax& softmax, const AttentionBackward& w, Index head, Block block) {
    std::fill_n(softmax.peak, QUERIES, 0.f);
    std::copy_n(log_totals.floats() + head * in.queries + block.first, block.count, softmax.peak);
    const Columns& output = w.grad_q;  // which is free until the block runs
    output.read(Tokens::of(out, head), block, in.values);
    for (Index i = 0; i < block.count; i += LANES) {
      Vec sum{};
      for (Index f = 0; f < in.values; ++f)
        sum = fma(load(output[f] + i), load(w.grad_out[f] + i), sum);
      store(softmax.mean_gradient + i, sum);
    }
  };
  backward<Softmax>(threads, scale * LOG2_E, in, grad_out, grad_q, grad_k, grad_v, recall);
}

}  // namespace fastops
