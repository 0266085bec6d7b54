/* The ledger: how much each process of the job holds on each GPU, in a file that they all map.
 *
 * Record locks do the bookkeeping. Byte 0 guards the whole table, and a process holds byte 1 + i while entry i is its
 * own. The kernel drops such a lock at exit or exec, and a forked child does not inherit it, so an entry with no lock
 * is dead. A process that cannot use the file, or finds it full, counts by itself.
 */
#include "driver.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

typedef struct {
    int pid; /* 0 if the entry is free. */
    uint64_t bytes[MAX_GPUS];
} Entry;

typedef struct {
    int entries_used;
    Entry entries[MAX_PROCESSES];
} Table;

static bool opened;
static int file = -1;
static Table *table;
static Entry unlisted;
static Entry *own = &unlisted;

static void open_table(void) {
    opened = true;
    const char *path = getenv("CUDAMEDIC_LEDGER");
    /* A raw call, so that the file guard cannot hand this process a copy of its own. */
    file = path ? (int)syscall(SYS_openat, AT_FDCWD, path, O_RDWR | O_CLOEXEC) : -1;
    if (file < 0 || ftruncate(file, sizeof *table) != 0) return;
    void *mapped = mmap(NULL, sizeof *table, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (mapped != MAP_FAILED) table = mapped;
}

static struct flock byte_lock(short type, int byte) {
    return (struct flock){.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
}

static bool set_lock(int command, short type, int byte) {
    struct flock request = byte_lock(type, byte);
    while (fcntl(file, command, &request) != 0)
        if (errno != EINTR) return false;
    return true;
}

static bool owner_is_dead(int index) {
    struct flock query = byte_lock(F_WRLCK, 1 + index);
    return fcntl(file, F_GETLK, &query) == 0 && query.l_type == F_UNLCK;
}

/* Locks the table and frees the entries of the dead. Returns the number of entries to read. */
static int begin(void) {
    if (!opened) open_table();
    if (!table) return 0;
    set_lock(F_SETLKW, F_WRLCK, 0);
    for (int i = 0; i < table->entries_used; i++) {
        Entry *entry = &table->entries[i];
        if (entry->pid && entry != own && owner_is_dead(i)) memset(entry, 0, sizeof *entry);
    }
    return table->entries_used;
}

static void end(void) {
    if (table) set_lock(F_SETLK, F_UNLCK, 0);
}

static void claim_entry(void) {
    for (int i = 0; table && own == &unlisted && i < MAX_PROCESSES; i++) {
        if (table->entries[i].pid) continue;
        if (!set_lock(F_SETLK, F_WRLCK, 1 + i)) return;
        own = &table->entries[i];
        *own = unlisted;
        own->pid = getpid();
        unlisted = (Entry){0};
        if (i >= table->entries_used) table->entries_used = i + 1;
    }
}

static uint64_t sum(int entries, int gpu) {
    uint64_t bytes = unlisted.bytes[gpu];
    for (int i = 0; i < entries; i++) bytes += table->entries[i].bytes[gpu];
    return bytes;
}

bool ledger_add(int gpu, uint64_t bytes, uint64_t limit_bytes) {
    uint64_t held_bytes = sum(begin(), gpu);
    bool fits = bytes <= limit_bytes && held_bytes <= limit_bytes - bytes;
    if (fits) {
        claim_entry();
        own->bytes[gpu] += bytes;
    }
    end();
    return fits;
}

void ledger_subtract(int gpu, uint64_t bytes) {
    begin();
    own->bytes[gpu] -= bytes;
    end();
}

uint64_t ledger_total(int gpu) {
    uint64_t bytes = sum(begin(), gpu);
    end();
    return bytes;
}

int ledger_holders(int gpu, Holder holders[MAX_PROCESSES]) {
    int count = 0, entries = begin();
    for (int i = 0; i < entries; i++) {
        const Entry *entry = &table->entries[i];
        if (entry->bytes[gpu]) holders[count++] = (Holder){entry->pid, entry->bytes[gpu]};
    }
    end();
    if (unlisted.bytes[gpu] && count < MAX_PROCESSES) holders[count++] = (Holder){getpid(), unlisted.bytes[gpu]};
    return count;
}

/* The child maps the file afresh if it needs it: children often close the descriptors that they inherit. */
void ledger_forget_after_fork(void) {
    if (table) munmap(table, sizeof *table);
    if (file >= 0) close(file);
    opened = false;
    file = -1;
    table = NULL;
    unlisted = (Entry){0};
    own = &unlisted;
}
