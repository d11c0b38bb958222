// The state of the stand-in: two GPUs that do no work until something that waits leaves them no choice.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <utility>
#include <vector>

enum Status : int {
    SUCCESS = 0,
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    NOT_INITIALIZED = 3,
    INVALID_DEVICE = 101,
    INVALID_CONTEXT = 201,
    INVALID_HANDLE = 400,
    NOT_FOUND = 500,
    NOT_READY = 600,
    ILLEGAL_ADDRESS = 700,
    CAPTURE_UNSUPPORTED = 900,
    CAPTURE_INVALIDATED = 901,
    CAPTURE_ISOLATION = 905,
    CAPTURE_IMPLICIT = 906,
    CAPTURED_EVENT = 907,
};

// Set in every device address, so that the host crashes if it follows one.
const uint64_t DEVICE_BIT = 1ull << 62;
const int UNWRITTEN = 0xcd, FREED = 0xdd;

struct Stream;

struct Context {
    int device;
    int retained = 0;
    size_t used = 0;
    Stream* legacy = nullptr;
};

// A stream up to one of its operations.
struct Point {
    Stream* stream = nullptr;
    uint64_t count = 0;
};

struct Operation {
    std::vector<Point> after;
    std::function<void()> run;
};

struct Stream {
    Context* context;
    bool waits_for_legacy;
    // Whether it has been given an upload, which tells a loader's stream from a consumer's.
    bool uploads = false;
    bool is_capturing = false;
    bool is_spoilt = false;
    uint64_t done = 0;
    std::deque<Operation> waiting;

    Point end() { return {this, done + waiting.size()}; }
};

struct Event {
    Context* context;
    Point recorded;
    // The stream that was being captured when the event was last recorded, if it was.
    Stream* graph = nullptr;
};

struct Allocation {
    Context* context;
    char* start;
    size_t size;
    bool is_pinned;
    // Whether its pages are the caller's.
    bool is_registered = false;
    bool is_freed = false;
    int operations = 0;
};

struct Machine {
    std::mutex lock;
    pid_t process = 0;
    Context contexts[2] = {{0}, {1}};
    size_t memory = size_t(1) << 30;
    // Streams, events, modules and the libraries' objects, each with its kind.
    std::map<void*, std::string> objects;
    // These two keep what has been destroyed, so that its use shows.
    std::vector<Stream*> streams;
    std::map<uint64_t, Allocation*> allocations;
    std::map<std::string, int64_t> counts;
    std::set<std::string> ignored;
    std::string faults;
    // Returned by every launch, as after a failure of the GPU.
    Status failure = SUCCESS;
};

// Never destroyed, as threads may still call at exit.
static Machine& machine = *new Machine;
static thread_local std::vector<Context*> context_stack;

static Status fault(Status status, const std::string& what) {
    machine.faults += what + "\n";
    return status;
}

static bool is_done(Point point) { return !point.stream || point.stream->done >= point.count; }

// Runs just what `point` depends on.
static void force(Point point) {
    while (!is_done(point)) {
        Operation& next = point.stream->waiting.front();
        for (Point earlier : next.after) force(earlier);
        if (next.run) next.run();
        point.stream->waiting.pop_front();
        point.stream->done++;
    }
}

static void force_all(Context* context) {
    for (Stream* stream : machine.streams) {
        if (stream->context == context) force(stream->end());
    }
}

static Stream* new_stream(Context* context, bool waits_for_legacy) {
    return machine.streams.emplace_back(new Stream{context, waits_for_legacy});
}

static bool is_a(void* handle, const char* kind) {
    auto found = machine.objects.find(handle);
    return found != machine.objects.end() && found->second == kind;
}

// Null unless the handle is a default stream, or a live one of the current context.
static Stream* stream_of(void* handle) {
    static thread_local Stream* per_thread[2];
    Context* context = context_stack.back();
    if ((uintptr_t)handle <= 1) return context->legacy;
    if ((uintptr_t)handle == 2) {
        Stream*& own = per_thread[context->device];
        return own ? own : own = new_stream(context, true);
    }
    return is_a(handle, "stream") && ((Stream*)handle)->context == context ? (Stream*)handle : nullptr;
}

static void enqueue(Stream* stream, Operation operation) {
    Stream* legacy = stream->context->legacy;
    if (stream->waits_for_legacy) operation.after.push_back(legacy->end());
    for (Stream* other : machine.streams) {
        if (stream == legacy && other->context == stream->context && other->waits_for_legacy) {
            operation.after.push_back(other->end());
        }
    }
    stream->waiting.push_back(std::move(operation));
}

// Null unless all those bytes lie in one allocation, freed or not.
static Allocation* allocation_of(uint64_t address, size_t len) {
    auto after = machine.allocations.upper_bound(address);
    if (after == machine.allocations.begin()) return nullptr;
    auto& [start, allocation] = *--after;
    return address + len <= start + allocation->size ? allocation : nullptr;
}

// Queues `run`, which uses `memory`.
static Status submit(Stream* stream, const std::vector<Allocation*>& memory, std::function<void()> run) {
    if (!stream) return fault(INVALID_HANDLE, "work on a stream that is destroyed or of another GPU");
    for (Allocation* each : memory) {
        if (!each) return fault(INVALID_VALUE, "work on memory outside any allocation");
        if (each->is_freed) return fault(INVALID_VALUE, "use after free: new work on freed memory");
        if (!each->is_pinned && each->context != stream->context) return fault(INVALID_VALUE, "memory of another GPU");
    }
    for (Allocation* each : memory) each->operations++;
    enqueue(stream, {{}, [memory, run] {
        bool is_lost = false;
        for (Allocation* each : memory) each->operations--, is_lost |= each->is_freed && each->is_pinned;
        if (!is_lost) run();
    }});
    return SUCCESS;
}

// Pages that were registered and then unmapped may be mapped again.
static void enter(uint64_t address, Allocation* allocation) {
    machine.allocations.erase(machine.allocations.lower_bound(address), machine.allocations.lower_bound(address + allocation->size));
    machine.allocations[address] = allocation;
}

static Status allocate(uint64_t* address, size_t size, bool is_pinned) {
    Context* context = context_stack.back();
    if (size == 0) return fault(INVALID_VALUE, "an allocation of no bytes");
    if (!is_pinned && size > machine.memory - std::min(context->used, machine.memory)) return OUT_OF_MEMORY;
    // It ends, but for its alignment, at a page that cannot be touched.
    size_t page = getpagesize(), room = (size + 255) / 256 * 256, mapped = (room + page - 1) / page * page;
    char* pages = (char*)mmap(nullptr, mapped + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) return OUT_OF_MEMORY;
    mprotect(pages + mapped, page, PROT_NONE);
    char* start = (char*)memset(pages + mapped - room, UNWRITTEN, room);
    *address = (uint64_t)start | (is_pinned ? 0 : DEVICE_BIT);
    enter(*address, new Allocation{context, start, size, is_pinned});
    context->used += is_pinned ? 0 : size;
    return SUCCESS;
}

static Status release(uint64_t address, bool is_pinned) {
    auto found = machine.allocations.find(address);
    if (found == machine.allocations.end() || found->second->is_freed || found->second->is_pinned != is_pinned) {
        return fault(INVALID_VALUE, "a free of what is not allocated");
    }
    Allocation& own = *found->second;
    // A free waits for all the work that could use the memory. Unlike a wait that is asked for, it spoils no capture.
    for (Context& context : machine.contexts) {
        if ((is_pinned || &context == own.context) && !machine.ignored.count("free for GPU")) force_all(&context);
    }
    own.is_freed = true;
    own.context->used -= is_pinned ? 0 : own.size;
    memset(own.start, FREED, own.size);
    if (!own.is_registered && (is_pinned || own.operations == 0)) {
        // The pages go, and their addresses stay taken.
        char* pages = own.start - (uintptr_t)own.start % getpagesize();
        mmap(pages, own.start + own.size - pages, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    }
    if (own.operations > 0) fault(SUCCESS, "use after free: memory was freed before the work on it ran");
    return SUCCESS;
}
