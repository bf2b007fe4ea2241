// Leaves one block of a telling size from each way to allocate, frees one more, and is killed.
#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include <new>
#include <thread>
#include <vector>

constexpr size_t KIB = 1024;
constexpr size_t MIB = 1024 * KIB;
struct alignas(4096) Page {
    char bytes[4096];
};

static char *map(size_t bytes, int flags = MAP_ANONYMOUS, int file = -1, void *at = nullptr)
{
    return (char *)mmap(at, bytes, PROT_READ, MAP_PRIVATE | flags, file, 0);
}

void keep_blocks()
{
    void *volatile kept = malloc(100 * KIB);
    kept = calloc(101, KIB);
    kept = realloc(malloc(16), 102 * KIB);
    kept = realloc(malloc(5 * MIB), 103 * KIB);
    kept = reallocarray(malloc(70 * KIB), 104, KIB);
    kept = memalign(256, 105 * KIB);
    kept = aligned_alloc(1024, 106 * KIB);
    kept = valloc(107 * KIB);
    posix_memalign((void **)&kept, 64, 108 * KIB);
    kept = new char[109 * KIB];
    kept = new (std::nothrow) char[110 * KIB];
    kept = new Page[28];
    kept = malloc(113 * KIB);
    if (realloc(kept, size_t{1} << 60)) {
        abort();
    }
}

void keep_nothing()
{
    for (int round = 0; round < 2000; round++) {
        void *volatile block = malloc(200 * KIB + round);
        free(realloc(block, round % 2 ? 32 : 300 * KIB));
        block = new char[200 * KIB];
        delete[] (char *)block;
        block = new Page[50];
        delete[] (Page *)block;
        std::vector<int> numbers(50000);
        block = malloc(64 * KIB - 1);
        free(block);
        munmap(map(MIB), MIB);
    }
}

void keep_mappings()
{
    char *split = map(16 * MIB);
    munmap(split + 1 * MIB, 2 * MIB);
    munmap(split + 9 * MIB, 7 * MIB);
    mremap(map(2 * MIB), 2 * MIB, 20 * MIB, MREMAP_MAYMOVE);
    char *covered = map(40 * MIB);
    mmap(covered, 10 * MIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    mmap(nullptr, 1024 * MIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    int file = open("weights.bin", O_RDWR | O_CREAT, 0600);
    ftruncate(file, 3 * MIB);
    map(3 * MIB, 0, file);
}

int main()
{
    std::thread first(keep_nothing);
    std::thread second(keep_nothing);
    first.join();
    second.join();
    keep_blocks();
    keep_mappings();
    raise(SIGKILL);
}
