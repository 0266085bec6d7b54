/* The CUDA driver API (libcuda): devices, primary contexts, modules and launches. Its memory calls are with the
 * runtime's.
 *
 * NVIDIA's own runtime cannot run on this: it needs the driver's private export tables. So code that links the runtime
 * statically finds no usable driver, and its launches fail. The executor hears which library it is in.
 */
#include "layouts.h"

#include <dlfcn.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

EXPORT Status cuInit(void) { return start_cuda(); }

EXPORT Status cuDeviceGetCount(int *count) {
    Status status = start_cuda();
    *count = status ? 0 : visible_count();
    return status;
}

EXPORT Status cuDeviceGet(int *device, int cuda_index) {
    *device = cuda_index;
    return check_device(cuda_index);
}

EXPORT Status cuDeviceGetAttribute(int *value, int attribute, int device) {
    return device_attribute(value, attribute, device);
}

EXPORT Status cuDeviceGetName(char *name, int length, int device) {
    Status status = length > 0 ? check_device(device) : ERROR_INVALID_VALUE;
    if (!status) snprintf(name, (size_t)length, "%s", gpu_at(physical_index(device))->name);
    return status;
}

EXPORT Status cuDeviceGetUuid(unsigned char uuid[16], int device) {
    Status status = check_device(device);
    if (!status) gpu_uuid_bytes(gpu_at(physical_index(device)), uuid);
    return status;
}
ALIAS(cuDeviceGetUuid_v2, cuDeviceGetUuid)

EXPORT Status cuDeviceTotalMem_v2(size_t *bytes, int device) {
    Status status = check_device(device);
    if (!status) *bytes = gpu_at(physical_index(device))->capacity_bytes;
    return status;
}

EXPORT Status cuDeviceComputeCapability(int *major, int *minor, int device) {
    Status status = check_device(device);
    if (status) return status;
    *major = gpu_at(physical_index(device))->major;
    *minor = gpu_at(physical_index(device))->minor;
    return SUCCESS;
}

/* There are only primary contexts, and a context is its device's index plus this. */
#define FIRST_CONTEXT 0x1000

EXPORT Status cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) {
    Status status = check_device(device);
    *flags = 0;
    *active = !status && is_active(device);
    /* torch asks in destructors, which also run in forked children. */
    return status == ERROR_NOT_INITIALIZED ? SUCCESS : status;
}

EXPORT Status cuDevicePrimaryCtxRetain(uintptr_t *context, int device) {
    Status status = check_device(device);
    if (status) return status;
    activate(device);
    *context = FIRST_CONTEXT + (uintptr_t)device;
    return SUCCESS;
}
SUCCEEDS(cuDevicePrimaryCtxRelease_v2)

/* Every thread has one: torch would otherwise warn on each new thread that it had to set it. */
EXPORT Status cuCtxGetCurrent(uintptr_t *context) {
    *context = visible_count() ? FIRST_CONTEXT + (uintptr_t)current_device() : 0;
    return SUCCESS;
}

EXPORT Status cuCtxSetCurrent(uintptr_t context) {
    return context ? select_device((int)(context - FIRST_CONTEXT)) : SUCCESS;
}

EXPORT Status cuCtxGetDevice(int *device) {
    *device = current_device();
    return start_cuda();
}

RETURNS(cuCtxSynchronize, synchronize())
RETURNS(cuStreamSynchronize, synchronize())

MAKES_HANDLE(cuModuleLoad)
MAKES_HANDLE(cuModuleLoadData)
MAKES_HANDLE(cuModuleLoadDataEx)
MAKES_HANDLE(cuModuleGetFunction)
SUCCEEDS(cuModuleUnload)
SUCCEEDS(cuFuncSetAttribute)
SUCCEEDS(cuFuncSetCacheConfig)
SUCCEEDS(cuTensorMapEncodeTiled)
SUCCEEDS(cuLogsRegisterCallback)
SUCCEEDS(cuLogsUnregisterCallback)

EXPORT Status cuFuncGetAttribute(int *value, int attribute) {
    enum { MAX_THREADS_PER_BLOCK = 0, REGISTERS = 4 };
    *value = attribute == MAX_THREADS_PER_BLOCK ? 1024 : attribute == REGISTERS ? 32 : 0;
    return SUCCESS;
}

static Status launch_function(const char *call, Dim3 grid, Dim3 block, void **arguments) {
    Status status = launch_kernel(NULL, call, grid, block, arguments);
    return status == ERROR_INVALID_CONFIGURATION ? ERROR_INVALID_VALUE : status;
}

EXPORT Status cuLaunchKernel(IGNORED, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                             unsigned block_y, unsigned block_z, IGNORED2, void **arguments) {
    Dim3 grid = {grid_x, grid_y, grid_z}, block = {block_x, block_y, block_z};
    return launch_function("cuLaunchKernel", grid, block, arguments);
}
ALIAS(cuLaunchCooperativeKernel, cuLaunchKernel)

EXPORT Status cuLaunchKernelEx(const LaunchConfig *config, IGNORED, void **arguments) {
    return launch_function("cuLaunchKernelEx", config->gridDim, config->blockDim, arguments);
}

/* The first call of a statically linked runtime. NVIDIA's own libraries have one too, but launch nothing here. */
EXPORT Status cuGetProcAddress(IGNORED, void **function) {
    Dl_info caller;
    if (dladdr(__builtin_return_address(0), &caller) && !strstr(caller.dli_fname, "/cuda/bindings/")) {
        const char *name = basename(caller.dli_fname);
        if (fnmatch("libcu*.so.*", name, 0) && fnmatch("libn[vc]*.so.*", name, 0) && fnmatch("libtorch*", name, 0))
            note_foreign_runtime(name);
    }
    *function = NULL;
    return ERROR_NOT_SUPPORTED;
}
ALIAS(cuGetProcAddress_v2, cuGetProcAddress)

static Status unknown_entry_point(void) {
    note_unsupported("a CUDA driver call from cudaGetDriverEntryPoint");
    return ERROR_NOT_SUPPORTED;
}

/* torch resolves its whole table at once and asserts that each is found, so a missing call fails only when made. */
EXPORT Status cudaGetDriverEntryPoint(const char *name, void **function, IGNORED, int *query_result) {
    void *self = dlopen("libcudamedic_driver.so", RTLD_LAZY | RTLD_NOLOAD);
    char newer_name[128];
    snprintf(newer_name, sizeof newer_name, "%s_v2", name);
    *function = self ? dlsym(self, newer_name) : NULL;
    if (self && !*function) *function = dlsym(self, name);
    if (!*function) *function = (void *)unknown_entry_point;
    if (self) dlclose(self);
    if (query_result) *query_result = 0;
    return SUCCESS;
}

EXPORT Status cudaGetDriverEntryPointByVersion(const char *name, void **function, IGNORED2, int *query_result) {
    return cudaGetDriverEntryPoint(name, function, 0, query_result);
}
