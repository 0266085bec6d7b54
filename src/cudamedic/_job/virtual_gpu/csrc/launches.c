/* Kernels: their registration, and launches that check their configuration and run nothing.
 *
 * Every kernel loads on every card, so a wheel with no code for the card goes unnoticed here. Limits that depend on the
 * compiled code, such as its registers, are not checked.
 */
#include "layouts.h"

#include <limits.h>
#include <stdlib.h>

typedef struct {
    const void *stub;
    const char *name;
} Kernel;

/* torch registers tens of thousands as it loads and a name is seldom wanted, so they are only appended. */
static Kernel *kernels;
static size_t kernel_count, kernel_capacity;

EXPORT void **__cudaRegisterFatBinary(void) {
    static void *module[4];
    return module;
}

EXPORT void __cudaRegisterFunction(IGNORED, const void *stub, IGNORED, const char *name) {
    lock();
    if (kernel_count == kernel_capacity) {
        size_t capacity = kernel_capacity ? 2 * kernel_capacity : 4096;
        Kernel *grown = realloc(kernels, capacity * sizeof *kernels);
        if (grown) {
            kernels = grown;
            kernel_capacity = capacity;
        }
    }
    if (kernel_count < kernel_capacity) kernels[kernel_count++] = (Kernel){stub, name};
    unlock();
}

SUCCEEDS(__cudaRegisterFatBinaryEnd)
SUCCEEDS(__cudaRegisterVar)
SUCCEEDS(__cudaRegisterManagedVar)
SUCCEEDS(__cudaUnregisterFatBinary)
RETURNS(__cudaInitModule, 1)

const char *kernel_name(const void *stub) {
    const char *name = NULL;
    lock();
    /* Newest first: an unloaded library's addresses may have been used again. */
    for (size_t i = kernel_count; i > 0 && !name; i--)
        if (kernels[i - 1].stub == stub) name = kernels[i - 1].name;
    unlock();
    return name ? name : "an unregistered kernel";
}

static Status prepare_launch(void) {
    count_launch_towards_assert();
    Status status = require_executor();
    return status ? status : open_context(current_device());
}

Status launch(const char *call) {
    Status status = prepare_launch();
    if (!status) note_launch(NULL, call);
    return status;
}

static bool fits_limits(Dim3 grid, Dim3 block) {
    if (!grid.x || !grid.y || !grid.z || grid.x > INT_MAX || grid.y > 65535 || grid.z > 65535) return false;
    if (!block.x || !block.y || !block.z || block.x > 1024 || block.y > 1024 || block.z > 64) return false;
    return block.x * block.y * block.z <= 1024;
}

Status launch_kernel(const void *stub, const char *call, Dim3 grid, Dim3 block, void **arguments) {
    Status status = prepare_launch();
    if (status) return status;
    if (!fits_limits(grid, block)) return ERROR_INVALID_CONFIGURATION;
    note_launch_with(stub, call, arguments);
    return SUCCESS;
}

Status open_library(void) { return open_context(current_device()); }

EXPORT Status cudaLaunchKernel(const void *stub, Dim3 grid, Dim3 block, void **arguments) {
    return remember(launch_kernel(stub, NULL, grid, block, arguments));
}
ALIAS(__cudaLaunchKernel, cudaLaunchKernel)
ALIAS(cudaLaunchCooperativeKernel, cudaLaunchKernel)

EXPORT Status cudaLaunchKernelExC(const LaunchConfig *config, const void *stub, void **arguments) {
    return cudaLaunchKernel(stub, config->gridDim, config->blockDim, arguments);
}

EXPORT Status __cudaGetKernel(const void **kernel, const void *stub) {
    *kernel = stub;
    return SUCCESS;
}

/* nvcc turns <<<...>>> into a push, and the kernel's stub pops. They nest only if an argument launches a kernel. */
typedef struct {
    Dim3 grid, block;
    size_t shared_bytes;
    void *stream;
} Call;

static _Thread_local Call calls[8];
static _Thread_local size_t call_count;

EXPORT unsigned __cudaPushCallConfiguration(Dim3 grid, Dim3 block, size_t shared_bytes, void *stream) {
    /* An argument that throws leaves its push behind. Those must not fill the stack for good. */
    if (call_count == COUNT_OF(calls)) call_count = 0;
    calls[call_count++] = (Call){grid, block, shared_bytes, stream};
    return 0;
}

EXPORT Status __cudaPopCallConfiguration(Dim3 *grid, Dim3 *block, size_t *shared_bytes, void **stream) {
    if (call_count == 0) return remember(ERROR_MISSING_CONFIGURATION);
    const Call *call = &calls[--call_count];
    *grid = call->grid;
    *block = call->block;
    *shared_bytes = call->shared_bytes;
    *stream = call->stream;
    return SUCCESS;
}

/* CUB has launch settings only for what a wheel was built for, and fails on a card that is older. */
#ifdef __aarch64__
enum { OLDEST_CODE_VERSION = 80 };
#else
enum { OLDEST_CODE_VERSION = 75 };
#endif

EXPORT Status cudaFuncGetAttributes(FunctionAttributes *attributes) {
    Status status = check_health();
    if (status) return remember(status);
    const Gpu *gpu = gpu_at(physical_index(current_device()));
    /* torch's wheels run their 8.6 code on 8.9. */
    int version = gpu->major == 8 && gpu->minor == 9 ? 86 : gpu->major * 10 + gpu->minor;
    if (version < OLDEST_CODE_VERSION) version = OLDEST_CODE_VERSION;
    *attributes = (FunctionAttributes){.maxThreadsPerBlock = 1024, .numRegs = 32, .ptxVersion = version,
                                       .binaryVersion = version, .maxDynamicSharedSizeBytes = 48 * KIB};
    return SUCCESS;
}

/* The true figure depends on the kernel's registers. It sizes a few small temporaries. */
EXPORT Status cudaOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, IGNORED, int block_threads) {
    Status status = block_threads > 0 ? check_health() : ERROR_INVALID_VALUE;
    if (status) return remember(status);
    int fitting = threads_per_multiprocessor(gpu_at(physical_index(current_device()))) / block_threads;
    *blocks = fitting < 1 ? 1 : fitting > 4 ? 4 : fitting;
    return SUCCESS;
}
ALIAS(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, cudaOccupancyMaxActiveBlocksPerMultiprocessor)
ALIAS(cuOccupancyMaxActiveBlocksPerMultiprocessor, cudaOccupancyMaxActiveBlocksPerMultiprocessor)

SUCCEEDS(cudaFuncSetAttribute)
SUCCEEDS(cudaFuncSetCacheConfig)
SUCCEEDS(cudaKernelSetAttributeForDevice)
MAKES_HANDLE(cudaLibraryLoadData)
MAKES_HANDLE(cudaLibraryLoadFromFile)
MAKES_HANDLE(cudaLibraryGetKernel)
SUCCEEDS(cudaLibraryUnload)
