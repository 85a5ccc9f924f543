#include "thin_downsample.h"

namespace fastops::strided {
namespace {

constexpr int MOST_CHANNELS = 12, TILE = REGISTERS == 32 ? MOST_CHANNELS : MOST_CHANNELS / 2;

// Up to a vector of a row of the image, and where its sums go in a band.
struct Piece {
  Index offset, place;
  int lanes[4];  // in this row and the one below, then in those of the next plane
};

struct Pass {
  const float *image, *weights;  // the latter as (image's channel, depth, row, channel, side)
  Index image_channels, channels, channel, plane, row;
  bool has_next_plane;
  Rows left, right;
};

template <int ROWS, bool WHOLE>
void sum_pieces(const Pass& pass, Index first, const Piece (&pieces)[2], Ahead& lookahead) {
  Ahead ahead = lookahead;
  Vec sums[ROWS][2];
  UNROLL for (int r = 0; r < ROWS; ++r) sums[r][0] = sums[r][1] = Vec{};
  const float* weights = pass.weights + 2 * first;
  const float* from[] = {pass.image + pieces[0].offset, pass.image + pieces[1].offset};
  const Index plane = pass.has_next_plane ? pass.plane : 0;
  const Index offsets[] = {0, pass.row, plane, plane + pass.row};
  for (Index c = pass.image_channels; c != 0; --c) {
    UNROLL for (int pair = 0; pair < 4; ++pair) {
      if (pair % 2 == 0) ahead.step();
      Vec x[2];
      UNROLL for (int v = 0; v < 2; ++v) {
        const float* at = from[v] + offsets[pair];
        x[v] = in_register(WHOLE ? load(at) : load(at, pieces[v].lanes[pair]));
      }
      UNROLL for (int r = 0; r < ROWS; ++r) {
        const Vec factor = splat_pair(weights + 2 * (pair * MOST_CHANNELS + r));
        UNROLL for (int v = 0; v < 2; ++v) add_product(sums[r][v], factor, x[v]);
      }
    }
    weights += 8 * MOST_CHANNELS;
    UNROLL for (int v = 0; v < 2; ++v) from[v] = opaque(from[v] + pass.channel);
  }
  lookahead = ahead;
  const Index places[] = {pieces[0].place, pieces[1].place};
  const Rows left = pass.left.from(first), right = pass.right.from(first);
  UNROLL for (int r = 0; r < ROWS; ++r)
    UNROLL for (int v = 0; v < 2; ++v) unzip(sums[r][v], left[r] + places[v], right[r] + places[v]);
}

// A piece's last sums are zeros, which the next one overwrites.
void sum_band(const Pass& pass, const Array& image, const Band& band, const LineList& upcoming) {
  const Index length = image.size[4], width = ceil_div(length, 2);
  const Index tiles =
      ceil_div(band.rows * ceil_div(length, LANES), 2) * ceil_div(pass.channels, TILE);
  Ahead ahead = upcoming.spread_over(tiles * 2 * pass.image_channels);
  for (Index r = 0, w = 0; r < band.rows;) {
    Piece pieces[2] = {{}, {0, band.voxels, {}}};
    for (int v = 0; v < 2 && r < band.rows; ++v) {
      const int lanes = int(std::min<Index>(LANES, length - w));
      const int below = 2 * (band.h + r) + 1 < image.size[3] ? lanes : 0;
      pieces[v] = {2 * r * pass.row + w, r * width + w / 2,
                   {lanes, below, pass.has_next_plane * lanes, pass.has_next_plane * below}};
      if ((w += LANES) >= length) w = 0, ++r;
    }
    const bool whole = pieces[0].lanes[3] == LANES && pieces[1].lanes[3] == LANES;
    for (Index first = 0; first < pass.channels; first += TILE)
      with_constant<TILE>(pass.channels - first, [&](auto rows) {
        (whole ? sum_pieces<rows, true> : sum_pieces<rows, false>)(pass, first, pieces, ahead);
      });
  }
}

std::vector<float> in_order_of_use(const Layout& n, const Array& weight) {
  std::vector<float> ordered(n.corners * MOST_CHANNELS);
  for (Index pair = 0; pair < n.corners / 2; ++pair)
    for (Index c = 0; c < n.channels; ++c)
      std::copy_n(weight.floats() + c * n.corners + 2 * pair, 2,
                  &ordered[2 * (pair * MOST_CHANNELS + c)]);
  return ordered;
}

}  // namespace

bool is_thin(const Layout& n, const Array& image) {
  return !image.is_bfloat16 && image.stride[4] == 1 && image.size[4] >= LANES &&
         n.image_channels > 1 && n.channels <= MOST_CHANNELS;
}

void thin_downsample(int threads, const Layout& n, const Array& image, const Array& weight,
                     const Maybe& bias, const Array& map) {
  const std::vector<float> weights = in_order_of_use(n, weight);
  const auto memory = per_thread<Scratch>(threads, 2 * n.channels * n.row);
  auto lists = per_thread<Upcoming>(threads, n);
  parallel_for(threads, n.bands(), [&](int thread, Index number) {
    const Band band = n.band(number);
    Upcoming& upcoming = lists[thread];
    upcoming.clear();
    upcoming.add_image(image, n.band(std::min(number + 1, n.bands() - 1)), {0, n.image_channels});
    const Rows left{memory[thread], n.row}, right = left.from(n.channels);
    sum_band({image.floats() + ImageRows(image, band, 0).start, weights.data(), n.image_channels,
              n.channels, image.stride[1], image.stride[2], image.stride[3],
              2 * band.d + 1 < image.size[2], left, right},
             image, band, upcoming);
    for (Index c = 0; c < n.channels; ++c)
      map.typed(start_in(map, band) + c * map.stride[1], [&](auto* to) INLINED {
        const float add = bias ? bias->floats()[c] : 0;
        each_part(band.voxels, [&](Index i, auto lanes) INLINED {
          prefetch(to + i, band.voxels * sizeof *to);
          store(to + i, load(left[c] + i) + load(right[c] + i) + add, lanes);
        });
      });
  });
}

}  // namespace fastops::strided
