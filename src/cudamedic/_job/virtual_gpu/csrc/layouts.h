/* The structs that the driver shares with its callers, declared by hand with NVIDIA's field names.
 *
 * tests/driver/test_binary_interface.py compares them with the headers of the CUDA release that torch came with.
 */
#ifndef CUDAMEDIC_LAYOUTS_H
#define CUDAMEDIC_LAYOUTS_H

#include "driver.h"

/* cudaDeviceProp. CUDA 13 dropped the fields in OLD(). */
#define DEVICE_PROPERTIES(OLD, RESERVED_INTS)                                                                          \
    struct {                                                                                                           \
        char name[256];                                                                                                \
        unsigned char uuid[16];                                                                                        \
        char luid[8];                                                                                                  \
        unsigned luidDeviceNodeMask;                                                                                   \
        size_t totalGlobalMem, sharedMemPerBlock;                                                                      \
        int regsPerBlock, warpSize;                                                                                    \
        size_t memPitch;                                                                                               \
        int maxThreadsPerBlock, maxThreadsDim[3], maxGridSize[3];                                                      \
        OLD(int clockRate;)                                                                                            \
        size_t totalConstMem;                                                                                          \
        int major, minor;                                                                                              \
        size_t textureAlignment, texturePitchAlignment;                                                                \
        OLD(int deviceOverlap;)                                                                                        \
        int multiProcessorCount;                                                                                       \
        OLD(int kernelExecTimeoutEnabled;)                                                                             \
        int integrated, canMapHostMemory;                                                                              \
        OLD(int computeMode; int one_more_texture_limit;)                                                              \
        int texture_and_surface_limits[39];                                                                            \
        size_t surfaceAlignment;                                                                                       \
        int concurrentKernels, ECCEnabled, pciBusID, pciDeviceID, pciDomainID, tccDriver, asyncEngineCount;            \
        int unifiedAddressing;                                                                                         \
        OLD(int memoryClockRate;)                                                                                      \
        int memoryBusWidth, l2CacheSize, persistingL2CacheMaxSize, maxThreadsPerMultiProcessor;                        \
        int streamPrioritiesSupported, globalL1CacheSupported, localL1CacheSupported;                                  \
        size_t sharedMemPerMultiprocessor;                                                                             \
        int regsPerMultiprocessor, managedMemory, isMultiGpuBoard, multiGpuBoardGroupID, hostNativeAtomicSupported;    \
        OLD(int singleToDoublePrecisionPerfRatio;)                                                                     \
        int pageableMemoryAccess, concurrentManagedAccess, computePreemptionSupported;                                 \
        int canUseHostPointerForRegisteredMem, cooperativeLaunch;                                                      \
        OLD(int cooperativeMultiDeviceLaunch;)                                                                         \
        size_t sharedMemPerBlockOptin;                                                                                 \
        int pageableMemoryAccessUsesHostPageTables, directManagedMemAccessFromHost, maxBlocksPerMultiProcessor;        \
        int accessPolicyMaxWindowSize;                                                                                 \
        size_t reservedSharedMemPerBlock;                                                                              \
        int hostRegisterSupported, sparseCudaArraySupported, hostRegisterReadOnlySupported;                            \
        int timelineSemaphoreInteropSupported, memoryPoolsSupported;                                                   \
        int rest[RESERVED_INTS];                                                                                       \
    }
#define KEPT(fields) fields
#define DROPPED(fields)
typedef DEVICE_PROPERTIES(KEPT, 71) DeviceProperties12;
typedef DEVICE_PROPERTIES(DROPPED, 71) DeviceProperties13;
_Static_assert(sizeof(DeviceProperties12) == 1032 && sizeof(DeviceProperties13) == 1008, "cudaDeviceProp's size");

/* The start of cudaPointerAttributes: all of it in CUDA 12, while CUDA 13 adds padding under the same symbol. */
typedef struct {
    int type, device;
    const void *devicePointer, *hostPointer;
} PointerAttributes;

/* The start of cudaFuncAttributes. */
typedef struct {
    size_t sharedSizeBytes, constSizeBytes, localSizeBytes;
    int maxThreadsPerBlock, numRegs, ptxVersion, binaryVersion, cacheModeCA, maxDynamicSharedSizeBytes;
    int preferredShmemCarveout, clusterDimMustBeSet;
} FunctionAttributes;

/* The start of cudaLaunchConfig_t, and of CUlaunchConfig. */
typedef struct {
    Dim3 gridDim, blockDim;
} LaunchConfig;

/* The start of CUmemAllocationProp. */
typedef struct {
    int type, requestedHandleTypes;
    struct {
        int type, id;
    } location;
} AllocationProperties;

/* cudaIpcMemHandle_t and cudaIpcEventHandle_t are 64 opaque bytes. */
typedef struct {
    int pid, fd;
    uint64_t bytes, inode;
    char unused[40];
} IpcHandle;

/* cublasLtMatmulHeuristicResult_t */
typedef struct {
    uint64_t algo[8];
    size_t workspaceSize;
    int state;
    float wavesCount;
    int reserved[4];
} MatmulHeuristic;

/* cudnnConvolutionFwdAlgoPerf_t, and its two backward twins. */
typedef struct {
    int algo, status;
    float time;
    size_t memory;
    int determinism, mathType, reserved[3];
} ConvolutionAlgorithm;

#endif
