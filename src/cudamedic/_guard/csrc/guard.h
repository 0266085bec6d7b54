/* A copy-on-write overlay over the whole file system, preloaded into every process of a job.
 *
 * The job sees the *view*. The user's real files are the *lower* layer, which is only ever read. What the job changes
 * lives in the *upper* layer, a tree in the scratch folder that has the same paths as the view. In that tree:
 *
 *   - a symlink to DELETED_MARK hides the lower file of that name;
 *   - a symlink to MOVED_MARK + path stands for a lower file that was renamed, so that a rename copies nothing;
 *   - a folder that holds an ORIGIN symlink is merged with the lower folder that it names, and any other is the job's.
 *
 * /dev/shm has an upper tree of its own, in memory. The scratch folder is its own upper tree. layers.py reads the same
 * layout from the launcher's side.
 *
 * Functions here follow the kernel's convention: a negative errno on failure. All but the listings are free of malloc,
 * since they run in signal handlers, after vfork and while an allocator starts.
 *
 * Blind spots, where Landlock refuses writes and reads see the lower layer: static programs, inline system calls, and
 * libc's own nftw and fts. As in overlayfs, a descriptor or hard link that predates a file's copy keeps the old bytes.
 */
#ifndef CUDAMEDIC_GUARD_H
#define CUDAMEDIC_GUARD_H

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
/* Each of these would have libc's headers define, or rename, functions that this library defines. */
#undef _FORTIFY_SOURCE
#undef _FILE_OFFSET_BITS
#undef _TIME_BITS
#ifndef __NO_INLINE__
#define __NO_INLINE__ 1
#endif

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "kernel.h"

#define OVERLAY_VARIABLE "CUDAMEDIC_GUARD_OVERLAY"
#define RESERVED ".cudamedic-" /* names with this prefix are left out of listings */
#define ORIGIN RESERVED "origin"
#define ATTRIBUTES RESERVED "attributes" /* carries a merged folder's changed mode, owner and xattrs */
#define STAGING RESERVED "staging"
#define DELETED_MARK "/" RESERVED "deleted"
#define MOVED_MARK "/" RESERVED "moved"
#define SHM "/dev/shm"

/* Defines a libc function. The C name differs so that no header's prototype, macro or inline wrapper collides. */
#define EXPORT(type, name, ...)                                                                                        \
    __attribute__((visibility("default"))) type export_##name(__VA_ARGS__) __asm__(#name);                             \
    type export_##name(__VA_ARGS__)

#define ALIAS(name, target)                                                                                            \
    extern __typeof__(export_##target) export_##name __asm__(#name)                                                    \
        __attribute__((alias(#target), visibility("default")))

/* The libc function that an export hides. */
#define NEXT(name)                                                                                                     \
    ({                                                                                                                 \
        static void *cached;                                                                                           \
        if (!__atomic_load_n(&cached, __ATOMIC_RELAXED))                                                               \
            __atomic_store_n(&cached, dlsym(RTLD_NEXT, #name), __ATOMIC_RELAXED);                                      \
        (__typeof__(&export_##name))cached;                                                                            \
    })

#define TRY(call)                                                                                                      \
    do {                                                                                                               \
        long failure = (call);                                                                                         \
        if (failure < 0)                                                                                               \
            return failure;                                                                                            \
    } while (0)

/* Turns the kernel's convention into libc's. */
static inline long to_libc(long result) {
    if (result >= 0 || result < -4095)
        return result;
    errno = (int)-result;
    return -1;
}

static inline void *null_with_errno(long result) {
    errno = (int)-result;
    return NULL;
}

enum layer {
    ABSENT,  /* the folder exists and the name is free */
    DELETED, /* likewise, but a marker holds the name in the upper tree */
    LOWER,
    UPPER,
    MERGED, /* a lower folder with changes; it is opened as the lower one, so that its inode number never changes */
    KERNEL, /* in /proc or /sys, and passed through */
};

struct entry {
    enum layer layer;
    struct stat status;   /* as the job should see it; unset unless the entry exists */
    bool wants_folder;    /* the path ended in a slash */
    bool ends_in_dots;    /* the path ended in . or .. */
    int descriptor;       /* N if the path led through this process's /proc/self/fd/N, or else -1 */
    const char *spelling; /* the job's own words for the path, or "" if they need a descriptor to make sense */
    char view[PATH_MAX];  /* absolute and free of symlinks */
    char real[PATH_MAX];  /* where the entry is, or where it would be made */
};

static inline bool exists(const struct entry *entry) { return entry->layer != ABSENT && entry->layer != DELETED; }
static inline bool is_folder(const struct entry *entry) { return exists(entry) && S_ISDIR(entry->status.st_mode); }
static inline bool is_original(const struct entry *entry) { return entry->layer == LOWER || entry->layer == MERGED; }
static inline bool same_file(const struct stat *a, const struct stat *b) {
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

/* paths.c. Every output buffer holds PATH_MAX bytes. */
bool starts_with(const char *text, const char *prefix);
const char *below(const char *path, const char *folder);
long concatenate(char *out, const char *first, const char *second);
long join(char *out, const char *folder, const char *name);
const char *last_name(const char *path);
void parent_of(char *out, const char *path);
long read_link(const char *path, char *out);
void descriptor_link(char out[32], int descriptor);

/* environment.c */
#define MAX_KEPT_VARIABLES 24
#define MAX_RESTORED_VARIABLES (MAX_KEPT_VARIABLES + 2)
void remember_environment(void);
size_t restored_text_bytes(char *const *given);
/* `out` has room for MAX_RESTORED_VARIABLES more than `given`, and `text` for `restored_text_bytes`. */
void restore_environment(char *const *given, char **out, char *text);

/* state.c */
enum mark { CHANGED, MIRRORED };
enum event {
    CREATED = 'C',  /* all its content is new */
    MODIFIED = 'M', /* opened for writing, with content kept */
    NAMED = 'N',    /* renamed, linked, removed or given new attributes */
    REFUSED = 'X',
};
#define EMPTY_PATH_HASH 0xcbf29ce484222325u
const char *state_folder(void);
bool in_scratch(const char *view);
bool in_inner_overlay(const char *view);
long upper_path(char *out, const char *view);
bool strip_upper(char *path);
void real_to_view(char *path);
uint64_t extend_hash(uint64_t hash, const char *text);
void mark(const char *view, enum mark kind);
bool is_marked(uint64_t hash, enum mark kind);
bool can_remember_move(const char *from, const char *to);
void remember_move(const char *from, const char *to, bool original);
void record(enum event event, const struct entry *entry, const struct stat *status);
long refuse(const struct entry *entry, int error);
long blame_scratch(const struct entry *entry, long result);
int lock_overlay(void);
void unlock_overlay(const int *lock);

/* Serialises changes across all the job's threads and processes until the end of the block. */
#define LOCK_OVERLAY() __attribute__((cleanup(unlock_overlay), unused)) const int overlay_lock = lock_overlay()

/* resolve.c */
enum follow {
    FOLLOW,
    NO_FOLLOW,
    NAME_ONLY, /* not even with a trailing slash: for calls that make or remove a name */
};
static inline enum follow follow_unless(bool no_follow) { return no_follow ? NO_FOLLOW : FOLLOW; }
long descriptor_path(char *out, int descriptor);
long resolve(int folder, const char *path, enum follow follow, struct entry *entry);
long resolve_existing(int folder, const char *path, enum follow follow, struct entry *entry);
void use_attributes(struct entry *entry);

/* upper.c. The caller holds the lock. */
long check_parent(const struct entry *entry);
long mirror_folder(const char *view);
long copy_up(struct entry *entry, bool with_content);
long make_movable(struct entry *entry);
long begin_creation(const struct entry *entry);
long end_creation(const struct entry *entry, enum event event, long result);
long hide_lower(const struct entry *entry);
long discard(const struct entry *entry);

/* The operations. Each takes the arguments of the system call that it imitates. */
long guard_open(int folder, const char *path, int flags, mode_t mode);
long guard_truncate(const char *path, off_t length);
long guard_stat(int folder, const char *path, struct stat *status, int flags);
long guard_statx(int folder, const char *path, int flags, unsigned mask, void *status);
long guard_access(int folder, const char *path, int mode, int flags);
long guard_readlink(int folder, const char *path, char *out, size_t size);
long guard_chdir(const char *path);
long guard_mkdir(int folder, const char *path, mode_t mode);
long guard_mknod(int folder, const char *path, mode_t mode, dev_t device);
long guard_symlink(const char *target, int folder, const char *path);
long guard_link(int old_folder, const char *old_path, int new_folder, const char *new_path, int flags);
long guard_unlink(int folder, const char *path, int flags);
long guard_rename(int old_folder, const char *old_path, int new_folder, const char *new_path, unsigned flags);
long guard_chmod(int folder, const char *path, mode_t mode, int flags);
long guard_chown(int folder, const char *path, uid_t owner, gid_t group, int flags);
long guard_utimens(int folder, const char *path, const struct timespec times[2], int flags);

/* network.c. `caller` is an address in the code that called the exported function. */
#define CALLER __builtin_return_address(0)
void find_gate(void);
long real_connect(int socket, const void *address, socklen_t length);
bool ask(const char *kind, const char *address, unsigned port, const char *name);
bool admits_path(const char *path, const void *caller);
bool admits_connection(int socket, const struct sockaddr *address, socklen_t length, const void *caller);
bool admits_datagram(int socket, const struct sockaddr *address, socklen_t length, const void *caller);

/* listing.c */
long check_empty(const struct entry *folder);

#endif
