// The capture of CUDA graphs, as far as it concerns others: which calls spoil one.
#pragma once

#include "machine.h"

enum CaptureMode { GLOBAL, THREAD_LOCAL, RELAXED };

static thread_local int capture_mode = GLOBAL;

static Status spoil(Stream* stream, Status status, const std::string& by) {
    stream->is_spoilt = true;
    return fault(status, "a capture was spoilt by " + by);
}

// Spoils the captures that `matters` picks, if there are any.
template <class Test>
static Status spoil_all(Status status, const std::string& by, Test matters) {
    Status outcome = SUCCESS;
    for (Stream* stream : machine.streams) {
        if (stream->is_capturing && matters(stream)) outcome = spoil(stream, status, by);
    }
    return outcome;
}

// For a call that might wait or allocate, which no thread may make during a capture unless its mode is relaxed.
static Status check_unsafe_call(const char* name) {
    return spoil_all(CAPTURE_UNSUPPORTED, name, [](Stream*) { return capture_mode == GLOBAL; });
}

// Whether the legacy stream would have to wait for a stream that is being captured.
static bool is_held_by_a_capture(Stream* stream) {
    if (stream != stream->context->legacy) return false;
    for (Stream* other : machine.streams) {
        if (other->context == stream->context && other->is_capturing && other->waits_for_legacy) return true;
    }
    return false;
}

static Status check_legacy_use(Stream* stream) {
    if (!is_held_by_a_capture(stream)) return SUCCESS;
    return spoil_all(CAPTURE_IMPLICIT, "the legacy stream", [](Stream* other) { return other->waits_for_legacy; });
}

// An event that was recorded during a capture stands for a part of that graph, and for no work that runs.
static Status check_event(Event* event) {
    return event->graph ? spoil(event->graph, CAPTURED_EVENT, "the use of one of its events") : SUCCESS;
}
