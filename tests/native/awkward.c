/* Does what preloaded libraries tend to break. Prints "unharmed" if all of it works. */
#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

enum { LARGE = 200000, THREADS = 4 };

static void churn(int rounds)
{
    while (rounds--) {
        void *volatile block = malloc(LARGE);
        free(block);
    }
}

static void *fork_often(void *unused)
{
    for (int round = 0; round < 25; round++) {
        churn(2000);
        pid_t child = fork();
        if (child == 0) {
            churn(10);
            _exit(7);
        }
        int status;
        assert(waitpid(child, &status, 0) == child && WEXITSTATUS(status) == 7);
    }
    return unused;
}

static void *churn_until_cancelled(void *unused)
{
    for (;;) {
        churn(1);
        pthread_testcancel();
    }
    return unused;
}

static void map_in_handler(int number)
{
    (void)number;
    munmap(mmap(NULL, LARGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), LARGE);
}

static void check_threads(void)
{
    pthread_t threads[THREADS];
    for (int at = 0; at < THREADS; at++) {
        pthread_create(&threads[at], NULL, fork_often, NULL);
    }
    for (int at = 0; at < THREADS; at++) {
        pthread_join(threads[at], NULL);
    }
    pthread_attr_t tiny;
    pthread_attr_init(&tiny);
    pthread_attr_setstacksize(&tiny, PTHREAD_STACK_MIN);
    for (int round = 0; round < 20; round++) {
        pthread_create(threads, &tiny, churn_until_cancelled, NULL);
        pthread_cancel(threads[0]);
        pthread_join(threads[0], NULL);
    }
}

static void check_signals(void)
{
    signal(SIGALRM, map_in_handler);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 100}, {0, 100}}, NULL);
    churn(500000);
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
}

static void check_loader(void)
{
    assert(!dlopen("no-such-library.so", RTLD_NOW));
    churn(1);
    assert(dlerror());
    assert(!dlsym(RTLD_DEFAULT, "no_such_symbol") && dlerror());
    /* The plugin is found only through this program's RUNPATH, and looks past itself. */
    void *plugin = dlopen("libplugin.so", RTLD_NOW);
    void *(*next_answer)(void) = (void *(*)(void))dlsym(plugin, "next_answer");
    assert(!dlerror() && next_answer() == NULL);
}

__attribute__((destructor)) static void allocate_at_exit(void)
{
    churn(1);
}

int main(void)
{
    /* This process's first realloc is inside dlerror, which must not lose its state meanwhile. */
    assert(!dlsym(RTLD_DEFAULT, "a_name_that_is_long_enough_to_fill_half_of_a_buffer"));
    assert(strstr(dlerror(), "half_of_a_buffer") && !dlerror());
    for (int at = 0; at < 16; at++) {
        assert(memset(malloc(24), 0, 24));
    }
    int lowest_free = open("/dev/null", O_RDONLY);
    close(lowest_free);
    errno = EDOM;
    churn(1);
    assert(errno == EDOM && open("/dev/null", O_RDONLY) == lowest_free && lowest_free == 3);
    closefrom(3);
    for (int at = 0; at < 3000; at++) {
        assert(malloc(LARGE));
    }
    check_threads();
    check_signals();
    check_loader();
    puts("unharmed");
    return 0;
}
