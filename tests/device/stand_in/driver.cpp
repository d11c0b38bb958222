// A stand-in for libcuda, for tests only: the calls that arrowfeed and its tests make, as unkind as CUDA allows.

#include <atomic>
#include <cstdlib>

#include "kernels.h"

static std::atomic<bool> has_exited;

// Starts every call. In a forked child, or during its own exit, a real driver fails in ways that cannot be foreseen.
#define STARTED                                           \
    if (has_exited || (machine.process && machine.process != getpid())) abort(); \
    std::lock_guard<std::mutex> held(machine.lock);       \
    machine.counts[__func__]++;                           \
    if (!machine.process) return NOT_INITIALIZED
#define IN_CONTEXT \
    STARTED;       \
    if (context_stack.empty()) return fault(INVALID_CONTEXT, std::string("no context is current in ") + __func__)
#define NEEDS(handle, kind) \
    if (!is_a(handle, kind)) return fault(INVALID_HANDLE, std::string("no live " kind " in ") + __func__)
// Lets a test take one kind of wait away.
#define UNLESS_IGNORED(wait) \
    if (machine.ignored.count(wait)) return SUCCESS

template <class T>
static Status create(T** handle, T* object, const char* kind) {
    machine.objects[*handle = object] = kind;
    return SUCCESS;
}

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
    (*context = &machine.contexts[device])->retained++;
    return SUCCESS;
}

Status cuDevicePrimaryCtxRelease_v2(int device) {
    STARTED;
    return machine.contexts[device].retained-- ? SUCCESS : fault(INVALID_CONTEXT, "a context was released too often");
}

Status cuDevicePrimaryCtxGetState(int device, unsigned* flags, int* is_active) {
    STARTED;
    *flags = 0;
    *is_active = machine.contexts[device].retained > 0;
    return SUCCESS;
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
    UNLESS_IGNORED("host for GPU");
    for (Stream* stream : machine.streams) {
        if (stream->context == context_stack.back()) force(stream->end());
    }
    return SUCCESS;
}

Status cuThreadExchangeStreamCaptureMode(int* mode) {
    static thread_local int own = 0;
    std::swap(own, *mode);
    return SUCCESS;
}

Status cuStreamCreate(Stream** stream, unsigned flags) {
    IN_CONTEXT;
    return create(stream, new_stream(context_stack.back(), !(flags & 1)), "stream");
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
    UNLESS_IGNORED(stream->uploads ? "host for loader" : "");
    force(stream->end());
    return SUCCESS;
}

Status cuStreamWaitEvent(void* handle, Event* event, unsigned) {
    IN_CONTEXT;
    NEEDS(event, "event");
    Stream* stream = stream_of(handle);
    if (!stream) return fault(INVALID_HANDLE, "a wait by a stream that is destroyed or of another GPU");
    UNLESS_IGNORED(stream->uploads ? "loader for consumer" : "consumer for loader");
    enqueue(stream, {{event->captured}, nullptr});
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
    enqueue(stream, {});
    event->captured = stream->end();
    return SUCCESS;
}

Status cuEventQuery(Event* event) {
    IN_CONTEXT;
    NEEDS(event, "event");
    UNLESS_IGNORED("check of event");
    return is_done(event->captured) ? SUCCESS : NOT_READY;
}

Status cuEventSynchronize(Event* event) {
    IN_CONTEXT;
    NEEDS(event, "event");
    UNLESS_IGNORED("host for event");
    force(event->captured);
    return SUCCESS;
}

Status cuMemAlloc_v2(uint64_t* address, size_t size) {
    IN_CONTEXT;
    return allocate(address, size, false);
}

Status cuMemHostAlloc(uint64_t* address, size_t size, unsigned flags) {
    IN_CONTEXT;
    return flags & 4 ? fault(INVALID_VALUE, "write-combined memory is slow to read") : allocate(address, size, true);
}

Status cuMemFree_v2(uint64_t address) {
    IN_CONTEXT;
    return release(address, false);
}

Status cuMemFreeHost(uint64_t address) {
    IN_CONTEXT;
    return release(address, true);
}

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
    if (Allocation* target = allocation_of((uint64_t)to, len)) memory.push_back(target);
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
    Kernel* kernel;
};

Status cuModuleGetFunction(Function** function, std::string* module, const char* name) {
    IN_CONTEXT;
    NEEDS(module, "module");
    if (module->find(std::string(".entry ") + name + "(") == std::string::npos || !kernels.count(name)) return NOT_FOUND;
    *function = new Function{module, &kernels[name]};
    return SUCCESS;
}

Status cuLaunchKernel(Function* function, unsigned blocks, unsigned blocks_y, unsigned blocks_z, unsigned threads,
                      unsigned threads_y, unsigned threads_z, unsigned, void* handle, void** arguments, void**) {
    IN_CONTEXT;
    NEEDS(function->module, "module");
    if (machine.failure) return machine.failure;
    if (!blocks || !threads || threads > 1024 || blocks_y * blocks_z * threads_y * threads_z != 1) {
        return fault(INVALID_VALUE, "a launch of the wrong shape");
    }
    std::vector<Allocation*> memory;
    std::function<void()> thread = (*function->kernel)(arguments, memory);
    if (!thread) return fault(INVALID_VALUE, "a launch with the wrong number of arguments");
    return submit(stream_of(handle), memory, [=] {
        if (!is_a(function->module, "module")) fault(SUCCESS, "use after free: a kernel's module was unloaded");
        // Backwards, so that a kernel that depends on the order of its threads shows.
        gridDim.x = blocks, blockDim.x = threads;
        for (blockIdx.x = blocks; blockIdx.x--;) {
            for (threadIdx.x = threads; threadIdx.x--;) thread();
        }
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
    for (auto& [address, own] : machine.allocations) live += own.is_freed ? "" : own.is_pinned ? "pinned\n" : "device\n";
    for (Context& context : machine.contexts) {
        for (int count = context.retained; count > 0; count--) live += "context\n";
    }
    return live.c_str();
}

// How often a function has been called, or the "uploaded bytes".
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
