/* What torch's two other allocators use: memory pools (backend:cudaMallocAsync) and virtual memory management
 * (expandable_segments:True).
 *
 * A pool here keeps nothing in reserve, so it shows neither a real pool's caching nor its fragmentation. A piece of
 * physical memory is only a charge: its contents live at the addresses that it is mapped to, and do not move with it.
 */
#include "layouts.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>

typedef struct {
    uint64_t used_bytes, peak_bytes;
} Pool;

static Pool pools[MAX_GPUS];
static atomic_bool in_use;

bool pools_in_use(void) { return in_use; }

enum { RESERVED_NOW = 5, RESERVED_PEAK = 6, USED_NOW = 7, USED_PEAK = 8 };

EXPORT Status cudaMallocAsync(void **pointer, size_t bytes) {
    Status status = allocate(pointer, bytes, POOL_MEMORY, "cudaMallocAsync");
    Range range;
    if (status || !find_range(*pointer, &range)) return remember(status);
    Pool *pool = &pools[range.cuda_index];
    in_use = true;
    lock();
    pool->used_bytes += range.bytes;
    if (pool->used_bytes > pool->peak_bytes) pool->peak_bytes = pool->used_bytes;
    unlock();
    return SUCCESS;
}

Status release_to_pool(void *pointer) {
    Range range;
    Status status = release(pointer, POOL_MEMORY, &range);
    if (status) return status;
    lock();
    pools[range.cuda_index].used_bytes -= range.bytes;
    unlock();
    return SUCCESS;
}

EXPORT Status cudaFreeAsync(void *pointer) { return pointer ? remember(release_to_pool(pointer)) : SUCCESS; }

EXPORT Status cudaDeviceGetDefaultMemPool(Pool **pool, int cuda_index) {
    Status status = check_device(cuda_index);
    if (!status) *pool = &pools[cuda_index];
    return remember(status);
}
ALIAS(cudaDeviceGetMemPool, cudaDeviceGetDefaultMemPool)

EXPORT Status cudaMemPoolGetAttribute(const Pool *pool, int attribute, void *value) {
    enum { RELEASE_THRESHOLD = 4 };
    lock();
    switch (attribute) {
    case RESERVED_NOW: case USED_NOW: *(uint64_t *)value = pool->used_bytes; break;
    case RESERVED_PEAK: case USED_PEAK: *(uint64_t *)value = pool->peak_bytes; break;
    case RELEASE_THRESHOLD: *(uint64_t *)value = 0; break;
    default: *(int *)value = 1; /* One of the policies for reuse. */
    }
    unlock();
    return SUCCESS;
}

EXPORT Status cudaMemPoolSetAttribute(Pool *pool, int attribute) {
    lock();
    if (attribute == RESERVED_PEAK || attribute == USED_PEAK) pool->peak_bytes = pool->used_bytes;
    unlock();
    return SUCCESS;
}

SUCCEEDS(cudaMemPoolSetAccess)
SUCCEEDS(cudaMemPoolTrimTo)

/* torch adds the memory of graphs to the pool's in its statistics. */
EXPORT Status cudaDeviceGetGraphMemAttribute(IGNORED2, uint64_t *bytes) {
    *bytes = 0;
    return SUCCESS;
}
SUCCEEDS(cudaDeviceSetGraphMemAttribute)

typedef struct {
    size_t bytes;
    int cuda_index;
} PhysicalMemory;

EXPORT Status cuMemGetAllocationGranularity(size_t *bytes) {
    *bytes = DEVICE_PAGE_BYTES;
    return SUCCESS;
}

EXPORT Status cuMemAddressReserve(void **start, size_t bytes) {
    if (bytes == 0 || bytes % DEVICE_PAGE_BYTES) return ERROR_INVALID_VALUE;
    *start = map_addresses(bytes, "cuMemAddressReserve");
    return *start && add_range(new_range(*start, bytes, RESERVED_ADDRESSES)) ? SUCCESS : ERROR_OUT_OF_MEMORY;
}

EXPORT Status cuMemAddressFree(void *start) {
    Range range;
    return release(start, RESERVED_ADDRESSES, &range);
}

EXPORT Status cuMemCreate(PhysicalMemory **memory, size_t bytes, const AllocationProperties *properties) {
    int cuda_index = properties->location.id;
    if (!(*memory = malloc(sizeof **memory))) return ERROR_OUT_OF_MEMORY;
    **memory = (PhysicalMemory){bytes, cuda_index};
    Status status = charge(cuda_index, bytes);
    if (status) {
        free(*memory);
        *memory = NULL;
    }
    return status;
}

EXPORT Status cuMemRelease(PhysicalMemory *memory) {
    if (!memory) return ERROR_INVALID_VALUE;
    refund(memory->cuda_index, memory->bytes);
    free(memory);
    return SUCCESS;
}

EXPORT Status cuMemMap(void *start, IGNORED2, const PhysicalMemory *memory) {
    lock();
    Range *range = range_at(start);
    bool reserved = memory && range && range->kind == RESERVED_ADDRESSES;
    if (reserved) range->cuda_index = memory->cuda_index;
    unlock();
    if (!reserved) return ERROR_INVALID_VALUE;
    record_peak(memory->cuda_index);
    return SUCCESS;
}

EXPORT Status cuMemUnmap(void *start, size_t bytes) {
    Range range;
    if (!find_range(start, &range) || range.kind != RESERVED_ADDRESSES) return ERROR_INVALID_VALUE;
    if (bytes > range.bytes - (size_t)((char *)start - range.start)) return ERROR_INVALID_VALUE;
    madvise(start, bytes, MADV_DONTNEED);
    return SUCCESS;
}

SUCCEEDS(cuMemSetAccess)
