/* Copies and fills. They happen at once, whatever the stream, and the pointers decide their direction.
 *
 * In a muted section they leave device memory alone: the executor writes the operator's real result, or skips it to
 * spare the host's memory.
 */
#include "driver.h"

#include <string.h>

/* torch reads back a few counts or flags to go on with an operator, and zeros are safe for those. Anything larger is
 * a result, which the executor supplies. */
#define LARGEST_ZEROED_BYTES (64 * KIB)

/* Only a copy to such memory returns before it is done. */
static bool is_page_locked(const void *pointer) {
    Range range;
    return find_range(pointer, &range) && (range.kind == PINNED_MEMORY || range.kind == REGISTERED_MEMORY);
}

static Status copy_rows(char *to, size_t to_pitch, const char *from, size_t from_pitch, size_t row_bytes, size_t rows,
                        bool blocking) {
    bool from_device = on_device(from), to_device = on_device(to), reads_back = from_device && !to_device;
    Status status = blocking || (reads_back && !is_page_locked(to)) ? synchronize() : check_health();
    if (status || row_bytes == 0 || rows == 0) return status;
    if (!to || !from) return ERROR_INVALID_VALUE;
    if (reads_back) note_read_back();

    if (!muted() || !(from_device || to_device)) {
        before_access(from, (rows - 1) * from_pitch + row_bytes);
        before_access(to, (rows - 1) * to_pitch + row_bytes);
        for (size_t row = 0; row < rows; row++) memmove(to + row * to_pitch, from + row * from_pitch, row_bytes);
    } else if (reads_back && row_bytes * rows <= LARGEST_ZEROED_BYTES) {
        for (size_t row = 0; row < rows; row++) memset(to + row * to_pitch, 0, row_bytes);
    }
    return SUCCESS;
}

static Status copy(void *to, const void *from, size_t bytes, bool blocking) {
    return remember(copy_rows(to, 0, from, 0, bytes, 1, blocking));
}

EXPORT Status cudaMemcpy(void *to, const void *from, size_t bytes) { return copy(to, from, bytes, true); }

EXPORT Status cudaMemcpyAsync(void *to, const void *from, size_t bytes) { return copy(to, from, bytes, false); }

EXPORT Status cudaMemcpyPeerAsync(void *to, IGNORED, const void *from, IGNORED, size_t bytes) {
    return copy(to, from, bytes, false);
}
ALIAS(cudaMemcpyPeer, cudaMemcpyPeerAsync)

EXPORT Status cudaMemcpy2D(void *to, size_t to_pitch, const void *from, size_t from_pitch, size_t row_bytes,
                           size_t rows) {
    return remember(copy_rows(to, to_pitch, from, from_pitch, row_bytes, rows, true));
}

EXPORT Status cudaMemcpy2DAsync(void *to, size_t to_pitch, const void *from, size_t from_pitch, size_t row_bytes,
                                size_t rows) {
    return remember(copy_rows(to, to_pitch, from, from_pitch, row_bytes, rows, false));
}

static bool may_fill(const void *start) { return !muted() || !on_device(start); }

EXPORT Status cudaMemset(void *start, int byte, size_t bytes) {
    Status status = start || !bytes ? check_health() : ERROR_INVALID_VALUE;
    if (!status && bytes && may_fill(start)) {
        before_access(start, bytes);
        memset(start, byte, bytes);
    }
    return remember(status);
}
ALIAS(cudaMemsetAsync, cudaMemset)

EXPORT Status cuMemsetD32Async(uint32_t *start, uint32_t word, size_t words) {
    Status status = check_health();
    if (status || !may_fill(start)) return status;
    before_access(start, words * sizeof word);
    for (size_t i = 0; i < words; i++) start[i] = word;
    return SUCCESS;
}

EXPORT Status cuStreamWriteValue32(IGNORED, uint32_t *address, uint32_t word) {
    return cuMemsetD32Async(address, word, 1);
}

/* Only kernels read a __device__ variable, so its host shadow can stand for it. */
EXPORT Status cudaGetSymbolAddress(const void **address, const void *symbol) {
    *address = symbol;
    return remember(check_health());
}
RETURNS(cudaMemcpyToSymbol, remember(synchronize()))
RETURNS(cudaMemcpyToSymbolAsync, remember(check_health()))
