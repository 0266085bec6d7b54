/* What belongs to the process as a whole: the lock, its passage through fork, and opaque handles. */
#include "driver.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static void before_fork(void) { pthread_mutex_lock(&mutex); }

static void after_fork_in_child(void) {
    forbid_cuda_after_fork();
    ledger_forget_after_fork();
    clear_accounts_after_fork();
    unlock();
}

static void watch_forks(void) { pthread_atfork(before_fork, unlock, after_fork_in_child); }

void lock(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    pthread_mutex_lock(&mutex);
}

void unlock(void) { pthread_mutex_unlock(&mutex); }

/* Distinct, since callers key their caches by handle. Never dereferenced. */
void *new_handle(void) {
    static atomic_uintptr_t next = 0x10000;
    return (void *)atomic_fetch_add(&next, 16);
}

/* Follows the real runtime that torch has loaded beside us. The minor version is nominal. */
int runtime_version(void) {
    void *runtime = dlopen("libcudart.so.12", RTLD_LAZY | RTLD_NOLOAD);
    if (!runtime) return 13000;
    dlclose(runtime);
    return 12080;
}
