// Ways to pull the memory that is needed next into cache, a little at each step of a
// product, so that waiting for it overlaps with arithmetic.
#pragma once

#include <vector>

#include "simd.h"

namespace fastops {

inline constexpr Index CACHE_LINE = 64;

struct NoLookahead {
  INLINE void step() {}
};

// One run of memory.
class Lookahead {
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
  class Cursor {
   public:
    Cursor(const std::uintptr_t* lines, Index count, Index steps)
        : lines_(lines), 
          pace_(std::min<Index>(ONE, ceil_div(count * ONE, std::max<Index>(steps * AT_ONCE, 1)))) {}

    INLINE void step() {
      UNROLL for (int i = 0; i < AT_ONCE; ++i, place_ += pace_)
        prefetch(reinterpret_cast<const void*>(lines_[place_ / ONE % CAPACITY]));
    }

   private:
    static constexpr int AT_ONCE = LANES == 16 ? 2 : 1, ONE = 1 << 12;  // places count in fractions
    const std::uintptr_t* lines_;
    std::size_t place_ = 0, pace_;
  };

  void clear() { count_ = 0; }

  // What does not fit in the list would not stay in cache either, and is left out.
  void add(const void* start, Index bytes) {
    const auto first = reinterpret_cast<std::uintptr_t>(start) / CACHE_LINE * CACHE_LINE;
    const Index span = reinterpret_cast<std::uintptr_t>(start) + bytes - first;
    const Index lines = std::min<Index>(ceil_div(span, CACHE_LINE), CAPACITY - count_);
    std::uintptr_t* to = lines_.data() + count_;
    for (Index i = 0; i < lines; ++i) to[i] = first + i * CACHE_LINE;
    count_ += lines;
  }

  Cursor spread_over(Index steps) const { return {lines_.data(), count_, steps}; }

 private:
  static constexpr Index CAPACITY = 4096;
  std::vector<std::uintptr_t> lines_ = std::vector<std::uintptr_t>(CAPACITY);
  Index count_ = 0;
};

}  // namespace fastops
