// Views of the caller's tensors, and scratch memory.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <stdexcept>
#include <vector>

#ifdef __linux__
#include <sys/mman.h>
#endif

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

#include "simd.h"

namespace fastops {

inline void require(bool holds, const char* what) {
  if (!holds) throw std::invalid_argument(what);
}

constexpr int MAX_RANK = 8;

struct Shape {
  int rank = 0;
  std::array<Index, MAX_RANK> size{};

  bool has_shape(std::initializer_list<Index> shape) const {
    return rank == int(shape.size()) && std::equal(shape.begin(), shape.end(), size.begin());
  }

  Index count() const {
    Index total = 1;
    for (int axis = 0; axis < rank; ++axis) total *= size[axis];
    return total;
  }
};

// A strided, non-empty tensor of float32 or bfloat16. Strides count elements.
struct Array : Shape {
  void* data = nullptr;
  bool is_bfloat16 = false;
  std::array<Index, MAX_RANK> stride{};

  float* floats() const { return static_cast<float*>(data); }
  Index item_bytes() const { return is_bfloat16 ? 2 : 4; }

  // Calls `use` with a pointer, of the element type, to the element at `offset`.
  template <class Use>
  INLINE void typed(Index offset, Use use) const {
    if (is_bfloat16) use(static_cast<BFloat16*>(data) + offset);
    else use(floats() + offset);
  }

  // Whether the axes from `first` on form one run of memory, with elements `step` apart.
  bool contiguous_from(int first, Index step = 1) const {
    Index run = step;
    for (int axis = rank - 1; axis >= first; run *= size[axis--])
      if (size[axis] > 1 && stride[axis] != run) return false;
    return true;
  }

  bool is_channels_last() const {
    Array moved = *this;
    std::rotate(&moved.size[1], &moved.size[2], &moved.size[5]);
    std::rotate(&moved.stride[1], &moved.stride[2], &moved.stride[5]);
    return rank == 5 && moved.contiguous_from(0);
  }

  bool is_floats(std::initializer_list<Index> shape) const {
    return !is_bfloat16 && has_shape(shape);
  }

  bool is_packed_floats(std::initializer_list<Index> shape) const {
    return is_floats(shape) && contiguous_from(0);
  }
};

// A contiguous tensor of another type.
template <class Item>
struct Packed : Shape {
  Item* data = nullptr;
};

using Indices = Packed<const std::int32_t>;
using Doubles = Packed<double>;

// Contiguous uint8, int32 or int64.
struct AnyIndices : Packed<const void> {
  int item_bytes = 0;

  template <class Use>
  INLINE void typed(Index offset, Use use) const {
    if (item_bytes == 8) use(static_cast<const std::int64_t*>(data) + offset);
    else if (item_bytes == 4) use(static_cast<const std::int32_t*>(data) + offset);
    else use(static_cast<const std::uint8_t*>(data) + offset);
  }
};

using Maybe = std::optional<Array>;
using MaybeDoubles = std::optional<Doubles>;
using Bases = std::array<Array, 3>;

// Faulting in a fresh volume 4 kB at a time can take ten times as long as computing it.
inline void prefer_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] Index bytes) {
#ifdef MADV_HUGEPAGE
  constexpr std::uintptr_t PAGE = 2 << 20;
  const auto start = reinterpret_cast<std::uintptr_t>(data);
  const std::uintptr_t first = (start + PAGE - 1) / PAGE * PAGE,
                       end = (start + bytes) / PAGE * PAGE;
  if (end > first + PAGE) madvise(reinterpret_cast<void*>(first), end - first, MADV_HUGEPAGE);
#endif
}

// For an output that fills its allocation, in whatever order of axes.
inline void prefer_huge_pages(const Array& output) {
  prefer_huge_pages(output.data, output.count() * output.item_bytes());
}

// Uninitialised floats on a cache line boundary. glibc does not reuse a freed aligned block for
// the next of its size, so that each call would touch new pages: the alignment is done here.
class Scratch {
 public:
  explicit Scratch(Index count) : memory_(new float[count + LINE / sizeof(float)]) {
    data_ = memory_.get() + -reinterpret_cast<std::uintptr_t>(memory_.get()) % LINE / sizeof(float);
    prefer_huge_pages(data_, count * sizeof(float));
#ifdef __SANITIZE_ADDRESS__  // or the room for aligning would hide an overrun
    ASAN_POISON_MEMORY_REGION(data_ + count, LINE - (data_ - memory_.get()) * sizeof(float));
#endif
  }

  static Scratch zeros(Index count) {
    Scratch scratch(count);
    std::fill_n(scratch.data_, count, 0.f);
    return scratch;
  }

  operator float*() const { return data_; }

 private:
  static constexpr std::size_t LINE = 64;
  std::unique_ptr<float[]> memory_;
  float* data_;
};

// Copies `count` elements, converting between float32 and bfloat16.
template <class From, class To>
INLINE void copy_run(const From* from, Index from_step, To* to, Index to_step, Index count) {
  if (from_step != 1 || to_step != 1) copy_strided(from, from_step, to, to_step, count);
  else if (count < LANES) store(to, load(from, int(count)), int(count));
  else each_vector(count, [&](Index i) { store(to + i, load(from + i)); });
}

INLINE void add_run(const float* from, float* to, Index count) {
  each_part(count, [=](Index i, auto lanes) INLINED {
    store(to + i, load(to + i, lanes) + load(from + i, lanes), lanes);
  });
}

}  // namespace fastops
