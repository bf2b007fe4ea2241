/* A program that links to the driver, as llama.cpp does, and allocates on several threads. */
#include <cuda.h>
#include <pthread.h>
#include <stdlib.h>

enum { THREADS = 4, ROUNDS = 2000, BYTES = 4096 };

static CUcontext context;

static void *churn(void *unused)
{
    cuCtxSetCurrent(context);
    CUdeviceptr address;
    for (int round = 0; round < ROUNDS; round++) {
        cuMemAlloc(&address, BYTES);
        cuMemFree(address);
    }
    cuMemAlloc(&address, BYTES); /* kept */
    return unused;
}

/* As cudart does. */
static void release_context(void)
{
    cuDevicePrimaryCtxRelease(0);
}

int main(void)
{
    cuInit(0);
    cuDevicePrimaryCtxRetain(&context, 0);
    atexit(release_context);
    pthread_t threads[THREADS];
    for (int at = 0; at < THREADS; at++) {
        pthread_create(&threads[at], NULL, churn, NULL);
    }
    for (int at = 0; at < THREADS; at++) {
        pthread_join(threads[at], NULL);
    }
    return 0;
}
