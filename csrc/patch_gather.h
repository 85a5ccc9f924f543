// Reads a surface's patches into rows of a matrix, and adds such rows back onto the surface.
//
// Channels go in groups of four, so that a copy of them stays in cache however many there are. A
// thread first copies a group so that a vertex's channels lie together, and resamples it in the
// table's own order. Both reads stream, and each vertex of a patch is then one move.
#pragma once

#include "array.h"
#include "multiply.h"

namespace fastops {

constexpr Index GROUP = 4;  // channels

// One group of one sample.
struct Piece {
  Index sample, group;
  Index start_in(const Array& x) const {
    return sample * x.stride[0] + GROUP * group * x.stride[1];
  }
};

struct PatchTables {
  AnyIndices patches;
  std::optional<Indices> taps;
  Maybe tap_weights;
  std::optional<Indices> choice;
  Index batch, channels, vertices, count, size, features, targets;  // `count` patches of `size`
  Index groups;

  PatchTables(const Array& x, const AnyIndices& patches, const std::optional<Indices>& taps,
              const Maybe& tap_weights, const std::optional<Indices>& choice);

  // For sharing out work, in which a last, narrow group counts for little.
  Index whole_groups() const { return std::max<Index>(1, channels / GROUP); }
  Index channels_of(Index group) const { return std::min(GROUP, channels - GROUP * group); }
  Index features_of(Index group) const { return size * channels_of(group); }
  Index first_feature(Index group) const { return GROUP * size * group; }

  // A row of weights, from the caller's order to one group after another, and back.
  void to_groups(const float* from, float* to) const;
  void from_groups(const float* from, float* to) const;
};

class PatchGather {
 public:
  explicit PatchGather(const PatchTables&);

  // Rows need this many floats: a vertex is moved as a whole group, and may run over.
  static Index row_size(const PatchTables& tables) { return padded(tables.features_of(0) + 3); }

  // Reads the piece first, unless that was the last one read.
  void gather(const Array& x, Piece, Index first_patch, Index patches, Rows to);

  void clear();
  void scatter(Rows from, Piece, Index first_patch, Index patches);
  void resample_back(Index sample);
  // These two take `count` vertices from `first` on.
  void add(const PatchGather& other, Index first, Index count);
  void write(const Array& x, Piece, Index first, Index count) const;

 private:
  void read(const Array& x, Piece);
  template <class Visit>
  void each_target(Index sample, Visit) const;
  template <class Visit>
  void each_patch_vertex(Piece, Index first_patch, Index patches, Rows rows, Visit) const;

  const PatchTables& t_;
  Piece held_{-1, -1};
  Scratch source_;     // (vertices + 1, GROUP): the last is zero, for taps without weight
  Scratch resampled_;  // (targets, GROUP), with tables
};

}  // namespace fastops
