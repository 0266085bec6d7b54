/* What the job's processes share through the state folder: where the upper trees are, which paths have changed, which
 * folders have moved, the journal and the lock.
 *
 * Without OVERLAY_VARIABLE the whole file system counts as scratch, so the library changes nothing.
 */
#include "guard.h"

#include <sys/file.h>
#include <sys/mman.h>
#include <sys/uio.h>

#define MARK_BITS (1u << 23)
#define MOVES_BYTES (1u << 18)

struct shared {
    uint8_t scratch_full; /* first, because the launcher reads it */
    uint32_t moves_length;
    char moves[MOVES_BYTES];      /* folder renames in order, as "from\0to\0" */
    uint8_t marks[MARK_BITS / 8]; /* one bit per hashed path; a collision costs a look in the upper tree, no more */
};

static struct shared unshared;
static struct shared *shared = &unshared;
static bool started;
static char state[PATH_MAX], scratch[PATH_MAX], upper[PATH_MAX], shm_upper[PATH_MAX], journal[PATH_MAX];
static __thread __attribute__((tls_model("initial-exec"))) bool holds_lock;

static void map_shared(void) {
    char path[PATH_MAX];
    long file = join(path, state, "shared") < 0 ? -1 : real_open(path, O_RDWR | O_CLOEXEC, 0);
    if (file < 0)
        return;
    /* Blocks are claimed now: on a disk that fills up later, touching a hole would raise SIGBUS. */
    if (CALL(SYS_lseek, file, 0, SEEK_END) >= (long)sizeof *shared ||
        CALL(SYS_fallocate, file, 0, 0, sizeof *shared) == 0 || CALL(SYS_ftruncate, file, sizeof *shared) == 0) {
        long address = CALL(SYS_mmap, 0, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
        if (address > 0)
            shared = (struct shared *)address;
    }
    real_close(file);
}

/* Other libraries' constructors may get here first, through state_folder. Either way no second thread exists yet. */
__attribute__((constructor)) static void start(void) {
    if (started || !environ)
        return;
    const char *folder = getenv(OVERLAY_VARIABLE);
    started = folder != NULL; /* a fork of a process that had no overlay may be given one */
    if (!folder || folder[0] != '/' || concatenate(state, folder, "") < 0)
        return;
    parent_of(scratch, state);
    join(upper, state, "upper");
    join(journal, state, "journal");
    join(shm_upper, state, "shm");
    read_link(shm_upper, shm_upper); /* a link when /dev/shm could hold the tree, and otherwise the tree itself */
    map_shared();
    remember_environment();
    find_gate();
    mark(scratch, CHANGED);
    mark(SHM, MIRRORED);
}

/* "" when the overlay is off. */
const char *state_folder(void) {
    start();
    return state;
}

bool in_scratch(const char *view) { return below(view, scratch) != NULL; }

/* A job may run a guard of its own. The markers in that one's trees are plain symlinks to this one. */
bool in_inner_overlay(const char *view) {
    const char *rest = below(view, scratch);
    return rest && (strstr(rest, "/guard/upper") || strstr(rest, "/guard/shm"));
}

long upper_path(char *out, const char *view) {
    if (in_scratch(view))
        return concatenate(out, view, "");
    const char *rest = below(view, SHM);
    return rest ? concatenate(out, shm_upper, rest) : concatenate(out, upper, view);
}

/* Upper paths reach the job through the kernel: as a script's $0, or in /proc/self/maps. They mean their view path. */
bool strip_upper(char *path) {
    const char *rest;
    if (!*state_folder())
        return false;
    if ((rest = below(path, upper)))
        concatenate(path, *rest ? "" : "/", rest);
    else if ((rest = below(path, shm_upper)))
        concatenate(path, SHM, rest);
    return rest != NULL;
}

/* Turns the kernel's name for an open file or folder into the name that it has in the view now. */
void real_to_view(char *path) {
    if (strip_upper(path) || in_scratch(path))
        return;
    const char *end = shared->moves + __atomic_load_n(&shared->moves_length, __ATOMIC_ACQUIRE);
    for (const char *from = shared->moves; from < end;) {
        const char *to = from + strlen(from) + 1, *rest = below(path, from);
        if (rest)
            concatenate(path, to, rest);
        from = to + strlen(to) + 1;
    }
}

bool can_remember_move(const char *from, const char *to) {
    return shared->moves_length + strlen(from) + strlen(to) + 2 <= MOVES_BYTES;
}

/* A folder of the job's own matters only once a lower one has moved, and so might be inside it. */
void remember_move(const char *from, const char *to, bool original) {
    if ((!original && shared->moves_length == 0) || !can_remember_move(from, to))
        return;
    char *end = stpcpy(stpcpy(shared->moves + shared->moves_length, from) + 1, to) + 1;
    __atomic_store_n(&shared->moves_length, (uint32_t)(end - shared->moves), __ATOMIC_RELEASE);
}

/* FNV-1a, which lets a walk hash every prefix of a path in one pass. */
uint64_t extend_hash(uint64_t hash, const char *text) {
    for (; *text; text++)
        hash = (hash ^ (uint8_t)*text) * 0x100000001b3u;
    return hash;
}

static uint32_t mark_bit(uint64_t hash, enum mark kind) { return (uint32_t)(((hash >> 32) ^ hash) + kind) % MARK_BITS; }

void mark(const char *view, enum mark kind) {
    uint32_t bit = mark_bit(extend_hash(EMPTY_PATH_HASH, view), kind);
    __atomic_fetch_or(&shared->marks[bit / 8], 1 << bit % 8, __ATOMIC_SEQ_CST);
}

bool is_marked(uint64_t hash, enum mark kind) {
    uint32_t bit = mark_bit(hash, kind);
    return __atomic_load_n(&shared->marks[bit / 8], __ATOMIC_ACQUIRE) >> bit % 8 & 1;
}

/* The format is described in journal.py. The file is opened each time because jobs close descriptors wholesale. */
static void append(enum event event, unsigned long first, unsigned long second, const struct entry *entry) {
    long file = real_open(journal, O_WRONLY | O_APPEND | O_CLOEXEC, 0);
    if (file < 0)
        return;
    char header[96];
    int length = snprintf(header, sizeof header, "%c %ld %ld %lu %lu", event, CALL(SYS_getpid), CALL(SYS_gettid), first,
                          second);
    struct iovec parts[] = {
        {header, (size_t)length + 1},
        {(void *)entry->view, strlen(entry->view) + 1},
        {(void *)entry->spelling, strlen(entry->spelling) + 1},
    };
    if (CALL(SYS_writev, file, parts, 3) == -ENOSPC)
        shared->scratch_full = 1;
    real_close(file);
}

void record(enum event event, const struct entry *entry, const struct stat *status) {
    append(event, status->st_dev, status->st_ino, entry);
}

/* Fails an operation that would have worked without the guard, and leaves word so that the script is not blamed. */
long refuse(const struct entry *entry, int error) {
    append(REFUSED, (unsigned long)error, 0, entry);
    return -error;
}

long blame_scratch(const struct entry *entry, long result) {
    if ((result != -ENOSPC && result != -EDQUOT) || (below(entry->view, SHM) && !in_scratch(shm_upper)))
        return result;
    shared->scratch_full = 1;
    return refuse(entry, (int)-result);
}

/* A fresh descriptor makes flock exclude other threads too, and the kernel frees the lock of a killed process. */
int lock_overlay(void) {
    if (holds_lock || !*state_folder())
        return -1; /* a signal handler must not wait for the thread that it interrupted */
    long file = real_open(journal, O_WRONLY | O_CLOEXEC, 0);
    if (file < 0)
        return -1;
    /* nvcc closes its stdout and opens a file in its place, so the lock must not take a standard descriptor. */
    long moved = file > 2 ? -1 : CALL(SYS_fcntl, file, F_DUPFD_CLOEXEC, 3);
    if (moved >= 0) {
        real_close((int)file);
        file = moved;
    }
    holds_lock = true;
    while (CALL(SYS_flock, file, LOCK_EX) == -EINTR) {
    }
    return (int)file;
}

void unlock_overlay(const int *lock) {
    if (*lock < 0)
        return;
    CALL(SYS_flock, *lock, LOCK_UN); /* closing is not enough if another thread has forked meanwhile */
    real_close(*lock);
    holds_lock = false;
}
