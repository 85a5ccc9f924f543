// One channel matrix for all frequencies: output = weight input + bias + addend.
#include <numeric>

#include "kernels.h"
#include "large_product.h"
#include "outer_sums.h"
#include "parallel.h"

namespace fastops {
namespace {

constexpr Index CHUNK = 192, CHUNK_ROW = CHUNK + 16;  // frequencies
constexpr Index WIDE = 64;                            // channels, whose chunks outgrow a cache
constexpr Index MOST_PARTS = 16;                      // of a sum, for each thread

// A batch of spectra, in chunks of frequencies that are numbered through the batch.
struct Chunks {
  float* data;
  Index batch, channels, frequencies, in_sample, total;

  explicit Chunks(const Array& spectra)
      : data(spectra.floats()), batch(spectra.size[0]), channels(spectra.size[1]),
        frequencies(spectra.size[2] * spectra.size[3] * spectra.size[4]),
        in_sample(ceil_div(frequencies, CHUNK)), total(batch * in_sample) {}

  Index count(Index i) const { return std::min(CHUNK, frequencies - i % in_sample * CHUNK); }
  float* start(Index i) const {
    return data + i / in_sample * channels * frequencies + i % in_sample * CHUNK;
  }

  Rows sample(Index i) const { return {data + i * channels * frequencies, frequencies}; }

  // A copy, padded with zeros.
  Rows read(Index i, float* memory) const {
    const Rows to{memory, CHUNK_ROW};
    copy_padded(start(i), frequencies, to, channels, count(i));
    return to;
  }
};

// What is added to the output. Either may be null.
struct Extra {
  const float* bias;
  float* addend;

  // The addend's rows that lie as these of the output do.
  Rows beside(const Chunks& output, const float* start) const {
    return {addend ? addend + (start - output.data) : nullptr, output.frequencies};
  }
};

void apply(int threads, Scalars matrix, const Chunks& from, const Chunks& to, Extra extra) {
  const auto copies = per_thread<Scratch>(threads, from.channels * CHUNK_ROW);
  parallel_for(threads, from.total, [&](int thread, Index i) {
    multiply(to.channels, from.count(i), from.channels, matrix, from.read(i, copies[thread]),
             Write{extra.beside(to, to.start(i)), extra.bias, to.start(i), to.frequencies,
                   to.count(i)});
  });
}

void sum_products(int threads, const Chunks& a, const Chunks& b, float* to) {
  const Index parts = std::min(a.total, threads * std::clamp<Index>(a.total / 16, 1, MOST_PARTS));
  const auto copies = per_thread<Scratch>(threads, (a.channels + b.channels) * CHUNK_ROW);
  auto summers = per_thread<OuterSums>(threads, a.channels, b.channels);
  const PartSums sums(1, parts, a.channels * (b.channels + 1));
  parallel_for(threads, parts, [&](int thread, Index part) {
    float* copy = copies[thread];
    for (Index i = part * a.total / parts; i < (part + 1) * a.total / parts; ++i)
      summers[thread].add(a.read(i, copy), b.read(i, copy + a.channels * CHUNK_ROW), a.count(i));
    summers[thread].finish(sums.part(0, part));
  });
  sums.write_matrices(b.channels, to);
}

// Whole vectors of columns, in as many shares as give each of `threads` the same number.
Index share_of_columns(Index columns, Index threads) {
  return padded(ceil_div(columns, ceil_div(columns, threads * BAND_ROWS) * threads));
}

void apply_wide(int threads, Scalars matrix, const Chunks& from, const Chunks& to, Extra extra) {
  const Scratch copy(matrix.step == 1 ? 0 : to.channels * padded(from.channels));
  if (matrix.step != 1) {  // down a column, each number would be in another line
    copy_padded(matrix, {copy, padded(from.channels)}, to.channels, from.channels);
    matrix = {copy, padded(from.channels), 1};
  }
  const Index step = share_of_columns(from.frequencies, threads / std::gcd(from.batch, threads));
  const Index shares = ceil_div(from.frequencies, step);
  parallel_for(threads, from.batch * shares, [&](int, Index task) {
    const Index sample = task / shares, j = task % shares * step;
    float* start = to.sample(sample).data + j;
    large_product(to.channels, std::min(step, from.frequencies - j), from.channels, matrix,
                  {from.sample(sample).data + j, from.frequencies, 1}, {start, to.frequencies},
                  extra.beside(to, start), extra.bias);
  });
}

void sum_wide_products(int threads, const Chunks& a, const Chunks& b, float* to) {
  const Index step = share_of_columns(b.channels, threads);
  parallel_for(threads, ceil_div(b.channels, step), [&](int, Index share) {
    const Index j = share * step;
    for (Index sample = 0; sample < a.batch; ++sample)
      large_product(a.channels, std::min(step, b.channels - j), a.frequencies,
                    {a.sample(sample).data, a.frequencies, 1},
                    {b.sample(sample)[j], 1, b.frequencies}, {to + j, b.channels}, sample > 0);
  });
}

}  // namespace

void mix_channels(int threads, Index missing, Array weight, Array input, Array output,
                  Maybe bias, Maybe addend) {
  const Index batch = input.size[0], outputs = weight.size[0], inputs = weight.size[1];
  const Index d = input.size[2], h = input.size[3], w = input.size[4];
  require(weight.is_packed_floats({outputs, inputs}) &&
              input.is_packed_floats({batch, inputs, d, h, w}) &&
              output.is_packed_floats({batch, outputs, d, h, w}) && missing <= OUTPUT,
          "the weight and the spectra do not match");
  require((missing == OUTPUT || !(bias || addend)) &&
              (!bias || bias->is_packed_floats({outputs})) &&
              (!addend || addend->is_packed_floats({batch, outputs, d, h, w})),
          "bad bias or addend");
  const Extra extra{bias ? bias->floats() : nullptr, addend ? addend->floats() : nullptr};
  threads = useful_threads(threads, input.count() * outputs / 16);
  const Chunks in(input), out(output);
  const bool is_wide = std::min(inputs, outputs) >= WIDE;
  const auto sum = is_wide ? sum_wide_products : sum_products;
  const auto times = is_wide ? apply_wide : apply;
  if (missing == WEIGHT) sum(threads, out, in, weight.floats());
  else if (missing == INPUT) times(threads, {weight.floats(), 1, inputs}, out, in, extra);
  else times(threads, {weight.floats(), inputs, 1}, in, out, extra);
}

}  // namespace fastops
