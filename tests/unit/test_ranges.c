/* The ordered set of ranges, against a plain array. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdlib.h>

#include <cmocka.h>

#include "record/ranges.h"
#include "record/record.h"

enum { SPACE = 20000, STEPS = 200000, LONGEST = 12 };

static void agrees_with_an_array(void **state)
{
    (void)state;
    static struct record record;
    static uintptr_t owner_end[SPACE + LONGEST];
    struct ranges ranges = {0};
    unsigned seed = 1;
    for (int step = 0; step < STEPS; step++) {
        uintptr_t start = (uintptr_t)rand_r(&seed) % SPACE;
        uintptr_t end = start + 1 + (uintptr_t)rand_r(&seed) % LONGEST;
        bool overlaps = false;
        for (uintptr_t at = start; at < end; at++) {
            overlaps |= owner_end[at] != 0;
        }
        struct range *found = ranges_find(&ranges, start, end);
        assert_int_equal(found != NULL, overlaps);
        if (found) {
            assert_true(found->start < end && start < found->end);
            assert_int_equal(owner_end[found->start], found->end);
            assert_int_equal(found->value, found->start * 3);
            start = found->start;
            end = found->end;
            ranges_remove(&ranges, found);
        } else {
            assert_true(ranges_add(&ranges, &record, start, end, start * 3));
        }
        for (uintptr_t at = start; at < end; at++) {
            owner_end[at] = found ? 0 : end;
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(agrees_with_an_array)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
