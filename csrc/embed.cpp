// The patch embedding. Patches exist only as a few rows in a thread's cache.
#include "kernels.h"
#include "large_product.h"
#include "parallel.h"
#include "patch_gather.h"

namespace fastops {
namespace {

constexpr Index MOST_ROWS = 80;  // patches gathered at once
constexpr Index LAST_ROWS = 3 * tile_rows(TILE_VECTORS);  // of those, which fetch the next panel
constexpr Index STRIP = 2048;  // vertices that a thread adds up at once
constexpr Index LINE = CACHE_LINE / sizeof(float);

// A sample's patches in `shares`, and each share in runs of about equal length.
struct Runs {
  Index rows, per_sample, per_share, shares;

  Runs(const PatchTables& t, Index wanted_shares) {
    rows = ceil_div(even_share(ceil_div(t.count, wanted_shares), MOST_ROWS), 4) * 4;
    per_sample = ceil_div(t.count, rows);
    per_share = ceil_div(per_sample, wanted_shares);
    shares = ceil_div(per_sample, per_share);
  }

  // visit(the run's number in its sample, its first patch, how many it has)
  template <class Visit>
  void each(const PatchTables& t, Index share, Visit visit) const {
    for (Index i = share * per_share; i < std::min(per_sample, (share + 1) * per_share); ++i)
      visit(i, i * rows, std::min(rows, t.count - i * rows));
  }
};

struct Workspace {
  Scratch memory;
  Rows patches, tokens;

  Workspace(const PatchTables& t, const Runs& runs, Index token_rows, Index dim)
      : memory(runs.rows * PatchGather::row_size(t) + token_rows * token_size(dim)),
        patches{memory, PatchGather::row_size(t)}, tokens{patches[runs.rows], token_size(dim)} {
    for (Index p = 0; p < runs.rows; ++p)
      std::fill(patches[p] + t.features_of(0), patches[p + 1], 0.f);
  }

  // An odd number of lines, so that a column of tokens spreads over the cache's sets.
  static Index token_size(Index dim) { return (ceil_div(dim, LINE) | 1) * LINE; }
};

// Hands `copy` a pointer to each of a sample's tokens from `first` on, and its number among them.
template <class Copy>
INLINE void each_token(const Array& tokens, Index sample, Index first, Index rows, Copy copy) {
  tokens.typed(sample * tokens.stride[0] + first * tokens.stride[1], [&](auto* from) {
    for (Index p = 0; p < rows; ++p) copy(from + p * tokens.stride[1], p);
  });
}

// Rounds a row to bfloat16 where it lies, with zeros after it.
void round_to_pairs(float* row, Index count) {
  each_part(count, [=](Index i, auto lanes) INLINED {
    store(reinterpret_cast<BFloat16*>(row) + i, load(row + i, lanes));
  });
}

// The weight as (features in groups, dim), with each panel of columns in one run of memory. If
// `in_pairs`, each number is two bfloat16 from neighbouring features.
class Panels {
 public:
  Panels(int threads, const PatchTables& t, const Array& weight, bool in_pairs)
      : t_(t), dim_(weight.size[0]), in_pairs_(in_pairs), depth_(numbers(t.features)),
        memory_(depth_ * padded(dim_)) {
    std::vector<std::array<Index, 2>> panels;  // the first column of each, and its width
    each_panel(dim_, [&](Index j, auto vectors) { panels.push_back({j, vectors * LANES}); });
    const bool is_staged = t.groups > 1 || in_pairs;
    const Index row = padded(t.features);
    const auto stages = per_thread<Scratch>(threads, is_staged ? SQUARE * row : 0);
    parallel_for(threads, panels.size(), [&](int thread, Index number) {
      const auto [j, width] = panels[number];
      const Rows panel{memory_ + j * depth_, width}, stage{stages[thread], row};
      if (j + width > dim_) std::fill_n(panel.data, depth_ * width, 0.f);
      for (Index i = j; i < std::min(dim_, j + width); i += SQUARE) {
        const Index count = std::min<Index>(SQUARE, dim_ - i);
        const Rows given{weight.floats() + i * t.features, t.features};
        for (Index r = 0; is_staged && r < count; ++r) {
          t.to_groups(given[r], stage[r]);
          if (in_pairs) round_to_pairs(stage[r], t.features);
        }
        const Rows from = is_staged ? stage : given;
        copy_transposed({from.data, from.row, 1}, {panel.data + i - j, width}, count, depth_);
      }
    });
  }

  // Those in which `accumulate` advances its lookahead.
  Index steps(Index group, Index rows) const {
    return product_steps(first_rows(rows), dim_, numbers(t_.features_of(group)));
  }

  // to += a group's patches times its weights. The patches may be overwritten.
  void accumulate(Index group, Rows patches, Index rows, Rows to, Lookahead ahead) const {
    const Index first = numbers(t_.first_feature(group)), depth = numbers(t_.features_of(group));
    for (Index p = 0; in_pairs_ && p < rows; ++p) round_to_pairs(patches[p], t_.features_of(group));
    for (Index p = 0, step = even_share(depth, PANEL_DEPTH); p < depth; p += step)
      each_panel(dim_, [&](Index j, auto vectors) {
        constexpr Index WIDTH = vectors * LANES;
        const Index panel = j * depth_ + (first + p) * WIDTH;
        const auto multiply_rows = [&](Index i, Index end, Lookahead& fetched) {
          with_flag(in_pairs_, [&](auto pairs) {
            multiply_panel<WIDTH / LANES, pairs>(
                end - i, 0, std::min(step, depth - p), {patches[i] + p, patches.row, 1},
                {memory_ + panel, WIDTH}, Accumulate{{to[i] + j, to.row}}, fetched);
          });
        };
        const Index next = j + WIDTH < dim_ ? panel + WIDTH * depth_ : (first + p + step) * WIDTH;
        Lookahead next_panel(memory_, next * sizeof(float), STEP_DEPTH * sizeof(Vec));
        multiply_rows(0, first_rows(rows), ahead);
        multiply_rows(first_rows(rows), rows, next_panel);
      });
  }

 private:
  static Index first_rows(Index rows) { return std::max<Index>(0, rows - LAST_ROWS); }
  Index numbers(Index features) const { return in_pairs_ ? ceil_div(features, 2) : features; }

  const PatchTables& t_;
  Index dim_;
  bool in_pairs_;
  Index depth_;
  Scratch memory_;
};

// A run's share of the piece that this thread is likely to take next.
Lookahead fetch(const Array& x, Piece next, Index run, Index runs, Index steps) {
  const Index bytes = std::min(GROUP, x.size[1]) * x.size[2] * x.item_bytes() / runs;
  return {x.data, next.start_in(x) * x.item_bytes() + run * bytes,
          ceil_div(bytes, std::max<Index>(steps, 1))};
}

// The weight's gradient, in shares of the batch. Each group of a share is (dim, features), with
// each panel of columns in one run of memory.
class GradientSums {
 public:
  GradientSums(const PatchTables& t, Index dim, Index shares)
      : t_(t), dim_(dim), shares_(shares), size_(dim * padded(t.features_of(0))),
        memory_(shares * t.groups * size_) {}

  // Adds to `dims` rows from `first` on. The workspace has those dims of its tokens in strips,
  // (dims / LINE, rows, LINE), so that every operand streams.
  void add(Index share, Index group, Index first, Index dims, const Workspace& w, Index rows,
           bool begins, Lookahead ahead) const {
    alignas(CACHE_LINE) float copy[MOST_ROWS * PANEL];
    each_panel(t_.features_of(group), [&](Index j, auto vectors) {
      const Rows patches{copy, vectors * LANES}, sums{panel(share, group, j), patches.row};
      copy_padded(w.patches.data + j, w.patches.row, patches, rows, patches.row);
      for (Index d = 0; d < dims; d += LINE) {
        const Index count = std::min(LINE, dims - d);
        if (begins) std::fill_n(sums[first + d], count * sums.row, 0.f);
        multiply_panel<vectors>(count, 0, rows, {w.tokens.data + d * rows, 1, LINE}, patches,
                                Accumulate{sums.from(first + d)}, ahead);
      }
    });
  }

  // Writes the totals of `dims` rows from `first` on, with their features in groups.
  void total(Index first, Index dims, Rows to) const {
    for (Index group = 0; group < t_.groups; ++group)
      each_panel(t_.features_of(group), [&](Index j, auto vectors) {
        const Index width = vectors * LANES, count = std::min(width, t_.features_of(group) - j);
        for (Index share = 0; share < shares_; ++share)
          for (Index d = 0; d < dims; ++d) {
            const float* from = panel(share, group, j) + (first + d) * width;
            float* run = to[d] + t_.first_feature(group) + j;
            share ? add_run(from, run, count) : copy_run(from, 1, run, 1, count);
          }
      });
  }

 private:
  float* panel(Index share, Index group, Index j) const {
    return memory_ + (share * t_.groups + group) * size_ + j * dim_;
  }

  const PatchTables& t_;
  Index dim_, shares_, size_;
  Scratch memory_;
};

// Where the groups are few, threads take shares of the patches. If those are few too, gathering all
// of them costs less than adding up shares, so threads take slabs of the dims.
void weight_gradient(int threads, const PatchTables& t, const Array& x, const Array& grad_out,
                     const Array& grad_weight) {
  const Index dim = grad_out.size[2], parts = shares_for(threads, t.whole_groups());
  const Index wanted = t.batch * t.count < dim ? 1 : parts, step = grad_out.stride[2];
  const Index slab = ceil_div(dim, parts / wanted * LINE) * LINE, slabs = ceil_div(dim, slab);
  const Runs runs(t, ceil_div(wanted, t.batch));
  const Index total = t.batch * runs.per_sample, shares = std::min(wanted, total);
  auto workspaces = per_thread<Workspace>(threads, t, runs, runs.rows, slab);
  auto surfaces = per_thread<PatchGather>(threads, t);
  const GradientSums sums(t, dim, shares);
  parallel_for(threads, shares * t.groups * slabs, [&](int thread, Index task) {
    const Workspace& w = workspaces[thread];
    const Index share = task / slabs / t.groups, group = task / slabs % t.groups;
    const Index top = task % slabs * slab, dims = std::min(slab, dim - top);
    const Index start = share * total / shares, end = (share + 1) * total / shares;
    for (Index i = start; i < end; ++i) {
      const Index sample = i / runs.per_sample, run = i % runs.per_sample, first = run * runs.rows;
      const Index rows = std::min(runs.rows, t.count - first);
      const Piece next = (sample + 1) * runs.per_sample < end ? Piece{sample + 1, group}
                                                              : Piece{0, group + 1};
      surfaces[thread].gather(x, {sample, group}, first, rows, w.patches);
      each_token(grad_out, sample, first, rows, [&](auto* token, Index p) {
        for (Index d = 0; d < dims; d += LINE)
          copy_run(token + (top + d) * step, step, w.tokens.data + d * rows + p * LINE, 1,
                   std::min(LINE, dims - d));
      });
      const Index steps = product_steps(dims, t.features_of(group), rows);
      sums.add(share, group, top, dims, w, rows, i == start,
               fetch(x, next, run, runs.per_sample, steps));
    }
  });
  const auto stages = per_thread<Scratch>(threads, t.groups > 1 ? LINE * t.features : 0);
  parallel_for(threads, ceil_div(dim, LINE), [&](int thread, Index strip) {
    const Index first = strip * LINE, dims = std::min(LINE, dim - first);
    const Rows rows{grad_weight.floats() + first * t.features, t.features};
    const Rows grouped{t.groups > 1 ? stages[thread] : rows.data, t.features};
    sums.total(first, dims, grouped);
    for (Index d = 0; t.groups > 1 && d < dims; ++d) t.from_groups(grouped[d], rows[d]);
  });
}

// Patches share vertices, so each share of a piece's patches is scattered onto a copy of its own.
void surface_gradient(int threads, const PatchTables& t, const Array& weight, const Array& grad_out,
                      const Array& grad_x) {
  const Index dim = weight.size[0], pieces = t.batch * t.groups;
  const Scratch regrouped(t.groups > 1 ? dim * t.features : 0);
  const Rows matrix{t.groups > 1 ? regrouped : weight.floats(), t.features};
  parallel_for(threads, t.groups > 1 ? dim : 0,
               [&](int, Index i) { t.to_groups(weight.floats() + i * t.features, matrix[i]); });

  const Runs runs(t, shares_for(threads, t.batch * t.whole_groups()));
  const bool is_shared = runs.shares > 1;
  const auto piece_of = [&](Index i) { return Piece{i % t.batch, i / t.batch}; };
  auto workspaces = per_thread<Workspace>(threads, t, runs, runs.rows, dim);
  auto surfaces = per_thread<PatchGather>(is_shared ? pieces * runs.shares : threads, t);
  prefer_huge_pages(grad_x);
  parallel_for(threads, pieces * runs.shares, [&](int thread, Index task) {
    Workspace& w = workspaces[thread];
    PatchGather& surface = surfaces[is_shared ? task : thread];
    const Piece piece = piece_of(task / runs.shares);
    surface.clear();
    runs.each(t, task % runs.shares, [&](Index, Index first, Index rows) {
      each_token(grad_out, piece.sample, first, rows, [&](auto* token, Index p) {
        copy_run(token, grad_out.stride[2], w.tokens[p], 1, dim);
      });
      large_product(rows, t.features_of(piece.group), dim, {w.tokens.data, w.tokens.row, 1},
                    {matrix.data + t.first_feature(piece.group), matrix.row, 1}, w.patches);
      surface.scatter(w.patches, piece, first, rows);
    });
    surface.resample_back(piece.sample);
    if (!is_shared) surface.write(grad_x, piece, 0, t.vertices);
  });
  const Index strips = ceil_div(t.vertices, STRIP);
  parallel_for(threads, is_shared ? pieces * strips : 0, [&](int, Index task) {
    const Index first = task % strips * STRIP, count = std::min(STRIP, t.vertices - first);
    PatchGather* copies = &surfaces[task / strips * runs.shares];
    for (Index share = 1; share < runs.shares; ++share) copies->add(copies[share], first, count);
    copies->write(grad_x, piece_of(task / strips), first, count);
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
  const Runs runs(t, shares_for(threads, t.batch));
  const Panels panels(threads, t, weight, out.is_bfloat16 && multiplies_pairs());
  const Index held = t.groups > 1 ? runs.per_share : 1;  // runs whose sums wait for more groups
  auto workspaces = per_thread<Workspace>(threads, t, runs, held * runs.rows, dim);
  auto surfaces = per_thread<PatchGather>(threads, t);
  prefer_huge_pages(out);
  parallel_for(threads, t.batch * runs.shares, [&](int thread, Index task) {
    Workspace& w = workspaces[thread];
    const Index sample = task / runs.shares;
    for (Index group = 0; group < t.groups; ++group)
      runs.each(t, task % runs.shares, [&](Index run, Index first, Index rows) {
        const bool is_last = group + 1 == t.groups;
        const Rows sums = w.tokens.from(run % held * runs.rows);
        if (group == 0) std::fill_n(sums.data, rows * sums.row, 0.f);
        for (Index p = 0; group == 0 && bias && p < rows; ++p)
          copy_run(bias->floats(), 1, sums[p], 1, dim);
        surfaces[thread].gather(x, {sample, group}, first, rows, w.patches);
        const Piece next = is_last ? Piece{sample + 1, 0} : Piece{sample, group + 1};
        panels.accumulate(
            group, w.patches, rows, sums,
            fetch(x, next, run % runs.per_share, runs.per_share, panels.steps(group, rows)));
        out.typed((sample * t.count + first) * dim, [&](auto* to) {
          for (Index p = 0; is_last && p < rows; ++p) copy_run(sums[p], 1, to + p * dim, 1, dim);
        });
      });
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
