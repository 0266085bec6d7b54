/* cuFFT. Every plan succeeds and needs no work area, though a real one may need as much as its data. */
#include "driver.h"

enum { CUFFT_ALLOC_FAILED = 2, CUFFT_INTERNAL_ERROR = 5, CUFFT_EXEC_FAILED = 6 };

EXPORT int cufftCreate(int *plan) {
    Status status = open_library();
    *plan = 1;
    return !status ? 0 : status == ERROR_OUT_OF_MEMORY ? CUFFT_ALLOC_FAILED : CUFFT_INTERNAL_ERROR;
}

EXPORT int cufftXtMakePlanMany(IGNORED8, IGNORED4, size_t *work_bytes) {
    *work_bytes = 0;
    return 0;
}

SUCCEEDS(cufftDestroy)
SUCCEEDS(cufftSetAutoAllocation)
SUCCEEDS(cufftSetStream)
SUCCEEDS(cufftSetWorkArea)
RETURNS(cufftXtExec, launch("cufftXtExec") ? CUFFT_EXEC_FAILED : 0)
