/* Streams and events. All work is done by the time its call returns, so nothing waits and no race can show.
 *
 * The time between events is the host's, and says nothing about a GPU's speed.
 */
#include "layouts.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

#define HIGHEST_PRIORITY (-5)

static Status use_device(void) { return select_device(current_device()); }

/* A bare torch.cuda.synchronize() is a well-known way to open a context on GPU 0. */
EXPORT Status cudaDeviceSynchronize(void) {
    Status status = forbid_in_capture(EVERY_STREAM);
    if (!status) status = synchronize();
    return remember(status ? status : open_context(current_device()));
}

EXPORT Status cudaStreamSynchronize(uintptr_t stream) {
    Status status = forbid_in_capture(stream);
    return remember(status ? status : synchronize());
}
RETURNS(cudaEventSynchronize, remember(synchronize()))

RETURNS(cudaStreamQuery, remember(check_health()))
RETURNS(cudaEventQuery, remember(check_health()))
RETURNS(cudaStreamWaitEvent, remember(start_cuda()))

EXPORT Status cudaDeviceGetStreamPriorityRange(int *lowest, int *highest) {
    if (lowest) *lowest = 0;
    if (highest) *highest = HIGHEST_PRIORITY;
    return SUCCESS;
}

/* A stream's priority rides in the low bits of its handle. */
EXPORT Status cudaStreamCreateWithPriority(uintptr_t *stream, IGNORED, int priority) {
    priority = priority > 0 ? 0 : priority < HIGHEST_PRIORITY ? HIGHEST_PRIORITY : priority;
    *stream = (uintptr_t)new_handle() + (uintptr_t)-priority;
    return remember(use_device());
}

EXPORT Status cudaStreamCreate(uintptr_t *stream) { return cudaStreamCreateWithPriority(stream, 0, 0); }
ALIAS(cudaStreamCreateWithFlags, cudaStreamCreate)

EXPORT Status cudaStreamGetPriority(uintptr_t stream, int *priority) {
    *priority = is_default_stream(stream) ? 0 : -(int)(stream % 16);
    return SUCCESS;
}

SUCCEEDS(cudaStreamDestroy)

EXPORT Status cudaStreamAddCallback(void *stream, void (*callback)(void *, Status, void *), void *data) {
    callback(stream, check_health(), data);
    return SUCCESS;
}

EXPORT Status cudaLaunchHostFunc(IGNORED, void (*function)(void *), void *data) {
    Status status = check_health();
    if (!status) function(data);
    return remember(status);
}

typedef struct {
    double recorded_ms;
} Event;

EXPORT Status cudaEventCreate(Event **event) {
    Status status = use_device();
    if (!status && !(*event = calloc(1, sizeof **event))) status = ERROR_OUT_OF_MEMORY;
    return remember(status);
}
ALIAS(cudaEventCreateWithFlags, cudaEventCreate)
ALIAS(cudaIpcOpenEventHandle, cudaEventCreate)

EXPORT Status cudaIpcGetEventHandle(IpcHandle *handle) {
    memset(handle, 0, sizeof *handle);
    return SUCCESS;
}

EXPORT Status cudaEventDestroy(Event *event) {
    free(event);
    return SUCCESS;
}

EXPORT Status cudaEventRecord(Event *event) {
    if (!event) return remember(ERROR_INVALID_HANDLE);
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    event->recorded_ms = (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
    return SUCCESS;
}
ALIAS(cudaEventRecordWithFlags, cudaEventRecord)

EXPORT Status cudaEventElapsedTime(float *elapsed_ms, const Event *start, const Event *end) {
    if (!start || !end || start->recorded_ms == 0 || end->recorded_ms == 0) return remember(ERROR_INVALID_HANDLE);
    *elapsed_ms = (float)(end->recorded_ms - start->recorded_ms);
    return remember(check_health());
}
ALIAS(cudaEventElapsedTime_v2, cudaEventElapsedTime)
