// The patch embedding. Patches exist only as a few rows in a thread's cache.
#include "kernels.h"
#include "large_product.h"
#include "parallel.h"
#include "patch_gather.h"

namespace fastops {
namespace {

constexpr Index MOST_ROWS = 80;    // patches gathered at once
constexpr Index MOST_DEPTH = 208;  // of a product: a panel of weights then stays in the first cache
constexpr Index MOST_UNPACKED = 1024;  // features: with more, each patch is on pages of its own

// Each sample's patches, in runs of about equal length.
struct Runs {
  Index rows, per_sample, total;

  Runs(const PatchTables& t, int threads) {
    const Index wanted = std::max(ceil_div(t.count, MOST_ROWS), ceil_div(threads, t.batch));
    rows = ceil_div(ceil_div(t.count, wanted), 8) * 8;
    per_sample = ceil_div(t.count, rows);
    total = t.batch * per_sample;
  }
};

struct Workspace {
  Scratch memory;
  Rows patches, tokens;

  Workspace(const PatchTables& t, const Runs& runs, Index dim)
      : memory(runs.rows * (PatchGather::row_size(t) + padded(dim))),
        patches{memory, PatchGather::row_size(t)}, tokens{patches[runs.rows], padded(dim)} {
    for (Index p = 0; p < runs.rows; ++p) std::fill(patches[p] + t.features, patches[p + 1], 0.f);
  }

  void read_tokens(const Array& from, Index sample, Index first, Index rows) {
    for (Index p = 0; p < rows; ++p)
      from.typed(sample * from.stride[0] + (first + p) * from.stride[1],
                 [&](auto* row) { copy_run(row, from.stride[2], tokens[p], 1, from.size[2]); });
  }
};

// A (depth, columns) matrix, with each panel of columns in one run of memory.
class PanelMatrix {
 public:
  PanelMatrix(int threads, Scalars from, Index depth, Index columns)
      : depth_(depth), columns_(columns), memory_(depth * padded(columns)) {
    each_panel(columns, [&](Index j, auto vectors) { panels_.push_back({j, vectors * LANES}); });
    parallel_for(threads, panels_.size(), [&](int, Index number) {
      const auto [j, width] = panels_[number];
      const bool by_squares = from.row == 1 && j + width <= columns;
      const Index done = by_squares ? depth / SQUARE * SQUARE : 0;
      transpose(from.data + j * from.step, from.step, memory_ + j * depth, width, width, done);
      for (Index p = done; p < depth; ++p) {
        float* to = memory_ + j * depth + p * width;
        store(to + width - LANES, Vec{});
        copy_run(from.data + p * from.row + j * from.step, from.step, to, 1,
                 std::min(width, columns - j));
      }
    });
  }

  Index steps(Index rows) const { return product_steps(rows, columns_, depth_); }

  // to += left times this
  template <bool PAIRS, class Ahead>
  void add_product(Rows left, Index rows, Rows to, Ahead& ahead) const {
    const Index step = even_share(depth_, MOST_DEPTH);
    for (Index p = 0; p < depth_; p += step)
      each_panel(columns_, [&](Index j, auto vectors) {
        constexpr Index WIDTH = vectors * LANES;
        multiply_panel<vectors, PAIRS>(
            rows, 0, std::min(step, depth_ - p), {left.data + p, left.row, 1},
            {memory_ + j * depth_ + p * WIDTH, WIDTH}, Accumulate{{to.data + j, to.row}}, ahead);
      });
  }

  // to = left times this, with the panels shared among threads
  void write_product(int threads, Rows left, Index rows, Rows to) const {
    parallel_for(threads, panels_.size(), [&](int, Index number) {
      const auto [j, width] = panels_[number];
      multiply(rows, width, depth_, {left.data, left.row, 1}, {memory_ + j * depth_, width},
               Assign{{to.data + j, to.row}});
    });
  }

 private:
  Index depth_, columns_;
  std::vector<std::array<Index, 2>> panels_;  // the first column of each, and its width
  Scratch memory_;
};

// Rounds a row to bfloat16, with zeros after it. `to` may be `from`.
void round_to_pairs(const float* from, float* to, Index count) {
  each_part(count, [=](Index i, auto lanes) INLINED {
    store(reinterpret_cast<BFloat16*>(to) + i, load(from + i, lanes));
  });
}

PanelMatrix transposed_weight(int threads, const Array& weight, bool in_pairs) {
  const Index dim = weight.size[0], features = weight.size[1], row = padded(features) / 2;
  if (!in_pairs) return {threads, {weight.floats(), 1, features}, features, dim};
  const Scratch pairs(dim * row);
  parallel_for(threads, dim, [&](int, Index i) {
    round_to_pairs(weight.floats() + i * features, pairs + i * row, features);
  });
  return {threads, {pairs, 1, row}, ceil_div(features, 2), dim};
}

// A run's share of the next sample, which this thread is likely to take.
Lookahead next_sample(const Array& x, Index sample, Index run, const Runs& runs, Index steps) {
  const Index bytes = x.size[1] * x.size[2] * x.item_bytes() / runs.per_sample;
  return {x.data, (sample + 1) * x.stride[0] * x.item_bytes() + run * bytes,
          ceil_div(bytes, std::max<Index>(steps, 1))};
}

// Threads take different samples or, where those are few, work on one together.
Teams teams_for(int threads, Index batch) { return {threads, 2 * batch > threads}; }

void weight_gradient(int threads, const PatchTables& t, const Array& x, const Array& grad_out,
                     const Array& grad_weight) {
  const Teams teams = teams_for(threads, t.batch);
  const Runs runs(t, teams.count);
  const Index dim = grad_out.size[2], size = dim * t.features;
  const Index shares = std::min<Index>(teams.count, runs.total);
  const Index columns = padded(ceil_div(t.features, teams.size));
  auto workspaces = per_thread<Workspace>(teams.count, t, runs, dim);
  auto surfaces = per_thread<PatchGather>(teams.count, t);
  const Scratch others((shares - 1) * size);  // the first share sums in place
  parallel_for(teams.count, shares, [&](int team, Index share) {
    Workspace& w = workspaces[team];
    const Index start = share * runs.total / shares;
    for (Index i = start; i < (share + 1) * runs.total / shares; ++i) {
      const Index sample = i / runs.per_sample, run = i % runs.per_sample, first = run * runs.rows;
      const Index rows = std::min(runs.rows, t.count - first);
      surfaces[team].gather(teams.size, x, sample, first, rows, w.patches);
      w.read_tokens(grad_out, sample, first, rows);
      parallel_for(teams.size, ceil_div(t.features, columns), [&](int, Index part) {
        const Index j = part * columns, count = std::min(columns, t.features - j);
        float* sum = (share ? others + (share - 1) * size : grad_weight.floats()) + j;
        if (t.features > MOST_UNPACKED)
          return large_product(dim, count, rows, {w.tokens.data, 1, w.tokens.row},
                               {w.patches.data + j, w.patches.row, 1}, {sum, t.features},
                               i > start);
        multiply(dim, count, rows, {w.tokens.data, 1, w.tokens.row},
                 {w.patches.data + j, w.patches.row},
                 Write{{i == start ? nullptr : sum, t.features}, nullptr, sum, t.features, count},
                 next_sample(x, sample, run, runs, product_steps(dim, count, rows)));
      });
    }
  });
  parallel_for(threads, shares > 1 ? dim : 0, [&](int, Index i) {
    float* total = grad_weight.floats() + i * t.features;
    for (Index share = 1; share < shares; ++share) {
      const float* other = others + (share - 1) * size + i * t.features;
      for (Index f = 0; f < t.features; ++f) total[f] += other[f];
    }
  });
}

// Patches share vertices, so one team takes a whole sample, and one thread scatters it.
void surface_gradient(int threads, const PatchTables& t, const Array& weight, const Array& grad_out,
                      const Array& grad_x) {
  const Index dim = weight.size[0];
  const PanelMatrix matrix(threads, {weight.floats(), t.features, 1}, dim, t.features);
  const Teams teams = teams_for(threads, t.batch);
  const Runs runs(t, 1);
  auto workspaces = per_thread<Workspace>(teams.count, t, runs, dim);
  auto surfaces = per_thread<PatchGather>(teams.count, t);
  prefer_huge_pages(grad_x);
  parallel_for(teams.count, t.batch, [&](int team, Index sample) {
    Workspace& w = workspaces[team];
    PatchGather& surface = surfaces[team];
    surface.clear(teams.size);
    for (Index first = 0; first < t.count; first += runs.rows) {
      const Index rows = std::min(runs.rows, t.count - first);
      w.read_tokens(grad_out, sample, first, rows);
      matrix.write_product(teams.size, w.tokens, rows, w.patches);
      surface.scatter(w.patches, first, rows);
    }
    surface.write(teams.size, grad_x, sample);
  });
}

void check(const PatchTables& t, const Array& weight, const Array& tokens) {
  require(weight.is_packed_floats({weight.size[0], t.features}) &&
              tokens.has_shape({t.batch, t.count, weight.size[0]}),
          "the weight and the tokens do not match the patches");
}

}  // namespace

void embed(int threads, Array x, AnyIndices patches, std::optional<Indices> taps, Maybe tap_weights,
           std::optional<Indices> choice, Array weight, Maybe bias, Array out) {
  const PatchTables t(x, patches, taps, tap_weights, choice);
  const Index dim = weight.size[0];
  check(t, weight, out);
  require(out.contiguous_from(0) && (!bias || bias->is_packed_floats({dim})), "bad output or bias");
  const Runs runs(t, threads);
  const bool in_pairs = out.is_bfloat16 && multiplies_pairs();
  const PanelMatrix matrix = transposed_weight(threads, weight, in_pairs);
  auto workspaces = per_thread<Workspace>(threads, t, runs, dim);
  // A lone sample that outgrows a core's own cache is copied once, for all threads.
  const bool shared = t.batch == 1 && t.channels > 4;
  auto surfaces = per_thread<PatchGather>(shared ? 1 : threads, t);
  if (shared) surfaces[0].read(threads, x, 0);
  prefer_huge_pages(out);
  // A thread takes whole samples where there are enough, and so copies each only once.
  const Index together = t.batch >= 4 * threads ? runs.per_sample : 1;
  parallel_for(threads, runs.total / together, [&](int thread, Index task) {
    Workspace& w = workspaces[thread];
    for (Index i = task * together; i < (task + 1) * together; ++i) {
      const Index sample = i / runs.per_sample, run = i % runs.per_sample, first = run * runs.rows;
      const Index rows = std::min(runs.rows, t.count - first);
      surfaces[shared ? 0 : thread].gather(1, x, sample, first, rows, w.patches);
      std::fill_n(w.tokens.data, rows * w.tokens.row, 0.f);
      for (Index p = 0; bias && p < rows; ++p) copy_run(bias->floats(), 1, w.tokens[p], 1, dim);
      Lookahead ahead = next_sample(x, sample, run, runs, matrix.steps(rows));
      for (Index p = 0; in_pairs && p < rows; ++p)
        round_to_pairs(w.patches[p], w.patches[p], t.features);
      if (in_pairs) matrix.add_product<true>(w.patches, rows, w.tokens, ahead);
      else matrix.add_product<false>(w.patches, rows, w.tokens, ahead);
      out.typed((sample * t.count + first) * dim, [&](auto* to) {
        for (Index p = 0; p < rows; ++p) copy_run(w.tokens[p], 1, to + p * dim, 1, dim);
      });
    }
  });
}

void embed_backward(int threads, Array x, AnyIndices patches, std::optional<Indices> taps,
                    Maybe tap_weights, std::optional<Indices> choice, Array weight, Array grad_out,
                    Maybe grad_x, Maybe grad_weight) {
  const PatchTables t(x, patches, taps, tap_weights, choice);
  check(t, weight, grad_out);
  require((!grad_x || grad_x->is_packed_floats({t.batch, t.channels, t.vertices})) &&
              (!grad_weight || grad_weight->is_packed_floats({weight.size[0], t.features})),
          "bad gradients");
  if (grad_weight) weight_gradient(threads, t, x, grad_out, *grad_weight);
  if (grad_x) surface_gradient(threads, t, weight, grad_out, *grad_x);
}

}  // namespace fastops
