// What the stand-in's functions start with.
#pragma once

#include <atomic>
#include <cstdlib>

#include "capture.h"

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
#define CHECK(call) \
    if (Status status = (call)) return status
#define MAY_WAIT CHECK(check_unsafe_call(__func__))
// Lets a test take one kind of wait away.
#define UNLESS_IGNORED(wait) \
    if (machine.ignored.count(wait)) return SUCCESS

template <class T>
static Status create(T** handle, T* object, const char* kind) {
    machine.objects[*handle = object] = kind;
    return SUCCESS;
}
