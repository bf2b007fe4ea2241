/* Uses memory as its arguments say, one step after another: `hog touch=64 sleep=100 raise=9`. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "memtally.h"

enum { MIB = 1 << 20, BLOCK_BYTES = 65536 };

static char *volatile latest;
static size_t latest_bytes;

static void *must(void *memory)
{
    if (!memory || memory == MAP_FAILED) {
        perror("hog");
        exit(1);
    }
    return memory;
}

static void reserve(size_t mib)
{
    latest_bytes = mib * MIB;
    latest = must(malloc(latest_bytes));
}

static void write_latest(size_t mib)
{
    memset(latest, 1, mib * MIB);
}

static void read_latest(size_t mib)
{
    for (size_t at = 0; at < mib * MIB; at += 1024) {
        (void)((volatile char *)latest)[at];
    }
}

static void touch(size_t mib)
{
    reserve(mib);
    write_latest(mib);
}

static void release(size_t unused)
{
    (void)unused;
    free(latest);
}

static void sleep_for(size_t milliseconds)
{
    usleep((useconds_t)milliseconds * 1000);
}

static void leak_forever(size_t pause_ms)
{
    for (;;) {
        touch(1);
        sleep_for(pause_ms);
    }
}

/* Touches many blocks, and keeps every 16th, the last among them. */
static void fragment(size_t count)
{
    static char *volatile blocks[4096];
    for (size_t at = 0; at < count; at++) {
        blocks[at] = memset(must(malloc(BLOCK_BYTES)), 1, BLOCK_BYTES);
    }
    for (size_t at = 0; at < count; at++) {
        if (at % 16 != 15) {
            free(blocks[at]);
        }
    }
}

/* In blocks too small to be listed. */
static void leak_small(size_t mib)
{
    static void *volatile kept;
    for (size_t count = 0; count < mib * 1024; count++) {
        kept = memset(must(malloc(1024)), 1, 1024);
        if (count % 256 == 0) {
            sleep_for(4);
        }
    }
    (void)kept;
}

static void map_weights(size_t mib)
{
    latest_bytes = mib * MIB;
    latest =
        must(mmap(NULL, latest_bytes, PROT_READ, MAP_PRIVATE, open("weights.bin", O_RDONLY), 0));
}

static void copy_latest(size_t mib)
{
    const char *original = latest;
    reserve(mib);
    memcpy(latest, original, mib * MIB);
}

static void map_shared(size_t mib)
{
    int file = open("/dev/shm", O_RDWR | O_TMPFILE, 0600);
    latest_bytes = mib * MIB;
    latest = must(ftruncate(file, (off_t)latest_bytes)
                      ? NULL
                      : mmap(NULL, latest_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
    close(file);
}

static void track_latest(size_t mib)
{
    memtally_start(NULL);
    memtally_track(memtally_ledger("cpu", MEMTALLY_ARRAY), (uintptr_t)latest, mib * MIB, NULL);
}

static void say_ready(size_t unused)
{
    (void)unused;
    printf("%d\n", getpid());
    fflush(stdout);
}

static void say_limit(size_t unused)
{
    (void)unused;
    struct memtally_limit limit = {.struct_size = sizeof limit};
    memtally_remaining_memory(&limit);
    printf("%s %lld %lld %s\n", limit.kind, (long long)limit.limit_bytes,
           (long long)limit.remaining_bytes, limit.where);
    fflush(stdout);
}

static void print_remaining(const struct memtally_event *event, void *context)
{
    (void)context;
    printf("%lld\n", (long long)event->before.remaining_bytes);
    fflush(stdout);
}

/* Says what remains as each of some routine spans begins, with time for a reading in between. */
static void take_spans(size_t count)
{
    memtally_start(NULL);
    memtally_configure("pressure_bytes", "0", NULL, 0);
    memtally_set_observer(&(struct memtally_observer){
        .struct_size = sizeof(struct memtally_observer), .enter = print_remaining});
    while (count--) {
        sleep_for(15);
        memtally_span_end(memtally_span_begin("routine"), NULL);
    }
}

static void await_line(size_t unused)
{
    (void)unused;
    for (char letter = 0; letter != '\n' && read(STDIN_FILENO, &letter, 1) == 1;) {
    }
}

static void raise_signal(size_t number)
{
    raise((int)number);
}

static void exit_with(size_t status)
{
    exit((int)status);
}

static void wait_for_children(size_t count)
{
    while (count-- && wait(NULL) > 0) {
    }
}

static const struct {
    const char *name;
    void (*take)(size_t amount);
} STEPS[] = {
    {"reserve", reserve},   {"write", write_latest},     {"read", read_latest},
    {"touch", touch},       {"free", release},           {"sleep", sleep_for},
    {"leak", leak_forever}, {"fragment", fragment},      {"weights", map_weights},
    {"copy", copy_latest},  {"shared", map_shared},      {"track", track_latest},
    {"ready", say_ready},   {"await", await_line},       {"raise", raise_signal},
    {"exit", exit_with},    {"wait", wait_for_children}, {"small", leak_small},
    {"limit", say_limit},   {"spans", take_spans},
};

static void take_step(const char *word)
{
    size_t length = strcspn(word, "=");
    for (size_t at = 0; at < sizeof STEPS / sizeof *STEPS; at++) {
        if (strlen(STEPS[at].name) == length && strncmp(word, STEPS[at].name, length) == 0) {
            STEPS[at].take(word[length] ? strtoul(word + length + 1, NULL, 10) : 0);
            return;
        }
    }
    abort();
}

/* The steps between { and } are taken by a forked child. */
int main(int count, char **words)
{
    for (int at = 1; at < count; at++) {
        if (strcmp(words[at], "{") == 0) {
            for (pid_t child = fork(); child && strcmp(words[at], "}") != 0;) {
                at++;
            }
        } else if (strcmp(words[at], "}") == 0) {
            _exit(0);
        } else {
            take_step(words[at]);
        }
    }
    return 0;
}
