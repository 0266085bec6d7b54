/* What cudnn.c and rnn.c share. */
#ifndef CUDAMEDIC_CUDNN_H
#define CUDAMEDIC_CUDNN_H

#include "driver.h"

#include <stdlib.h>

/* cuDNN 9's numbers. */
enum {
    CUDNN_BAD_PARAM = 2000,
    CUDNN_INTERNAL_ERROR = 4000,
    CUDNN_HOST_ALLOCATION_FAILED = 4003,
    CUDNN_EXECUTION_FAILED = 5000,
};

#define MAX_DIMENSIONS 8

typedef struct {
    int data_type, rank, sizes[MAX_DIMENSIONS], strides[MAX_DIMENSIONS];
} TensorDescriptor;

#define CUDNN_RUNS(routine) RETURNS(cudnn##routine, launch("cudnn" #routine) ? CUDNN_EXECUTION_FAILED : 0)

/* A descriptor whose contents the driver needs later. */
#define STORED_DESCRIPTOR(kind, Type)                                                                                  \
    EXPORT int cudnnCreate##kind##Descriptor(Type **descriptor) {                                                      \
        *descriptor = calloc(1, sizeof(Type));                                                                         \
        return *descriptor ? 0 : CUDNN_HOST_ALLOCATION_FAILED;                                                         \
    }                                                                                                                  \
    EXPORT int cudnnDestroy##kind##Descriptor(Type *descriptor) {                                                      \
        free(descriptor);                                                                                              \
        return 0;                                                                                                      \
    }

#endif
