/*
 * The real CPU plugin, passed off as one that cannot run here; DISGUISE says which. Its table ends
 * at an unreadable page, so a read beyond `struct_size` crashes.
 */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "pjrt_c_api.h"

enum { PAGE = 1 << 16, NEWER_BYTES = 64 };

static const PJRT_Api *real;

static PJRT_Error *platform_name(PJRT_Client_PlatformName_Args *arguments)
{
    arguments->platform_name = "CUDA, with no terminator";
    arguments->platform_name_size = 4;
    return NULL;
}

/* As a newer plugin would, it wants a larger struct than the header's, and fills all of it. */
static PJRT_Error *memory_stats(PJRT_Device_MemoryStats_Args *arguments)
{
    if (arguments->struct_size < sizeof *arguments + NEWER_BYTES) {
        return real->PJRT_Device_MemoryStats(arguments);
    }
    memset(arguments + 1, 1, NEWER_BYTES);
    arguments->bytes_in_use = 1024;
    arguments->pool_bytes = 1 << 20;
    arguments->bytes_limit = 1 << 30;
    arguments->pool_bytes_is_set = arguments->bytes_limit_is_set = true;
    const char *hole = getenv("LARGEST_HOLE");
    arguments->largest_free_block_bytes = *hole ? strtoll(hole, NULL, 10) : 77;
    arguments->largest_free_block_bytes_is_set = *hole;
    return NULL;
}

const PJRT_Api *GetPjrtApi(void)
{
    /* By version, so that it is not the hooked dlsym: an accelerator has no second table. */
    void *(*find)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");
    real = ((const PJRT_Api *(*)(void))find(dlopen(getenv("PLUGIN"), RTLD_NOW), "GetPjrtApi"))();
    const char *disguise = getenv("DISGUISE");
    bool is_older = strcmp(disguise, "older") == 0;
    PJRT_Api api = *real;
    api.struct_size = is_older ? offsetof(PJRT_Api, PJRT_Buffer_CopyToMemory) : sizeof api + 800;
    if (strcmp(disguise, "accelerator") == 0) {
        api.PJRT_Client_PlatformName = platform_name;
        api.PJRT_Device_MemoryStats = memory_stats;
    }
    api.pjrt_api_version.major_version = strcmp(disguise, "unknown") == 0;

    char *pages = mmap(NULL, 2 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(pages + PAGE, PAGE, PROT_NONE);
    return memcpy(pages + PAGE - api.struct_size, &api, is_older ? api.struct_size : sizeof api);
}
