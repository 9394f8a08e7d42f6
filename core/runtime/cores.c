#include "runtime/cores.h"

#if defined(__APPLE__)
#include <sys/sysctl.h>

static int64_t setting(const char *name)
{
    int64_t value = 0; /* A narrower one fills the low bytes. */
    size_t size = sizeof value;
    return sysctlbyname(name, &value, &size, NULL, 0) == 0 ? value : 0;
}

int32_t cores_count(const char *root)
{
    (void)root;
    int64_t count = setting("hw.perflevel0.logicalcpu");
    count = count ? count : setting("hw.logicalcpu");
    return count < 1 ? 1 : (int32_t)count;
}

int32_t cores_cache_bytes(const char *root)
{
    (void)root;
    int64_t sharers = setting("hw.perflevel0.cpusperl2");
    return sharers ? (int32_t)(setting("hw.perflevel0.l2cachesize") / sharers) : 0;
}
#else
#include <limits.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { LINE_BYTES = 1024 };

static FILE *open_file(const char *root, const char *folder, const char *name)
{
    char path[PATH_MAX];
    int length = snprintf(path, sizeof path, "%s%s/%s", root, folder, name);
    return length < (int)sizeof path ? fopen(path, "re") : NULL;
}

/* The line is empty if the file cannot be read. */
static void read_line(const char *root, const char *folder, const char *name, char *line)
{
    FILE *file = open_file(root, folder, name);
    if (!file || !fgets(line, LINE_BYTES, file))
        *line = 0;
    if (file)
        fclose(file);
}

/* The index-th number on a file's first line, or zero. */
static double read_number(const char *root, const char *folder, const char *name, int index)
{
    char line[LINE_BYTES], *rest = line;
    read_line(root, folder, name, line);
    double number = 0;
    for (int i = 0; i <= index; i++)
        number = strtod(rest, &rest);
    return number;
}

/* In cores, of either version of cgroups. Zero or less means none. */
static double quota_of(const char *root, const char *group)
{
    double quota = read_number(root, group, "cpu.max", 0);
    double period = read_number(root, group, "cpu.max", 1);
    if (quota <= 0) {
        quota = read_number(root, group, "cpu.cfs_quota_us", 0);
        period = read_number(root, group, "cpu.cfs_period_us", 0);
    }
    return period > 0 ? quota / period : 0;
}

/* A parent's quota throttles too. In a container the upper part of the path may be all there is. */
static double within_quotas(const char *root, const char *mount, const char *path, double cores)
{
    char group[2 * LINE_BYTES];
    snprintf(group, sizeof group, "%s%s", mount, path);
    for (char *end = strchr(group, 0); end && end >= group + strlen(mount);
         end = strrchr(group, '/')) {
        *end = 0;
        double quota = quota_of(root, group);
        cores = quota > 0 && quota < cores ? quota : cores;
    }
    return cores;
}

/* Each line is "number:controllers:path". Version 2 names no controllers. */
static double within_own_quotas(const char *root, double cores)
{
    FILE *file = open_file(root, "/proc/self", "cgroup");
    char line[LINE_BYTES], controllers[LINE_BYTES + 2];
    while (file && fgets(line, sizeof line, file)) {
        line[strcspn(line, "\n")] = 0;
        char *names = strchr(line, ':'), *path = names ? strchr(names + 1, ':') : NULL;
        if (!path)
            continue;
        snprintf(controllers, sizeof controllers, ",%.*s,", (int)(path - names - 1), names + 1);
        if (path == names + 1)
            cores = within_quotas(root, "/sys/fs/cgroup", path + 1, cores);
        else if (strstr(controllers, ",cpu,"))
            cores = within_quotas(root, "/sys/fs/cgroup/cpu", path + 1, cores);
    }
    if (file)
        fclose(file);
    return cores;
}

/* Whether a list such as "0-7,16" holds the number. */
static bool is_listed(char *list, long number)
{
    while (*list >= '0' && *list <= '9') {
        long first = strtol(list, &list, 10);
        long last = *list == '-' ? strtol(list + 1, &list, 10) : first;
        if (first <= number && number <= last)
            return true;
        list += *list == ',';
    }
    return false;
}

/* Intel lists its efficiency cores. Arm rates each core, and a small one has half the rating. */
static bool is_slow(const char *root, int cpu, char *efficient)
{
    enum { FULL_CAPACITY = 1024 };
    char folder[64];
    snprintf(folder, sizeof folder, "/sys/devices/system/cpu/cpu%d", cpu);
    double capacity = read_number(root, folder, "cpu_capacity", 0);
    return is_listed(efficient, cpu) || (capacity > 0 && capacity < 0.6 * FULL_CAPACITY);
}

static long count_allowed(const char *root)
{
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        return sysconf(_SC_NPROCESSORS_ONLN);
    char efficient[LINE_BYTES];
    read_line(root, "/sys/devices/cpu_atom", "cpus", efficient);
    long fast = 0, all = CPU_COUNT(&allowed);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        fast += CPU_ISSET(cpu, &allowed) && !is_slow(root, cpu, efficient);
    return 2 * fast >= all ? fast : all; /* With more slow cores, all at half the pace do more. */
}

int32_t cores_count(const char *root)
{
    double cores = within_own_quotas(root, (double)count_allowed(root));
    return cores < 1 ? 1 : (int32_t)cores;
}

int32_t cores_cache_bytes(const char *root)
{
    const char *folder = "/sys/devices/system/cpu/cpu0/cache/index2";
    bool is_second = read_number(root, folder, "level", 0) == 2;
    return is_second ? (int32_t)read_number(root, folder, "size", 0) * 1024 : 0; /* as "1024K" */
}
#endif
