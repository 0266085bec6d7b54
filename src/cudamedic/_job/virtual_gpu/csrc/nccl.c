/* NCCL, as far as one process can tell. A collective counts as a launch, moves no data and waits for nobody.
 *
 * ../collectives.py gives the values, and ../distributed meets the other ranks. NCCL's own buffers, some hundreds of
 * MiB on a real GPU, are not charged. The version and the error strings come from the real library.
 */
#include "driver.h"

#include <stdlib.h>
#include <string.h>

enum { NCCL_CUDA_ERROR = 1, NCCL_SYSTEM_ERROR = 2, NCCL_INVALID_ARGUMENT = 4, NCCL_INVALID_USAGE = 5 };

typedef struct {
    int rank, size, cuda_index;
} Communicator;

static _Thread_local const char *last_error = "";

EXPORT const char *ncclGetLastError(void) { return last_error; }

typedef struct {
    char bytes[128];
} UniqueId;

static _Thread_local int new_communicators_gpu = -1;

/* The CUDA index of the communicator that this thread has made since it last asked, or -1. */
EXPORT int cudamedic_take_new_communicator(void) {
    int cuda_index = new_communicators_gpu;
    new_communicators_gpu = -1;
    return cuda_index;
}

static int make(Communicator **communicator, int rank, int size, int cuda_index) {
    Status status = open_context(cuda_index);
    if (status) {
        last_error = status == ERROR_OUT_OF_MEMORY ? "Cuda failure 2 'out of memory'" : "Cuda failure";
        return status == ERROR_INVALID_DEVICE ? NCCL_INVALID_ARGUMENT : NCCL_CUDA_ERROR;
    }
    if (!(*communicator = malloc(sizeof(Communicator)))) return NCCL_SYSTEM_ERROR;
    **communicator = (Communicator){rank, size, cuda_index};
    new_communicators_gpu = cuda_index;
    return 0;
}

EXPORT int ncclCommInitAll(Communicator **communicators, int size, const int *cuda_indices) {
    int result = 0;
    for (int rank = 0; rank < size && !result; rank++)
        result = make(&communicators[rank], rank, size, cuda_indices ? cuda_indices[rank] : rank);
    return result;
}

EXPORT int ncclCommInitRankConfig(Communicator **communicator, int size, UniqueId id, int rank, IGNORED) {
    (void)id;
    return make(communicator, rank, size, current_device());
}

EXPORT int ncclCommInitRankScalable(Communicator **communicator, int size, int rank) {
    return make(communicator, rank, size, current_device());
}

/* The size of the part is not known to one process, and torch does not ask for it. A negative colour joins none. */
EXPORT int ncclCommSplit(const Communicator *whole, int colour, int key, Communicator **part) {
    if (!whole) return NCCL_INVALID_ARGUMENT;
    *part = NULL;
    return colour < 0 ? 0 : make(part, key, whole->size, whole->cuda_index);
}

EXPORT int ncclCommDestroy(Communicator *communicator) {
    free(communicator);
    return 0;
}
ALIAS(ncclCommAbort, ncclCommDestroy)

#define READS(name, result)                                                                                            \
    EXPORT int name(const Communicator *communicator, int *value) {                                                    \
        if (!communicator) return NCCL_INVALID_ARGUMENT;                                                               \
        *value = result;                                                                                               \
        return 0;                                                                                                      \
    }
READS(ncclCommCount, communicator->size)
READS(ncclCommUserRank, communicator->rank)
READS(ncclCommCuDevice, communicator->cuda_index)
READS(ncclCommGetAsyncError, 0)

SUCCEEDS(ncclCommFinalize)
SUCCEEDS(ncclGroupStart)
SUCCEEDS(ncclGroupEnd)
SUCCEEDS(ncclRedOpCreatePreMulSum)
SUCCEEDS(ncclRedOpDestroy)
SUCCEEDS(ncclSetEncryption)

/* The real one would open a listening socket. */
EXPORT int ncclGetUniqueId(UniqueId *id) {
    memset(id, 0, sizeof *id);
    return 0;
}

/* The communicator's GPU need not be the current one, and it has had a context since it was made. */
static int run(const char *call) {
    count_launch_towards_assert();
    if (require_executor() || check_health()) return NCCL_CUDA_ERROR;
    note_launch(NULL, call);
    return 0;
}

#define RUNS(call) RETURNS(nccl##call, run("nccl" #call))
RUNS(AllGather) RUNS(AllReduce) RUNS(AlltoAll) RUNS(Bcast) RUNS(Broadcast) RUNS(Gather) RUNS(Scatter)
RUNS(Reduce) RUNS(ReduceScatter) RUNS(Send) RUNS(Recv)
RUNS(AllGatherConfig) RUNS(AllReduceConfig) RUNS(AlltoAllConfig) RUNS(BroadcastConfig) RUNS(GatherConfig)
RUNS(ReduceConfig) RUNS(ReduceScatterConfig)

/* NCCL has no code for "not supported". */
static int refuse(const char *call) {
    last_error = "cudamedic's virtual GPU does not support this part of NCCL";
    note_unsupported(call);
    return NCCL_INVALID_USAGE;
}

#define REFUSED(call) RETURNS(nccl##call, refuse("nccl" #call))
REFUSED(CommInitRank) REFUSED(CommGrow)
REFUSED(CommShrink) REFUSED(CommRevoke) REFUSED(CommSuspend) REFUSED(CommResume) REFUSED(CommGetUniqueId)
REFUSED(CommMemStats) REFUSED(CommRegister) REFUSED(CommDeregister) REFUSED(CommWindowRegister)
REFUSED(CommWindowDeregister) REFUSED(DevCommCreate) REFUSED(DevCommDestroy) REFUSED(GetLsaMultimemDevicePointer)
REFUSED(GetPeerDevicePointer) REFUSED(GroupSimulateEnd) REFUSED(MemAlloc) REFUSED(MemFree) REFUSED(PutSignal)
REFUSED(Signal) REFUSED(WaitSignal) REFUSED(WinGetUserPtr) REFUSED(GetMultimemDeviceLeInfo)
REFUSED(GetPeerDeviceLeInfo)
