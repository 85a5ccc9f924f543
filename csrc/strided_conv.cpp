// Convolutions of kernel and stride 2, as products between the channels of half-size maps and the
// 2 x 2 x 2 corners of an image's channels. The maps are never concatenated.
#include "corners.h"
#include "kernels.h"
#include "outer_sums.h"
#include "thin_downsample.h"

namespace fastops {
namespace {

using namespace strided;

struct Workspace {
  Scratch memory;
  Rows maps, partners, corners;
  std::vector<const float*> partner_rows;
  Upcoming upcoming;

  explicit Workspace(const Layout& n)
      : memory((2 * n.channels + 8 * n.group_size) * n.row), maps{memory, n.row},
        partners{maps[n.channels], n.row}, corners{partners[n.channels], n.row},
        partner_rows(n.channels), upcoming(n) {}
};

// Each group's weights in one run. As given, a wide layer's would all fall into a few cache sets.
class GroupWeights {
 public:
  GroupWeights(const Layout& n, const Array& weight) : n_(n), memory_(n.channels * n.corners) {
    for (Index g = 0; g < n.groups; ++g)
      for (Index c = 0, corners = n.group(g).corners(); c < n.channels; ++c)
        copy_run(weight.floats() + c * n.corners + 8 * n.group(g).first, 1, start(g) + c * corners,
                 1, corners);
  }

  // (the maps' channels from `first` on, the group's corners)
  Scalars of(Index g, Index first = 0) const {
    const Index corners = n_.group(g).corners();
    return {start(g) + first * corners, corners, 1};
  }

 private:
  float* start(Index g) const { return memory_ + n_.channels * 8 * n_.group(g).first; }

  const Layout& n_;
  Scratch memory_;
};

// Adds a group's share to the maps, which are written with the last.
void add_to_maps(const Layout& n, const Workspace& w, const Band& band, Index g,
                 const GroupWeights& weights, const Maybe& bias, const std::vector<Array>& maps,
                 Ahead& ahead) {
  const Group group = n.group(g);
  Index first = 0;
  const auto product = [&](Index channels, auto finish) {
    multiply(channels, band.voxels, group.corners(), weights.of(g, first), w.corners, finish,
             ahead);
    first += channels;
  };
  if (g + 1 < n.groups)
    return g ? product(n.channels, Accumulate{w.maps}) : product(n.channels, Assign{w.maps});
  for (const Array& map : maps)
    map.typed(start_in(map, band), [&](auto* to) {
      product(map.size[1], Write{g ? w.maps.from(first) : Rows{},
                                 bias ? bias->floats() + first : nullptr, to, map.stride[1],
                                 band.voxels});
    });
}

// One thread's sums for the gradients. A part is the weight's, with each row's sum after each
// group's columns, and then the sums of the image's channels.
class Products {
 public:
  Products(const Layout& n, bool needed) : n_(n) {
    for (Index g = 0; needed && g < n.groups; ++g)
      sums_.emplace_back(n.channels, n.group(g).corners());
  }

  static Index image_sums(const Layout& n) { return n.channels * (n.corners + n.groups); }

  Index steps(Index voxels) const { return sums_.empty() ? 0 : sums_[0].steps(voxels); }

  void add(Index group, const Workspace& w, Index voxels, Ahead& ahead) {
    sums_[group].add(w.partner_rows, w.corners, voxels, ahead);
  }

  void add_partners(const Workspace& w, Index voxels) {
    for (Index c = 0; c < n_.channels; ++c) {
      Vec sum{};
      each_part(voxels, [&, row = w.partner_rows[c]](Index i, auto lanes) INLINED {
        sum += load(row + i, lanes);
      });
      sums_[0].add_alone(c, sum);
    }
  }

  void finish(float* part) {
    for (Index g = 0; g < n_.groups; part += n_.channels * (n_.group(g++).corners() + 1))
      sums_[g].finish(part);
  }

  static void write(const Layout& n, const double* total, float* weight, float* of_partners,
                    float* of_image) {
    for (Index g = 0; g < n.groups; ++g)
      for (Index c = 0, corners = n.group(g).corners(); c < n.channels; ++c, total += corners + 1) {
        std::copy_n(total, corners, weight + c * n.corners + 8 * n.group(g).first);
        if (of_partners && g == 0) of_partners[c] = float(total[corners]);
      }
    if (of_image) std::copy_n(total, n.image_channels, of_image);
  }

 private:
  const Layout& n_;
  std::vector<OuterSums> sums_;
};

}  // namespace

void upsample(int threads, std::vector<Array> maps, Array weight, Maybe bias, Maybe addend,
              Array image) {
  const Layout n(image, weight);
  n.check(maps, false);
  require(!maps.empty() && image.contiguous_from(0), "needs maps and a contiguous image");
  require(!bias || bias->is_packed_floats({n.image_channels}), "bad bias");
  require(!addend || (addend->size == image.size && addend->contiguous_from(0) &&
                      !addend->is_bfloat16), "bad addend");
  prefer_huge_pages(image);

  threads = n.useful(threads);
  const GroupWeights weights(n, weight);
  auto workspaces = per_thread<Workspace>(threads, n);
  parallel_for(threads, n.bands(), [&](int thread, Index number) {
    Workspace& w = workspaces[thread];
    const Band band = n.band(number), next = n.band(std::min(number + 1, n.bands() - 1));
    for (Index g = 0; g < n.groups; ++g) {
      const Group group = n.group(g);
      w.upcoming.start(band, next, g);
      w.upcoming.add_image(image);
      if (addend && addend->data != image.data) w.upcoming.add_image(*addend);
      w.upcoming.add_maps(maps);
      const Index steps = product_steps(group.corners(), band.voxels, n.channels);
      auto ahead = w.upcoming.spread_over(steps + n.zip_steps(band, group));
      if (g == 0) read_maps(maps, band, w.maps);
      multiply(group.corners(), band.voxels, n.channels, weights.of(g).transposed(), w.maps,
               Assign{w.corners}, ahead);
      write_image(w.corners, band, group, bias, addend, image, ahead);
    }
  });
}

void downsample(int threads, Array image, Array weight, Maybe bias, std::vector<Array> partners,
                std::vector<Array> maps, Maybe products, Maybe partner_sums, Maybe image_sums) {
  const Layout n(image, weight);
  n.check(maps, true);
  n.check(partners, false);
  for (const Maybe& each : {bias, partner_sums})
    require(!each || each->is_packed_floats({n.channels}), "bad bias");
  require(!image_sums || image_sums->is_packed_floats({n.image_channels}), "bad bias");
  require(products ? !partners.empty() &&
                         products->is_packed_floats({n.channels, n.image_channels, 2, 2, 2})
                   : partners.empty() && !partner_sums && !image_sums,
          "bad products");
  for (const Array& map : maps) prefer_huge_pages(map);

  threads = n.useful(threads);
  if (!products && maps.size() == 1 && is_thin(n, image))
    return thin_downsample(threads, n, image, weight, bias, maps[0]);
  std::optional<GroupWeights> weights;
  if (!maps.empty()) weights.emplace(n, weight);
  auto workspaces = per_thread<Workspace>(threads, n);
  auto summers = per_thread<Products>(threads, n, bool(products));
  const Index parts =
      products ? threads * std::clamp<Index>(n.bands() / (8 * threads), 1, 16) : n.bands();
  const PartSums sums(1, parts, products ? Products::image_sums(n) + n.image_channels : 0);
  parallel_for(threads, parts, [&](int thread, Index part) {
    Workspace& w = workspaces[thread];
    float* of_image = products ? sums.part(0, part) + Products::image_sums(n) : nullptr;
    if (products) std::fill_n(of_image, n.image_channels, 0.f);
    for (Index i = part * n.bands() / parts; i < (part + 1) * n.bands() / parts; ++i) {
      const Band band = n.band(i), next = n.band(std::min(i + 1, n.bands() - 1));
      find_maps(partners, band, w.partners, w.partner_rows.data());
      for (Index g = 0; g < n.groups; ++g) {
        const Group group = n.group(g);
        w.upcoming.start(band, next, g);
        w.upcoming.add_image(image);
        w.upcoming.add_maps(partners);
        w.upcoming.add_maps(maps);
        Index steps = summers[thread].steps(band.voxels);
        if (image.stride[4] == 1) steps += n.zip_steps(band, group);
        if (weights) steps += product_steps(n.channels, band.voxels, group.corners());
        auto ahead = w.upcoming.spread_over(steps);
        read_image(image, band, group, w.corners, image_sums ? of_image : nullptr, ahead);
        if (products) summers[thread].add(g, w, band.voxels, ahead);
        if (weights) add_to_maps(n, w, band, g, *weights, bias, maps, ahead);
      }
      if (partner_sums) summers[thread].add_partners(w, band.voxels);
    }
    if (products) summers[thread].finish(sums.part(0, part));
  });
  if (products)
    Products::write(n, sums.total(0).data(), products->floats(),
                    partner_sums ? partner_sums->floats() : nullptr,
                    image_sums ? image_sums->floats() : nullptr);
}

}  // namespace fastops
