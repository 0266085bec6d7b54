/* cuSOLVER's dense routines, for torch.linalg. None needs a workspace, though a real one may need as much as its data.
 *
 * Each reports through an integer on the device, which a muted section reads back as 0: success.
 */
#include "driver.h"

enum { CUSOLVER_ALLOC_FAILED = 2, CUSOLVER_EXECUTION_FAILED = 6, CUSOLVER_INTERNAL_ERROR = 7 };

EXPORT int cusolverDnCreate(void **handle) {
    Status status = open_library();
    *handle = status ? NULL : new_handle();
    return !status ? 0 : status == ERROR_OUT_OF_MEMORY ? CUSOLVER_ALLOC_FAILED : CUSOLVER_INTERNAL_ERROR;
}
SUCCEEDS(cusolverDnDestroy)
SUCCEEDS(cusolverDnSetStream)

#define SETTINGS(kind) MAKES_HANDLE(cusolverDnCreate##kind) SUCCEEDS(cusolverDnDestroy##kind)
SETTINGS(Params)
SETTINGS(GesvdjInfo)
SETTINGS(SyevjInfo)
SUCCEEDS(cusolverDnXgesvdjSetMaxSweeps)
SUCCEEDS(cusolverDnXgesvdjSetSortEig)
SUCCEEDS(cusolverDnXgesvdjSetTolerance)
SUCCEEDS(cusolverDnXsyevjSetSortEig)

#define RUNS(routine) RETURNS(cusolverDn##routine, launch("cusolverDn" #routine) ? CUSOLVER_EXECUTION_FAILED : 0)

/* A routine, and the query for its workspace, whose result follows the given arguments. */
#define SIZED(routine, ...)                                                                                            \
    RUNS(routine)                                                                                                      \
    EXPORT int cusolverDn##routine##_bufferSize(__VA_ARGS__, int *elements) {                                          \
        *elements = 0;                                                                                                 \
        return 0;                                                                                                      \
    }

#define TYPE(T, symmetric, orthogonal)                                                                                 \
    RUNS(T##getrs) RUNS(T##potrs) RUNS(T##potrsBatched) RUNS(T##potrfBatched)                                          \
    SIZED(T##gesvd, IGNORED2, IGNORED)                                                                                 \
    SIZED(T##sytrf, IGNORED4)                                                                                          \
    SIZED(T##geqrf, IGNORED4, IGNORED)                                                                                 \
    SIZED(T##getrf, IGNORED4, IGNORED)                                                                                 \
    SIZED(T##potrf, IGNORED4, IGNORED)                                                                                 \
    SIZED(T##symmetric##evd, IGNORED4, IGNORED2, IGNORED)                                                              \
    SIZED(T##symmetric##evj, IGNORED4, IGNORED2, IGNORED)                                                              \
    SIZED(T##symmetric##evjBatched, IGNORED4, IGNORED2, IGNORED)                                                       \
    SIZED(T##orthogonal##gqr, IGNORED4, IGNORED2, IGNORED)                                                             \
    SIZED(T##orthogonal##mqr, IGNORED8, IGNORED2, IGNORED)                                                             \
    SIZED(T##gesvdjBatched, IGNORED8, IGNORED2, IGNORED)                                                               \
    SIZED(T##gesvdj, IGNORED8, IGNORED4)                                                                               \
    SIZED(T##gesvdaStridedBatched, IGNORED8, IGNORED8)
TYPE(S, sy, or)
TYPE(D, sy, or)
TYPE(C, he, un)
TYPE(Z, he, un)

/* The 64-bit API, which has a workspace on each side. */
#define GENERIC(routine, ...)                                                                                          \
    RUNS(X##routine)                                                                                                   \
    EXPORT int cusolverDnX##routine##_bufferSize(__VA_ARGS__, size_t *device_bytes, size_t *host_bytes) {              \
        *device_bytes = *host_bytes = 0;                                                                               \
        return 0;                                                                                                      \
    }
RUNS(Xpotrs)
GENERIC(potrf, IGNORED8)
GENERIC(geqrf, IGNORED8, IGNORED2)
GENERIC(syevd, IGNORED8, IGNORED2, IGNORED)
GENERIC(syevBatched, IGNORED8, IGNORED2, IGNORED)
GENERIC(sytrs, IGNORED8, IGNORED2, IGNORED)
GENERIC(geev, IGNORED8, IGNORED8, IGNORED)
