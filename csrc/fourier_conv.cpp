// A Fourier convolution on a Hartley spectrum U, with a complex matrix A + iB for each frequency k.
// It adds (U(k) A - U(-k) B) / 2 to the output at k, and (U(-k) A + U(k) B) / 2 at -k.
#include "kernels.h"
#include "lookahead.h"
#include "parallel.h"

namespace fastops {
namespace {

constexpr Index FETCH_AHEAD = 4096;  // bytes of the weights

// One sample's channels at k and at -k.
struct Pair {
  float *straight, *mirrored;
  Pair operator+(Index offset) const { return {straight + offset, mirrored + offset}; }
};

struct Frequency {
  float *a, *b;  // (inputs, outputs)
  Pair input, output;
  Index channels, batch, sample_size;
};

// Straight and mirrored are the same place at frequency zero, so one is added after the other.
template <class Lanes>
INLINE void add_halves(Pair to, Vec straight, Vec mirrored, Lanes lanes) {
  store(to.straight, load(to.straight, lanes) + 0.5f * straight, lanes);
  store(to.mirrored, load(to.mirrored, lanes) + 0.5f * mirrored, lanes);
}

void add_to_output(const Frequency& f) {
  for (Index at = 0; at < f.batch * f.sample_size; at += f.sample_size)
    each_part(f.channels, [&, u = f.input + at](Index j, auto lanes) INLINED {
      Vec sums[4] = {};
      for (Index i = 0; i < f.channels; ++i) {
        const Vec a = load(f.a + i * f.channels + j, lanes), s = splat(u.straight[i]);
        const Vec b = load(f.b + i * f.channels + j, lanes), m = splat(u.mirrored[i]);
        sums[0] = fma(s, a, sums[0]), sums[1] = fma(m, b, sums[1]);
        sums[2] = fma(m, a, sums[2]), sums[3] = fma(s, b, sums[3]);
      }
      add_halves(f.output + (at + j), sums[0] - sums[1], sums[2] + sums[3], lanes);
    });
}

void add_to_input(const Frequency& f) {
  for (Index at = 0; at < f.batch * f.sample_size; at += f.sample_size)
    each_part(f.channels, [&, g = f.output + at](Index first, auto rows) INLINED {
      Vec straight[LANES], mirrored[LANES];
      for (Index i = 0; i < LANES; ++i) {
        const Index row = (first + i) * f.channels;
        straight[i] = mirrored[i] = Vec{};
        each_part(first + i < f.channels ? f.channels : 0, [&](Index j, auto lanes) INLINED {
          const Vec a = load(f.a + row + j, lanes), s = load(g.straight + j, lanes);
          const Vec b = load(f.b + row + j, lanes), m = load(g.mirrored + j, lanes);
          straight[i] += a * s + b * m;
          mirrored[i] += a * m - b * s;
        });
      }
      add_halves(f.input + (at + first), lane_sums(straight), lane_sums(mirrored), rows);
    });
}

void write_weight(const Frequency& f) {
  each_part(f.channels, [&](Index j, auto lanes) INLINED {
    for (Index i = 0; i < f.channels; ++i) {
      Vec a{}, b{};
      for (Index at = 0; at < f.batch * f.sample_size; at += f.sample_size) {
        const Pair u = f.input + (at + i), g = f.output + (at + j);
        const Vec s = load(g.straight, lanes), m = load(g.mirrored, lanes);
        a += *u.straight * s + *u.mirrored * m;
        b += *u.straight * m - *u.mirrored * s;
      }
      store(f.a + i * f.channels + j, 0.5f * a, lanes);
      store(f.b + i * f.channels + j, 0.5f * b, lanes);
    }
  });
}

}  // namespace

void fourier_conv(int threads, Index missing, Array weight, Array input, Array output) {
  const Index batch = input.size[0], channels = weight.size[5], matrix = channels * channels;
  const Index depth = weight.size[0], height = weight.size[1], width = weight.size[2];
  require(weight.is_packed_floats({depth, height, width, 2, channels, channels}) &&
              (depth | height | width) % 2 == 0 && missing <= OUTPUT, "bad weight");
  for (const Array& spectra : {input, output})
    require(spectra.is_packed_floats({batch, depth + 2, height + 2, width + 2, channels}),
            "the spectra need one more mode than the weight");
  if (missing == WEIGHT) prefer_huge_pages(weight);

  const auto wrapped = [](Index k, Index size) { return k < 0 ? k + size : k; };
  const Index plane = (height + 2) * (width + 2) * channels, sample_size = (depth + 2) * plane;
  const auto place = [&](Index d, Index h, Index w) {
    return wrapped(d, depth + 2) * plane +
           (wrapped(h, height + 2) * (width + 2) + wrapped(w, width + 2)) * channels;
  };
  const auto contract = std::array{write_weight, add_to_input, add_to_output}[missing];
  float* const written = (missing == INPUT ? input : output).floats();
  const auto contract_plane = [&](Index d) {
    float* a = weight.floats() + wrapped(d, depth) * height * width * 2 * matrix;
    for (Index i = 0; i < height; ++i)
      for (Index j = 0; j < width; ++j, a += 2 * matrix) {
        const Index h = 2 * i < height ? i : i - height, w = 2 * j < width ? j : j - width;
        const auto pair = [up = place(d, h, w), down = place(-d, -h, -w)](const Array& spectra) {
          return Pair{spectra.floats() + up, spectra.floats() + down};
        };
        for (Index line = 0; line < std::min<Index>(8 * matrix, FETCH_AHEAD); line += CACHE_LINE)
          prefetch(a, FETCH_AHEAD + line);
        contract({a, a + matrix, pair(input), pair(output), channels, batch, sample_size});
      }
  };
  // A task has the depth frequencies +k and -k, so no other adds to its planes.
  threads = useful_threads(threads, batch * weight.count() / 4);
  parallel_for(threads, depth / 2 + 2, [&](int, Index k) {
    for (Index sample = 0; missing != WEIGHT && sample < batch; ++sample)
      for (Index d : {k, -k})
        std::fill_n(written + sample * sample_size + place(d, 0, 0), plane, 0.f);
    if (k < depth / 2) contract_plane(k);
    if (k > 0 && k <= depth / 2) contract_plane(-k);
  });
}

}  // namespace fastops
