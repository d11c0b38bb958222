// The GPU's operators. After a change, run scripts/kernels, which compiles this file into kernels.ptx.
//
// A kernel's first parameter is the number of threads that have work. No thread depends on another, so the tests can
// run this same file on the host. Random draws are made on the host, and come as a table with a row for each image or
// sound. The arithmetic follows the CPU's operators step by step, so nothing may be fused.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;

#define HELPER static __device__ inline
#define KERNEL HELPER void
#define EACH(at) \
    for (i64 at = (i64)blockIdx.x * blockDim.x + threadIdx.x; at < count; at += (i64)gridDim.x * blockDim.x)

// These have the order of their namesakes in Rust.
enum Number { BOOL, I8, I16, I32, I64, U8, U16, U32, U64, F16, F32, F64, BF16 };
enum Edge { CONSTANT, EDGE, REFLECT, SYMMETRIC };
enum Filter { BILINEAR, NEAREST, NEAREST_EXACT, BICUBIC, LANCZOS };
enum Tone { UNCHANGED, BRIGHTNESS, CONTRAST, SATURATION, HUE };

HELPER float between(float value, float least, float most) { return fminf(fmaxf(value, least), most); }

HELPER u8 saturated(float value) { return (u8)between(value, 0.0f, 255.0f); }

// Rounds to even, as the next function does.
HELPER u16 to_half(float value) {
    u32 bits = __float_as_uint(value), sign = bits >> 16 & 0x8000, size = bits & 0x7fffffff;
    if (size > 0x7f800000) return sign | 0x7e00;
    if (size >= 0x477ff000) return sign | 0x7c00;
    if (size < 0x38800000) return sign | (u32)rintf(__uint_as_float(size) * 16777216.0f);
    return sign | (size - 0x38000000 + 0xfff + (size >> 13 & 1)) >> 13;
}

HELPER u16 to_bfloat16(float value) {
    u32 bits = __float_as_uint(value);
    return value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

HELPER float from_half(u32 bits) {
    u32 size = bits & 0x7fff;
    float value = size < 0x400 ? size / 16777216.0f
                               : __uint_as_float((size << 13) + (size < 0x7c00 ? 0x38000000 : 0x70000000));
    return bits & 0x8000 ? -value : value;
}

HELPER float load_float(const void* values, i64 type, i64 at) {
    switch (type) {
        case U8: return ((const u8*)values)[at];
        case I16: return ((const short*)values)[at];
        case F64: return (float)((const double*)values)[at];
        case F16: return from_half(((const u16*)values)[at]);
        case BF16: return __uint_as_float((u32)((const u16*)values)[at] << 16);
        default: return ((const float*)values)[at];
    }
}

HELPER void store_float(void* values, i64 type, i64 at, float value) {
    switch (type) {
        case U8: ((u8*)values)[at] = saturated(value + 0.5f); break;
        case F16: ((u16*)values)[at] = to_half(value); break;
        case BF16: ((u16*)values)[at] = to_bfloat16(value); break;
        case F64: ((double*)values)[at] = value; break;
        default: ((float*)values)[at] = value;
    }
}

HELPER u64 load_bits(const void* values, i64 bytes, i64 at) {
    switch (bytes) {
        case 1: return ((const u8*)values)[at];
        case 2: return ((const u16*)values)[at];
        case 4: return ((const u32*)values)[at];
        default: return ((const u64*)values)[at];
    }
}

HELPER void store_bits(void* values, i64 bytes, i64 at, u64 bits) {
    switch (bytes) {
        case 1: ((u8*)values)[at] = (u8)bits; break;
        case 2: ((u16*)values)[at] = (u16)bits; break;
        case 4: ((u32*)values)[at] = (u32)bits; break;
        default: ((u64*)values)[at] = bits;
    }
}

// Only between types for which no value can be out of range.
KERNEL widen(i64 count, void* out, const void* in, i64 from, i64 from_bytes, i64 to, i64 to_bytes) {
    EACH(at) {
        if (from >= F16) {
            store_float(out, to, at, load_float(in, from, at));
            continue;
        }
        u64 bits = load_bits(in, from_bytes, at);
        bool is_signed = from >= I8 && from <= I64;
        int unused = 64 - 8 * (int)from_bytes;
        i64 whole = is_signed ? (i64)(bits << unused) >> unused : (i64)bits;
        if (to < F16) store_bits(out, to_bytes, at, whole);
        else if (to == F64) ((double*)out)[at] = is_signed ? (double)whole : (double)bits;
        else store_float(out, to, at, is_signed ? (float)whole : (float)bits);
    }
}

KERNEL copy(i64 count, u8* out, const u8* in) {
    EACH(at) out[at] = in[at];
}

struct alignas(16) Wide {
    u64 low, high;
};

// Copies the rows that `rows` names in `row_bytes` each. A row is `width` units of `bytes`.
KERNEL gather(i64 count, void* out, const void* in, const void* rows, i64 row_bytes, i64 width, i64 bytes) {
    EACH(at) {
        i64 from = (i64)load_bits(rows, row_bytes, at / width) * width + at % width;
        if (bytes == sizeof(Wide)) ((Wide*)out)[at] = ((const Wide*)in)[from];
        else store_bits(out, bytes, at, load_bits(in, bytes, from));
    }
}

// Copies lists. A row of `spans` has a list's first item in `in`, its length, and its first item in `out`. If
// `is_padded`, each list has `width` places in `out`, and the others get `padding`. Without `in`, every item is 1.
KERNEL spread(i64 count, void* out, const void* in, const i64* spans, i64 width, i64 bytes, i64 is_padded, i64 padding) {
    EACH(at) {
        const i64* span = spans + at / width * 3;
        i64 item = is_padded ? at - span[2] : at % width;
        if (item >= 0 && item < span[1]) store_bits(out, bytes, span[2] + item, in ? load_bits(in, bytes, span[0] + item) : 1);
        else if (is_padded) store_bits(out, bytes, at, padding);
    }
}

struct Pixel {
    i64 image;
    int y, x;
};

HELPER Pixel locate(i64 at, i64 height, i64 width) {
    i64 image = at / (height * width);
    u32 within = (u32)(at - image * height * width);
    return Pixel{image, (int)(within / (u32)width), (int)(within % (u32)width)};
}

// The place within `len` that stands for `at`, or -1 if the fill does.
HELPER int inside(int at, int len, i64 edge) {
    if (at >= 0 && at < len) return at;
    if (edge == CONSTANT) return -1;
    if (edge == EDGE) return at < 0 ? 0 : len - 1;
    int period = edge == SYMMETRIC ? 2 * len : len > 1 ? 2 * len - 2 : 1;
    int folded = (at % period + period) % period, back = (edge == SYMMETRIC ? 2 * len - 1 : 2 * len - 2) - folded;
    return folded < back ? folded : back;
}

#define IMAGES i64 count, u8* out, const u8* in, const double* table, i64 stride, i64 height, i64 width, i64 channels

// Crops, pads and flips. The table has the top, the left, the steps down and across, and the fill.
KERNEL frame(IMAGES, i64 out_height, i64 out_width, i64 edge) {
    EACH(at) {
        Pixel own = locate(at, out_height, out_width);
        const double* row = table + own.image * stride;
        int y = inside((int)row[0] + own.y * (int)row[2], height, edge);
        int x = inside((int)row[1] + own.x * (int)row[3], width, edge);
        i64 source = ((own.image * height + y) * width + x) * channels;
        for (int c = 0; c < channels; c++) out[at * channels + c] = y < 0 || x < 0 ? (u8)row[4 + c] : in[source + c];
    }
}

HELPER float sinc(float x) { return x == 0.0f ? 1.0f : sinf(x * 3.14159265f) / (x * 3.14159265f); }

HELPER float weight(i64 filter, float x) {
    x = fabsf(x);
    if (filter == BILINEAR) return fmaxf(1.0f - x, 0.0f);
    if (filter == LANCZOS) return x < 3.0f ? sinc(x) * sinc(x / 3.0f) : 0.0f;
    if (x < 1.0f) return (1.5f * x - 2.5f) * x * x + 1.0f;
    return x < 2.0f ? -0.5f * (((x - 5.0f) * x + 8.0f) * x - 4.0f) : 0.0f;
}

// Resizes along one axis. The table has the start and the length of the part that is read.
KERNEL resize(IMAGES, i64 out_height, i64 out_width, i64 filter, i64 is_across) {
    EACH(at) {
        Pixel own = locate(at, out_height, out_width);
        const double* row = table + own.image * stride;
        int start = (int)row[0], len = (int)row[1], place = is_across ? own.x : own.y;
        int out_len = is_across ? out_width : out_height;
        const u8* line = in + ((own.image * height + (is_across ? own.y : start)) * width + (is_across ? start : own.x)) * channels;
        i64 step = is_across ? channels : width * channels;
        if (filter == NEAREST || filter == NEAREST_EXACT) {
            int source = (int)((place + (filter == NEAREST ? 0.0f : 0.5f)) * ((float)len / (float)out_len));
            for (int c = 0; c < channels; c++) out[at * channels + c] = line[(source < len ? source : len - 1) * step + c];
            continue;
        }
        float spacing = fmaxf((float)len / out_len, 1.0f), centre = (float)((place + 0.5) * len / out_len);
        float reach = spacing * (filter == BILINEAR ? 1.0f : filter == BICUBIC ? 2.0f : 3.0f);
        float sums[4] = {0.0f, 0.0f, 0.0f, 0.0f}, total = 0.0f;
        for (int tap = (int)fmaxf(centre - reach, 0.0f); tap < len && tap < centre + reach; tap++) {
            float share = weight(filter, (tap + 0.5f - centre) / spacing);
            total += share;
            for (int c = 0; c < 4; c++) sums[c] += c < channels ? share * line[tap * step + c] : 0.0f;
        }
        for (int c = 0; c < 4; c++) {
            if (c < channels) out[at * channels + c] = saturated(sums[c] / total + 0.5f);
        }
    }
}

// The table has the matrix from a pixel of `out` back to `in`, and the fill.
KERNEL warp(IMAGES, i64 out_height, i64 out_width, i64 is_smooth) {
    EACH(at) {
        Pixel own = locate(at, out_height, out_width);
        const double* row = table + own.image * stride;
        double across = own.x + 0.5, down = own.y + 0.5, depth = row[6] * across + row[7] * down + row[8];
        double exact_x = row[0] * across + row[1] * down + row[2], exact_y = row[3] * across + row[4] * down + row[5];
        if (depth != 1.0) exact_x /= depth, exact_y /= depth;
        float x = (float)exact_x - 0.5f, y = (float)exact_y - 0.5f;
        float left = rintf(is_smooth ? x - 0.5f : x), top = rintf(is_smooth ? y - 0.5f : y);
        for (int c = 0; c < channels; c++) {
            float sum = 0.0f, covered = 0.0f, fill = (float)row[9 + c];
            for (int tap = 0; tap < (is_smooth ? 4 : 1); tap++) {
                float tap_x = left + tap % 2, tap_y = top + tap / 2;
                if (!(tap_x >= 0.0f && tap_x < width && tap_y >= 0.0f && tap_y < height)) continue;
                float share_y = !is_smooth ? 1.0f : tap / 2 ? y - top : 1.0f - (y - top);
                float share_x = !is_smooth ? 1.0f : tap % 2 ? x - left : 1.0f - (x - left);
                covered += share_y * share_x;
                sum += in[((own.image * height + (i64)tap_y) * width + (i64)tap_x) * channels + c] * share_y * share_x;
            }
            out[at * channels + c] = saturated(rintf((sum - fill) * covered + fill));
        }
    }
}

HELPER u8 grey(const u8* pixel, i64 channels) {
    return channels == 1 ? pixel[0] : (u8)(pixel[0] * 0.2989f + pixel[1] * 0.587f + pixel[2] * 0.114f);
}

// A sample of chroma for a pixel. Halved planes are blended 3 to 1 with the next nearest sample, as libjpeg does.
HELPER int chroma_at(const u8* plane, int pitch, int y, int x, int height, int width, bool is_half_height, bool is_half_width) {
    int row = y >> is_half_height, other_row = !is_half_height ? row : y & 1 ? row + (row + 1 < height) : row - (row > 0);
    const u8 *near = plane + (i64)row * pitch, *far = plane + (i64)other_row * pitch;
    if (!is_half_width) return (3 * near[x] + far[x] + 1 + (y & 1)) >> 2;
    int own = x >> 1, other = x & 1 ? own + (own + 1 < width) : own - (own > 0);
    int bias = is_half_height ? 8 - (x & 1) : 4 + 4 * (x & 1);
    return (3 * (3 * near[own] + far[own]) + 3 * near[other] + far[other] + bias) >> 4;
}

HELPER int shifted(int luma, int shift) {
    int value = luma + ((shift + 0x8000) >> 16);
    return value < 0 ? 0 : value > 255 ? 255 : value;
}

// Makes the pixels of a window of a JPEG's planes. A grey file has no chroma.
KERNEL jpeg_pixels(i64 count, u8* out, const u8* luma, const u8* blue, const u8* red, int pitch, int top, int left,
                   u32 width, int chroma_height, int chroma_width, int down, int across, int channels) {
    EACH(at) {
        int y = top + (u32)at / width, x = left + (u32)at % width, light = luma[(i64)y * pitch + x];
        int cb = blue ? chroma_at(blue, pitch, y, x, chroma_height, chroma_width, down == 2, across == 2) - 128 : 0;
        int cr = red ? chroma_at(red, pitch, y, x, chroma_height, chroma_width, down == 2, across == 2) - 128 : 0;
        int r = shifted(light, 91881 * cr), g = shifted(light, -22554 * cb - 46802 * cr), b = shifted(light, 116130 * cb);
        u8* pixel = out + at * channels;
        if (channels == 1) pixel[0] = (r * 19595 + g * 38470 + b * 7471 + 0x8000) >> 16;
        else pixel[0] = r, pixel[1] = g, pixel[2] = b;
        if (channels == 4) pixel[3] = 255;
    }
}

// The sum of grey down each column of pixels, for the images whose contrast changes.
KERNEL sum_columns(i64 count, u64* out, const u8* in, const double* table, i64 stride, i64 height, i64 width, i64 channels) {
    EACH(at) {
        i64 image = at / width, rows = table[image * stride] == (double)CONTRAST ? height : 0;
        u64 sum = 0;
        for (i64 y = 0; y < rows; y++) sum += grey(in + ((image * height + y) * width + at % width) * channels, channels);
        out[at] = sum;
    }
}

KERNEL average(i64 count, float* out, const u64* sums, i64 height, i64 width) {
    EACH(at) {
        u64 sum = 0;
        for (i64 x = 0; x < width; x++) sum += sums[at * width + x];
        out[at] = (float)((double)sum / (double)(height * width));
    }
}

HELPER u8 turned(const u8* pixel, int channel, float turns) {
    float red = pixel[0], green = pixel[1], blue = pixel[2];
    float most = fmaxf(fmaxf(red, green), blue), span = most - fminf(fminf(red, green), blue);
    float sector = most == red ? 0.0f : most == green ? 2.0f : 4.0f;
    float lean = most == red ? green - blue : most == green ? blue - red : red - green;
    float place = (5.0f - 2.0f * channel) + (sector + lean / fmaxf(span, 1.0f) + 6.0f * turns) + 6.0f;
    place -= 6.0f * (int)(place / 6.0f);
    return saturated((most - span * between(fminf(place, 4.0f - place), 0.0f, 1.0f)) * (255.999f / 255.0f));
}

// The table has a `Tone` and its factor.
KERNEL tone(i64 count, u8* out, const u8* in, const double* table, const float* means, i64 stride, i64 height, i64 width, i64 channels) {
    EACH(at) {
        i64 image = at / (height * width);
        int kind = (int)table[image * stride];
        float factor = (float)table[image * stride + 1];
        const u8* pixel = in + at * channels;
        float other = kind == CONTRAST ? means[image] : kind == SATURATION ? grey(pixel, channels) : 0.0f;
        for (int c = 0; c < channels; c++) {
            out[at * channels + c] = kind == UNCHANGED || (kind >= SATURATION && channels == 1) ? pixel[c]
                                     : kind == HUE ? turned(pixel, c, factor)
                                                   : saturated(pixel[c] * factor + other * (1.0f - factor));
        }
    }
}

// `terms` has four scales and four shifts.
KERNEL normalize(i64 count, void* out, const u8* in, const float* terms, i64 pixels, i64 channels, i64 is_planar, i64 type) {
    EACH(at) {
        i64 first = is_planar ? at + at / pixels * pixels * (channels - 1) : at * channels;
        for (int c = 0; c < channels; c++) {
            store_float(out, type, first + (is_planar ? c * pixels : c), in[at * channels + c] * terms[c] + terms[4 + c]);
        }
    }
}

// A row of this table has the share of an image that is its own; the top, bottom, left and right of the part that is
// pasted; the class; and the weights of that class and of the one before.
enum { MIX_NUMBERS = 8 };

// An image has `size` values, in planes whose pixels have `depth` values each.
KERNEL mix(i64 count, void* out, const void* in, const double* table, i64 size, i64 height, i64 width, i64 depth, i64 type) {
    EACH(at) {
        Pixel own = locate(at / depth, height, width);
        float share = (float)table[0], value = load_float(in, type, at);
        float other = load_float(in, type, at < size ? at + count - size : at - size);
        if (own.y >= (int)table[1] && own.y < (int)table[2] && own.x >= (int)table[3] && own.x < (int)table[4]) value = other;
        else if (share != 1.0f) value = value * share + other * (1.0f - share);
        store_float(out, type, at, value);
    }
}

KERNEL soft_labels(i64 count, float* out, const double* table, const float* least, i64 classes) {
    EACH(at) {
        const double* own = table + at / classes * MIX_NUMBERS;
        const double* before = table + ((at < classes ? count : at) / classes - 1) * MIX_NUMBERS;
        i64 label = at % classes;
        out[at] = *least + ((i64)own[5] == label ? (float)own[6] : 0.0f) + ((i64)before[5] == label ? (float)own[7] : 0.0f);
    }
}

// A batch of features has fewer than 2^31 values.
//
// The threads that share a frame in `cut_frames` and in `filter_spectra`, and the frames that the latter has side by side,
// so that it writes whole sectors of memory. All have their namesakes in Rust.
enum { FRAME_THREADS = 32, SPECTRUM_THREADS = 16, TILE_FRAMES = 8 };

// Where the samples of one channel lie.
struct Span {
    i64 start, len;
};

// Cuts windowed frames of `size` samples, from frame number `first` on. Each signal is cut or filled with silence to
// `length`, and has `frames` of them.
KERNEL cut_frames(i64 count, float* __restrict__ out, const void* __restrict__ in, const Span* spans,
                  const float* __restrict__ window, int type, u32 first, u32 frames, int length, int size, int hop,
                  int margin, int edge) {
    EACH(at) {
        u32 local = (u32)at / FRAME_THREADS, signal = (first + local) / frames;
        Span span = spans[signal];
        int left = (int)(first + local - signal * frames) * hop - margin;
        float* to = out + (i64)local * size;
        if (type == F32 && left >= 0 && left + size <= span.len && left + size <= length) {
            const float* from = (const float*)in + span.start + left;
#pragma unroll 4
            for (int nth = (u32)at % FRAME_THREADS; nth < size; nth += FRAME_THREADS) to[nth] = from[nth] * window[nth];
            continue;
        }
        float scale = type == I16 ? 1.0f / 32768.0f : 1.0f;
        for (int nth = (u32)at % FRAME_THREADS; nth < size; nth += FRAME_THREADS) {
            int place = inside(left + nth, length, edge);
            to[nth] = place >= 0 && place < span.len ? load_float(in, type, span.start + place) * scale * window[nth] : 0.0f;
        }
    }
}

struct alignas(8) Complex {
    float real, imaginary;
};

// A bin of a frame's spectrum. With `twiddles`, the frame's even and odd samples were transformed together, as the real
// and imaginary parts of `half` numbers, and are told apart by their symmetry.
HELPER Complex bin_of(const Complex* spectrum, const Complex* twiddles, u32 half, u32 bin) {
    if (!twiddles) return spectrum[bin];
    Complex own = spectrum[bin < half ? bin : 0], mirrored = spectrum[bin ? half - bin : 0], turn = twiddles[bin];
    Complex even{own.real + mirrored.real, own.imaginary - mirrored.imaginary};
    Complex odd{own.imaginary + mirrored.imaginary, mirrored.real - own.real};
    return Complex{0.5f * (even.real + turn.real * odd.real - turn.imaginary * odd.imaginary),
                   0.5f * (even.imaginary + turn.real * odd.imaginary + turn.imaginary * odd.real)};
}

HELPER float power_of(Complex value, float power) {
    float square = value.real * value.real + value.imaginary * value.imaginary;
    return power == 2.0f ? square : power == 1.0f ? sqrtf(square) : powf(square, power / 2.0f);
}

// A filter weighs `len` bins from `first` on, with the weights from `weights` on.
struct alignas(16) BinFilter {
    u32 first, weights, len;
};

// Turns `spectra` spectra of `len`, from frame number `first` on, into rows of `frames` powers: one row for each filter or,
// without `filters`, for each bin.
KERNEL filter_spectra(i64 count, float* __restrict__ out, const Complex* __restrict__ in,
                      const Complex* __restrict__ twiddles, const BinFilter* __restrict__ filters,
                      const float* __restrict__ weights, u32 first, u32 spectra, u32 len, u32 rows, u32 frames, float power) {
    EACH(at) {
        u32 local = (u32)at / (TILE_FRAMES * SPECTRUM_THREADS) * TILE_FRAMES + (u32)at % TILE_FRAMES;
        if (local >= spectra) continue;
        u32 signal = (first + local) / frames, own = (u32)at / TILE_FRAMES % SPECTRUM_THREADS;
        const Complex* spectrum = in + (i64)local * len;
        float* to = out + (i64)signal * rows * frames + (first + local - signal * frames);
        if (!filters) {
#pragma unroll 4
            for (u32 row = own; row < rows; row += SPECTRUM_THREADS) to[row * frames] = power_of(bin_of(spectrum, twiddles, len, row), power);
            continue;
        }
        for (u32 row = own; row < rows; row += SPECTRUM_THREADS) {
            BinFilter filter = filters[row];
            float sum = 0.0f;
#pragma unroll 4
            for (u32 bin = 0; bin < filter.len; bin++) {
                sum += weights[filter.weights + bin] * power_of(bin_of(spectrum, twiddles, len, filter.first + bin), power);
            }
            to[row * frames] = sum;
        }
    }
}

// Filters features, which have rows of `frames` for each of their `bins`.
KERNEL filter_features(i64 count, float* out, const float* in, const BinFilter* filters, const float* weights, i64 bins,
                       u32 filter_count, u32 frames) {
    EACH(at) {
        u32 line = (u32)at / frames;
        BinFilter filter = filters[line % filter_count];
        const float* values = in + (line / filter_count * bins + filter.first) * frames + (u32)at % frames;
        float sum = 0.0f;
        for (u32 bin = 0; bin < filter.len; bin++) sum += weights[filter.weights + bin] * values[(i64)bin * frames];
        out[at] = sum;
    }
}

// Unlike fmaxf, it keeps a NaN, so that bad samples cannot pass for silence.
HELPER float larger(float first, float second) { return first > second || first != first ? first : second; }

// Makes `parts` sums or maxima of each row of `len` values.
KERNEL reduce(i64 count, float* out, const float* in, i64 len, i64 parts, i64 is_sum) {
    EACH(at) {
        const float* row = in + at / parts * len;
        float result = row[at % parts];
#pragma unroll 4
        for (i64 nth = at % parts + parts; nth < len; nth += parts) result = is_sum ? result + row[nth] : larger(result, row[nth]);
        out[at] = result;
    }
}

// Takes logarithms of values that are at least `least`, and at least `ratio` times the peak of their sound if there are
// `peaks`. A sound has `lines` rows, which are filled with zeros from `frames` to `out_frames`.
KERNEL logarithm(i64 count, float* out, const float* in, const float* peaks, u32 lines, u32 frames, u32 out_frames,
                 float offset, float least, float ratio, float scale, float shift) {
    EACH(at) {
        u32 line = (u32)at / out_frames, frame = (u32)at - line * out_frames;
        float value = frame < frames ? in[line * frames + frame] : 0.0f;
        float floor = peaks ? larger(peaks[line / lines] * ratio, least) : least;
        out[at] = logf(larger(value + offset, floor)) * scale + shift;
    }
}

// A sound's row of the table says whether its masks are zero rather than its mean. Then it has the first and the end of
// the bins and of the frames of each mask.
KERNEL mask(i64 count, float* out, const float* in, const u32* table, const float* sums, i64 stride, u32 size, u32 bins,
            u32 frames) {
    EACH(at) {
        u32 sound = (u32)at / size, frame = (u32)at % frames, bin = (u32)at / frames % bins;
        const u32* row = table + sound * stride;
        bool is_masked = false;
        for (const u32* part = row + 1; part < row + stride; part += 4) {
            is_masked |= bin >= part[0] && bin < part[1] && frame >= part[2] && frame < part[3];
        }
        out[at] = !is_masked ? in[at] : row[0] ? 0.0f : sums[sound] / size;
    }
}

// One launch makes many calls of a kernel, one for each `blockIdx.y`. Their arguments lie in memory, 8 bytes each.

template <class T>
__device__ inline T argument(u64 bits) { return (T)bits; }

template <>
__device__ inline float argument<float>(u64 bits) { return __uint_as_float((u32)bits); }

#ifndef ENTRY
// Braces evaluate their arguments in order, which a plain call does not.
template <auto kernel>
struct Call {
    template <class... Arguments>
    __device__ Call(Arguments... arguments) { kernel(arguments...); }
};

template <auto kernel, class... Parameters>
HELPER void unpack(void (*)(Parameters...), const u64* arguments) {
    arguments += blockIdx.y * sizeof...(Parameters);
    Call<kernel>{argument<Parameters>(*arguments++)...};
}

#define ENTRY(name) \
    namespace entries { extern "C" __global__ void name(const u64* __restrict__ arguments) { unpack<::name>(::name, arguments); } }
#endif

ENTRY(widen)
ENTRY(copy)
ENTRY(gather)
ENTRY(spread)
ENTRY(frame)
ENTRY(resize)
ENTRY(warp)
ENTRY(jpeg_pixels)
ENTRY(sum_columns)
ENTRY(average)
ENTRY(tone)
ENTRY(normalize)
ENTRY(mix)
ENTRY(soft_labels)
ENTRY(cut_frames)
ENTRY(filter_spectra)
ENTRY(filter_features)
ENTRY(reduce)
ENTRY(logarithm)
ENTRY(mask)
