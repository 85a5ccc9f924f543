// One channel matrix for all frequencies: output = weight input.
#include "kernels.h"
#include "outer_sums.h"
#include "parallel.h"

namespace fastops {
namespace {

constexpr Index CHUNK = 192, CHUNK_ROW = CHUNK + 16;  // frequencies
constexpr Index MOST_PARTS = 16;                      // of a sum, for each thread

// A batch of spectra, in chunks of frequencies that are numbered through the batch.
struct Chunks {
  float* data;
  Index channels, frequencies, in_sample, total;

  explicit Chunks(const Array& spectra)
      : data(spectra.floats()), channels(spectra.size[1]),
        frequencies(spectra.size[2] * spectra.size[3] * spectra.size[4]),
        in_sample(ceil_div(frequencies, CHUNK)), total(spectra.size[0] * in_sample) {}

  Index count(Index i) const { return std::min(CHUNK, frequencies - i % in_sample * CHUNK); }
  float* start(Index i) const {
    return data + i / in_sample * channels * frequencies + i % in_sample * CHUNK;
  }

  // A copy, padded with zeros.
  Rows read(Index i, float* memory) const {
    const Rows to{memory, CHUNK_ROW};
    copy_padded(start(i), frequencies, to, channels, count(i));
    return to;
  }
};

void apply(int threads, Scalars matrix, const Chunks& from, const Chunks& to) {
  const auto copies = per_thread<Scratch>(threads, from.channels * CHUNK_ROW);
  parallel_for(threads, from.total, [&](int thread, Index i) {
    multiply(to.channels, from.count(i), from.channels, matrix, from.read(i, copies[thread]),
             Write{{}, nullptr, to.start(i), to.frequencies, to.count(i)});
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

}  // namespace

void mix_channels(int threads, Index missing, Array weight, Array input, Array output) {
  const Index batch = input.size[0], outputs = weight.size[0], inputs = weight.size[1];
  const Index d = input.size[2], h = input.size[3], w = input.size[4];
  require(weight.is_packed_floats({outputs, inputs}) &&
              input.is_packed_floats({batch, inputs, d, h, w}) &&
              output.is_packed_floats({batch, outputs, d, h, w}) && missing <= OUTPUT,
          "the weight and the spectra do not match");
  threads = useful_threads(threads, input.count() * outputs / 16);
  const Chunks in(input), out(output);
  if (missing == WEIGHT) sum_products(threads, out, in, weight.floats());
  else if (missing == INPUT) apply(threads, {weight.floats(), 1, inputs}, out, in);
  else apply(threads, {weight.floats(), inputs, 1}, in, out);
}

}  // namespace fastops
