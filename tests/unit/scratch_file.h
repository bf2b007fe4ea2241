/* A cmocka fixture whose state is the path of a record that does not exist yet. */
#ifndef MEMTALLY_TESTS_SCRATCH_FILE_H
#define MEMTALLY_TESTS_SCRATCH_FILE_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

#include "support/memory.h"

static inline int name_scratch_file(void **state)
{
    char folder[] = "/tmp/memtally-test-XXXXXX";
    *state = must_format("%s/1-1.record", (char *)must(mkdtemp(folder)));
    return 0;
}

static inline int remove_scratch_file(void **state)
{
    char *path = *state;
    unlink(path);
    *strrchr(path, '/') = '\0';
    int result = rmdir(path);
    free(path);
    return result;
}

#define SCRATCH_TEST(test)                                                                         \
    cmocka_unit_test_setup_teardown(test, name_scratch_file, remove_scratch_file)

#endif
