// All heads of attention on a grouped spectrum, with their projections. The spectrum itself is the
// keys and the values; queries and each head's output exist only as a block in cache.
#include "attention_tiles.h"
#include "kernels.h"
#include "outer_sums.h"

namespace fastops {
namespace {

struct Operands {
  const Array &spectrum, &to_query, &to_output, &attended;
  Index batch, tokens, members, channels, heads, outputs, features;

  Operands(const Array& spectrum, const Array& to_query, const Array& to_output,
           const Array& attended, const Array& out)
      : spectrum(spectrum), to_query(to_query), to_output(to_output), attended(attended),
        batch(spectrum.size[0]), tokens(spectrum.size[1]), members(spectrum.size[2]),
        channels(spectrum.size[3]), heads(to_query.size[0]), outputs(to_output.size[2]),
        features(members * channels) {
    check(spectrum, to_query, to_output);
    require(attended.is_packed_floats({batch, heads, features, tokens}) &&
                out.is_packed_floats({batch, tokens, members, outputs}),
            "the outputs do not match the spectrum");
  }

  void check(const Array& x, const Array& first, const Array& second) const {
    require(x.is_packed_floats({batch, tokens, members, channels}) &&
                first.is_packed_floats({heads, channels, channels}) &&
                second.is_packed_floats({heads, channels, outputs}),
            "the projections do not match the spectrum");
  }

  static Tokens sample_of(const Array& array, Index sample) {
    const Index width = array.size[2] * array.size[3];
    return {array.floats() + sample * array.size[1] * width, width, 1};
  }
  Keys keys_of(Index sample) const {
    return {sample_of(spectrum, sample), sample_of(spectrum, sample), tokens, features, features};
  }
  Rows attended_by(Index sample, Index head, Block block) const {
    return {attended.floats() + (sample * heads + head) * features * tokens + block.first, tokens};
  }
  int useful(int threads) const {
    return useful_threads(threads, batch * heads * tokens * features * (tokens + channels) / 32);
  }

  // Multiplies each member's channels by the head's matrix, or by its transpose for a gradient.
  template <class Finish>
  void project(const Array& matrices, Index head, bool transposed, const Columns& from,
               const Columns& to, Index count) const {
    const Index rows = matrices.size[1], columns = matrices.size[2];
    const float* matrix = matrices.floats() + head * rows * columns;
    const Scalars factor = transposed ? Scalars{matrix, columns, 1} : Scalars{matrix, 1, columns};
    const Index depth = transposed ? columns : rows, results = transposed ? rows : columns;
    for (Index m = 0; m < members; ++m)
      multiply(results, count, depth, factor, from.from(m * depth), Finish{to.from(m * results)});
  }
};

struct Forward {
  Attention attention;
  Columns spectrum, out;

  explicit Forward(const Operands& in)
      : attention(in.features, in.features), spectrum(in.features), out(in.members * in.outputs) {}
};

struct Backward {
  AttentionBackward attention;
  Columns spectrum, grad_out, grad_spectrum, attended;
  std::vector<OuterSums> of_query, of_output;  // for each head
  Scratch rows;

  explicit Backward(const Operands& in)
      : attention(in.features, in.features), spectrum(in.features),
        grad_out(in.members * in.outputs), grad_spectrum(in.features), attended(in.features),
        rows(QUERIES * in.features) {
    for (Index head = 0; head < in.heads; ++head) {
      of_query.emplace_back(in.channels, in.channels);
      of_output.emplace_back(in.channels, in.outputs);
    }
  }
};

void backward_block(const Operands& in, Backward& w, Tokens grad_out, Index sample, Block block,
                    Rows sums) {
  const AttentionBackward& attention = w.attention;
  const Index count = block.count;
  w.spectrum.read(Operands::sample_of(in.spectrum, sample), block);
  w.grad_out.read(grad_out, block);
  w.grad_spectrum.clear(count);
  for (Index head = 0; head < in.heads; ++head) {
    in.project<Assign>(in.to_query, head, false, w.spectrum, attention.q, count);
    in.project<Assign>(in.to_output, head, true, w.grad_out, attention.grad_out, count);
    attention.run(Selu{}, in.keys_of(sample), count, sums, sums);
    in.project<Accumulate>(in.to_query, head, true, attention.grad_q, w.grad_spectrum, count);
    const Rows attended = in.attended_by(sample, head, block);
    copy_padded(attended.data, attended.row, w.attended, in.features, count);
    for (Index m = 0; m < in.members; ++m) {
      const Index first = m * in.channels;
      w.of_query[head].add(w.spectrum.from(first), attention.grad_q.from(first), count);
      w.of_output[head].add(w.attended.from(first), w.grad_out.from(m * in.outputs), count);
    }
  }
  w.grad_spectrum.write({w.rows, in.features, 1}, {0, count});
  for (Index i = 0; i < count; ++i)
    each_part(in.features, [&, to = sums[block.first + i]](Index f, auto lanes) INLINED {
      store(to + f, load(to + f) + load(w.rows + i * in.features + f, lanes));
    });
}

}  // namespace

void attention_mix(int threads, Array spectrum, Array to_query, Array to_output, Array out,
                   Array attended) {
  const Operands in(spectrum, to_query, to_output, attended, out);
  threads = in.useful(threads);
  const Blocks blocks(in.batch, in.tokens, threads);
  const auto workspaces = per_thread<Forward>(threads, in);
  parallel_for(threads, in.batch * blocks.count, [&](int thread, Index task) {
    const Forward& w = workspaces[thread];
    const Index sample = task / blocks.count;
    const Block block = blocks[task % blocks.count];
    w.spectrum.read(Operands::sample_of(spectrum, sample), block);
    w.out.clear(block.count);
    for (Index head = 0; head < in.heads; ++head) {
      Selu selu;
      in.project<Assign>(to_query, head, false, w.spectrum, w.attention.q, block.count);
      w.attention.run(selu, in.keys_of(sample), block.count);
      in.project<Accumulate>(to_output, head, false, w.attention.out, w.out, block.count);
      const Rows kept = in.attended_by(sample, head, block);
      for (Index f = 0; f < in.features; ++f)
        copy_run(w.attention.out[f], 1, kept[f], 1, block.count);
    }
    w.out.write(Operands::sample_of(out, sample), block);
  });
}

void attention_mix_backward(int threads, Array spectrum, Array to_query, Array to_output,
                            Array attended, Array grad_out, Array grad_spectrum,
                            Array grad_to_query, Array grad_to_output) {
  const Operands in(spectrum, to_query, to_output, attended, grad_out);
  in.check(grad_spectrum, grad_to_query, grad_to_output);
  threads = in.useful(threads);
  const Blocks blocks(in.batch, in.tokens, threads);
  const Index tasks = in.batch * blocks.shares;
  const Index query_size = in.channels * (in.channels + 1),
              output_size = in.channels * (in.outputs + 1);
  auto workspaces = per_thread<Backward>(threads, in);
  const KeySums sums(in.batch, blocks.shares, in.tokens, in.features);
  const PartSums of_query(1, tasks, in.heads * query_size),
      of_output(1, tasks, in.heads * output_size);
  parallel_for(threads, tasks, [&](int thread, Index task) {
    Backward& w = workspaces[thread];
    const Index sample = task / blocks.shares;
    const Rows rows = sums.cleared(task);
    blocks.each_in_share(task % blocks.shares, [&](Block block) {
      backward_block(in, w, Operands::sample_of(grad_out, sample), sample, block, rows);
    });
    for (Index head = 0; head < in.heads; ++head) {
      w.of_query[head].finish(of_query.part(0, task) + head * query_size);
      w.of_output[head].finish(of_output.part(0, task) + head * output_size);
    }
  });
  sums.finish(threads, [&](Index sample) { return Operands::sample_of(grad_spectrum, sample); });
  of_query.write_matrices(in.channels, grad_to_query.floats());
  of_output.write_matrices(in.outputs, grad_to_output.floats());
}

}  // namespace fastops
