/* Stream capture, so that torch's own code gives a CUDA graph its memory pool. ../graphs.py records and replays.
 *
 * A real capture spreads only to the streams that wait for it. Here it takes in every stream but the default ones.
 */
#include "driver.h"

#include <stdatomic.h>

enum { NOT_CAPTURING = 0, CAPTURING = 1, INVALIDATED = 2 };

static atomic_int state;
static atomic_ullong capture_id;

static int state_of(uintptr_t stream) { return is_default_stream(stream) ? NOT_CAPTURING : state; }

Status forbid_in_capture(uintptr_t stream) {
    if (state_of(stream) == NOT_CAPTURING) return SUCCESS;
    state = INVALIDATED;
    return ERROR_CAPTURE_UNSUPPORTED;
}

EXPORT Status cudaStreamBeginCapture(uintptr_t stream) {
    if (is_default_stream(stream)) return remember(ERROR_CAPTURE_UNSUPPORTED);
    capture_id++;
    state = CAPTURING;
    return SUCCESS;
}

EXPORT Status cudaStreamEndCapture(IGNORED, void **graph) {
    bool is_whole = atomic_exchange(&state, NOT_CAPTURING) == CAPTURING;
    *graph = is_whole ? new_handle() : NULL;
    return is_whole ? SUCCESS : remember(ERROR_CAPTURE_INVALIDATED);
}

EXPORT Status cudaStreamIsCapturing(uintptr_t stream, int *capturing) {
    *capturing = state_of(stream);
    return SUCCESS;
}

/* The versions differ only in later arguments, which serve to edit the graph. */
EXPORT Status cudaStreamGetCaptureInfo(uintptr_t stream, int *capturing, unsigned long long *id, void **graph) {
    *capturing = state_of(stream);
    if (id) *id = *capturing ? capture_id : 0;
    if (graph && *capturing) *graph = &state;
    return SUCCESS;
}
ALIAS(cudaStreamGetCaptureInfo_v2, cudaStreamGetCaptureInfo)
ALIAS(cudaStreamGetCaptureInfo_v3, cudaStreamGetCaptureInfo)
SUCCEEDS(cudaThreadExchangeStreamCaptureMode)

/* torch counts the nodes only to warn of an empty graph. */
EXPORT Status cudaGraphGetNodes(IGNORED, void **nodes, size_t *count) {
    *count = !nodes;
    return SUCCESS;
}

MAKES_HANDLE(cudaGraphInstantiate)
MAKES_HANDLE(cudaGraphInstantiateWithFlags)
RETURNS(cudaGraphLaunch, remember(check_health()))
SUCCEEDS(cudaGraphDestroy)
SUCCEEDS(cudaGraphExecDestroy)
/* cuDNN's and NCCL's plans are kept alive this way. Nothing here outlives its call. */
MAKES_HANDLE(cudaUserObjectCreate)
SUCCEEDS(cudaUserObjectRelease)
SUCCEEDS(cudaGraphRetainUserObject)
