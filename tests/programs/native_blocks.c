/* Keeps two large blocks that come from one line by way of a wrapper, and dies. */
#include <signal.h>
#include <stdlib.h>

static void *volatile kept[2];

static __attribute__((noinline)) void *xmalloc(size_t bytes)
{
    void *block = malloc(bytes);
    if (!block) {
        abort();
    }
    return block;
}

static __attribute__((noinline)) void load_table(unsigned index)
{
    kept[index] = xmalloc(4 << 20);
}

int main(void)
{
    load_table(0);
    load_table(1);
    return raise(SIGKILL);
}
