/* The arithmetic of remaining memory, on trees that stand in for /proc and /sys. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "os/linux/cgroup.h"
#include "runs/internal.h"

#define MIB (1UL << 20)
#define V1_NO_LIMIT "9223372036854771712\n"

static char root[64];

__attribute__((format(printf, 2, 3))) static void put(const char *name, const char *format, ...)
{
    char path[512];
    snprintf(path, sizeof path, "%s%s", root, name);
    char *slash = strrchr(path, '/');
    *slash = '\0';
    assert_int_equal(runs_make_folders(path), 0);
    *slash = '/';
    FILE *file = fopen(path, "w");
    va_list arguments;
    va_start(arguments, format);
    vfprintf(file, format, arguments);
    va_end(arguments);
    fclose(file);
}

static int make_machine(void **state)
{
    (void)state;
    snprintf(root, sizeof root, "/tmp/memtally-limits-XXXXXX");
    assert_non_null(mkdtemp(root));
    put("/proc/meminfo", "MemTotal: 16777216 kB\nMemFree: 1024 kB\nMemAvailable: 8388608 kB\n"
                         "CommitLimit: 4194304 kB\nCommitted_AS: 3145728 kB\n");
    return 0;
}

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *walk)
{
    (void)facts, (void)kind, (void)walk;
    return remove(path);
}

static int remove_machine(void **state)
{
    (void)state;
    return nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static struct os_remaining measure(void)
{
    struct cgroup cgroup;
    struct os_remaining remaining;
    cgroup_find(root, 0, &cgroup);
    limits_read_shared(root, &cgroup, &remaining);
    limits_add_own(root, 0, &remaining);
    return remaining;
}

static void expect(enum os_limit_kind kind, uint64_t mib, uint64_t limit_mib, const char *where)
{
    struct os_remaining remaining = measure();
    assert_string_equal(remaining.where, where);
    assert_int_equal(remaining.kind, kind);
    assert_int_equal(remaining.bytes, mib * MIB);
    assert_int_equal(remaining.limit_bytes, limit_mib * MIB);
    assert_false(remaining.partial);
}

/* The parent has 512 MiB, of which 100 are anonymous, 50 shared and 350 file cache. */
static void make_v2(void)
{
    put("/proc/self/cgroup", "0::/job/step\n");
    put("/proc/self/mountinfo",
        "20 1 0:9 / / rw - overlay overlay rw,lowerdir=%05000d\n"
        "30 20 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw\n",
        0);
    put("/sys/fs/cgroup/cgroup.controllers", "cpu memory\n");
    put("/sys/fs/cgroup/job/memory.max", "%lu\n", 512 * MIB);
    put("/sys/fs/cgroup/job/memory.current", "%lu\n", 500 * MIB);
    put("/sys/fs/cgroup/job/memory.stat",
        "anon %lu\nfile %lu\nshmem %lu\ninactive_file %lu\nactive_file %lu\nslab_reclaimable 0\n",
        100 * MIB, 400 * MIB, 50 * MIB, 200 * MIB, 150 * MIB);
    put("/sys/fs/cgroup/job/step/memory.max", "max\n");
}

static void make_v1_stat(const char *name, uint64_t inherited_mib)
{
    put(name,
        "cache 0\nactive_file 0\nhierarchical_memory_limit %lu\ntotal_cache %lu\ntotal_shmem %lu\n"
        "total_inactive_file %lu\ntotal_active_file %lu\n",
        inherited_mib * MIB, 400 * MIB, 50 * MIB, 200 * MIB, 150 * MIB);
}

static void an_ancestors_limit_binds_and_cache_is_free_in_v2(void **state)
{
    (void)state;
    make_v2();
    expect(OS_LIMIT_CGROUP_V2, 362, 512, "/sys/fs/cgroup/job/memory.max");
}

static void the_same_holds_in_v1_beside_an_empty_v2(void **state)
{
    (void)state;
    put("/proc/self/cgroup", "0::/\n5:cpu:/other\n4:blkio,memory:/job/step\n");
    put("/proc/self/mountinfo",
        "29 1 0:25 / /cg/unified rw - cgroup2 cgroup2 rw\n"
        "30 1 0:26 / /cg/cpu rw - cgroup memory rw,cpu\n"
        "31 1 0:27 / /cg/my\\040memory rw - cgroup cgroup rw,blkio,memory\n");
    put("/cg/my memory/memory.limit_in_bytes", V1_NO_LIMIT);
    put("/cg/my memory/job/memory.limit_in_bytes", "%lu\n", 512 * MIB);
    put("/cg/my memory/job/memory.usage_in_bytes", "%lu\n", 500 * MIB);
    make_v1_stat("/cg/my memory/job/memory.stat", 512);
    put("/cg/my memory/job/step/memory.limit_in_bytes", V1_NO_LIMIT);
    expect(OS_LIMIT_CGROUP_V1, 362, 512, "/cg/my memory/job/memory.limit_in_bytes");
}

static void the_limit_with_least_room_binds_and_not_the_smallest(void **state)
{
    (void)state;
    make_v2();
    put("/sys/fs/cgroup/job/step/memory.max", "%lu\n", 400 * MIB);
    put("/sys/fs/cgroup/job/step/memory.stat", "anon 0\n");
    put("/sys/fs/cgroup/job/step/memory.current", "%lu\n", 10 * MIB);
    expect(OS_LIMIT_CGROUP_V2, 362, 512, "/sys/fs/cgroup/job/memory.max");
    put("/sys/fs/cgroup/job/step/memory.current", "%lu\n", 401 * MIB);
    expect(OS_LIMIT_CGROUP_V2, 0, 400, "/sys/fs/cgroup/job/step/memory.max");
}

static void a_container_sees_its_own_cgroup_and_an_inherited_limit(void **state)
{
    (void)state;
    put("/proc/self/cgroup", "4:memory:/pods/a\n");
    put("/proc/self/mountinfo", "30 1 0:27 /pods/ab /wrong ro - cgroup cgroup rw,memory\n"
                                "31 1 0:27 /pods/a /cg ro - cgroup cgroup rw,memory\n");
    put("/cg/memory.limit_in_bytes", "%lu\n", 512 * MIB);
    put("/cg/memory.usage_in_bytes", "%lu\n", 500 * MIB);
    make_v1_stat("/cg/memory.stat", 512);
    expect(OS_LIMIT_CGROUP_V1, 362, 512, "/cg/memory.limit_in_bytes");
    put("/cg/memory.limit_in_bytes", V1_NO_LIMIT);
    expect(OS_LIMIT_CGROUP_V1, 362, 512, "/cg/memory.stat");
}

static void a_cgroup_namespace_has_its_limit_at_the_root(void **state)
{
    (void)state;
    make_v2();
    put("/proc/self/cgroup", "0::/\n");
    put("/proc/self/mountinfo", "30 20 0:26 / /sys/fs/cgroup/job ro - cgroup2 cgroup2 rw\n");
    expect(OS_LIMIT_CGROUP_V2, 362, 512, "/sys/fs/cgroup/job/memory.max");
}

static void an_unreadable_cgroup_is_unknown_and_not_zero(void **state)
{
    (void)state;
    const char *const damage[][2] = {
        {"/sys/fs/cgroup/job/memory.current", ""}, {"/sys/fs/cgroup/job/memory.stat", ""},
        {"/sys/fs/cgroup/job/memory.max", "?"},    {"/proc/self/mountinfo", ""},
        {"/proc/self/cgroup", "0::/../outside\n"}, {"/proc/self/cgroup", "0::/gone\n"}};
    for (size_t at = 0; at < sizeof damage / sizeof *damage; at++) {
        make_v2();
        put(damage[at][0], "%s", damage[at][1]);
        struct os_remaining remaining = measure();
        assert_true(remaining.partial);
        assert_int_equal(remaining.bytes, 8192 * MIB);
    }
}

static void the_machine_and_the_processs_own_limits_bind_when_tighter(void **state)
{
    (void)state;
    expect(OS_LIMIT_MACHINE, 8192, 16384, "/proc/meminfo");
    put("/proc/sys/vm/overcommit_memory", "2\n");
    expect(OS_LIMIT_COMMIT, 1024, 4096, "vm.overcommit_memory");
    put("/proc/self/status", "VmSize:\t 307200 kB\nVmData:\t 102400 kB\n");
    put("/proc/self/limits",
        "Max data size  unlimited  1  bytes\nMax address space  %lu  unlimited\n", 1000 * MIB);
    expect(OS_LIMIT_ADDRESS_SPACE, 700, 1000, "ulimit -v");
    put("/proc/self/limits", "Max data size  %lu  unlimited\n", 300 * MIB);
    expect(OS_LIMIT_DATA, 200, 300, "ulimit -d");
}

static void with_nothing_to_read_all_is_unknown(void **state)
{
    (void)state;
    put("/proc/meminfo", "%s", "");
    struct os_remaining remaining = measure();
    assert_int_equal(remaining.kind, OS_LIMIT_UNKNOWN);
    assert_int_equal(remaining.bytes, FORMAT_UNKNOWN);
}

#define ON_MACHINE(test) cmocka_unit_test_setup_teardown(test, make_machine, remove_machine)

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_MACHINE(an_ancestors_limit_binds_and_cache_is_free_in_v2),
        ON_MACHINE(the_same_holds_in_v1_beside_an_empty_v2),
        ON_MACHINE(the_limit_with_least_room_binds_and_not_the_smallest),
        ON_MACHINE(a_container_sees_its_own_cgroup_and_an_inherited_limit),
        ON_MACHINE(a_cgroup_namespace_has_its_limit_at_the_root),
        ON_MACHINE(an_unreadable_cgroup_is_unknown_and_not_zero),
        ON_MACHINE(the_machine_and_the_processs_own_limits_bind_when_tighter),
        ON_MACHINE(with_nothing_to_read_all_is_unknown),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
