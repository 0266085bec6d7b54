/* What `Route` in ../route.py does with `gc.get_referents`, several times quicker, since it builds no list.
 *
 * The job's Python loads it, and may be any release from 3.10 on, so it declares the few functions that it needs. It
 * runs no Python code, so nothing can change between its checks.
 */
#include <stddef.h>
#include <sys/types.h>

typedef struct Object Object;
typedef int Visit(Object *, void *);
typedef int Traverse(Object *, Visit *, void *);
enum { TRAVERSE_SLOT = 71 }; /* Py_tp_traverse */
enum { AHEAD = 12, CACHE_LINE_BYTES = 64 };

int PyObject_IS_GC(Object *);
Object *PyObject_Type(Object *);
void *PyType_GetSlot(Object *, int);
ssize_t PyList_Size(Object *);
Object *PyList_GetItem(Object *, ssize_t);
int PyList_Append(Object *, Object *);
ssize_t PyDict_Size(Object *);
void PyErr_Clear(void);
void Py_DecRef(Object *);

typedef struct {
    Object *const *expected; /* An address is that of a live object only once it has been met. */
    size_t count, met;
} Walk;

static int differs(Object *object, void *state) {
    Walk *walk = state;
    return walk->met == walk->count || walk->expected[walk->met++] != object;
}

static int referents_differ(Object *holder, Walk *walk) {
    if (!PyObject_IS_GC(holder)) return 0;
    Object *type = PyObject_Type(holder);
    Traverse *traverse = (Traverse *)PyType_GetSlot(type, TRAVERSE_SLOT);
    Py_DecRef(type);
    return traverse && traverse(holder, differs, walk);
}

static int are_empty_dicts(Object *const *expected, const size_t *positions, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (i + AHEAD < count) __builtin_prefetch(expected[positions[i + AHEAD]]);
        if (PyDict_Size(expected[positions[i]])) {
            PyErr_Clear(); /* Something else may have taken its address. */
            return 0;
        }
    }
    return 1;
}

/* Whether the roots, and then the referents of each holder, are the expected objects, and the empty dicts still are. If
 * so, those that are wanted are added to the list of roots. All are given by their positions among the expected. */
__attribute__((visibility("default"))) int cudamedic_follow(Object *roots, Object *const *expected, size_t count,
                                                            const size_t *holders, size_t holder_count,
                                                            const size_t *empty, size_t empty_count,
                                                            const size_t *wanted, size_t wanted_count) {
    Walk walk = {expected, count, 0};
    for (ssize_t i = 0, root_count = PyList_Size(roots); i < root_count; i++)
        if (differs(PyList_GetItem(roots, i), &walk)) return 0;
    for (size_t i = 0; i < holder_count; i++) {
        if (i + AHEAD < holder_count) { /* Waiting for memory takes most of the time. A stale address does no harm. */
            const char *later = (const char *)expected[holders[i + AHEAD]];
            __builtin_prefetch(later);
            __builtin_prefetch(later + CACHE_LINE_BYTES);
        }
        if (holders[i] >= walk.met || referents_differ(expected[holders[i]], &walk)) return 0;
    }
    if (walk.met != count || !are_empty_dicts(expected, empty, empty_count)) return 0;
    for (size_t i = 0; i < wanted_count; i++) {
        if (i + AHEAD < wanted_count) __builtin_prefetch(expected[wanted[i + AHEAD]], 1);
        if (PyList_Append(roots, expected[wanted[i]])) return 0;
    }
    return 1;
}
