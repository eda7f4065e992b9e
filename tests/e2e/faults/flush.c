/* Preloaded into the broker. While the file $FAULTS/hold exists, a flush waits, and says so
 * by creating $FAULTS/held. While $FAULTS/fail exists, a flush fails. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static int flush(long call, int descriptor) {
    char hold[4096], held[4096], fail[4096];
    const char *directory = getenv("FAULTS");
    snprintf(hold, sizeof hold, "%s/hold", directory);
    snprintf(held, sizeof held, "%s/held", directory);
    snprintf(fail, sizeof fail, "%s/fail", directory);
    while (access(hold, F_OK) == 0) {
        close(creat(held, 0600));
        usleep(2000);
    }
    if (access(fail, F_OK) == 0) {
        errno = EIO;
        return -1;
    }
    return (int)syscall(call, descriptor);
}

int fsync(int descriptor) { return flush(SYS_fsync, descriptor); }

int fdatasync(int descriptor) { return flush(SYS_fdatasync, descriptor); }
