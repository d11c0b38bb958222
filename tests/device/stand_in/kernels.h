// The product's own kernels, compiled for the host and run one thread after another.
#pragma once

#include <cmath>
#include <tuple>

#include "machine.h"

static struct {
    unsigned x;
} blockIdx, blockDim, gridDim, threadIdx;

template <class To, class From>
static To same_bits(From value) {
    To other;
    memcpy(&other, &value, sizeof other);
    return other;
}

#define __global__
#define __device__
#define __float_as_uint same_bits<unsigned, float>
#define __uint_as_float same_bits<float, unsigned>
#include "../../../src/device/kernels.cu"

// Copies the arguments, and says which memory they point into. It gives nothing if there are too many or too few.
using Kernel = std::function<std::function<void()>(void** arguments, std::vector<Allocation*>& memory)>;

template <class T>
static T argument(void* stored, std::vector<Allocation*>& memory) {
    static_assert(sizeof(T) == 8);
    uint64_t bits = *(uint64_t*)stored;
    if (std::is_pointer_v<T> && bits) {
        memory.push_back(bits & DEVICE_BIT ? allocation_of(bits, 0) : nullptr);
        bits &= ~DEVICE_BIT;
    }
    return (T)bits;
}

template <class... Parameters>
static Kernel kernel(void (*function)(Parameters...)) {
    return [function](void** arguments, std::vector<Allocation*>& memory) -> std::function<void()> {
        size_t count = 0;
        while (arguments[count]) count++;
        if (count != sizeof...(Parameters)) return nullptr;
        auto next = [&] { return *arguments++; };
        std::tuple<Parameters...> values{argument<Parameters>(next(), memory)...};
        return [function, values] { std::apply(function, values); };
    };
}

#define NAMED(name) {#name, kernel(name)}
static std::map<std::string, Kernel>& kernels = *new std::map<std::string, Kernel>{
    NAMED(widen), NAMED(gather), NAMED(spread),    NAMED(frame), NAMED(resize),      NAMED(warp),
    NAMED(tone),  NAMED(mix),    NAMED(normalize), NAMED(average), NAMED(sum_columns), NAMED(soft_labels),
};
