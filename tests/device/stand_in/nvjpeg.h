// nvJPEG's batched decoder. The samples come from a function that the tests give.
#pragma once

#include "calls.h"

const int OUTPUT_YUV = 1, BACKEND_HARDWARE = 3, NOT_IMPLEMENTED = 9;

struct Region {
    int format = -1;
    // The left, the top, the width and the height. A negative width is the whole image.
    int sides[4] = {0, 0, -1, -1};
};

struct JpegState {
    int images = 0, format = -1;
};

struct JpegImage {
    uint64_t planes[4];
    size_t pitches[4];
};

// It gives nvJPEG's status. It writes the rows of each plane of a region `pitch` apart, and how many there are. Without
// a region, it only says whether the file is supported.
static int (*decode_jpeg)(const char* bytes, size_t len, const int* region, int plane, size_t pitch, char* out, int* rows);

template <class T>
static Status destroy(T* object, const char* kind) {
    if (!is_a(object, kind)) return fault(INVALID_HANDLE, std::string("no live ") + kind + " to destroy");
    machine.objects.erase(object);
    return SUCCESS;
}

#define JPEG_OBJECT(Type, kind, make, end)    \
    Status make(int* library, Type** object) { \
        IN_CONTEXT;                           \
        NEEDS(library, "nvjpeg");             \
        return create(object, new Type, kind); \
    }                                         \
    Status end(Type* object) {                \
        IN_CONTEXT;                           \
        return destroy(object, kind);         \
    }

extern "C" {

Status nvjpegCreateEx(int backend, void*, void*, unsigned, int** library) {
    IN_CONTEXT;
    MAY_WAIT;
    // Only the first GPU has the hardware.
    if (backend == BACKEND_HARDWARE && context_stack.back()->device) return Status(7);
    return create(library, new int(backend), "nvjpeg");
}

Status nvjpegDestroy(int* library) {
    IN_CONTEXT;
    return destroy(library, "nvjpeg");
}

JPEG_OBJECT(JpegState, "state", nvjpegJpegStateCreate, nvjpegJpegStateDestroy)
JPEG_OBJECT(std::string, "header", nvjpegJpegStreamCreate, nvjpegJpegStreamDestroy)
JPEG_OBJECT(Region, "parameters", nvjpegDecodeParamsCreate, nvjpegDecodeParamsDestroy)

int nvjpegJpegStreamParseHeader(int*, const char* bytes, size_t len, std::string* header) {
    header->assign(bytes, len);
    return 0;
}

int nvjpegDecodeParamsSetOutputFormat(Region* region, int format) {
    region->format = format;
    return 0;
}

int nvjpegDecodeParamsSetROI(Region* region, int left, int top, int width, int height) {
    *region = {region->format, {left, top, width, height}};
    return 0;
}

int nvjpegSetDeviceMemoryPadding(size_t, int*) { return 0; }

int nvjpegSetPinnedMemoryPadding(size_t, int*) { return 0; }

int nvjpegDecodeBatchedPreAllocate(int*, JpegState*, int, int, int, int, int) { return 0; }

int nvjpegDecodeBatchedSupported(int*, std::string* header, int* is_refused) {
    *is_refused = decode_jpeg(header->data(), header->size(), nullptr, 0, 0, nullptr, nullptr);
    return 0;
}

int nvjpegDecodeBatchedSupportedEx(int* library, std::string* header, Region*, int* is_refused) {
    return *library == BACKEND_HARDWARE ? nvjpegDecodeBatchedSupported(library, header, is_refused) : NOT_IMPLEMENTED;
}

int nvjpegDecodeBatchedInitialize(int*, JpegState* state, int images, int, int format) {
    *state = {images, format};
    return 0;
}

static Status decode_batch(int* library, JpegState* state, const char** files, const size_t* lens, JpegImage* images,
                           Region** regions, void* stream) {
    // A state that has failed must be set up again.
    JpegState batch = std::exchange(*state, {});
    std::map<uint64_t, std::string> planes;
    int64_t pixels = 0;
    for (int nth = 0; nth < batch.images; nth++) {
        Region region = regions ? *regions[nth] : Region{batch.format};
        if (region.format != OUTPUT_YUV || batch.format != OUTPUT_YUV) return Status(NOT_IMPLEMENTED);
        for (int plane = 0, rows; plane < 3; plane++) {
            size_t pitch = images[nth].pitches[plane];
            auto decode = [&](char* out) { return decode_jpeg(files[nth], lens[nth], region.sides, plane, pitch, out, &rows); };
            if (int status = decode(nullptr)) return Status(status);
            if (rows) decode((planes[images[nth].planes[plane]] = std::string(rows * pitch, UNWRITTEN)).data());
            pixels += plane ? 0 : rows * pitch;
        }
    }
    IN_CONTEXT;
    NEEDS(library, "nvjpeg");
    if (!batch.images) return fault(INVALID_VALUE, "a batch that was not set up");
    for (auto& [address, samples] : planes) {
        char* to = (char*)(address & ~DEVICE_BIT);
        auto write = [to, samples = samples] { memcpy(to, samples.data(), samples.size()); };
        CHECK(submit(stream_of(stream), {allocation_of(address, samples.size())}, write));
        // An H100 starts writing at once, whatever its stream still has to do.
        memset(to, UNWRITTEN, samples.size());
    }
    machine.counts["decoded pixels"] += pixels;
    machine.counts["decoded images"] += batch.images;
    *state = batch;
    return SUCCESS;
}

Status nvjpegDecodeBatched(int* library, JpegState* state, const char** files, const size_t* lens, JpegImage* images, void* stream) {
    return decode_batch(library, state, files, lens, images, nullptr, stream);
}

// Only the hardware takes regions.
Status nvjpegDecodeBatchedEx(int* library, JpegState* state, const char** files, const size_t* lens, JpegImage* images,
                             Region** regions, void* stream) {
    if (*library != BACKEND_HARDWARE) return Status(NOT_IMPLEMENTED);
    return decode_batch(library, state, files, lens, images, regions, stream);
}

void stand_in_set_decoder(decltype(decode_jpeg) decode) { decode_jpeg = decode; }
}
