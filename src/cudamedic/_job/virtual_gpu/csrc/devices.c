/* The runtime's calls for counting and choosing devices. Every GPU can reach every other. */
#include "driver.h"

#include <stdatomic.h>
#include <stdio.h>

static _Thread_local int current;
static atomic_bool active[MAX_GPUS];

int current_device(void) { return current; }

void activate(int cuda_index) { active[cuda_index] = true; }

bool is_active(int cuda_index) { return active[cuda_index]; }

Status select_device(int cuda_index) {
    Status status = check_device(cuda_index);
    if (!status) activate(current = cuda_index);
    return status;
}

EXPORT Status cudaGetDeviceCount(int *count) {
    Status status = start_cuda();
    *count = status ? 0 : visible_count();
    return remember(status);
}

EXPORT Status cudaGetDevice(int *cuda_index) {
    *cuda_index = current;
    return remember(start_cuda());
}

EXPORT Status cudaSetDevice(int cuda_index) { return remember(select_device(cuda_index)); }

EXPORT Status cudaDriverGetVersion(int *version) {
    *version = DRIVER_CUDA_VERSION;
    return SUCCESS;
}
ALIAS(cuDriverGetVersion, cudaDriverGetVersion)

EXPORT Status cudaRuntimeGetVersion(int *version) {
    *version = runtime_version();
    return SUCCESS;
}

EXPORT Status cudaDeviceGetPCIBusId(char *text, int length, int cuda_index) {
    Status status = length > 0 ? check_device(cuda_index) : ERROR_INVALID_VALUE;
    if (!status) snprintf(text, (size_t)length, "0000:%02X:00.0", pci_bus(physical_index(cuda_index)));
    return remember(status);
}
ALIAS(cuDeviceGetPCIBusId, cudaDeviceGetPCIBusId)

EXPORT Status cudaDeviceCanAccessPeer(int *can, int cuda_index, int peer) {
    Status status = check_device(cuda_index);
    *can = cuda_index != peer;
    return remember(status ? status : check_device(peer));
}

EXPORT Status cudaDeviceEnablePeerAccess(int peer) { return remember(check_device(peer)); }
ALIAS(cudaDeviceDisablePeerAccess, cudaDeviceEnablePeerAccess)

SUCCEEDS(cudaDeviceSetCacheConfig)
SUCCEEDS(cudaDeviceSetLimit)
SUCCEEDS(cudaSetDeviceFlags)
SUCCEEDS(cudaProfilerStart)
SUCCEEDS(cudaProfilerStop)
