/* NVRTC, with which torch compiles some operators at first use. Any source compiles at once, to a dummy image.
 *
 * That image must never reach a real GPU: ../machine.py turns torch's kernel cache off. Other users of NVRTC that keep
 * a cache on disk are not stopped here.
 */
#include "driver.h"

#include <string.h>

static const char image[] = "cudamedic: an empty kernel";

EXPORT int nvrtcVersion(int *major, int *minor) {
    *major = runtime_version() / 1000;
    *minor = runtime_version() % 1000 / 10;
    return 0;
}

MAKES_HANDLE(nvrtcCreateProgram)
SUCCEEDS(nvrtcDestroyProgram)
SUCCEEDS(nvrtcAddNameExpression)
SUCCEEDS(nvrtcCompileProgram)

EXPORT int nvrtcGetCUBINSize(IGNORED, size_t *bytes) {
    *bytes = sizeof image;
    return 0;
}
ALIAS(nvrtcGetPTXSize, nvrtcGetCUBINSize)

EXPORT int nvrtcGetCUBIN(IGNORED, char *output) {
    memcpy(output, image, sizeof image);
    return 0;
}
ALIAS(nvrtcGetPTX, nvrtcGetCUBIN)

EXPORT int nvrtcGetProgramLogSize(IGNORED, size_t *bytes) {
    *bytes = 1;
    return 0;
}

EXPORT int nvrtcGetProgramLog(IGNORED, char *log) {
    *log = '\0';
    return 0;
}

EXPORT int nvrtcGetLoweredName(IGNORED, const char *expression, const char **lowered) {
    *lowered = expression;
    return 0;
}

EXPORT const char *nvrtcGetErrorString(int status) { return status ? "NVRTC_ERROR unknown" : "NVRTC_SUCCESS"; }
