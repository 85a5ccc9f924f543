// Ways to pull the memory that is needed next into cache, a little at each step of a
// product, so that waiting for it overlaps with arithmetic. Steps are few and wide: their
// instructions compete with the product's, above all where two hardware threads share a core.
#pragma once

#include <vector>

#include "simd.h"

namespace fastops {

inline constexpr Index CACHE_LINE = 64;
inline constexpr Index STEP_DEPTH = 2;  // of a product's tile, between two steps
inline constexpr Index STEP_BYTES = 4 * sizeof(Vec);

INLINE void fetch_step(std::uintptr_t address) {
  UNROLL for (Index i = 0; i < STEP_BYTES; i += CACHE_LINE)
    prefetch(reinterpret_cast<const void*>(address), i);
}

struct NoLookahead {
  INLINE void step() {}
};

// One run of memory.
class Lookahead {
 public:
  Lookahead() = default;
  // `pace` is in bytes a step.
  Lookahead(const void* base, Index offset, Index pace)
      : address_(reinterpret_cast<std::uintptr_t>(base) + offset),
        pace_(std::min(STEP_BYTES, pace)) {}

  INLINE void step() {
    fetch_step(address_);
    address_ += pace_;
  }

 private:
  std::uintptr_t address_ = reinterpret_cast<std::uintptr_t>(&CACHE_LINE);
  Index pace_ = 0;
};

// Many short runs, too many for the processor's own prefetcher to follow.
class LineList {
  static constexpr Index CAPACITY = 2048;

 public:
  class Cursor {
   public:
    Cursor(const std::uintptr_t* entries, Index count, Index steps)
        : entries_(entries),
          pace_(std::min<Index>(ONE, ceil_div(count * ONE, std::max<Index>(steps, 1)))) {}

    INLINE void step() {
      fetch_step(entries_[place_ / ONE]);
      place_ += pace_;
    }

   private:
    // Places count in fractions of an entry, and wrap around at the end of the list's memory.
    static constexpr std::uint32_t ONE = (Index(1) << 32) / CAPACITY;
    const std::uintptr_t* entries_;
    std::uint32_t place_ = 0, pace_;
  };

  void clear() { count_ = 0; }

  // What does not fit in the list would not stay in cache either, and is left out.
  void add(const void* base, Index bytes, Index offset = 0) {
    const std::uintptr_t start = reinterpret_cast<std::uintptr_t>(base) + offset;
    const std::uintptr_t first = start / CACHE_LINE * CACHE_LINE;
    const Index span = start + bytes - first;
    const Index count = std::min<Index>(ceil_div(span, STEP_BYTES), CAPACITY - count_);
    std::uintptr_t* to = entries_.data() + count_;
    // Hidden from the vectoriser, whose set-up would take longer than these few.
    for (Index i = 0; i < count; ++i) to[i] = opaque(first + i * STEP_BYTES);
    count_ += count;
  }

  Cursor spread_over(Index steps) const { return {entries_.data(), count_, steps}; }

 private:
  std::vector<std::uintptr_t> entries_ =
      std::vector<std::uintptr_t>(CAPACITY, reinterpret_cast<std::uintptr_t>(&CACHE_LINE));
  Index count_ = 0;
};

}  // namespace fastops
