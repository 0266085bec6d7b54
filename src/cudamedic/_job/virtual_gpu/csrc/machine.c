/* The machine's GPUs, as ../machine.py wrote them in the environment, and which of them CUDA may see.
 *
 * GPUs are always in PCI order, whatever CUDA_DEVICE_ORDER says. There are no MIG instances.
 */
#include "driver.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static Gpu gpus[MAX_GPUS];
static int gpus_present;

static void read_machine(void) {
    const char *text = getenv("CUDAMEDIC_MACHINE");
    while (text && gpus_present < MAX_GPUS) {
        Gpu *gpu = &gpus[gpus_present];
        int fields = sscanf(text, "%" SCNu64 ",%" SCNu64 ",%" SCNu64 ",%d,%d,%d,%63[^,],%95[^;]", &gpu->capacity_bytes,
                            &gpu->busy_bytes, &gpu->context_bytes, &gpu->major, &gpu->minor, &gpu->multiprocessors,
                            gpu->uuid, gpu->name);
        if (fields != 8) break;
        gpus_present++;
        if ((text = strchr(text, ';'))) text++;
    }
}

int gpu_count(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_machine);
    return gpus_present;
}

const Gpu *gpu_at(int index) { return &gpus[index]; }

void gpu_uuid_bytes(const Gpu *gpu, unsigned char bytes[16]) {
    memset(bytes, 0, 16);
    const char *text = gpu->uuid + strlen("GPU-");
    for (int i = 0, length; i < 16; i++, text += length) {
        if (*text == '-') text++;
        if (sscanf(text, "%2hhx%n", &bytes[i], &length) != 1) return;
    }
}

/* CUDA_VISIBLE_DEVICES lists indices or UUIDs. The first invalid entry ends the list, and a repeat voids it. Like
 * torch's own parser, whose count must agree, these look for repeats even after an entry that names an absent GPU. */

static const char *next_entry(const char *entry) {
    const char *comma = strchr(entry, ',');
    return comma ? comma + 1 : NULL;
}

static long leading_index(const char *entry) {
    char *end;
    long index = strtol(entry, &end, 10);
    return end == entry ? -1 : index;
}

static int parse_indices(const char *list, int indices[MAX_GPUS]) {
    int count = 0;
    bool ended = false;
    for (const char *entry = list; entry && leading_index(entry) >= 0; entry = next_entry(entry)) {
        long index = leading_index(entry);
        for (const char *earlier = list; earlier != entry; earlier = next_entry(earlier))
            if (leading_index(earlier) == index) return 0;
        ended = ended || index >= gpu_count();
        if (!ended) indices[count++] = (int)index;
    }
    return count;
}

static bool is_uuid(const char *entry) { return strncmp(entry, "GPU-", 4) == 0; }

/* The one GPU whose UUID starts so, or -1. */
static int match_uuid(const char *prefix, size_t length) {
    int found = -1;
    for (int i = 0; i < gpu_count(); i++) {
        if (strncmp(gpus[i].uuid, prefix, length) != 0) continue;
        if (found >= 0) return -1;
        found = i;
    }
    return found;
}

static int parse_uuids(const char *list, int indices[MAX_GPUS]) {
    int count = 0;
    bool ended = false;
    for (const char *entry = list; entry && is_uuid(entry); entry = next_entry(entry)) {
        size_t length = strcspn(entry, ",");
        for (const char *earlier = list; earlier != entry; earlier = next_entry(earlier))
            if (strcspn(earlier, ",") == length && strncmp(earlier, entry, length) == 0) return 0;
        int index = match_uuid(entry, length);
        ended = ended || index < 0;
        if (ended) continue;
        for (int i = 0; i < count; i++)
            if (indices[i] == index) return 0;
        indices[count++] = index;
    }
    return count;
}

static int parse_visible(const char *list, int indices[MAX_GPUS]) {
    if (list) return is_uuid(list) ? parse_uuids(list, indices) : parse_indices(list, indices);
    for (int i = 0; i < gpu_count(); i++) indices[i] = i;
    return gpu_count();
}

static int visible[MAX_GPUS];
static atomic_int visible_gpus;
static atomic_bool started, forked;

Status start_cuda(void) {
    if (!started) {
        lock();
        if (!started) visible_gpus = parse_visible(getenv("CUDA_VISIBLE_DEVICES"), visible);
        started = true;
        unlock();
    }
    return forked ? ERROR_NOT_INITIALIZED : visible_gpus ? SUCCESS : ERROR_NO_DEVICE;
}

/* As on a real machine, a child that was forked after CUDA initialised cannot use it. */
void forbid_cuda_after_fork(void) { forked = visible_gpus > 0; }

Status check_device(int cuda_index) {
    Status status = start_cuda();
    if (status) return status;
    return cuda_index >= 0 && cuda_index < visible_gpus ? SUCCESS : ERROR_INVALID_DEVICE;
}

int visible_count(void) { return visible_gpus; }

int physical_index(int cuda_index) { return visible[cuda_index]; }

EXPORT int cudamedic_visible(int indices[MAX_GPUS]) {
    int count = visible_gpus;
    memcpy(indices, visible, (size_t)count * sizeof *indices);
    return count;
}
