/* cuBLAS and cuBLASLt. Arguments are not checked, and a result meant for the host is not written.
 *
 * Their workspaces need no estimate: torch allocates them itself.
 */
#include "layouts.h"

enum { CUBLAS_NOT_INITIALIZED = 1, CUBLAS_ALLOC_FAILED = 3, CUBLAS_EXECUTION_FAILED = 13 };

static int run(const char *call) {
    Status status = launch(call);
    return !status ? 0 : status == ERROR_OUT_OF_MEMORY ? CUBLAS_ALLOC_FAILED : CUBLAS_EXECUTION_FAILED;
}

EXPORT int cublasCreate_v2(void **handle) {
    Status status = open_library();
    *handle = status ? NULL : new_handle();
    return !status ? 0 : status == ERROR_OUT_OF_MEMORY ? CUBLAS_ALLOC_FAILED : CUBLAS_NOT_INITIALIZED;
}
ALIAS(cublasLtCreate, cublasCreate_v2)
SUCCEEDS(cublasDestroy_v2)
SUCCEEDS(cublasLtDestroy)

EXPORT int cublasGetMathMode(IGNORED, int *mode) {
    *mode = 0;
    return 0;
}
ALIAS(cublasGetPointerMode_v2, cublasGetMathMode)
SUCCEEDS(cublasSetMathMode)
SUCCEEDS(cublasSetPointerMode_v2)
SUCCEEDS(cublasSetSmCountTarget)
SUCCEEDS(cublasSetStream_v2)
SUCCEEDS(cublasSetWorkspace_v2)

#define RUNS(routine) RETURNS(cublas##routine, run("cublas" #routine))
/* These report bad arguments through a host integer, which torch reads. */
#define RUNS_WITH_INFO(routine, ...)                                                                                   \
    EXPORT int cublas##routine(__VA_ARGS__, int *info) {                                                               \
        *info = 0;                                                                                                     \
        return run("cublas" #routine);                                                                                 \
    }

#define ANY_TYPE(T)                                                                                                    \
    RUNS(T##axpy_v2) RUNS(T##copy_v2) RUNS(T##rot_v2) RUNS(T##rotg_v2) RUNS(T##scal_v2) RUNS(T##swap_v2)               \
    RUNS(T##gemv_v2) RUNS(T##symv_v2) RUNS(T##syr_v2) RUNS(T##syr2_v2) RUNS(T##trmv_v2) RUNS(T##trsv_v2)               \
    RUNS(T##gemm_v2) RUNS(T##symm_v2) RUNS(T##syrk_v2) RUNS(T##syr2k_v2) RUNS(T##trmm_v2) RUNS(T##trsm_v2)             \
    RUNS(T##gemmBatched) RUNS(T##gemmStridedBatched) RUNS(T##trsmBatched) RUNS(T##getrfBatched)                        \
    RUNS_WITH_INFO(T##getrsBatched, IGNORED8, IGNORED)                                                                 \
    RUNS_WITH_INFO(T##gelsBatched, IGNORED8, IGNORED)                                                                  \
    RUNS_WITH_INFO(T##geqrfBatched, IGNORED4, IGNORED2)
#define REAL_TYPE(T, t)                                                                                                \
    ANY_TYPE(T) RUNS(I##t##amax_v2) RUNS(I##t##amin_v2)                                                                \
    RUNS(T##asum_v2) RUNS(T##dot_v2) RUNS(T##nrm2_v2) RUNS(T##rotm_v2) RUNS(T##rotmg_v2) RUNS(T##ger_v2)
#define COMPLEX_TYPE(T, t, R, r)                                                                                       \
    ANY_TYPE(T) RUNS(I##t##amax_v2) RUNS(I##t##amin_v2)                                                                \
    RUNS(R##t##asum_v2) RUNS(R##t##nrm2_v2) RUNS(T##r##rot_v2) RUNS(T##r##scal_v2) RUNS(T##dotc_v2) RUNS(T##dotu_v2)   \
    RUNS(T##gerc_v2) RUNS(T##geru_v2) RUNS(T##hemv_v2) RUNS(T##her_v2) RUNS(T##her2_v2)                                \
    RUNS(T##hemm_v2) RUNS(T##herk_v2) RUNS(T##her2k_v2)

REAL_TYPE(S, s)
REAL_TYPE(D, d)
COMPLEX_TYPE(C, c, S, s)
COMPLEX_TYPE(Z, z, D, d)
RUNS(DotEx)
RUNS(GemmEx)
RUNS(GemmBatchedEx)
RUNS(GemmStridedBatchedEx)
RUNS(SgemmEx)
RUNS(Hgemm)
RUNS(HgemmStridedBatched)
RUNS(GetMatrixAsync)
RUNS(GetVectorAsync)
RUNS(SetMatrixAsync)
RUNS(SetVectorAsync)
RUNS(LtMatmul)

#define LT_DESCRIPTOR(kind)                                                                                            \
    MAKES_HANDLE(cublasLt##kind##Create) SUCCEEDS(cublasLt##kind##SetAttribute) SUCCEEDS(cublasLt##kind##Destroy)
LT_DESCRIPTOR(MatmulDesc)
LT_DESCRIPTOR(MatmulPreference)
LT_DESCRIPTOR(MatrixLayout)

EXPORT int cublasLtMatmulAlgoGetHeuristic(IGNORED4, IGNORED2, IGNORED2, MatmulHeuristic *results, int *count) {
    *results = (MatmulHeuristic){.wavesCount = 1};
    *count = 1;
    return 0;
}
