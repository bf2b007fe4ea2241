/* What this process uses, and how much more it can take. */
#include "os/limits.h"

#include <TargetConditionals.h>
#include <mach/mach.h>
#include <stdio.h>
#include <sys/sysctl.h>

#include "os/os.h"

#if TARGET_OS_IPHONE
/* From <os/proc.h>, which only Apple's own SDKs have. It needs iOS 13. */
size_t os_proc_available_memory(void);
#endif

/* The physical footprint is the figure that the system ends apps for. It leaves out clean files. */
struct format_resident os_resident(void)
{
    task_vm_info_data_t task;
    mach_msg_type_number_t count = TASK_VM_INFO_COUNT;
    if (task_info(mach_task_self(), TASK_VM_INFO, (task_info_t)&task, &count) != KERN_SUCCESS) {
        count = 0;
    }
    return (struct format_resident){
        .anonymous_bytes = count >= TASK_VM_INFO_REV1_COUNT ? task.phys_footprint : FORMAT_UNKNOWN,
        .file_bytes = FORMAT_UNKNOWN,
        .shared_bytes = FORMAT_UNKNOWN,
        .peak_bytes = count >= TASK_VM_INFO_REV3_COUNT ? (uint64_t)task.ledger_phys_footprint_peak
                                                       : FORMAT_UNKNOWN,
    };
}

static void set(struct os_remaining *remaining, enum os_limit_kind kind, uint64_t bytes,
                uint64_t limit_bytes, const char *where)
{
    *remaining = (struct os_remaining){.bytes = bytes, .limit_bytes = limit_bytes, .kind = kind};
    snprintf(remaining->where, sizeof remaining->where, "%s", where);
}

static void read_machine(struct os_remaining *remaining)
{
    uint64_t total;
    vm_size_t page_bytes;
    vm_statistics64_data_t pages;
    mach_msg_type_number_t count = HOST_VM_INFO64_COUNT;
    mach_port_t host = mach_host_self();
    if (host_statistics64(host, HOST_VM_INFO64, (host_info64_t)&pages, &count) == KERN_SUCCESS &&
        host_page_size(host, &page_bytes) == KERN_SUCCESS &&
        sysctlbyname("hw.memsize", &total, &(size_t){sizeof total}, NULL, 0) == 0) {
        /* Speculative pages count both as free and as file-backed. */
        uint64_t available = (uint64_t)pages.free_count + pages.external_page_count +
                             pages.purgeable_count - pages.speculative_count;
        set(remaining, OS_LIMIT_MACHINE, available * page_bytes, total, "hw.memsize");
    }
    mach_port_deallocate(mach_task_self(), host);
}

bool os_memory_is_steady(struct os_memory_trace *trace)
{
    (void)trace;
    return false;
}

void os_add_process_limits(struct os_remaining *remaining)
{
    (void)remaining;
}

void os_remaining_memory(struct os_remaining *remaining, bool thorough)
{
    (void)thorough;
#if TARGET_OS_IPHONE && !TARGET_OS_SIMULATOR && !TARGET_OS_MACCATALYST
    /* 0 means either that the limit has been passed or that there is none, as for a daemon. */
    static _Atomic bool has_limit;
    uint64_t available = os_proc_available_memory();
    if (available || has_limit) {
        uint64_t used = os_resident().anonymous_bytes;
        has_limit = true;
        set(remaining, OS_LIMIT_APP, available, used == FORMAT_UNKNOWN ? used : used + available,
            "os_proc_available_memory");
        return;
    }
#endif
    set(remaining, OS_LIMIT_UNKNOWN, FORMAT_UNKNOWN, FORMAT_UNKNOWN, "");
    read_machine(remaining);
}
