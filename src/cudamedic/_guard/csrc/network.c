/* Lets a connection or a datagram through only if the launcher's gatekeeper admits it, or Python has vouched for it.
 *
 * network/gate.py describes the question. A program that bypasses libc is caught by network/seccomp.py instead.
 */
#include "guard.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <stddef.h>
#include <sys/un.h>

#define GATE_VARIABLE "CUDAMEDIC_GUARD_GATE"
#define JUDGED 0x6d656463 /* in connect's unused fourth argument, this tells the seccomp filter to stand aside */
#define PATH_OFFSET offsetof(struct sockaddr_un, sun_path)
#define REMEMBERED_NAMES 64
#define LIBRARY_SLOTS 8

static struct sockaddr_un gate;
static socklen_t gate_length;
static __thread __attribute__((tls_model("initial-exec"))) bool thread_is_admitted;
/* Libraries whose own connections are reads. The first two look up names, as over NIS. Python sets the rest. */
static char libraries[LIBRARY_SLOTS][32] = {"libnss_", "libtirpc"};
static bool has_connected_datagrams;
/* The latest look-ups, so that an address can be reported, and allowed, under the name that the job gave. */
static struct {
    char address[INET6_ADDRSTRLEN], name[256];
} names[REMEMBERED_NAMES];
static unsigned name_count;

void find_gate(void) {
    const char *name = getenv(GATE_VARIABLE);
    if (!name || name[0] != '@' || strlen(name) >= sizeof gate.sun_path)
        return;
    gate.sun_family = AF_UNIX;
    strcpy(gate.sun_path + 1, name + 1);
    gate_length = PATH_OFFSET + strlen(name);
}

EXPORT(void, cudamedic_admit_thread, int is_admitted) { thread_is_admitted = is_admitted; }

/* Each call with `is_admitted` takes a slot, and each one without frees one. */
EXPORT(void, cudamedic_admit_library, const char *name, int is_admitted) {
    for (size_t slot = 0; slot < LIBRARY_SLOTS; slot++)
        if (strcmp(libraries[slot], is_admitted ? "" : name) == 0) {
            snprintf(libraries[slot], sizeof libraries[slot], "%s", is_admitted ? name : "");
            return;
        }
}

static bool is_vouched_for(const void *caller) {
    Dl_info library;
    if (!*state_folder() || thread_is_admitted)
        return true;
    if (!dladdr(caller, &library) || !library.dli_fname)
        return false;
    for (size_t slot = 0; slot < LIBRARY_SLOTS; slot++)
        if (*libraries[slot] && starts_with(last_name(library.dli_fname), libraries[slot]))
            return true;
    return false;
}

long real_connect(int socket, const void *address, socklen_t length) {
    return CALL(SYS_connect, socket, address, length, JUDGED);
}

/* No answer is a refusal. */
bool ask(const char *kind, const char *address, unsigned port, const char *name) {
    char question[PATH_MAX + 320], answer = 0;
    int length = snprintf(question, sizeof question, "%ld%c%s%c%s%c%u%c%s", CALL(SYS_getpid), 0, kind, 0, address, 0,
                          port, 0, name);
    long line = CALL(SYS_socket, AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), result;
    while ((result = real_connect((int)line, &gate, gate_length)) == -EINTR) {
    }
    if (result == 0 && CALL(SYS_sendto, line, question, length, MSG_NOSIGNAL) == length) {
        CALL(SYS_shutdown, line, SHUT_WR);
        while (CALL(SYS_read, line, &answer, 1) == -EINTR) {
        }
    }
    real_close(line);
    return answer == 'y';
}

static bool is_internet(const struct sockaddr *address, socklen_t length) {
    return address && length >= sizeof(struct sockaddr_in) &&
           (address->sa_family == AF_INET || (address->sa_family == AF_INET6 && length >= sizeof(struct sockaddr_in6)));
}

/* Returns the port. */
static unsigned write_address(const struct sockaddr *address, char out[INET6_ADDRSTRLEN]) {
    const struct sockaddr_in *four = (const void *)address;
    const struct sockaddr_in6 *six = (const void *)address;
    const void *bytes = address->sa_family == AF_INET ? (const void *)&four->sin_addr : (const void *)&six->sin6_addr;
    inet_ntop(address->sa_family, bytes, out, INET6_ADDRSTRLEN);
    return ntohs(four->sin_port);
}

static bool admits_host(const char *kind, const struct sockaddr *address) {
    char text[INET6_ADDRSTRLEN];
    unsigned port = write_address(address, text), count = __atomic_load_n(&name_count, __ATOMIC_RELAXED);
    for (unsigned age = 1; age <= REMEMBERED_NAMES; age++)
        if (strcmp(names[(count - age) % REMEMBERED_NAMES].address, text) == 0)
            return ask(kind, text, port, names[(count - age) % REMEMBERED_NAMES].name);
    return ask(kind, text, port, "");
}

static bool is_datagram(int socket) {
    int type = 0;
    socklen_t size = sizeof type;
    return CALL(SYS_getsockopt, socket, SOL_SOCKET, SO_TYPE, &type, &size) == 0 && type == SOCK_DGRAM;
}

bool admits_path(const char *path, const void *caller) { return is_vouched_for(caller) || ask("unix", path, 0, ""); }

/* For every address but a path. Connecting a datagram socket sends nothing, and is how programs find their own IP. */
bool admits_connection(int socket, const struct sockaddr *address, socklen_t length, const void *caller) {
    if (is_internet(address, length)) {
        if (is_datagram(socket))
            return has_connected_datagrams = true;
        return is_vouched_for(caller) || admits_host("tcp", address);
    }
    if (!address || length <= PATH_OFFSET || length > sizeof gate || address->sa_family != AF_UNIX)
        return true;
    char name[sizeof gate.sun_path + 1] = "@";
    memcpy(name + 1, ((const struct sockaddr_un *)address)->sun_path + 1, length - PATH_OFFSET - 1);
    return (length == gate_length && memcmp(address, &gate, length) == 0) || admits_path(name, caller);
}

/* `address` is NULL where the socket's peer is meant. */
bool admits_datagram(int socket, const struct sockaddr *address, socklen_t length, const void *caller) {
    struct sockaddr_storage peer;
    if (!address && has_connected_datagrams && is_datagram(socket)) {
        length = sizeof peer;
        address = CALL(SYS_getpeername, socket, &peer, &length) == 0 ? (const struct sockaddr *)&peer : NULL;
    }
    return !is_internet(address, length) || is_vouched_for(caller) || admits_host("udp", address);
}

EXPORT(ssize_t, send, int socket, const void *data, size_t size, int flags) {
    return admits_datagram(socket, NULL, 0, CALLER) ? NEXT(send)(socket, data, size, flags) : (ssize_t)size;
}

EXPORT(ssize_t, sendmsg, int socket, const struct msghdr *message, int flags) {
    if (!message || admits_datagram(socket, message->msg_name, message->msg_namelen, CALLER))
        return NEXT(sendmsg)(socket, message, flags);
    size_t size = 0;
    for (size_t index = 0; index < (size_t)message->msg_iovlen; index++)
        size += message->msg_iov[index].iov_len;
    return (ssize_t)size;
}

EXPORT(int, getaddrinfo, const char *name, const char *service, const struct addrinfo *hints, struct addrinfo **found) {
    int result = NEXT(getaddrinfo)(name, service, hints, found);
    const struct addrinfo *last = NULL;
    for (const struct addrinfo *each = result == 0 && name ? *found : NULL; each; last = each, each = each->ai_next) {
        bool repeats = last && last->ai_addrlen == each->ai_addrlen &&
                       memcmp(last->ai_addr, each->ai_addr, each->ai_addrlen) == 0;
        if (repeats || !is_internet(each->ai_addr, each->ai_addrlen))
            continue;
        char text[INET6_ADDRSTRLEN];
        write_address(each->ai_addr, text);
        if (strcmp(text, name) == 0)
            continue; /* some clients look an address up again, and it must not hide the name */
        unsigned slot = __atomic_fetch_add(&name_count, 1, __ATOMIC_RELAXED) % REMEMBERED_NAMES;
        snprintf(names[slot].name, sizeof names[slot].name, "%s", name);
        strcpy(names[slot].address, text);
    }
    return result;
}
