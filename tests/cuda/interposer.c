/* Stands between a program and the driver, as tools that share out a GPU do. */
#include <cuda.h>
#include <dlfcn.h>

int interposed_calls;

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t bytes,
                     const CUmemAllocationProp *properties, unsigned long long flags)
{
    interposed_calls++;
    void *real = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuMemCreate");
    return ((__typeof__(cuMemCreate) *)real)(handle, bytes, properties, flags);
}
