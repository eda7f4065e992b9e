/* Preloaded into the broker, in place of DNS. A name is the symbolic link of that name in $FAULTS,
 * which points to its address. Any other lookup fails, and none leaves the machine. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints, struct addrinfo **found) {
    char link[4096], address[64] = {0};
    snprintf(link, sizeof link, "%s/%s", getenv("FAULTS"), name);
    if (readlink(link, address, sizeof address - 1) < 0) return EAI_AGAIN;
    typeof(&getaddrinfo) look_up = dlsym(RTLD_NEXT, "getaddrinfo");
    return look_up(address, service, hints, found);
}
