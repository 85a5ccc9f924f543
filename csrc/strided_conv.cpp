// Convolutions of kernel and stride 2, as products between the channels of half-size maps and the
// 2 x 2 x 2 corners of an image's channels. The maps are never concatenated.
#include "kernels.h"
#include "outer_sums.h"
#include "parallel.h"

namespace fastops {
namespace {

constexpr Index BAND_VOXELS = 384;

// A few whole rows of one plane of the maps.
struct Band {
  Index sample, d, h, rows, voxels;
};

struct Layout {
  Index batch, depth, height, width, channels, corners, rows_in_band, bands_in_plane, row;

  Layout(const Array& image, const Array& weight)
      : batch(image.size[0]), depth(ceil_div(image.size[2], 2)), height(ceil_div(image.size[3], 2)),
        width(ceil_div(image.size[4], 2)), channels(weight.size[0]), corners(8 * image.size[1]) {
    require(image.rank == 5 && weight.is_packed_floats({channels, corners}), "bad image or weight");
    rows_in_band = std::clamp<Index>(BAND_VOXELS / width, 1, height);
    bands_in_plane = ceil_div(height, rows_in_band);
    row = std::max<Index>(PANEL, padded(rows_in_band * width));
  }

  void check(const std::vector<Array>& maps) const {
    Index total = 0;
    for (const Array& map : maps) {
      require(map.has_shape({batch, map.size[1], depth, height, width}) && map.contiguous_from(3),
              "maps must be half the image's size, with contiguous planes");
      total += map.size[1];
    }
    require(maps.empty() || total == channels, "the maps do not match the weight");
  }

  Index bands() const { return batch * depth * bands_in_plane; }

  Band band(Index number) const {
    const Index plane = number / bands_in_plane, h = number % bands_in_plane * rows_in_band;
    const Index rows = std::min(rows_in_band, height - h);
    return {plane / depth, plane % depth, h, rows, rows * width};
  }
};

// visit(channel, the band's voxels in it), counting channels through all the maps.
template <class Visit>
INLINE void each_channel(const std::vector<Array>& maps, const Band& band, Visit visit) {
  Index channel = 0;
  for (const Array& map : maps) {
    const Index start = band.sample * map.stride[0] + band.d * map.stride[2] + band.h * map.size[4];
    map.typed(start, [&](auto* run) INLINED {
      for (Index c = map.size[1], step = map.stride[1]; c > 0; --c, run += step)
        visit(channel++, run);
    });
  }
}

// Where a band's row r of the corners (channel, i, j, *) lies in the image, or -1 past an odd side.
// `pair` numbers (channel, i, j).
INLINE Index image_row(const Array& image, const Band& band, Index pair, Index r) {
  const Index d = 2 * band.d + (pair >> 1 & 1), h = 2 * (band.h + r) + (pair & 1);
  if (d >= image.size[2] || h >= image.size[3]) return -1;
  return band.sample * image.stride[0] + (pair >> 2) * image.stride[1] + d * image.stride[2] +
         h * image.stride[3];
}

struct Workspace {
  const Layout& n;
  Scratch memory;
  Rows maps, corners;
  float* zipped;  // one pair of corners, in the image's order
  LineList lines;

  explicit Workspace(const Layout& n)
      : n(n), memory(Scratch::zeros((n.channels + n.corners + 2) * n.row)), maps{memory, n.row},
        corners{maps[n.channels], n.row}, zipped(corners[n.corners]) {}

  void read_maps(const std::vector<Array>& from, const Band& band) {
    const Index voxels = band.voxels;
    each_channel(from, band, [voxels, maps = maps](Index c, auto* run) INLINED {
      store(maps[c] + padded(voxels) - LANES, Vec{});
      copy_run(run, 1, maps[c], 1, voxels);
    });
  }

  void list_maps(const std::vector<Array>& of, const Band& band) {
    each_channel(of, band, [&](Index, auto* run) { lines.add(run, band.voxels * sizeof *run); });
  }

  void list_image(const Array& image, const Band& band) {
    const Index rows = std::min(2 * band.rows, image.size[3] - 2 * band.h);
    for (Index pair = 0; image.contiguous_from(3) && pair < n.corners / 2; pair += 2)
      if (const Index at = image_row(image, band, pair, 0); at >= 0)
        image.typed(at, [&](auto* run) { lines.add(run, rows * image.size[4] * sizeof *run); });
  }
};

void zip(const float* __restrict even, const float* __restrict odd, float* __restrict to,
         Index count, float bias) {
  for (Index i = 0; i < count; ++i) {
    to[2 * i] = even[i] + bias;
    to[2 * i + 1] = odd[i] + bias;
  }
}

void unzip(const float* __restrict from, float* __restrict even, float* __restrict odd,
           Index count) {
  for (Index i = 0; i < count; ++i) {
    even[i] = from[2 * i];
    odd[i] = from[2 * i + 1];
  }
}

// to = a + b, where b may be `to`: the overlapping last vector is summed before anything is stored.
template <class Item>
INLINE void add_run(const float* a, const float* b, Item* to, Index count) {
  if (count < LANES) return store(to, load(a, int(count)) + load(b, int(count)), int(count));
  const Vec last = load(a + count - LANES) + load(b + count - LANES);
  for (Index i = 0; i < count - LANES; i += LANES) store(to + i, load(a + i) + load(b + i));
  store(to + count - LANES, last);
}

void write_image(Workspace& w, const Band& band, const Maybe& bias, const Maybe& addend,
                 const Array& image) {
  for (Index pair = 0; pair < w.n.corners / 2; ++pair) {
    zip(w.corners[2 * pair], w.corners[2 * pair + 1], w.zipped, padded(band.voxels),
        bias ? bias->floats()[pair / 4] : 0);
    for (Index r = 0; r < band.rows; ++r)
      if (const Index at = image_row(image, band, pair, r); at >= 0)
        image.typed(at, [&, from = w.zipped + 2 * r * w.n.width](auto* to) INLINED {
          if (addend) add_run(from, addend->floats() + at, to, image.size[4]);
          else copy_run(from, 1, to, 1, image.size[4]);
        });
  }
}

void read_image(Workspace& w, const Band& band, const Array& image) {
  const Index row = 2 * w.n.width;
  for (Index i = 2 * band.voxels; i < 2 * padded(band.voxels); ++i) w.zipped[i] = 0;
  for (Index pair = 0; pair < w.n.corners / 2; ++pair) {
    for (Index r = 0; r < band.rows; ++r) {
      float* to = w.zipped + r * row;
      to[row - 1] = 0;
      if (const Index at = image_row(image, band, pair, r); at < 0) std::fill_n(to, row, 0.f);
      else
        image.typed(at, [&](auto* from) { copy_run(from, image.stride[4], to, 1, image.size[4]); });
    }
    unzip(w.zipped, w.corners[2 * pair], w.corners[2 * pair + 1], padded(band.voxels));
  }
}

struct AssignWithBias {
  Rows to;
  const float* bias;
  INLINE auto at(Index i, Index j) const {
    return [row = to[i] + j, add = bias ? bias[i] : 0](int lane, Vec sum) INLINED {
      store(row + lane, sum + add);
    };
  }
};

}  // namespace

void upsample(int threads, std::vector<Array> maps, Array weight, Maybe bias, Maybe addend,
              Array image) {
  const Layout n(image, weight);
  n.check(maps);
  require(!maps.empty() && image.contiguous_from(0), "needs maps and a contiguous image");
  require(!bias || bias->is_packed_floats({image.size[1]}), "bad bias");
  require(!addend || (addend->size == image.size && addend->contiguous_from(0) &&
                      !addend->is_bfloat16), "bad addend");
  prefer_huge_pages(image);

  auto workspaces = per_thread<Workspace>(threads, n);
  parallel_for(threads, n.bands(), [&](int thread, Index number) {
    Workspace& w = workspaces[thread];
    const Band band = n.band(number), next = n.band(std::min(number + 1, n.bands() - 1));
    w.lines.clear();
    if (addend && addend->data != image.data) w.list_image(*addend, band);
    w.list_image(image, band);
    w.list_maps(maps, next);
    auto ahead = w.lines.spread_over(product_steps(n.corners, band.voxels, n.channels));
    each_panel(band.voxels, [&](Index j, auto vectors) {
      // Copied a panel at a time, the maps never leave the first cache.
      const Rows panel{w.maps.data, PANEL};
      const Index count = std::min<Index>(vectors * LANES, band.voxels - j);
      each_channel(maps, band, [=](Index c, auto* run) INLINED {
        if (count < vectors * LANES) return copy_run(run + j, 1, panel[c], 1, count);
        UNROLL for (int i = 0; i < PANEL; i += LANES)
          if (i < vectors * LANES) store(panel[c] + i, load(run + j + i));
      });
      multiply_panel<vectors>(n.corners, 0, n.channels, {weight.floats(), 1, n.corners}, panel,
                              Assign{{w.corners.data + j, n.row}}, ahead);
    });
    write_image(w, band, bias, addend, image);
  });
}

void downsample(int threads, Array image, Array weight, Maybe bias, std::vector<Array> partners,
                std::vector<Array> maps, Maybe sums) {
  const Layout n(image, weight);
  n.check(maps);
  n.check(partners);
  require(!bias || bias->is_packed_floats({n.channels}), "bad bias");
  require(
      sums ? !partners.empty() && sums->is_packed_floats({sums->size[0], n.channels, n.corners + 1})
           : partners.empty(),
      "bad sums");
  for (const Array& map : maps) prefer_huge_pages(map);

  auto workspaces = per_thread<Workspace>(threads, n);
  auto products = per_thread<OuterSums>(threads, sums ? n.channels : 0, n.corners);
  const Index parts = sums ? sums->size[0] : n.bands();
  parallel_for(threads, parts, [&](int thread, Index part) {
    Workspace& w = workspaces[thread];
    for (Index number = part * n.bands() / parts; number < (part + 1) * n.bands() / parts;
         ++number) {
      const Band band = n.band(number), next = n.band(std::min(number + 1, n.bands() - 1));
      w.lines.clear();
      w.list_maps(maps, band);
      w.list_image(image, next);
      w.list_maps(partners, next);
      const Index steps = maps.empty() ? 0 : product_steps(n.channels, band.voxels, n.corners);
      auto ahead = w.lines.spread_over(products[thread].steps(band.voxels) + steps);
      read_image(w, band, image);
      if (sums) {
        w.read_maps(partners, band);
        products[thread].add(w.maps, w.corners, band.voxels, ahead);
      }
      if (maps.empty()) continue;
      multiply(n.channels, band.voxels, n.corners, {weight.floats(), n.corners, 1}, w.corners,
               AssignWithBias{w.maps, bias ? bias->floats() : nullptr}, ahead);
      each_channel(maps, band,
                   [&](Index c, auto* run) { copy_run(w.maps[c], 1, run, 1, band.voxels); });
    }
    if (sums) products[thread].finish(sums->floats() + part * n.channels * (n.corners + 1));
  });
}

}  // namespace fastops
