// Vectors of VECTOR_BYTES, and their way from and to each dtype.
// The build defines DTYPE. Half types are computed in float32.
#pragma once
#include "host.h"

#ifndef LEAST
#define LEAST 0
#endif

struct float16 {
    uint16_t bits;
};
struct bfloat16 {
    uint16_t bits;
};
typedef float float32;
typedef double float64;
typedef DTYPE Cell;

template <int bytes> struct Working {
    typedef float Real;
    typedef int32_t Word;
};
template <> struct Working<8> {
    typedef double Real;
    typedef int64_t Word;
};
typedef Working<sizeof(Cell)>::Real Real;
typedef Working<sizeof(Cell)>::Word Word;

constexpr Int LANES = VECTOR_BYTES / sizeof(Real);
template <class T> struct Vector {
    typedef T Type __attribute__((vector_size(LANES * sizeof(T))));
};
typedef Real Reals __attribute__((vector_size(VECTOR_BYTES)));
typedef Word Words __attribute__((vector_size(VECTOR_BYTES)));

template <class To, class From> INLINE To as(From from) {
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}
template <class T, class V> INLINE auto converted(V v) {
    return __builtin_convertvector(v, typename Vector<T>::Type);
}
INLINE Reals all(Real value) { return value - Reals{}; }
INLINE Reals magnitude(Reals v) { return (Reals)((Words)v & ~(Words)all(-0.0)); }
INLINE Words is_not_finite(Reals v) { return v - v != 0; }

INLINE Words lane_numbers() {
    Words numbers{};
    for (int i = 0; i < LANES; i++) numbers[i] = i;
    return numbers;
}

INLINE bool any(Words mask) {
    Word found = 0;
    for (int i = 0; i < LANES; i++) found |= mask[i];
    return found;
}

// Lane `i` of the result is lane `lanes[i] % LANES` of `v`.
template <class V> INLINE V shuffled(V v, Words lanes) {
#ifdef __clang__
    return __builtin_shufflevector(v, lanes);
#else
    return __builtin_shuffle(v, lanes);
#endif
}

// Conversions, of one number or of a vector. A NaN keeps its payload, as a max must.

template <class R, class W> INLINE R widened(W bits, bfloat16) { return as<R>(bits << 16); }

template <class R, class W> INLINE R widened(W bits, float16) {
    W size = bits & 0x7FFF, normal = (size << 13) + (112 << 23);
    W denormal = as<W>(as<R>(normal + (1 << 23)) - 0x1p-14f);
    size = size < 0x400 ? denormal : size >= 0x7C00 ? normal + (112 << 23) : normal;
    return as<R>(size | (bits & 0x8000) << 16);
}

// A NaN that came from a bfloat16, or from arithmetic, has no low bits to round.
template <class W, class R> INLINE W narrowed(R value, bfloat16) {
    W bits = as<W>(value);
    return (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

template <class W, class R> INLINE W narrowed(R value, float16) {
    W bits = as<W>(value), size = bits & 0x7FFFFFFF;
    W normal = (size - (112 << 23) + 0xFFF + (size >> 13 & 1)) >> 13;
    W denormal = as<W>(as<R>(size) + 0.5f) - (126 << 23);  // The addition does the rounding.
    W infinite = size > 0x7F800000 ? size >> 13 & 0x7FFF : W{} + 0x7C00;
    size = size < (113 << 23) ? denormal : size < (143 << 23) ? normal : infinite;
    return size | (bits >> 16 & 0x8000);
}

template <class T> INLINE Real value_of(T cell) {
    if constexpr (sizeof(T) == 2) return widened<float>(int32_t(cell.bits), cell);
    else return cell;
}

template <class T, class R> INLINE T cell_of(R value) {
    if constexpr (sizeof(T) == 2) return {uint16_t(narrowed<int32_t>(float(value), T{}))};
    else return value;
}

// Memory. A `count` below LANES takes only the first lanes, and is slow.

template <class V> INLINE V bytes_at(const void *at, Int count = LANES) {
    V v{};
    if (__builtin_expect(count >= LANES, 1)) {
        memcpy(&v, at, sizeof v);
        return v;
    }
    V part{};
    memcpy(&part, at, max(count, 0) * (sizeof v / LANES));
    return part;
}

template <class V> INLINE void write_bytes(void *at, V v, Int count = LANES) {
    if (__builtin_expect(count >= LANES, 1)) return (void)memcpy(at, &v, sizeof v);
    V part = v;
    memcpy(at, &part, count * (sizeof v / LANES));
}

template <class Halves> INLINE Words extended(Halves bits) {
#if __AVX2__ && VECTOR_BYTES == 32 && !__clang__  // GCC would take four instructions for this one.
    typedef short Shorts __attribute__((vector_size(16)));
    return (Words)__builtin_ia32_pmovzxwd256(as<Shorts>(bits));
#else
    return converted<Word>(bits);
#endif
}

template <class T> INLINE Reals load(const T *at, Int count = LANES) {
    if constexpr (sizeof(T) > 2) return bytes_at<Reals>(at, count);
    else return widened<Reals>(extended(bytes_at<Vector<uint16_t>::Type>(at, count)), T{});
}

// A load from a tensor that is read roughly in order, which the processor alone may not notice.
template <class T> INLINE Reals streamed(const T *at, Int count) {
    __builtin_prefetch(at + 1024);
    return load(at, count);
}

template <class T> INLINE void store(T *at, Reals v, Int count = LANES) {
    if constexpr (sizeof(T) > 2) write_bytes(at, v, count);
    else write_bytes(at, converted<uint16_t>(narrowed<Words>(v, T{})), count);
}

// The cells at the first `count` of some offsets.
template <int count, class T, class Offset>
INLINE Reals gather(const T *at, const Offset *offsets) {
    Words bits{};
#pragma GCC unroll 16
    for (int i = 0; i < count; i++)
        if constexpr (sizeof(T) > 2) bits[i] = as<Word>(at[offsets[i]]);
        else bits[i] = at[offsets[i]].bits;
    if constexpr (sizeof(T) > 2) return (Reals)bits;
    else return widened<Reals>(bits, T{});
}

// Calls `each(at, count)` for the vectors that cover `length` numbers. The last two may overlap.
template <class Each> INLINE void for_vectors(Int length, Each each) {
    for (Int at = 0; at + LANES < length; at += LANES) each(at, LANES);
    each(max(length - LANES, 0), length);
}

// The greater, or with LEAST the lesser. Of equal or unordered values it is `b`.
INLINE Reals extreme(Reals a, Reals b) { return LEAST ? (a < b ? a : b) : (a > b ? a : b); }

// The rule of a max: a later cell wins if it is greater, or NaN.
INLINE Words beats(Reals later, Reals best) {
    return (LEAST ? later < best : later > best) | (later != later);
}
