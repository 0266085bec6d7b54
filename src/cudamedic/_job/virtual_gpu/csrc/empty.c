/* A short cut for the tensors that a CUDA kernel makes for itself.
 *
 * In a muted section the executor would only pass `empty` on to torch's own kernel, and that round trip through Python
 * costs several times the allocation. So these two stand in front of torch's entry points, and call that kernel
 * directly. A mangled name spells out its signature: if a release changes one, it is merely no longer reached.
 *
 * Only for x86-64, where the address of a returned tensor is an ordinary first argument, and so is each std::optional.
 */
#include "driver.h"

#ifdef __x86_64__
#include <dlfcn.h>
#include <stdatomic.h>

#define SIZES "EN3c108ArrayRefINS"
#define EMPTY "_ZN2at4_ops19empty_memory_format4call" SIZES "2_6SymIntEEESt8optionalINS2_10ScalarTypeEES6_INS2_6LayoutEE" \
              "S6_INS2_6DeviceEES6_IbES6_INS2_12MemoryFormatEE"
#define CUDA_EMPTY "_ZN2at4cuda12empty_symint" SIZES "1_6SymIntEEESt8optionalINS1_10ScalarTypeEES5_INS1_6LayoutEE" \
                   "S5_INS1_6DeviceEES5_IbES5_INS1_12MemoryFormatEE"
#define STRIDED "_ZN2at4_ops13empty_strided4call" SIZES "2_6SymIntEEES5_St8optionalINS2_10ScalarTypeEES6_INS2_6LayoutEE" \
                "S6_INS2_6DeviceEES6_IbE"
#define CUDA_STRIDED "_ZN2at4cuda20empty_strided_symint" SIZES "1_6SymIntEEES4_St8optionalINS1_10ScalarTypeEE" \
                     "S5_INS1_6LayoutEES5_INS1_6DeviceEES5_IbE"

typedef uintptr_t Word;
typedef struct { int8_t value; bool is_set; } OptionalEnum;
typedef struct { int8_t type, index; bool is_set; } OptionalDevice;
typedef void *Empty(void *, Word, Word, OptionalEnum, OptionalEnum, OptionalDevice, Word, Word);
typedef void *Strided(void *, Word, Word, Word, Word, OptionalEnum, OptionalEnum, OptionalDevice, Word);

enum { STRIDED_LAYOUT = 0, CUDA_DEVICE = 1, FIRST_QUANTIZED_TYPE = 12, BFLOAT16 = 15 }; /* as torch numbers them */

typedef struct {
    const char *library, *name;
    _Atomic(void *) address;
} Symbol;

static void *in_library(const char *library, const char *name) {
    void *handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
    return handle ? dlsym(handle, name) : NULL;
}

static void *look_up(Symbol *symbol) {
    if (!symbol->address) symbol->address = in_library(symbol->library, symbol->name);
    return symbol->address;
}

/* The function that the caller would have reached, in a torch that may be linked in any way. */
static void *original(Symbol *symbol, const void *caller) {
    Dl_info found;
    if (look_up(symbol)) return symbol->address;
    symbol->address = dlsym(RTLD_NEXT, symbol->name);
    if (!symbol->address && dladdr(caller, &found)) symbol->address = in_library(found.dli_fname, symbol->name);
    return symbol->address;
}

static bool is_plain_cuda(OptionalEnum type, OptionalEnum layout, OptionalDevice device) {
    bool is_plain_type = !type.is_set || type.value < FIRST_QUANTIZED_TYPE || type.value == BFLOAT16;
    bool is_strided = !layout.is_set || layout.value == STRIDED_LAYOUT;
    return is_plain_type && is_strided && device.is_set && device.type == CUDA_DEVICE;
}

EXPORT Empty empty __asm__(EMPTY);
void *empty(void *result, Word sizes, Word dimensions, OptionalEnum type, OptionalEnum layout, OptionalDevice device,
            Word is_pinned, Word format) {
    static Symbol kernel = {"libtorch_cuda.so", CUDA_EMPTY, NULL}, entry = {"libtorch_cpu.so", EMPTY, NULL};
    Empty *next = muted() && is_plain_cuda(type, layout, device) ? look_up(&kernel) : NULL;
    if (!next) next = original(&entry, __builtin_return_address(0));
    return next(result, sizes, dimensions, type, layout, device, is_pinned, format);
}

EXPORT Strided empty_strided __asm__(STRIDED);
void *empty_strided(void *result, Word sizes, Word dimensions, Word strides, Word stride_count, OptionalEnum type,
                    OptionalEnum layout, OptionalDevice device, Word is_pinned) {
    static Symbol kernel = {"libtorch_cuda.so", CUDA_STRIDED, NULL}, entry = {"libtorch_cpu.so", STRIDED, NULL};
    Strided *next = muted() && is_plain_cuda(type, layout, device) ? look_up(&kernel) : NULL;
    if (!next) next = original(&entry, __builtin_return_address(0));
    return next(result, sizes, dimensions, strides, stride_count, type, layout, device, is_pinned);
}
#endif
