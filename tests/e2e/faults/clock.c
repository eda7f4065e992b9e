/* Preloaded into the broker. While the file $FAULTS/step exists, the wall clock is an hour ahead. */
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *now) {
    char step[4096];
    int result = syscall(SYS_clock_gettime, clock, now);
    if (result == 0 && clock == CLOCK_REALTIME) {
        snprintf(step, sizeof step, "%s/step", getenv("FAULTS"));
        if (access(step, F_OK) == 0) now->tv_sec += 3600;
    }
    return result;
}
