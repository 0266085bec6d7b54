/* Keeps the job's signals from processes that are not its own, such as a real run that `pkill python` would end. */
#include "guard.h"

static bool admits_signal(pid_t target, int number) {
    bool is_own_group = target == 0 || target == -CALL(SYS_getpgid, 0);
    if (!*state_folder() || number == 0 || is_own_group || target == CALL(SYS_getpid))
        return true;
    char text[16];
    snprintf(text, sizeof text, "%d", target < 0 ? -target : target); /* a group is judged by its leader */
    return ask("signal", text, (unsigned)number, "");
}

EXPORT(int, kill, pid_t target, int number) {
    return admits_signal(target, number) ? (int)to_libc(CALL(SYS_kill, target, number)) : 0;
}

EXPORT(int, killpg, pid_t group, int number) {
    return group < 0 || admits_signal(-group, number) ? NEXT(killpg)(group, number) : 0;
}
