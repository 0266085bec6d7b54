/* CUPTI accepts every request and records nothing, so torch.profiler runs and shows only the host's side. */
#include "driver.h"

MAKES_HANDLE(cuptiSubscribe)
SUCCEEDS(cuptiUnsubscribe)
SUCCEEDS(cuptiEnableCallback)
SUCCEEDS(cuptiEnableDomain)
SUCCEEDS(cuptiFinalize)
SUCCEEDS(cuptiActivityEnable)
SUCCEEDS(cuptiActivityDisable)
SUCCEEDS(cuptiActivityEnableCudaEventDeviceTimestamps)
SUCCEEDS(cuptiActivityEnableDriverApi)
SUCCEEDS(cuptiActivityEnableRuntimeApi)
SUCCEEDS(cuptiActivityFlushAll)
SUCCEEDS(cuptiActivityPushExternalCorrelationId)
SUCCEEDS(cuptiActivityPopExternalCorrelationId)
SUCCEEDS(cuptiActivityRegisterCallbacks)
SUCCEEDS(cuptiActivityRegisterTimestampCallback)
SUCCEEDS(cuptiActivitySetAttribute)

/* NVIDIA's library would start the real driver even for these. From CUDA 13.2 it then recurses until it crashes. */
EXPORT int cuptiGetVersion(uint32_t *version) {
    enum { VERSION_IN_CUDA_12_8 = 26 };
    *version = runtime_version() < 13000 ? VERSION_IN_CUDA_12_8 : (uint32_t)runtime_version() * 10;
    return 0;
}

EXPORT int cuptiGetResultString(int result, const char **text) {
    *text = result ? "CUPTI_ERROR_UNKNOWN" : "CUPTI_SUCCESS";
    return 0;
}

EXPORT int cuptiGetCallbackName(IGNORED2, const char **name) {
    *name = "unknown";
    return 0;
}
