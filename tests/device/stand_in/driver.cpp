// A stand-in for libcuda, for tests only: the calls that arrowfeed and its tests make, as unkind as CUDA allows.

#include "calls.h"
#include "cufft.h"
#include "kernels.h"
#include "nvjpeg.h"

extern "C" {

Status cuInit(unsigned flags) {
    std::lock_guard<std::mutex> held(machine.lock);
    if (machine.process) return machine.process == getpid() ? SUCCESS : NOT_INITIALIZED;
    machine.process = getpid();
    // The pause gives any thread that is still at work the time to be caught.
    atexit([] { has_exited = true, usleep(50000); });
    for (Context& context : machine.contexts) context.legacy = new_stream(&context, false);
    return flags ? INVALID_VALUE : SUCCESS;
}

Status cuDriverGetVersion(int* version) {
    *version = 12080;
    return SUCCESS;
}

Status cuGetErrorName(Status status, const char** name) {
    *name = status == ILLEGAL_ADDRESS ? "CUDA_ERROR_ILLEGAL_ADDRESS" : nullptr;
    return *name ? SUCCESS : INVALID_VALUE;
}

Status cuDeviceGetCount(int* count) {
    STARTED;
    *count = 2;
    return SUCCESS;
}

Status cuDeviceGet(int* device, int index) {
    STARTED;
    *device = index;
    return index == 0 || index == 1 ? SUCCESS : INVALID_DEVICE;
}

Status cuDevicePrimaryCtxRetain(Context** context, int device) {
    STARTED;
    machine.counts["retains of GPU " + std::to_string(device)]++;
    (*context = &machine.contexts[device])->retained++;
    return SUCCESS;
}

Status cuDevicePrimaryCtxRelease_v2(int device) {
    STARTED;
    return machine.contexts[device].retained-- ? SUCCESS : fault(INVALID_CONTEXT, "a context was released too often");
}

Status cuCtxPushCurrent_v2(Context* context) {
    STARTED;
    if (!context->retained) return fault(INVALID_CONTEXT, "a released context was made current");
    context_stack.push_back(context);
    return SUCCESS;
}

Status cuCtxPopCurrent_v2(Context** context) {
    IN_CONTEXT;
    *context = context_stack.back();
    context_stack.pop_back();
    return SUCCESS;
}

Status cuCtxGetCurrent(Context** context) {
    STARTED;
    *context = context_stack.empty() ? nullptr : context_stack.back();
    return SUCCESS;
}

Status cuCtxGetDevice(int* device) {
    IN_CONTEXT;
    *device = context_stack.back()->device;
    return SUCCESS;
}

Status cuCtxSynchronize() {
    IN_CONTEXT;
    CHECK(spoil_all(CAPTURE_UNSUPPORTED, __func__, [](Stream* own) { return own->context == context_stack.back(); }));
    UNLESS_IGNORED("host for GPU");
    force_all(context_stack.back());
    return SUCCESS;
}

Status cuThreadExchangeStreamCaptureMode(int* mode) {
    std::swap(capture_mode, *mode);
    return SUCCESS;
}

Status cuStreamCreate(Stream** stream, unsigned flags) {
    IN_CONTEXT;
    return create(stream, new_stream(context_stack.back(), !(flags & 1)), "stream");
}

Status cuStreamCreateWithPriority(Stream** stream, unsigned flags, int) { return cuStreamCreate(stream, flags); }

Status cuStreamBeginCapture_v2(Stream* stream, int mode) {
    IN_CONTEXT;
    NEEDS(stream, "stream");
    stream->is_capturing = true, stream->is_spoilt = false;
    return mode == GLOBAL ? SUCCESS : INVALID_VALUE;
}

Status cuStreamEndCapture(Stream* stream, void** graph) {
    IN_CONTEXT;
    NEEDS(stream, "stream");
    stream->is_capturing = false, *graph = nullptr;
    return stream->is_spoilt ? CAPTURE_INVALIDATED : SUCCESS;
}

Status cuStreamIsCapturing(void* handle, int* status) {
    IN_CONTEXT;
    Stream* stream = stream_of(handle);
    if (!stream) return fault(INVALID_HANDLE, "a look at a stream that is destroyed or of another GPU");
    *status = stream->is_capturing;
    return is_held_by_a_capture(stream) ? CAPTURE_IMPLICIT : SUCCESS;
}

Status cuStreamDestroy_v2(Stream* stream) {
    IN_CONTEXT;
    NEEDS(stream, "stream");
    machine.objects.erase(stream);
    return SUCCESS;
}

Status cuStreamSynchronize(void* handle) {
    IN_CONTEXT;
    Stream* stream = stream_of(handle);
    if (!stream) return fault(INVALID_HANDLE, "a wait for a stream that is destroyed or of another GPU");
    MAY_WAIT;
    UNLESS_IGNORED(stream->uploads ? "host for loader" : "");
    force(stream->end());
    return SUCCESS;
}

Status cuStreamWaitEvent(void* handle, Event* event, unsigned) {
    IN_CONTEXT;
    NEEDS(event, "event");
    Stream* stream = stream_of(handle);
    if (!stream) return fault(INVALID_HANDLE, "a wait by a stream that is destroyed or of another GPU");
    CHECK(check_legacy_use(stream));
    CHECK(check_event(event));
    if (stream->is_capturing) return spoil(stream, CAPTURE_ISOLATION, "a wait for work outside it");
    UNLESS_IGNORED(stream->uploads ? "loader for consumer" : "consumer for loader");
    enqueue(stream, {{event->recorded}, nullptr});
    return SUCCESS;
}

Status cuEventCreate(Event** event, unsigned) {
    IN_CONTEXT;
    return create(event, new Event{context_stack.back()}, "event");
}

Status cuEventDestroy_v2(Event* event) {
    IN_CONTEXT;
    NEEDS(event, "event");
    machine.objects.erase(event);
    return SUCCESS;
}

Status cuEventRecord(Event* event, void* handle) {
    IN_CONTEXT;
    NEEDS(event, "event");
    Stream* stream = stream_of(handle);
    if (!stream || stream->context != event->context) {
        return fault(INVALID_HANDLE, "an event was recorded on a stream that is destroyed or of another GPU");
    }
    CHECK(check_legacy_use(stream));
    event->graph = stream->is_capturing ? stream : nullptr;
    enqueue(stream, {});
    event->recorded = stream->end();
    return SUCCESS;
}

Status cuEventQuery(Event* event) {
    IN_CONTEXT;
    NEEDS(event, "event");
    MAY_WAIT;
    CHECK(check_event(event));
    UNLESS_IGNORED("check of event");
    return is_done(event->recorded) ? SUCCESS : NOT_READY;
}

Status cuEventSynchronize(Event* event) {
    IN_CONTEXT;
    NEEDS(event, "event");
    MAY_WAIT;
    CHECK(check_event(event));
    UNLESS_IGNORED("host for event");
    force(event->recorded);
    return SUCCESS;
}

Status cuMemAlloc_v2(uint64_t* address, size_t size) {
    IN_CONTEXT;
    MAY_WAIT;
    return allocate(address, size, false);
}

Status cuMemHostAlloc(uint64_t* address, size_t size, unsigned flags) {
    IN_CONTEXT;
    MAY_WAIT;
    return flags & 4 ? fault(INVALID_VALUE, "write-combined memory is slow to read") : allocate(address, size, true);
}

Status cuMemFree_v2(uint64_t address) {
    IN_CONTEXT;
    MAY_WAIT;
    return release(address, false);
}

Status cuMemFreeHost(uint64_t address) {
    IN_CONTEXT;
    MAY_WAIT;
    return release(address, true);
}

Status cuMemHostRegister_v2(char* start, size_t size, unsigned) {
    IN_CONTEXT;
    MAY_WAIT;
    enter((uint64_t)start, new Allocation{context_stack.back(), (char*)memset(start, UNWRITTEN, size), size, true, true});
    return SUCCESS;
}

Status cuMemHostUnregister(uint64_t address) { return cuMemFreeHost(address); }

Status cuMemHostGetFlags(unsigned* flags, uint64_t address) {
    IN_CONTEXT;
    Allocation* found = allocation_of(address, 1);
    *flags = 1;
    return found && found->is_pinned && !found->is_freed ? SUCCESS : INVALID_VALUE;
}

Status cuMemGetInfo_v2(size_t* free, size_t* total) {
    IN_CONTEXT;
    *total = machine.memory;
    *free = *total - std::min(context_stack.back()->used, *total);
    return SUCCESS;
}

Status cuMemcpyHtoDAsync_v2(uint64_t to, const char* from, size_t len, void* handle) {
    IN_CONTEXT;
    Allocation* source = allocation_of((uint64_t)from, len);
    if (!source || source->is_freed) return fault(INVALID_VALUE, "an upload from memory that is not pinned");
    if (!(to & DEVICE_BIT)) return fault(INVALID_VALUE, "an upload to the host");
    Stream* stream = stream_of(handle);
    if (stream) stream->uploads = true;
    machine.counts["uploaded bytes"] += len;
    return submit(stream, {source, allocation_of(to, len)}, [=, queued = std::string(from, len)] {
        if (memcmp(queued.data(), from, len)) fault(SUCCESS, "a pinned buffer was rewritten before its copy");
        memcpy((char*)(to & ~DEVICE_BIT), from, len);
    });
}

Status cuMemcpyDtoHAsync_v2(char* to, uint64_t from, size_t len, void* handle) {
    IN_CONTEXT;
    if (!(from & DEVICE_BIT)) return fault(INVALID_VALUE, "a download from the host");
    std::vector<Allocation*> memory{allocation_of(from, len)};
    if (Allocation* target = allocation_of((uint64_t)to, len); target && !target->is_freed) memory.push_back(target);
    Status status = submit(stream_of(handle), memory, [=] { memcpy(to, (char*)(from & ~DEVICE_BIT), len); });
    // A copy to pageable memory has run when it returns.
    if (status == SUCCESS && memory.size() == 1) force(stream_of(handle)->end());
    return status;
}

Status cuMemsetD8Async(uint64_t to, unsigned char value, size_t len, void* handle) {
    IN_CONTEXT;
    return submit(stream_of(handle), {allocation_of(to, len)}, [=] { memset((char*)(to & ~DEVICE_BIT), value, len); });
}

Status cuModuleLoadData(std::string** module, const char* ptx) {
    IN_CONTEXT;
    MAY_WAIT;
    return create(module, new std::string(ptx), "module");
}

Status cuModuleUnload(std::string* module) {
    IN_CONTEXT;
    NEEDS(module, "module");
    machine.objects.erase(module);
    module->clear();
    module->shrink_to_fit();
    return SUCCESS;
}

struct Function {
    std::string* module;
    Kernel kernel;
};

Status cuModuleGetFunction(Function** function, std::string* module, const char* name) {
    IN_CONTEXT;
    NEEDS(module, "module");
    if (module->find(std::string(".entry ") + name + "(") == std::string::npos || !kernels.count(name)) return NOT_FOUND;
    *function = new Function{module, kernels[name]};
    return SUCCESS;
}

Status cuLaunchKernel(Function* function, unsigned blocks, unsigned blocks_y, unsigned blocks_z, unsigned threads,
                      unsigned threads_y, unsigned threads_z, unsigned, void* handle, void** arguments, void**) {
    IN_CONTEXT;
    NEEDS(function->module, "module");
    if (machine.failure) return machine.failure;
    if (!blocks || !blocks_y || blocks_y > 65535 || !threads || threads > 1024 || blocks_z * threads_y * threads_z != 1) {
        return fault(INVALID_VALUE, "a launch of the wrong shape");
    }
    uint64_t table = *(uint64_t*)arguments[0];
    return submit(stream_of(handle), {allocation_of(table, 8)}, [=] {
        if (!is_a(function->module, "module")) fault(SUCCESS, "use after free: a kernel's module was unloaded");
        if (allocation_of(table, 8)->is_freed) return;
        gridDim.x = blocks, blockDim.x = threads;
        const uint64_t* next = (const uint64_t*)(table & ~DEVICE_BIT);
        for (unsigned call = 0; call < blocks_y; call++) next = function->kernel(next);
    });
}

// What follows is for the tests.

// The faults since the last call, one to a line.
const char* stand_in_faults() {
    static std::string taken;
    std::lock_guard<std::mutex> held(machine.lock);
    taken.clear();
    taken.swap(machine.faults);
    return taken.c_str();
}

// All that has been made and not yet destroyed, one to a line.
const char* stand_in_live() {
    static std::string live;
    std::lock_guard<std::mutex> held(machine.lock);
    live.clear();
    for (auto& [handle, kind] : machine.objects) live += kind + "\n";
    for (auto& [address, own] : machine.allocations) live += own->is_freed ? "" : own->is_pinned ? "pinned\n" : "device\n";
    for (Context& context : machine.contexts) {
        for (int count = context.retained; count > 0; count--) live += "context\n";
    }
    return live.c_str();
}

// How often a function has been called, or one of the other counts, such as the "uploaded bytes".
int64_t stand_in_count(const char* name) {
    std::lock_guard<std::mutex> held(machine.lock);
    return machine.counts[name];
}

// Starts a test: how much memory each GPU has, which kind of wait does nothing, and what launches fail with.
void stand_in_set(size_t memory, const char* ignored, Status failure) {
    std::lock_guard<std::mutex> held(machine.lock);
    machine.memory = memory;
    machine.failure = failure;
    machine.counts.clear();
    machine.ignored.clear();
    if (*ignored) machine.ignored.insert(ignored);
}
}
