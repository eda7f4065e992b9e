/* Preloaded into the broker. While the file $FAULTS/hold exists, a flush waits, and says so
 * by creating $FAULTS/held. While $FAULTS/fail exists, a flush fails.
 * While $FAULTS/fail-in-background exists, it fails only in the database's own threads.
 * Otherwise it succeeds at once, which is enough where processes die and the machine does not. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

static int fails_in_this_thread(const char *directory) {
    char fail[4096], thread[16] = "";
    snprintf(fail, sizeof fail, "%s/fail-in-background", directory);
    return access(fail, F_OK) == 0 && prctl(PR_GET_NAME, thread) == 0 && strcmp(thread, "fjall:worker") == 0;
}

static int flush(void) {
    char hold[4096], held[4096], fail[4096];
    const char *directory = getenv("FAULTS");
    snprintf(hold, sizeof hold, "%s/hold", directory);
    snprintf(held, sizeof held, "%s/held", directory);
    snprintf(fail, sizeof fail, "%s/fail", directory);
    while (access(hold, F_OK) == 0) {
        close(creat(held, 0600));
        usleep(2000);
    }
    if (access(fail, F_OK) == 0 || fails_in_this_thread(directory)) {
        errno = EIO;
        return -1;
    }
    return 0;
}

int fsync(int descriptor __attribute__((unused))) { return flush(); }

int fdatasync(int descriptor __attribute__((unused))) { return flush(); }
