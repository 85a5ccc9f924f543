// Ways to pull the memory that is needed next into cache, a little at each step or tile of a
// product, so that waiting for it overlaps with arithmetic.
#pragma once

#include <vector>

#include "simd.h"

namespace fastops {

inline constexpr Index CACHE_LINE = 64;

struct NoLookahead {
  INLINE void step() {}
  INLINE void tile() {}
};

// One run of memory.
class Lookahead : public NoLookahead {
 public:
  Lookahead() = default;
  Lookahead(const void* base, Index offset, Index bytes, Index steps)
      : address_(reinterpret_cast<std::uintptr_t>(base) + offset),
        pace_(std::min(CACHE_LINE, ceil_div(bytes, std::max<Index>(steps, 1)))) {}

  INLINE void step() {
    prefetch(reinterpret_cast<const void*>(address_));
    address_ += pace_;
  }

  template <int COUNT>
  INLINE void steps() {
    UNROLL for (int i = 0; i < COUNT; ++i) step();
  }

 private:
  std::uintptr_t address_ = reinterpret_cast<std::uintptr_t>(&CACHE_LINE);
  Index pace_ = 0;
};

// Many short runs, too many for the processor's own prefetcher to follow.
class LineList {
 public:
  struct Cursor : NoLookahead {
    const std::uintptr_t *next, *end;
    Index pace;

    INLINE void tile() {
      for (auto stop = next + std::min<Index>(pace, end - next); next < stop; ++next)
        prefetch(reinterpret_cast<const void*>(*next));
    }
  };

  void clear() { count_ = 0; }

  // What does not fit in the list would not stay in cache either, and is left out.
  void add(const void* start, Index bytes) {
    const auto first = reinterpret_cast<std::uintptr_t>(start) / CACHE_LINE * CACHE_LINE;
    const Index span = reinterpret_cast<std::uintptr_t>(start) + bytes - first;
    const Index lines = std::min<Index>(ceil_div(span, CACHE_LINE), lines_.size() - count_);
    std::uintptr_t* to = lines_.data() + count_;
    for (Index i = 0; i < lines; ++i) to[i] = first + i * CACHE_LINE;
    count_ += lines;
  }

  Cursor spread_over(Index tiles) const {
    return {{}, lines_.data(), lines_.data() + count_, ceil_div(count_, std::max<Index>(tiles, 1))};
  }

 private:
  std::vector<std::uintptr_t> lines_ = std::vector<std::uintptr_t>(4096);
  Index count_ = 0;
};

}  // namespace fastops
