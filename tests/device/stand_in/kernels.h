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

// Runs one call of a kernel, and gives the arguments of the next.
using Kernel = const uint64_t* (*)(const uint64_t* arguments);

static std::map<std::string, Kernel>& kernels = *new std::map<std::string, Kernel>;

template <class... Parameters>
static const uint64_t* run_call(void (*kernel)(Parameters...), const uint64_t* arguments);

#define __device__
#define __float_as_uint same_bits<unsigned, float>
#define __uint_as_float same_bits<float, unsigned>
#define ENTRY(name) static Kernel name##_entry = kernels[#name] = [](const uint64_t* all) { return run_call(name, all); };
#include "../../../src/device/kernels.cu"

// `is_sound` is cleared if the argument is an address that a kernel cannot use.
template <class T>
static T checked_argument(uint64_t bits, bool& is_sound) {
    if (std::is_pointer_v<T> && bits) {
        Allocation* memory = bits & DEVICE_BIT ? allocation_of(bits, 0) : nullptr;
        is_sound &= memory && !memory->is_freed;
        bits &= ~DEVICE_BIT;
    }
    return argument<T>(bits);
}

template <class... Parameters>
static const uint64_t* run_call(void (*kernel)(Parameters...), const uint64_t* arguments) {
    bool is_sound = true;
    auto next = [&] { return *arguments++; };
    std::tuple<Parameters...> values{checked_argument<Parameters>(next(), is_sound)...};
    if (!is_sound) fault(SUCCESS, "use after free: a kernel was given memory that is freed or not the GPU's");
    // Backwards, so that a kernel that depends on the order of its threads shows.
    for (blockIdx.x = is_sound ? gridDim.x : 0; blockIdx.x--;) {
        for (threadIdx.x = blockDim.x; threadIdx.x--;) std::apply(kernel, values);
    }
    return arguments;
}
