// Convolutions of kernel and stride 2, as products between the channels of half-size maps and the
// 2 x 2 x 2 corners of an image's channels. The maps are never concatenated.
#include "corners.h"
#include "kernels.h"
#include "outer_sums.h"

namespace fastops {
namespace {

using namespace strided;

struct Workspace {
  Scratch memory;
  Rows maps, partners, corners;
  Upcoming upcoming;

  explicit Workspace(const Layout& n)
      : memory((2 * n.channels + 8 * n.group_size) * n.row), maps{memory, n.row},
        partners{maps[n.channels], n.row}, corners{partners[n.channels], n.row}, upcoming(n) {}
};

struct AssignWithBias {
  Rows to;
  const float* bias;
  INLINE auto at(Index i, Index j) const {
    return [row = to[i] + j, add = bias ? bias[i] : 0](int lane, Vec sum) INLINED {
      store(row + lane, sum + add);
    };
  }
};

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

  void add(Index group, Rows partners, Rows corners, Index voxels, Ahead& ahead) {
    sums_[group].add(partners, corners, voxels, ahead);
    for (Index c = 0; group == 0 && c < n_.channels; ++c) {
      Vec sum{};
      for (Index i = 0; i < voxels; i += LANES) sum += load(partners[c] + i);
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
      each_panel(band.voxels, [&](Index j, auto vectors) {
        // With one group each panel is used once, and they can all share the first cache.
        const Rows panel{w.maps.data + (n.groups > 1 ? j * n.channels : 0), vectors * LANES};
        if (g == 0 && j + panel.row <= band.voxels)
          read_maps(maps, band, j, vectors * LANES, panel);
        else if (g == 0) read_maps(maps, band, j, band.voxels - j, panel);
        multiply_panel<vectors>(group.corners(), 0, n.channels,
                                {weight.floats() + 8 * group.first, 1, n.corners}, panel,
                                Assign{{w.corners.data + j, n.row}}, ahead);
      });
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
      read_maps(partners, band, 0, band.voxels, w.partners);
      for (Index g = 0; g < n.groups; ++g) {
        const Group group = n.group(g);
        w.upcoming.start(band, next, g);
        w.upcoming.add_image(image);
        w.upcoming.add_maps(partners);
        w.upcoming.add_maps(maps);
        Index steps = summers[thread].steps(band.voxels);
        if (image.stride[4] == 1) steps += n.zip_steps(band, group);
        if (!maps.empty()) steps += product_steps(n.channels, band.voxels, group.corners());
        auto ahead = w.upcoming.spread_over(steps);
        read_image(image, band, group, w.corners, image_sums ? of_image : nullptr, ahead);
        if (products) summers[thread].add(g, w.partners, w.corners, band.voxels, ahead);
        const auto product = [&](auto finish) {
          multiply(n.channels, band.voxels, group.corners(),
                   {weight.floats() + 8 * group.first, n.corners, 1}, w.corners, finish, ahead);
        };
        if (maps.empty()) continue;
        if (g == 0) product(AssignWithBias{w.maps, bias ? bias->floats() : nullptr});
        else product(Accumulate{w.maps});
      }
      write_maps(w.maps, band, maps);
    }
    if (products) summers[thread].finish(sums.part(0, part));
  });
  if (products)
    Products::write(n, sums.total(0).data(), products->floats(),
                    partner_sums ? partner_sums->floats() : nullptr,
                    image_sums ? image_sums->floats() : nullptr);
}

}  // namespace fastops
