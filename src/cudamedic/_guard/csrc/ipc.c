/* Unix sockets, shared memory and named semaphores, all of which have names in the file system.
 *
 * libc opens the last two with its own system calls, so they are rebuilt here on the overlay's /dev/shm. A semaphore
 * opened twice in one process gets two addresses, where libc would give one.
 */
#include "guard.h"

#include <semaphore.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/un.h>

#define PATH_OFFSET offsetof(struct sockaddr_un, sun_path)
#define SOCKET_PATH_BYTES (sizeof(struct sockaddr_un) - PATH_OFFSET)

/* False for other families, and for abstract and unnamed addresses. */
static bool socket_path(const struct sockaddr_un *address, socklen_t length, char out[SOCKET_PATH_BYTES + 1]) {
    if (!address || length <= PATH_OFFSET || length > sizeof *address || address->sun_family != AF_UNIX)
        return false;
    *(char *)mempcpy(out, address->sun_path, length - PATH_OFFSET) = '\0';
    return out[0] != '\0';
}

static bool make_address(struct sockaddr_un *address, const char *path) {
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    return strlen(path) < SOCKET_PATH_BYTES && memcpy(address->sun_path, path, strlen(path));
}

static long bind_entry(int socket, const char *path, const struct entry *entry) {
    struct sockaddr_un address;
    char shorter[PATH_MAX];
    if (!make_address(&address, in_scratch(entry->view) && path[0] == '/' ? path : entry->real)) {
        /* The descriptor stays open so that the address, which getsockname hands out, keeps working. */
        parent_of(shorter, entry->real);
        long folder = real_open(shorter, O_PATH | O_CLOEXEC, 0);
        TRY(folder);
        snprintf(shorter, sizeof shorter, "/proc/%ld/fd/%ld", CALL(SYS_getpid), folder);
        if (join(shorter, shorter, last_name(entry->real)) < 0 || !make_address(&address, shorter)) {
            real_close(folder);
            return refuse(entry, ENAMETOOLONG);
        }
    }
    return CALL(SYS_bind, socket, &address, sizeof address);
}

static long bind_path(int socket, const char *path) {
    struct entry entry;
    LOCK_OVERLAY();
    TRY(resolve(AT_FDCWD, path, NAME_ONLY, &entry));
    TRY(exists(&entry) ? -EADDRINUSE : begin_creation(&entry));
    return end_creation(&entry, CREATED, bind_entry(socket, path, &entry));
}

EXPORT(int, bind, int socket, const struct sockaddr_un *address, socklen_t length) {
    char path[SOCKET_PATH_BYTES + 1];
    return socket_path(address, length, path) ? to_libc(bind_path(socket, path)) : NEXT(bind)(socket, address, length);
}

/* Returns a descriptor that the address depends on, for the caller to close. Not inlined, so that network sockets do
 * not pay for its stack. */
__attribute__((noinline)) static long find_peer(const char *path, struct sockaddr_un *address, const void *caller) {
    struct entry entry;
    char link[32];
    TRY(resolve_existing(AT_FDCWD, path, FOLLOW, &entry));
    if (is_original(&entry) && S_ISSOCK(entry.status.st_mode) && !admits_path(entry.view, caller))
        return -ECONNREFUSED;
    long peer = real_open(entry.real, O_PATH | O_CLOEXEC, 0);
    descriptor_link(link, (int)peer);
    make_address(address, link);
    return peer;
}

EXPORT(int, connect, int socket, const struct sockaddr_un *address, socklen_t length) {
    char path[SOCKET_PATH_BYTES + 1];
    struct sockaddr_un real;
    if (!socket_path(address, length, path))
        return to_libc(admits_connection(socket, (const void *)address, length, CALLER)
                           ? real_connect(socket, address, length)
                           : -ECONNREFUSED);
    long peer = find_peer(path, &real, CALLER), result = peer < 0 ? peer : real_connect(socket, &real, sizeof real);
    real_close(peer);
    return to_libc(result);
}

EXPORT(ssize_t, sendto, int socket, const void *data, size_t size, int flags, const struct sockaddr_un *address,
       socklen_t length) {
    char path[SOCKET_PATH_BYTES + 1];
    struct sockaddr_un real;
    if (!socket_path(address, length, path))
        return admits_datagram(socket, (const void *)address, length, CALLER)
                   ? NEXT(sendto)(socket, data, size, flags, address, length)
                   : (ssize_t)size;
    long peer = find_peer(path, &real, CALLER);
    long result = peer < 0 ? peer : CALL(SYS_sendto, socket, data, size, flags, &real, sizeof real);
    real_close(peer);
    return to_libc(result);
}

static long shm_path(char *out, const char *prefix, const char *name) {
    name += strspn(name, "/");
    return !*name || strchr(name, '/') ? -EINVAL : concatenate(out, prefix, name);
}

static long unlink_shared(const char *prefix, const char *name) {
    char path[PATH_MAX];
    TRY(shm_path(path, prefix, name));
    return guard_unlink(AT_FDCWD, path, 0);
}

EXPORT(int, shm_open, const char *name, int flags, mode_t mode) {
    char path[PATH_MAX];
    long result = shm_path(path, SHM "/", name);
    return to_libc(result < 0 ? result : guard_open(AT_FDCWD, path, flags | O_NOFOLLOW | O_CLOEXEC, mode));
}
EXPORT(int, shm_unlink, const char *name) { return to_libc(unlink_shared(SHM "/", name)); }

static long map_semaphore(const char *name, int flags, mode_t mode, unsigned value) {
    char path[PATH_MAX];
    sem_t initial = {0};
    TRY(shm_path(path, SHM "/sem.", name));
    if (sem_init(&initial, 1, value) < 0)
        return -EINVAL;
    LOCK_OVERLAY(); /* nobody may open it between its creation and its first value */
    long file = guard_open(AT_FDCWD, path, (flags & (O_CREAT | O_EXCL)) | O_RDWR | O_NOFOLLOW | O_CLOEXEC, mode);
    TRY(file);
    long result = CALL(SYS_lseek, file, 0, SEEK_END) == 0 ? CALL(SYS_write, file, &initial, sizeof initial) : 0;
    if (result >= 0)
        result = CALL(SYS_mmap, 0, sizeof initial, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    real_close(file);
    return result;
}

EXPORT(sem_t *, sem_open, const char *name, int flags, ...) {
    va_list arguments;
    va_start(arguments, flags);
    mode_t mode = flags & O_CREAT ? va_arg(arguments, mode_t) : 0;
    unsigned value = flags & O_CREAT ? va_arg(arguments, unsigned) : 0;
    va_end(arguments);
    long address = map_semaphore(name, flags, mode, value);
    return to_libc(address) == -1 ? SEM_FAILED : (sem_t *)address;
}
EXPORT(int, sem_close, sem_t *semaphore) { return to_libc(CALL(SYS_munmap, semaphore, sizeof *semaphore)); }
EXPORT(int, sem_unlink, const char *name) { return to_libc(unlink_shared(SHM "/sem.", name)); }
