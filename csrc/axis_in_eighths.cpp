// An axis whose size is a multiple of four. The eight rows at n to either side of each quarter then
// meet the same two numbers of a frequency. Beside four rows at a time, that saves a quarter of the
// products and half of the reads of the table.
#include "axis_walk.h"

namespace fastops {
namespace {

using Pass = Walk::Pass;

// Fewer modes are as fast four rows at a time, and faster where memory sets the pace.
constexpr int LEAST_MODES = (REGISTERS - 6) / 2, MOST_MODES = 16;
// Frequencies whose sums fit in registers: while rows are folded, and afterwards.
constexpr int WHILE_FOLDING = (REGISTERS - 10) / 2, AT_ONCE = (REGISTERS - 6) / 2;

// What goes with a cosine, and with a sine.
struct Pair {
  Vec cosine, sine;
};

// Eight rows as the frequencies meet them. Multiples of four meet one pair, and other even ones the
// next. Odd ones meet two: `far` is about the first quarter, where cosine and sine change places.
struct Folded {
  Pair even[2], near, far;

  INLINE Pair& of(int f) { return f % 2 ? near : even[f % 4 / 2]; }
};

// Adds a product with a wave's value a quarter of the size further on.
INLINE Vec add_far(int f, Vec value, Vec x, Vec sum) {
  return f % 4 == 1 ? fma(value, x, sum) : fma_negated(value, x, sum);
}

struct EightRows {
  float *up, *down;
  Index row, quarter;

  INLINE EightRows(const Pass& pass, Index j)
      : up(pass.samples.data + j), down(up + pass.quarter), row(pass.samples.row),
        quarter(pass.quarter) {}

  INLINE void next() { up = opaque(up + row), down = opaque(down - row); }
  INLINE float* after(int quarters) const { return up + quarters * quarter; }
  INLINE float* before(int quarters) const { return down + (quarters + 3) % 4 * quarter; }
};

INLINE Pair butterfly(Vec a, Vec b) { return {a + b, a - b}; }

INLINE Folded fold(const EightRows& at) {
  const auto halves = [](const float* a, const float* b) INLINED {
    return butterfly(in_register(load(a)), in_register(load(b)));
  };
  const auto [a_even, a_odd] = halves(at.after(0), at.after(2));
  const auto [c_even, c_odd] = halves(at.after(1), at.after(3));
  const auto [after_0, after_2] = butterfly(a_even, c_even);
  const auto [b_even, b_odd] = halves(at.before(0), at.before(2));
  const auto [d_even, d_odd] = halves(at.before(1), at.before(3));
  const auto [before_0, before_2] = butterfly(b_even, d_even);
  return {{butterfly(after_0, before_0), butterfly(after_2, before_2)},
          butterfly(a_odd, b_odd),
          {d_odd - c_odd, d_odd + c_odd}};
}

// The transpose of `fold`.
INLINE void unfold(const Folded& x, const EightRows& at) {
  const auto [after_0, before_0] = butterfly(x.even[0].cosine, x.even[0].sine);
  const auto [after_2, before_2] = butterfly(x.even[1].cosine, x.even[1].sine);
  fastops::unfold(at.after(0), at.after(2), after_0 + after_2, x.near.cosine + x.near.sine);
  fastops::unfold(at.before(0), at.before(2), before_0 + before_2, x.near.cosine - x.near.sine);
  fastops::unfold(at.after(1), at.after(3), after_0 - after_2, x.far.sine - x.far.cosine);
  fastops::unfold(at.before(1), at.before(3), before_0 - before_2, x.far.sine + x.far.cosine);
}

// Takes the frequencies a few at a time from the FIRST on, even ones before odd ones. The first few
// fold the rows, and leave them in scratch for the others.
template <int MODES, int FIRST = 0>
INLINE void analyse_column(const Pass& pass, Index j, Lookahead& ahead) {
  constexpr int EVEN = MODES / 2, LEFT = (FIRST < EVEN ? EVEN : MODES) - FIRST;
  constexpr int COUNT = FIRST ? even_share(LEFT, AT_ONCE) : std::min(EVEN, WHILE_FOLDING);
  constexpr int LOWEST = FIRST < EVEN ? 2 * FIRST + 2 : 2 * (FIRST - EVEN) + 1;
  const Quarters quarters(pass, pass.samples.data + j);
  Vec constant = quarters.cosine(0);
  Pair sums[COUNT];
  UNROLL for (int i = 0; i < COUNT; ++i)
    sums[i] = {quarters.cosine(LOWEST + 2 * i), quarters.sine(LOWEST + 2 * i)};
  EightRows at(pass, j);
  const float* values = pass.table;
  float* kept = pass.scratch;
  for (Index n = pass.turns; n != 0; --n, values += 2 * MODES + 1) {
    if (FIRST == 0 || FIRST + COUNT == MODES) ahead.step();
    Folded x;
    if (FIRST == 0) at.next(), x = fold(at);
    Pair* const pairs[] = {&x.near, &x.far, &x.even[0], &x.even[1]};
    UNROLL for (int i = 0; i < 4; ++i, kept += 2 * LANES)
      if (FIRST) *pairs[i] = {load(kept), load(kept + LANES)};
      else if (i < 2 || COUNT < EVEN)
        store(kept, pairs[i]->cosine), store(kept + LANES, pairs[i]->sine);
    if (FIRST == 0) constant = fma(splat(values[0]), x.even[0].cosine, constant);
    UNROLL for (int i = 0; i < COUNT; ++i) {
      const int f = LOWEST + 2 * i;
      const Vec cosine = splat(values[f]), sine = splat(values[MODES + f]);
      sums[i] = {fma(cosine, x.of(f).cosine, sums[i].cosine),
                 fma(sine, x.of(f).sine, sums[i].sine)};
      if (f % 2)
        sums[i] = {add_far(f, sine, x.far.cosine, sums[i].cosine),
                   add_far(f, cosine, x.far.sine, sums[i].sine)};
    }
  }
  const Rows to{pass.amplitudes.data + j, opaque(pass.amplitudes.row)};
  if (FIRST == 0) store(to[0], constant);
  UNROLL for (int i = 0; i < COUNT; ++i) {
    store(to[LOWEST + 2 * i], sums[i].cosine);
    store(to[MODES + LOWEST + 2 * i], sums[i].sine);
  }
  if constexpr (FIRST + COUNT < MODES) analyse_column<MODES, FIRST + COUNT>(pass, j, ahead);
}

template <int MODES>
INLINE void synthesise_column(const Pass& pass, Index j, Lookahead& ahead) {
  Vec amplitudes[2 * MODES + 1];
  begin_synthesis(pass, j, amplitudes);
  EightRows at(pass, j);
  const float* values = pass.table;
  for (Index n = pass.turns; n != 0; --n, values += 2 * MODES + 1) {
    at.next();
    ahead.step(), ahead.step();
    Folded x{};
    x.even[0].cosine = amplitudes[0];
    UNROLL for (int f = 1; f <= MODES; ++f) {
      const Vec cosine = splat(values[f]), sine = splat(values[MODES + f]);
      const Vec a = amplitudes[f], b = amplitudes[MODES + f];
      // A sum begins with a product: a zero would take a register.
      x.of(f) = {f <= 2 ? cosine * a : fma(cosine, a, x.of(f).cosine),
                 f <= 2 || f == 4 ? sine * b : fma(sine, b, x.of(f).sine)};
      if (f == 1) x.far = {sine * a, cosine * b};
      else if (f % 2)
        x.far = {add_far(f, sine, a, x.far.cosine), add_far(f, cosine, b, x.far.sine)};
    }
    unfold(x, at);
  }
}

}  // namespace

// On a multiple of eight the last turn meets each of its rows twice. Synthesis writes them twice,
// and analysis halves its numbers.
std::optional<Walks> walks_in_eighths(const float* basis, Index size, Index modes) {
  if (size % 4 || modes < LEAST_MODES || modes > MOST_MODES) return {};
  std::optional<Walks> walks;
  with_constant<MOST_MODES - LEAST_MODES + 1>(modes - LEAST_MODES + 1, [&](auto number) {
    constexpr int MODES = LEAST_MODES + number - 1;
    walks.emplace(each_column<analyse_column<MODES>>, each_column<synthesise_column<MODES>>, 8,
                  basis, size, modes);
  });
  for (Index w = 0; size % 8 == 0 && w <= 2 * modes; ++w) walks->analysis.table.rbegin()[w] /= 2;
  return walks;
}

}  // namespace fastops
