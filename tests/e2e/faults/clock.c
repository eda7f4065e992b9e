/* Preloaded into the broker. The wall clock is ahead by the seconds that the symbolic link $FAULTS/step points to. */
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *now) {
    char step[4096], seconds[32] = {0};
    int result = syscall(SYS_clock_gettime, clock, now);
    if (result == 0 && clock == CLOCK_REALTIME) {
        snprintf(step, sizeof step, "%s/step", getenv("FAULTS"));
        if (readlink(step, seconds, sizeof seconds - 1) > 0) now->tv_sec += atol(seconds);
    }
    return result;
}
