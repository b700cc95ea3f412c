/* Preloaded into `lvm`, this kills it just before its KILL_AT-th change to the device-mapper. */
#define _GNU_SOURCE
#include <linux/dm-ioctl.h>
#include <linux/ioctl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

int ioctl(int descriptor, unsigned long request, void *argument)
{
    static int changes;
    unsigned int kind = request;
    int is_change = kind == DM_DEV_SUSPEND || kind == DM_TARGET_MSG || kind == DM_TABLE_LOAD || kind == DM_DEV_REMOVE;
    if (is_change && ++changes == atoi(getenv("KILL_AT")))
        raise(SIGKILL);
    return syscall(SYS_ioctl, descriptor, request, argument);
}
