/* Quotas, kinds of core and cache sizes are read from a made-up system. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/cores.h"

static char root[] = "cores-XXXXXX";
static int failures;

static void put(const char *name, const char *text)
{
    char path[256];
    snprintf(path, sizeof path, "%s%s", root, name);
    for (char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = 0;
        mkdir(path, 0700);
        *slash = '/';
    }
    FILE *file = fopen(path, "w");
    if (!file)
        exit(2);
    fputs(text, file);
    fclose(file);
}

static void expect(int got, int expected, const char *what)
{
    if (got != expected)
        failures += fprintf(stderr, "%s: %d, not %d\n", what, got, expected);
}

int main(void)
{
    if (!mkdtemp(root))
        return 2;
    int all = cores_count(root);
    expect(cores_cache_bytes(root), 0, "an unknown cache");
    put("/sys/devices/system/cpu/cpu0/cache/index2/level", "2\n");
    put("/sys/devices/system/cpu/cpu0/cache/index2/size", "1280K\n");
    expect(cores_cache_bytes(root), 1280 * 1024, "the cache");

    put("/proc/self/cgroup", "0::/outer/inner\n");
    put("/sys/fs/cgroup/outer/inner/cpu.max", "max 100000\n");
    put("/sys/fs/cgroup/other/cpu.max", "100000 100000\n");
    expect(cores_count(root), all, "no quota of its own");
    put("/sys/fs/cgroup/outer/cpu.max", "150000 100000\n");
    expect(cores_count(root), 1, "a parent's quota");

    put("/proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/abc\n");
    put("/sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
    put("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
    expect(cores_count(root), all, "no quota in version 1");
    put("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000\n");
    expect(cores_count(root), 1, "a container's quota in version 1");

    put("/proc/self/cgroup", "");
    put("/sys/devices/cpu_atom/cpus", "0-4095\n");
    expect(cores_count(root), all, "only slow cores");
    if (all > 1 && all == sysconf(_SC_NPROCESSORS_ONLN)) {
        put("/sys/devices/cpu_atom/cpus", "1,4000-4095\n");
        expect(cores_count(root), all - 1, "one of Intel's slow cores");
        put("/sys/devices/cpu_atom/cpus", "");
        put("/sys/devices/system/cpu/cpu0/cpu_capacity", "446\n");
        expect(cores_count(root), all - 1, "one of Arm's");
    }
    return failures > 0;
}
