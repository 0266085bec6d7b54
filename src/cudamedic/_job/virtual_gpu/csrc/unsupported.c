/* The calls that torch imports and the driver cannot answer. Each says so to the executor, and fails as not supported.
 *
 * Left undefined, they would reach NVIDIA's library, which would blame the driver's version or crash on our handles.
 */
#include "driver.h"

enum { CUBLAS_NOT_SUPPORTED = 15, CUFILE_NOT_SUPPORTED = 5007 };
enum { SPARSE_NOT_INITIALIZED = 1, SPARSE_ALLOC_FAILED = 2, SPARSE_EXECUTION_FAILED = 6, SPARSE_NOT_SUPPORTED = 10 };

static int refuse(const char *call, int code) {
    note_unsupported(call);
    return code;
}

#define RUNTIME(call) RETURNS(cuda##call, remember(refuse("cuda" #call, ERROR_NOT_SUPPORTED)))
#define DRIVER(call) RETURNS(cu##call, refuse("cu" #call, ERROR_NOT_SUPPORTED))

/* Graphs that are built or edited node by node, whose kernels the executor would never see. */
RUNTIME(StreamBeginCaptureToGraph) RUNTIME(StreamUpdateCaptureDependencies) RUNTIME(StreamUpdateCaptureDependencies_v2)
RUNTIME(GraphCreate) RUNTIME(GraphAddNode) RUNTIME(GraphAddNode_v2) RUNTIME(GraphConditionalHandleCreate)
RUNTIME(GraphDebugDotPrint) RUNTIME(GraphAddEmptyNode) RUNTIME(GraphNodeGetType)
RUNTIME(GraphNodeGetDependencies) RUNTIME(GraphNodeGetDependencies_v2)

/* Calls that extensions make. */
RUNTIME(MemcpyFromSymbol) RUNTIME(MemcpyFromSymbolAsync) RUNTIME(DeviceReset)
RUNTIME(LibraryGetGlobal) RUNTIME(LibraryGetManaged) RUNTIME(LibraryGetKernelCount) RUNTIME(LibraryGetUnifiedFunction)

/* Sharing expandable segments, multicast, green contexts and run-time linking. */
DRIVER(MemExportToShareableHandle) DRIVER(MemImportFromShareableHandle) DRIVER(MemRetainAllocationHandle)
DRIVER(MemGetAllocationPropertiesFromHandle)
DRIVER(MulticastAddDevice) DRIVER(MulticastBindMem) DRIVER(MulticastCreate) DRIVER(MulticastUnbind)
DRIVER(GreenCtxCreate) DRIVER(GreenCtxDestroy) DRIVER(GreenCtxStreamCreate) DRIVER(CtxFromGreenCtx)
DRIVER(DeviceGetDevResource) DRIVER(DevResourceGenerateDesc) DRIVER(DevSmResourceSplitByCount)
DRIVER(CtxCreate_v2) DRIVER(CtxPushCurrent_v2) DRIVER(CtxPopCurrent_v2)
DRIVER(LinkCreate_v2) DRIVER(LinkAddData_v2) DRIVER(LinkComplete)

/* cuBLASLt's tuning, which TunableOp uses. */
#define CUBLAS(call) RETURNS(cublas##call, refuse("cublas" #call, CUBLAS_NOT_SUPPORTED))
CUBLAS(LtMatmulAlgoInit) CUBLAS(LtMatmulAlgoCheck)
CUBLAS(LtMatmulAlgoConfigGetAttribute) CUBLAS(LtMatmulAlgoConfigSetAttribute)

/* cuSPARSE. Only the handle works: the sizes of its results come from the library. */
#define SPARSE(call) RETURNS(cusparse##call, refuse("cusparse" #call, SPARSE_NOT_SUPPORTED))
#define SPARSE_OBJECT(kind) SPARSE(Create##kind) SUCCEEDS(cusparseDestroy##kind)
#define SPARSE_SOLVER(kind)                                                                                            \
    SPARSE(kind##_createDescr) SPARSE(kind##_bufferSize) SPARSE(kind##_analysis) SPARSE(kind##_solve)                  \
    SUCCEEDS(cusparse##kind##_destroyDescr)
#define SPARSE_TYPE(T)                                                                                                 \
    SPARSE(T##bsrmm) SPARSE(T##bsrmv) SPARSE(T##csrgeam2) SPARSE(T##csrgeam2_bufferSizeExt)                            \
    SPARSE(T##bsrsm2_bufferSize) SPARSE(T##bsrsm2_analysis) SPARSE(T##bsrsm2_solve)                                    \
    SPARSE(T##bsrsv2_bufferSize) SPARSE(T##bsrsv2_analysis) SPARSE(T##bsrsv2_solve)                                    \
    SPARSE(T##csrmm2)

EXPORT int cusparseCreate(void **handle) {
    Status status = open_library();
    *handle = status ? NULL : new_handle();
    return !status ? 0 : status == ERROR_OUT_OF_MEMORY ? SPARSE_ALLOC_FAILED : SPARSE_NOT_INITIALIZED;
}
SUCCEEDS(cusparseDestroy) SUCCEEDS(cusparseSetStream) SUCCEEDS(cusparseSetPointerMode)
/* torch calls this before it checks a product's dtype, and that check is wanted. */
RETURNS(cusparseXcoo2csr, launch("cusparseXcoo2csr") ? SPARSE_EXECUTION_FAILED : 0)
SPARSE_TYPE(S) SPARSE_TYPE(D) SPARSE_TYPE(C) SPARSE_TYPE(Z)
SPARSE_OBJECT(Bsrsm2Info) SPARSE_OBJECT(Bsrsv2Info) SPARSE_OBJECT(DnMat) SPARSE_OBJECT(DnVec) SPARSE_OBJECT(MatDescr)
SPARSE_SOLVER(SpSM) SPARSE_SOLVER(SpSV)
SPARSE(CreateCoo) SPARSE(CreateCsr) SUCCEEDS(cusparseDestroySpMat) SPARSE(CreateIdentityPermutation)
SPARSE(CooSetStridedBatch) SPARSE(Xcsr2coo)
SPARSE(CsrSetPointers) SPARSE(CsrSetStridedBatch) SPARSE(DnMatSetStridedBatch) SPARSE(SpMatGetSize)
SPARSE(SpMatSetAttribute) SPARSE(SetMatDiagType) SPARSE(SetMatFillMode) SPARSE(SetMatIndexBase) SPARSE(SetMatType)
SPARSE(SDDMM) SPARSE(SDDMM_bufferSize) SPARSE(SDDMM_preprocess) SPARSE(SpMM) SPARSE(SpMM_bufferSize)
SPARSE(SpMV) SPARSE(SpMV_bufferSize) SPARSE(SpGEMM_createDescr) SPARSE(SpGEMM_workEstimation) SPARSE(SpGEMM_compute)
SPARSE(SpGEMM_copy) SUCCEEDS(cusparseSpGEMM_destroyDescr)
SPARSE(Xbsrsm2_zeroPivot) SPARSE(Xbsrsv2_zeroPivot) SPARSE(XcoosortByRow)
SPARSE(Xcoosort_bufferSizeExt) SPARSE(Xcsrgeam2Nnz) SPARSE(Xcsrsort) SPARSE(Xcsrsort_bufferSizeExt)

/* cuSPARSELt, for 2:4 sparsity. */
SPARSE(LtInit) SPARSE(LtDenseDescriptorInit) SPARSE(LtStructuredDescriptorInit) SPARSE(LtMatmul) SPARSE(LtMatmulSearch)
SPARSE(LtMatmulAlgGetAttribute) SPARSE(LtMatmulAlgSetAttribute) SPARSE(LtMatmulAlgSelectionInit)
SPARSE(LtMatmulDescriptorInit) SPARSE(LtMatmulDescSetAttribute) SPARSE(LtMatmulGetWorkspace) SPARSE(LtMatmulPlanInit)
SPARSE(LtSpMMACompress2) SPARSE(LtSpMMACompressedSize2)
SUCCEEDS(cusparseLtMatDescriptorDestroy) SUCCEEDS(cusparseLtMatmulPlanDestroy)

/* cuFile, for GPUDirect Storage. Its status is a pair of integers, and a transfer returns the first one negated. */
typedef struct {
    int error, cuda_error;
} FileStatus;
#define FILE_STATUS(call)                                                                                              \
    EXPORT FileStatus cuFile##call(void) { return (FileStatus){refuse("cuFile" #call, CUFILE_NOT_SUPPORTED), 0}; }
#define FILE_TRANSFER(call) EXPORT long cuFile##call(void) { return -refuse("cuFile" #call, CUFILE_NOT_SUPPORTED); }
FILE_STATUS(BufRegister) FILE_STATUS(BufDeregister) FILE_STATUS(HandleRegister) SUCCEEDS(cuFileHandleDeregister)
FILE_TRANSFER(Read) FILE_TRANSFER(Write) FILE_STATUS(ReadAsync) FILE_STATUS(WriteAsync)
