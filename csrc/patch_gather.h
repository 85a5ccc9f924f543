// Reads a surface's patches into rows of a matrix, and adds such rows back onto the surface.
//
// A thread first copies its sample so that a vertex's channels lie together, and resamples it in
// the table's own order. Both reads stream, and each vertex of a patch is then one move from cache.
#pragma once

#include "array.h"
#include "multiply.h"

namespace fastops {

struct PatchTables {
  AnyIndices patches;
  std::optional<Indices> taps;
  Maybe tap_weights;
  std::optional<Indices> choice;
  Index batch, channels, vertices, count, size, features, targets;  // `count` patches of `size`

  PatchTables(const Array& x, const AnyIndices& patches, const std::optional<Indices>& taps,
              const Maybe& tap_weights, const std::optional<Indices>& choice);
};

class PatchGather {
 public:
  explicit PatchGather(const PatchTables&);

  // Rows need this many floats: channels are moved four at a time, and may run over.
  static Index row_size(const PatchTables& tables) { return padded(tables.features + 3); }

  void read(int threads, const Array& x, Index sample);
  // Reads the sample first, unless that was the last one read.
  void gather(int threads, const Array& x, Index sample, Index first_patch, Index patches, Rows to);

  void clear(int threads);
  void scatter(Rows from, Index first_patch, Index patches);
  void write(int threads, const Array& x, Index sample);

 private:
  template <class Visit>
  void each_strip(int threads, Visit) const;
  template <class Visit>
  void each_target(Index sample, Visit) const;
  template <class Visit>
  void each_patch_vertex(Index first_patch, Index patches, Rows rows, Visit) const;

  const PatchTables& t_;
  Index stride_, sample_ = -1;
  Scratch source_;     // (vertices + 1, stride): the last is zero, for taps without weight
  Scratch resampled_;  // (targets, stride), with tables
};

}  // namespace fastops
