// One vector type for every instruction set. Only this file knows which one is being compiled.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <type_traits>

#ifdef __SSE2__
#include <immintrin.h>
#endif

#define INLINE inline __attribute__((always_inline))
#define INLINED __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 32")

namespace fastops {

using Index = std::int64_t;

// FASTOPS_WIDE gives AVX-512's vector width and tile shapes to processors without it, for tests.
#if defined(__AVX512F__) || defined(FASTOPS_WIDE)
constexpr int LANES = 16, REGISTERS = 32;
#elif defined(__AVX2__)
constexpr int LANES = 8, REGISTERS = 16;
#elif defined(__aarch64__)
constexpr int LANES = 4, REGISTERS = 32;
#else
constexpr int LANES = 4, REGISTERS = 16;
#endif

using Vec = float __attribute__((vector_size(4 * LANES)));
using Bits = std::uint32_t __attribute__((vector_size(4 * LANES)));
using HalfBits = std::uint16_t __attribute__((vector_size(2 * LANES)));

enum class BFloat16 : std::uint16_t {};

constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
constexpr Index padded(Index floats) { return ceil_div(floats, LANES) * LANES; }

// The size of the fewest equal shares of at most `most`.
constexpr Index even_share(Index count, Index most) {
  return ceil_div(count, ceil_div(count, most));
}

// Hides a value from the optimiser, which would otherwise precompute every address that derives
// from it and then run out of registers.
template <class Word>
INLINE Word opaque(Word x) {
  asm volatile("" : "+r"(x));
  return x;
}

// use(the count as a compile-time constant), or MOST for any more. The least is 1.
template <int MOST, class Use>
INLINE void with_constant(Index count, Use use) {
  if constexpr (MOST > 1)
    if (count < MOST) return with_constant<MOST - 1>(count, use);
  use(std::integral_constant<int, MOST>{});
}

template <class Use>
INLINE void with_flag(bool flag, Use use) {
  if (flag) use(std::true_type{});
  else use(std::false_type{});
}

// Keeps a loaded vector in a register, where the optimiser would load it again for each use.
INLINE Vec in_register(Vec x) {
#if defined(__AVX512F__) || (defined(__AVX2__) && !defined(FASTOPS_WIDE))
  asm("" : "+v"(x));
#endif
  return x;
}

INLINE Vec splat(float x) { return x - Vec{}; }

// Two neighbouring numbers, in turns.
INLINE Vec splat_pair(const float* from) {
  using Words = std::uint64_t __attribute__((vector_size(sizeof(Vec))));
  std::uint64_t pair;
  std::memcpy(&pair, from, sizeof pair);
  return Vec(Words{} + pair);
}

// Unaligned, but still of float type: unlike memcpy, a store cannot alias pointers and sizes.
typedef float LooseVec __attribute__((vector_size(4 * LANES), aligned(4)));
INLINE Vec load(const float* from) { return *reinterpret_cast<const LooseVec*>(from); }
INLINE void store(float* to, Vec x) { *reinterpret_cast<LooseVec*>(to) = x; }

// To nearest, ties to even. A NaN is kept from carrying into the sign.
template <class Word, class Real>
INLINE Word round_to_bfloat16(Real x) {
  Word bits;
  std::memcpy(&bits, &x, sizeof bits);
  return (x == x ? bits + 0x7FFFu + (bits >> 16 & 1u) : bits | 0x400000u) >> 16;
}

INLINE Vec load(const BFloat16* from) {
  HalfBits half;
  std::memcpy(&half, from, sizeof half);
#if defined(__AVX2__) && !defined(__AVX512F__) && !defined(FASTOPS_WIDE)
  return Vec(Bits(_mm256_cvtepu16_epi32(__m128i(half))) << 16);  // GCC would convert in halves
#else
  return Vec(__builtin_convertvector(half, Bits) << 16);
#endif
}

INLINE void store(BFloat16* to, Vec x) {
  const Bits words = round_to_bfloat16<Bits>(x);
#if defined(__AVX2__) && !defined(__AVX512F__) && !defined(FASTOPS_WIDE)
  const __m128i half = _mm_packus_epi32(_mm256_castsi256_si128(__m256i(words)),
                                        _mm256_extracti128_si256(__m256i(words), 1));
#else
  const HalfBits half = __builtin_convertvector(words, HalfBits);
#endif
  std::memcpy(to, &half, sizeof half);
}

INLINE float read(const float* from) { return *from; }
INLINE void write(float* to, float x) { *to = x; }
INLINE void write(BFloat16* to, float x) { *to = BFloat16(round_to_bfloat16<std::uint32_t>(x)); }
INLINE float read(const BFloat16* from) {
  const std::uint32_t bits = std::uint32_t(*from) << 16;
  float x;
  std::memcpy(&x, &bits, sizeof x);
  return x;
}

template <class From, class To>
INLINE void copy_strided(const From* from, Index from_step, To* to, Index to_step, Index count) {
  _Pragma("GCC unroll 4") for (Index i = 0; i < count; ++i)
    write(to + i * to_step, read(from + i * from_step));
}

// a * b + c. Spelled out because some compilers decline to fuse a chain of accumulations.
INLINE Vec fma(Vec a, Vec b, Vec c) {
#if defined(__AVX512F__)
  return _mm512_fmadd_ps(a, b, c);
#elif defined(__AVX2__) && !defined(FASTOPS_WIDE)
  return _mm256_fmadd_ps(a, b, c);
#else
  return a * b + c;
#endif
}

// c - a * b. Given a negated factor, GCC would negate it before it is spread over the lanes.
INLINE Vec fma_negated(Vec a, Vec b, Vec c) {
#if defined(__AVX512F__)
  return _mm512_fnmadd_ps(a, b, c);
#elif defined(__AVX2__) && !defined(FASTOPS_WIDE)
  return _mm256_fnmadd_ps(a, b, c);
#else
  return c - a * b;
#endif
}

// sum += a * b, in sum's own register and in the order written. Left to itself, the compiler
// shuffles an unrolled tile's sums between registers.
INLINE void add_product(Vec& sum, Vec a, Vec b) {
#if defined(__AVX512F__) || (defined(__AVX2__) && !defined(FASTOPS_WIDE))
  asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#else
  sum += a * b;
#endif
}

// Where each lane of a and b holds two bfloat16: c plus both of their products. Only some
// processors with AVX-512 have this, so it is written as the instruction itself.
#if defined(__AVX512F__)
inline bool multiplies_pairs() { return __builtin_cpu_supports("avx512bf16"); }
INLINE Vec fma_of_pairs(Vec a, Vec b, Vec c) {
  asm("vdpbf16ps %2, %1, %0" : "+v"(c) : "v"(a), "v"(b));
  return c;
}
#else
constexpr bool multiplies_pairs() { return false; }
INLINE Vec fma_of_pairs(Vec, Vec, Vec) { __builtin_trap(); }
#endif

// Both give b where either is NaN.
#if defined(__AVX512F__)
INLINE Vec larger(Vec a, Vec b) { return _mm512_maskz_max_ps(0xFFFF, a, b); }
INLINE Vec smaller(Vec a, Vec b) { return _mm512_maskz_min_ps(0xFFFF, a, b); }
#elif defined(__AVX2__) && !defined(FASTOPS_WIDE)
INLINE Vec larger(Vec a, Vec b) { return _mm256_max_ps(a, b); }
INLINE Vec smaller(Vec a, Vec b) { return _mm256_min_ps(a, b); }
#else
INLINE Vec larger(Vec a, Vec b) { return a > b ? a : b; }
INLINE Vec smaller(Vec a, Vec b) { return a < b ? a : b; }
#endif

// Visits [0, count) a vector at a time, for count >= LANES. The last vector overlaps the one
// before it instead of being masked, so `visit` must give the same result when repeated.
template <class Visit>
INLINE void each_vector(Index count, Visit visit) {
  for (Index i = 0; i < count - LANES; i += LANES) visit(i);
  visit(count - LANES);
}

// Visits [0, count) once, as visit(first, lanes). `lanes` is Whole except for a last, short vector.
struct Whole {};

template <class Visit>
INLINE void each_part(Index count, Visit visit) {
  Index i = 0;
  _Pragma("GCC unroll 2") for (; i + LANES <= count; i += LANES) visit(i, Whole{});
  if (i < count) visit(i, int(count - i));
}

template <class Item>
INLINE Vec load(const Item* from, Whole) { return load(from); }
template <class Item>
INLINE void store(Item* to, Vec x, Whole) { store(to, x); }
INLINE Vec keep(Vec x, Whole) { return x; }

constexpr float LANE_NUMBERS[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
INLINE auto first_lanes(int lanes) { return load(LANE_NUMBERS) < float(lanes); }

// Zeroes the lanes beyond the first `lanes`.
INLINE Vec keep(Vec x, int lanes) { return first_lanes(lanes) ? x : Vec{}; }

template <class Item>
INLINE Vec load(const Item* from, int lanes) {
  Item some[LANES] = {};
  for (int i = 0; i < LANES; ++i)
    if (i < lanes) some[i] = from[i];
  return load(some);
}

template <class Item>
INLINE void store(Item* to, Vec x, int lanes) {
  Item some[LANES];
  store(some, x);
  for (int i = 0; i < LANES; ++i)
    if (i < lanes) to[i] = some[i];
}

#if defined(__AVX512F__)
INLINE __mmask16 mask(int lanes) { return (1u << lanes) - 1; }
INLINE Vec load(const float* from, int lanes) { return _mm512_maskz_loadu_ps(mask(lanes), from); }
INLINE void store(float* to, Vec x, int lanes) { _mm512_mask_storeu_ps(to, mask(lanes), x); }
#elif defined(__AVX2__) && !defined(FASTOPS_WIDE)
INLINE Vec load(const float* from, int lanes) {
  return _mm256_maskload_ps(from, __m256i(first_lanes(lanes)));
}
// In pieces of four, two and one: AVX2's masked store takes dozens of cycles on AMD processors.
INLINE void store(float* to, Vec x, int lanes) {
  if (lanes >= LANES) return store(to, x);
  if (lanes <= 0) return;
  __m128 rest = _mm256_castps256_ps128(x);
  if (lanes & 4) _mm_storeu_ps(to, rest), rest = _mm256_extractf128_ps(x, 1), to += 4;
  if (lanes & 2)
    _mm_storel_pi(reinterpret_cast<__m64*>(to), rest), rest = _mm_movehl_ps(rest, rest), to += 2;
  if (lanes & 1) _mm_store_ss(to, rest);
}
#endif

// Lane i of the result is the sum of the lanes of x[i].
INLINE Vec lane_sums(const Vec* x) {
#if defined(__AVX512F__)
  const __m512i even = _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
  const __m512i odd = _mm512_add_epi32(even, _mm512_set1_epi32(1));
  const auto two = [=](Vec a, Vec b) INLINED -> Vec {
    return _mm512_permutex2var_ps(a, even, b) + _mm512_permutex2var_ps(a, odd, b);
  };
  const auto four = [=](int i) INLINED {
    return two(two(x[i], x[i + 1]), two(x[i + 2], x[i + 3]));
  };
  return two(two(four(0), four(4)), two(four(8), four(12)));
#elif defined(__AVX2__) && !defined(FASTOPS_WIDE)
  const auto four = [=](int i) INLINED {
    return _mm256_hadd_ps(_mm256_hadd_ps(x[i], x[i + 1]), _mm256_hadd_ps(x[i + 2], x[i + 3]));
  };
  const Vec a = four(0), b = four(4);
  return _mm256_permute2f128_ps(a, b, 0x20) + _mm256_permute2f128_ps(a, b, 0x31);
#else
  Vec sums{};
  for (int i = 0; i < LANES; ++i)
    for (int lane = 0; lane < LANES; ++lane) sums[i] += x[i][lane];
  return sums;
#endif
}

INLINE float lane_sum(Vec x) {
  float sum = 0;
  UNROLL for (int lane = 0; lane < LANES; ++lane) sum += x[lane];
  return sum;
}

// Half a vector from each of `even` and `odd`, in turns, and the reverse.
#if defined(__AVX512F__)
INLINE Vec zip(const float* even, const float* odd) {
  const __m512i order = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
  return _mm512_permutex2var_ps(_mm512_castps256_ps512(_mm256_loadu_ps(even)), order,
                                _mm512_castps256_ps512(_mm256_loadu_ps(odd)));
}
INLINE void unzip(Vec x, float* even, float* odd) {
  const __m512i order = _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7, 9, 11, 13, 15);
  const __m512 sorted = _mm512_maskz_permutexvar_ps(0xFFFF, order, x);
  _mm256_storeu_ps(even, _mm512_extractf32x8_ps(sorted, 0));
  _mm256_storeu_ps(odd, _mm512_extractf32x8_ps(sorted, 1));
}
#elif defined(__AVX2__) && !defined(FASTOPS_WIDE)
INLINE Vec zip(const float* even, const float* odd) {
  const __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
  return _mm256_permutevar8x32_ps(_mm256_loadu2_m128(odd, even), order);
}
INLINE void unzip(Vec x, float* even, float* odd) {
  const __m256i order = _mm256_setr_epi32(0, 2, 4, 6, 1, 3, 5, 7);
  _mm256_storeu2_m128(odd, even, _mm256_permutevar8x32_ps(x, order));
}
#else
INLINE Vec zip(const float* even, const float* odd) {
  Vec x{};
  UNROLL for (int i = 0; i < LANES / 2; ++i) x[2 * i] = even[i], x[2 * i + 1] = odd[i];
  return x;
}
INLINE void unzip(Vec x, float* even, float* odd) {
  UNROLL for (int i = 0; i < LANES / 2; ++i) even[i] = x[2 * i], odd[i] = x[2 * i + 1];
}
#endif

// On Intel's servers, a line that falls out of the second cache is slow to read again.
#ifdef __x86_64__
inline bool third_cache_is_slow() { return __builtin_cpu_is("intel"); }
#else
constexpr bool third_cache_is_slow() { return false; }
#endif

// Into the second cache: Intel's first has few slots for misses. It never faults.
INLINE void prefetch(const void* start, Index bytes_on = 0) {
  const std::uintptr_t address = reinterpret_cast<std::uintptr_t>(start) + bytes_on;
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
}

// to[j][i] = from[i][j] on ROWS rows of four columns. ROWS is 4, or SQUARE, which divides LANES.
template <int ROWS>
INLINE void transpose_strip(const float* from, Index from_row, float* to, Index to_row) {
  using Quad = float __attribute__((vector_size(16)));
  Quad r[4];
  UNROLL for (int i = 0; i < 4; ++i) std::memcpy(r + i, from + i * from_row, sizeof(Quad));
#ifdef __SSE2__
  _MM_TRANSPOSE4_PS(r[0], r[1], r[2], r[3]);
#else
  UNROLL for (int i = 1; i < 4; ++i)
    UNROLL for (int j = 0; j < i; ++j) {
      const float above = r[j][i];
      r[j][i] = r[i][j], r[i][j] = above;
    }
#endif
  UNROLL for (int j = 0; j < 4; ++j) std::memcpy(to + j * to_row, r + j, sizeof(Quad));
}

#ifdef __AVX2__
constexpr int SQUARE = 8;
template <>
INLINE void transpose_strip<8>(const float* from, Index from_row, float* to, Index to_row) {
  const float *upper = opaque(from), *lower = opaque(from + 4 * from_row);
  __m256 r[4];
  UNROLL for (int i = 0; i < 4; ++i)
    r[i] = _mm256_loadu2_m128(lower + i * from_row, upper + i * from_row);
  const __m256 a = _mm256_unpacklo_ps(r[0], r[1]), b = _mm256_unpackhi_ps(r[0], r[1]);
  const __m256 c = _mm256_unpacklo_ps(r[2], r[3]), d = _mm256_unpackhi_ps(r[2], r[3]);
  to = opaque(to);
  _mm256_storeu_ps(to, _mm256_shuffle_ps(a, c, 0x44));
  _mm256_storeu_ps(to + to_row, _mm256_shuffle_ps(a, c, 0xEE));
  _mm256_storeu_ps(to + 2 * to_row, _mm256_shuffle_ps(b, d, 0x44));
  _mm256_storeu_ps(to + 3 * to_row, _mm256_shuffle_ps(b, d, 0xEE));
}
#else
constexpr int SQUARE = 4;
#endif

#ifdef __AVX512F__
// The same on two squares of side SQUARE, one below the other.
INLINE void transpose_squares(const float* from, Index from_row, float* to, Index to_row) {
  __m512 r[8], t[8];
  UNROLL for (int i = 0; i < 8; ++i) {
    const float* row = from + (i + (i & 4)) * from_row;
    r[i] = _mm512_insertf32x8(_mm512_castps256_ps512(_mm256_loadu_ps(row)),
                              _mm256_loadu_ps(row + 4 * from_row), 1);
  }
  UNROLL for (int i = 0; i < 8; i += 4) {
    const __m512 a = _mm512_maskz_unpacklo_ps(0xFFFF, r[i], r[i + 1]),
                 b = _mm512_maskz_unpackhi_ps(0xFFFF, r[i], r[i + 1]),
                 c = _mm512_maskz_unpacklo_ps(0xFFFF, r[i + 2], r[i + 3]),
                 d = _mm512_maskz_unpackhi_ps(0xFFFF, r[i + 2], r[i + 3]);
    t[i] = _mm512_shuffle_ps(a, c, 0x44), t[i + 1] = _mm512_shuffle_ps(a, c, 0xEE);
    t[i + 2] = _mm512_shuffle_ps(b, d, 0x44), t[i + 3] = _mm512_shuffle_ps(b, d, 0xEE);
  }
  UNROLL for (int j = 0; j < 4; ++j) {
    store(to + j * to_row, _mm512_maskz_shuffle_f32x4(0xFFFF, t[j], t[j + 4], 0x88));
    store(to + (j + 4) * to_row, _mm512_maskz_shuffle_f32x4(0xFFFF, t[j], t[j + 4], 0xDD));
  }
}
#endif

// Transposes whole squares: both buffers must be padded to them.
inline void transpose(const float* from, Index from_row, float* to, Index to_row, Index rows,
                      Index columns) {
  Index i = 0;
#ifdef __AVX512F__
  for (; i + SQUARE < rows; i += 2 * SQUARE)
    for (Index j = 0; j < columns; j += SQUARE)
      transpose_squares(from + i * from_row + j, from_row, to + j * to_row + i, to_row);
#endif
  for (; i < rows; i += SQUARE)
    for (Index j = 0; j < columns; j += 4)
      transpose_strip<SQUARE>(from + i * from_row + j, from_row, to + j * to_row + i, to_row);
}

}  // namespace fastops
