// cuFFT's forward transforms, by their definition.
#pragma once

#include <complex>

#include "calls.h"

const int REAL_TO_COMPLEX = 0x2a, COMPLEX_TO_COMPLEX = 0x29;

struct FftPlan {
    int size, frames, type;
    void* stream = nullptr;
};

static std::deque<FftPlan>& fft_plans = *new std::deque<FftPlan>;

template <class Sample>
static void fourier(int size, int frames, int bins, const Sample* in, std::complex<float>* out) {
    std::vector<double> cosines(size), sines(size);
    for (int nth = 0; nth < size; nth++) cosines[nth] = cos(2 * M_PI * nth / size), sines[nth] = -sin(2 * M_PI * nth / size);
    for (; frames--; in += size) {
        // The spectrum may take the frame's place.
        std::vector<std::complex<double>> frame(in, in + size);
        for (int bin = 0; bin < bins; bin++) {
            double real = 0, imaginary = 0;
            for (int nth = 0, angle = 0; nth < size; nth++, angle += angle + bin < size ? bin : bin - size) {
                real += frame[nth].real() * cosines[angle] - frame[nth].imag() * sines[angle];
                imaginary += frame[nth].real() * sines[angle] + frame[nth].imag() * cosines[angle];
            }
            *out++ = std::complex<float>(real, imaginary);
        }
    }
}

template <class Sample>
static Status execute(int plan, int type, uint64_t in, uint64_t out) {
    IN_CONTEXT;
    NEEDS(&fft_plans[plan], "plan");
    FftPlan own = fft_plans[plan];
    size_t frames = own.frames, bins = type == REAL_TO_COMPLEX ? own.size / 2 + 1 : own.size;
    if (own.type != type) return fault(INVALID_VALUE, "a transform of another kind than its plan");
    std::vector<Allocation*> memory{allocation_of(in, frames * own.size * sizeof(Sample)), allocation_of(out, frames * bins * 8)};
    return submit(stream_of(own.stream), memory, [=] {
        if (!is_a(&fft_plans[plan], "plan")) fault(SUCCESS, "use after free: a plan was destroyed");
        fourier(own.size, own.frames, bins, (Sample*)(in & ~DEVICE_BIT), (std::complex<float>*)(out & ~DEVICE_BIT));
    });
}

extern "C" {

Status cufftPlan1d(int* plan, int size, int type, int frames) {
    IN_CONTEXT;
    MAY_WAIT;
    if (size < 1 || frames < 1) return fault(INVALID_VALUE, "an empty plan");
    *plan = fft_plans.size();
    machine.objects[&fft_plans.emplace_back(FftPlan{size, frames, type})] = "plan";
    return SUCCESS;
}

Status cufftSetStream(int plan, void* stream) {
    IN_CONTEXT;
    NEEDS(&fft_plans[plan], "plan");
    fft_plans[plan].stream = stream;
    return SUCCESS;
}

Status cufftExecR2C(int plan, uint64_t in, uint64_t out) { return execute<float>(plan, REAL_TO_COMPLEX, in, out); }

Status cufftExecC2C(int plan, uint64_t in, uint64_t out, int direction) {
    return direction == -1 ? execute<std::complex<float>>(plan, COMPLEX_TO_COMPLEX, in, out) : INVALID_VALUE;
}

Status cufftDestroy(int plan) {
    IN_CONTEXT;
    NEEDS(&fft_plans[plan], "plan");
    machine.objects.erase(&fft_plans[plan]);
    return SUCCESS;
}
}
