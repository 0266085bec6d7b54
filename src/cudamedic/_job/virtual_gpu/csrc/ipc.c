/* Sharing device memory between processes, as torch.multiprocessing does.
 *
 * Exporting an allocation moves it into a memfd at the same address, and importing opens that through /proc. A write by
 * another thread during the move could be lost.
 */
#include "layouts.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool all_zero(const char *start, size_t bytes) { return !*start && memcmp(start, start + 1, bytes - 1) == 0; }

/* Leaves holes for zeros, so that memory which was never written goes on costing nothing. */
static bool copy_to_file(const Range *range, int file) {
    const size_t step = 64 * KIB;
    if (ftruncate(file, (off_t)range->bytes) != 0) return false;
    for (size_t offset = 0; offset < range->bytes; offset += step) {
        size_t bytes = range->bytes - offset < step ? range->bytes - offset : step;
        if (all_zero(range->start + offset, bytes)) continue;
        if (pwrite(file, range->start + offset, bytes, (off_t)offset) != (ssize_t)bytes) return false;
    }
    return true;
}

static bool move_to_file(Range *range) {
    int file = (int)syscall(SYS_memfd_create, "cudamedic-gpu", 1 /* MFD_CLOEXEC */);
    if (file < 0) return false;
    if (!copy_to_file(range, file) ||
        mmap(range->start, range->bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0) == MAP_FAILED) {
        close(file);
        return false;
    }
    range->shared_fd = file;
    return true;
}

EXPORT bool cudamedic_is_shared(const void *address) {
    Range range;
    return find_range(address, &range) && (range.shared_fd >= 0 || range.kind == IMPORTED_MEMORY);
}

EXPORT Status cudaIpcGetMemHandle(IpcHandle *handle, void *pointer) {
    Status status = check_health();
    if (status) return remember(status);
    Range exported;
    if (find_range(pointer, &exported)) before_access(exported.start, exported.bytes);
    struct stat file;
    lock();
    Range *range = range_at(pointer);
    if (!range || range->kind != DEVICE_MEMORY) status = ERROR_INVALID_VALUE;
    else if (range->shared_fd < 0 && !move_to_file(range)) status = ERROR_NOT_SUPPORTED;
    else if (fstat(range->shared_fd, &file) != 0) status = ERROR_NOT_SUPPORTED;
    else *handle = (IpcHandle){.pid = getpid(), .fd = range->shared_fd, .bytes = range->bytes, .inode = file.st_ino};
    unlock();
    if (status == ERROR_NOT_SUPPORTED) note_unsupported("cudaIpcGetMemHandle");
    return remember(status);
}

EXPORT Status cudaIpcOpenMemHandle(void **pointer, IpcHandle handle) {
    Status status = require_executor();
    if (!status) status = open_context(current_device());
    if (status) return remember(status);

    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", handle.pid, handle.fd);
    /* The exporter may have exited, or have freed the memory and used the descriptor again. */
    struct stat exported;
    if (stat(path, &exported) != 0 || exported.st_ino != handle.inode) return remember(ERROR_INVALID_HANDLE);
    /* A raw call, so that the file guard does not take this for a write to one of the user's files. */
    int file = (int)syscall(SYS_openat, AT_FDCWD, path, O_RDWR | O_CLOEXEC);
    if (file < 0) {
        note_unsupported("cudaIpcOpenMemHandle");
        return remember(ERROR_NOT_SUPPORTED);
    }
    *pointer = mmap(NULL, handle.bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    if (*pointer == MAP_FAILED || !add_range(new_range(*pointer, handle.bytes, IMPORTED_MEMORY))) {
        note_address_space("cudaIpcOpenMemHandle");
        return remember(ERROR_OUT_OF_MEMORY);
    }
    return SUCCESS;
}

EXPORT Status cudaIpcCloseMemHandle(void *pointer) {
    Range range;
    return remember(release(pointer, IMPORTED_MEMORY, &range));
}
