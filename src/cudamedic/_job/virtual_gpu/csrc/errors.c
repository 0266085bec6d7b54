/* The last error of each thread, the process's sticky device-side assertion, and the errors' names.
 *
 * After an assertion a real GPU fails nearly every call. Here, those that torch makes in destructors still succeed
 * (frees, event records, changes of device), since an error there would abort the interpreter and lose the traceback.
 */
#include "driver.h"

#include <stdatomic.h>

/* The host runs ahead of a real GPU by some number of launches. A fixed one keeps runs repeatable. */
#define LAUNCHES_AHEAD 16

static _Thread_local Status last_error;
static atomic_bool assert_pending, assert_surfaced;
static atomic_int launches_since_assert;

EXPORT void cudamedic_trip_assert(int at_once) {
    assert_pending = true;
    if (at_once) assert_surfaced = true;
}

void count_launch_towards_assert(void) {
    if (assert_pending && ++launches_since_assert > LAUNCHES_AHEAD) assert_surfaced = true;
}

Status check_health(void) {
    Status status = start_cuda();
    return status ? status : assert_surfaced ? ERROR_ASSERT : SUCCESS;
}

static _Atomic uint64_t synchronizations;

/* How many calls would have made the host wait for a GPU. */
EXPORT uint64_t cudamedic_synchronizations(void) { return synchronizations; }

Status synchronize(void) {
    synchronizations++;
    if (assert_pending) assert_surfaced = true;
    return check_health();
}

Status remember(Status status) {
    if (status) last_error = status;
    return status;
}

/* torch's cudaMallocAsync backend checks this whenever a tensor dies, so there it tells only of calls that failed. */
EXPORT Status cudaPeekAtLastError(void) { return assert_surfaced && !pools_in_use() ? ERROR_ASSERT : last_error; }

EXPORT Status cudaGetLastError(void) {
    Status status = cudaPeekAtLastError();
    last_error = SUCCESS;
    return status;
}

typedef struct {
    Status status;
    const char *runtime_name, *driver_name, *text;
} Description;

/* The real runtime could name these too, but it would first try to start the real driver through us. */
static const Description descriptions[] = {
    {SUCCESS, "cudaSuccess", "CUDA_SUCCESS", "no error"},
    {ERROR_INVALID_VALUE, "cudaErrorInvalidValue", "CUDA_ERROR_INVALID_VALUE", "invalid argument"},
    {ERROR_OUT_OF_MEMORY, "cudaErrorMemoryAllocation", "CUDA_ERROR_OUT_OF_MEMORY", "out of memory"},
    {ERROR_NOT_INITIALIZED, "cudaErrorInitializationError", "CUDA_ERROR_NOT_INITIALIZED", "initialization error"},
    {ERROR_INVALID_CONFIGURATION, "cudaErrorInvalidConfiguration", NULL, "invalid configuration argument"},
    {ERROR_MISSING_CONFIGURATION, "cudaErrorMissingConfiguration", NULL, "__global__ function call is not configured"},
    {ERROR_NO_DEVICE, "cudaErrorNoDevice", "CUDA_ERROR_NO_DEVICE", "no CUDA-capable device is detected"},
    {ERROR_INVALID_DEVICE, "cudaErrorInvalidDevice", "CUDA_ERROR_INVALID_DEVICE", "invalid device ordinal"},
    {ERROR_INVALID_HANDLE, "cudaErrorInvalidResourceHandle", "CUDA_ERROR_INVALID_HANDLE", "invalid resource handle"},
    {ERROR_ASSERT, "cudaErrorAssert", "CUDA_ERROR_ASSERT", "device-side assert triggered"},
    {ERROR_ALREADY_REGISTERED, "cudaErrorHostMemoryAlreadyRegistered", "CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED",
     "part or all of the requested memory range is already mapped"},
    {ERROR_NOT_REGISTERED, "cudaErrorHostMemoryNotRegistered", "CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED",
     "pointer does not correspond to a registered memory region"},
    {ERROR_NOT_PERMITTED, "cudaErrorNotPermitted", "CUDA_ERROR_NOT_PERMITTED", "operation not permitted"},
    {ERROR_NOT_SUPPORTED, "cudaErrorNotSupported", "CUDA_ERROR_NOT_SUPPORTED", "operation not supported"},
    {ERROR_CAPTURE_UNSUPPORTED, "cudaErrorStreamCaptureUnsupported", "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED",
     "operation not permitted when stream is capturing"},
    {ERROR_CAPTURE_INVALIDATED, "cudaErrorStreamCaptureInvalidated", "CUDA_ERROR_STREAM_CAPTURE_INVALIDATED",
     "operation failed due to a previous error during capture"},
};

static const Description *describe(Status status) {
    static const Description unknown = {.runtime_name = "unrecognized error code", .text = "unrecognized error code"};
    for (size_t i = 0; i < COUNT_OF(descriptions); i++)
        if (descriptions[i].status == status) return &descriptions[i];
    return &unknown;
}

EXPORT const char *cudaGetErrorName(Status status) { return describe(status)->runtime_name; }

EXPORT const char *cudaGetErrorString(Status status) { return describe(status)->text; }

EXPORT Status cuGetErrorName(Status status, const char **name) {
    *name = describe(status)->driver_name;
    return *name ? SUCCESS : ERROR_INVALID_VALUE;
}

EXPORT Status cuGetErrorString(Status status, const char **text) {
    *text = describe(status)->text;
    return SUCCESS;
}
