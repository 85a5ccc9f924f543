// Moves bands of half-size maps, and the 2 x 2 x 2 corners of the image under them, between memory
// and the rows of a matrix.
#pragma once

#include "array.h"
#include "multiply.h"
#include "parallel.h"

namespace fastops::strided {

constexpr Index BAND_VOXELS = 192;
constexpr Index STEP_FLOATS = 4 * LANES;  // zipping these takes about as long as a product's step

using Ahead = LineList::Cursor;

// A few whole rows of one plane of the maps.
struct Band {
  Index sample, d, h, rows, voxels;
};

// The image's channels whose corners are in cache at one time.
struct Group {
  Index first, channels;
  Index corners() const { return 8 * channels; }
};

struct Layout {
  Index batch, depth, height, width, channels, image_channels, corners;
  Index group_size, groups, rows_in_band, bands_in_plane, row;

  Layout(const Array& image, const Array& weight)
      : batch(image.size[0]), depth(ceil_div(image.size[2], 2)), height(ceil_div(image.size[3], 2)),
        width(ceil_div(image.size[4], 2)), channels(weight.size[0]), image_channels(image.size[1]),
        corners(8 * image_channels) {
    require(image.rank == 5 && weight.is_packed_floats({channels, image_channels, 2, 2, 2}),
            "bad image or weight");
    // Each group passes over the maps once more, which counts where they have many channels.
    group_size = std::min<Index>(image_channels, image.stride[1] == 1 ? 16 : channels < 32 ? 2 : 4);
    groups = ceil_div(image_channels, group_size);
    bands_in_plane = ceil_div(height, std::max<Index>((BAND_VOXELS + width / 2) / width, 1));
    rows_in_band = ceil_div(height, bands_in_plane);
    row = (padded(rows_in_band * width) + LANES) | CACHE_LINE / sizeof(float);
  }

  void check(const std::vector<Array>& maps, bool written) const {
    Index total = 0;
    for (const Array& map : maps) {
      const bool interleaved = !written && !map.is_bfloat16 &&
                               (height == 1 || map.stride[3] == width * map.stride[4]);
      require(map.has_shape({batch, map.size[1], depth, height, width}) &&
                  (map.contiguous_from(3) || interleaved),
              "maps must be half the image's size, with evenly spaced planes");
      total += map.size[1];
    }
    require(maps.empty() || total == channels, "the maps do not match the weight");
  }

  Index bands() const { return batch * depth * bands_in_plane; }

  int useful(int threads) const {
    return useful_threads(threads, batch * depth * height * width * (channels + corners));
  }

  Index zip_steps(const Band& band, Group group) const {
    return group.corners() / 2 * band.rows * ceil_div(2 * width / LANES * LANES, STEP_FLOATS);
  }

  Band band(Index number) const {
    const Index plane = number / bands_in_plane, h = number % bands_in_plane * rows_in_band;
    const Index rows = std::min(rows_in_band, height - h);
    return {plane / depth, plane % depth, h, rows, rows * width};
  }

  Group group(Index number) const {
    return {number * group_size, std::min(group_size, image_channels - number * group_size)};
  }
};

INLINE Index start_in(const Array& map, const Band& band) {
  return band.sample * map.stride[0] + band.d * map.stride[2] + band.h * map.stride[3];
}

// Copies the band's voxels, and zeroes the rest of the last vector.
INLINE void read_maps(const std::vector<Array>& maps, const Band& band, Rows to) {
  const Index count = band.voxels;
  for (const Array& map : maps) {
    const Index channels = map.size[1], step = map.stride[1], start = start_in(map, band);
    if (map.contiguous_from(3))
      map.typed(start, [=](auto* run) INLINED { copy_padded(run, step, to, channels, count); });
    else copy_padded({map.floats() + start, step, map.stride[4]}, to, channels, count);
    to.data = to[channels];
  }
}

// Where each channel of a band begins. Up to a vector of finite numbers may follow it.
inline void find_maps(const std::vector<Array>& maps, const Band& band, Rows copies,
                      const float** rows) {
  const auto in_place = [&](const Array& map) {
    return !map.is_bfloat16 && map.contiguous_from(3) &&
           padded(band.voxels) <= (map.size[3] - band.h) * map.size[4];
  };
  const bool copied = !std::all_of(maps.begin(), maps.end(), in_place);
  if (copied) read_maps(maps, band, copies);
  for (const Array& map : maps)
    for (Index c = 0; c < map.size[1]; ++c, copies = copies.from(1))
      *rows++ = copied ? copies.data : map.floats() + start_in(map, band) + c * map.stride[1];
}

// The rows of the image that hold a band's corners (channel, i, j, *). `pair` numbers (channel, i,
// j). Past an odd side there are fewer than the band has.
struct ImageRows {
  Index start, step, count;

  INLINE ImageRows(const Array& image, const Band& band, Index pair) : step(2 * image.stride[3]) {
    const Index d = 2 * band.d + (pair >> 1 & 1), h = 2 * band.h + (pair & 1);
    count = d < image.size[2] ? std::min(band.rows, (image.size[3] - h + 1) / 2) : 0;
    start = !count ? 0
                   : band.sample * image.stride[0] + (pair >> 2) * image.stride[1] +
                         d * image.stride[2] + h * image.stride[3];
  }
};

// What to fetch during one group's work: the next group of the image, which then is still in the
// first cache when it is used, and a share of the next band of the maps.
class Upcoming : public LineList {
 public:
  explicit Upcoming(const Layout& n) : n_(n) {}

  void start(const Band& band, const Band& next, Index group) {
    clear();
    group_ = group, of_maps_ = next, of_image_ = group + 1 < n_.groups ? band : next;
  }

  void add_maps(const std::vector<Array>& maps) {
    for (const Array& map : maps) {
      const Index first = ceil_div(group_ * map.size[1], n_.groups);
      const Index count = ceil_div((group_ + 1) * map.size[1], n_.groups) - first;
      if (count && (map.stride[1] != 1 || !first))
        add_channels(map, start_in(map, of_maps_) + first * map.stride[1], count, of_maps_.rows);
    }
  }

  void add_image(const Array& image) {
    add_image(image, of_image_, n_.group((group_ + 1) % n_.groups));
  }

  void add_image(const Array& image, const Band& band, Group group) {
    const Index count = std::min(2 * band.rows, image.size[3] - 2 * band.h);
    for (Index pair : {0, 2})
      if (const ImageRows rows(image, band, 4 * group.first + pair); rows.count)
        add_channels(image, rows.start, group.channels, count);
  }

 private:
  void add_channels(const Array& volume, Index start, Index channels, Index rows) {
    const Index runs = volume.contiguous_from(3) ? channels : volume.stride[1] == 1;
    for (Index c = 0; c < runs; ++c)
      volume.typed(start + c * volume.stride[1],
                   [&](auto* run) { add(run, rows * volume.stride[3] * sizeof *run); });
  }

  const Layout& n_;
  Index group_ = 0;
  Band of_maps_{}, of_image_{};
};

// visit(a vector's place in the image's rows, its place in a corner's row, its lanes)
template <class Visit>
INLINE void each_image_part(Index rows, Index length, Index step, Ahead& lookahead, Visit visit) {
  if (length == 2) {  // one voxel of the maps, for which the steps below would cost too much
    for (Index r = 0; r < rows; ++r) visit(r * step, r, 2);
    return;
  }
  Ahead ahead = lookahead;
  for (Index r = 0; r < rows; ++r) {
    Index at = r * step, corner = r * ceil_div(length, 2), rest = length;
    const auto next = [&](auto lanes) INLINED {
      visit(at, corner, lanes);
      at += LANES, corner += LANES / 2;
    };
    for (; rest >= STEP_FLOATS; rest -= STEP_FLOATS) {
      ahead.step();
      UNROLL for (int i = 0; i < STEP_FLOATS; i += LANES) next(Whole{});
    }
    if (rest >= LANES) ahead.step();
    _Pragma("GCC unroll 1") for (; rest >= LANES; rest -= LANES) next(Whole{});
    if (rest) next(int(rest));
  }
  lookahead = ahead;
}

// `before` may be `to` itself.
template <bool ADDS, class Item>
__attribute__((noinline)) void zip_rows(Rows pair, Index rows, Index length, Index step, float bias,
                                        const float* before, Item* to, Ahead& ahead) {
  each_image_part(rows, length, step, ahead, [=](Index at, Index corner, auto lanes) INLINED {
    const Vec sum = zip(pair[0] + corner, pair[1] + corner) + bias;
    store(to + at, ADDS ? sum + load(before + at, lanes) : sum, lanes);
  });
}

// Writes up to half a vector of zeros after the last row.
template <class Item>
__attribute__((noinline)) void unzip_rows(const Item* from, Index rows, Index length, Index step,
                                          Rows pair, Ahead& ahead) {
  each_image_part(rows, length, step, ahead, [=](Index at, Index corner, auto lanes) INLINED {
    unzip(load(from + at, lanes), pair[0] + corner, pair[1] + corner);
  });
}

inline void write_image(Rows corners, const Band& band, Group group, const Maybe& bias,
                 const Maybe& addend, const Array& image, Ahead& ahead) {
  for (Index pair = 0; pair < 4 * group.channels; ++pair) {
    const ImageRows rows(image, band, 4 * group.first + pair);
    image.typed(rows.start, [&](auto* to) INLINED {
      using Item = std::remove_pointer_t<decltype(to)>;
      (addend ? zip_rows<true, Item> : zip_rows<false, Item>)(
          corners.from(2 * pair), rows.count, image.size[4], rows.step,
          bias ? bias->floats()[group.first + pair / 4] : 0,
          addend ? addend->floats() + rows.start : nullptr, to, ahead);
    });
  }
}

// With `sums`, also adds up each channel.
inline void read_image(const Array& image, const Band& band, Group group, Rows corners, float* sums,
                Ahead& ahead) {
  const Index length = image.size[4], width = ceil_div(length, 2), step = image.stride[4];
  const bool interleaved = image.stride[1] == 1 && step > 1 && !image.is_bfloat16;
  const bool whole = 2 * band.d + 1 < image.size[2] && 2 * (band.h + band.rows) <= image.size[3] &&
                     (step == 1 || length % 2 == 0);
  for (Index i = whole ? padded(band.voxels) - LANES : 0; i < band.voxels; i += LANES)
    for (Index corner = 0; corner < group.corners(); ++corner) store(corners[corner] + i, Vec{});
  for (Index pair = 0; pair < (interleaved ? 4 : 4 * group.channels); ++pair) {
    const ImageRows rows(image, band, 4 * group.first + pair);
    image.typed(rows.start, [&](auto* start) INLINED {
      if (step == 1)
        return unzip_rows(start, rows.count, length, rows.step, corners.from(2 * pair), ahead);
      for (Index r = 0; r < rows.count; ++r)
        for (Index k = 0; k < std::min<Index>(2, length); ++k) {
          const Index at = r * rows.step + k * step, count = (length - k + 1) / 2;
          float* to = corners[2 * pair + k] + r * width;
          if (!interleaved) copy_run(start + at, 2 * step, to, 1, count);
          else
            copy_transposed({image.floats() + rows.start + at, 2 * step, 1}, {to, 8 * corners.row},
                            count, group.channels);
        }
    });
  }
  for (Index c = 0; sums && c < group.channels; ++c) {
    Vec sum{};
    for (Index i = 0; i < band.voxels; i += LANES) {
      const auto two = [&](int k) INLINED {
        return load(corners[8 * c + k] + i) + load(corners[8 * c + k + 1] + i);
      };
      sum += (two(0) + two(2)) + (two(4) + two(6));
    }
    sums[group.first + c] += lane_sum(sum);
  }
}

}  // namespace fastops::strided
