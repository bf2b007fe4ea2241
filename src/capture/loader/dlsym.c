/*
 * Hooks dlsym, which is how we learn that a library has been loaded: wrapping dlopen would break
 * RUNPATH. The real dlsym finds its caller from the return address, so it must be reached by a
 * jump, which only assembly can promise.
 */
#include <dlfcn.h>
#include <errno.h>

#include "capture/capture.h"

#if defined(__x86_64__)
#define OLDEST_GLIBC "GLIBC_2.2.5"
#define TRAMPOLINE                                                                                 \
    "endbr64\n push %rdi\n .cfi_adjust_cfa_offset 8\n push %rsi\n .cfi_adjust_cfa_offset 8\n"      \
    "push %rax\n .cfi_adjust_cfa_offset 8\n call dlsym_intercept\n"                                \
    "pop %rsi\n .cfi_adjust_cfa_offset -8\n pop %rsi\n .cfi_adjust_cfa_offset -8\n"                \
    "pop %rdi\n .cfi_adjust_cfa_offset -8\n"                                                       \
    "test %rax, %rax\n jnz 1f\n jmp *dlsym_next(%rip)\n 1: ret\n"
#elif defined(__aarch64__)
#define OLDEST_GLIBC "GLIBC_2.17"
#define TRAMPOLINE                                                                                 \
    "hint 34\n stp x29, x30, [sp, -32]!\n .cfi_def_cfa_offset 32\n .cfi_offset 30, -24\n"          \
    "stp x0, x1, [sp, 16]\n bl dlsym_intercept\n mov x17, x0\n ldp x0, x1, [sp, 16]\n"             \
    "ldp x29, x30, [sp], 32\n .cfi_def_cfa_offset 0\n .cfi_restore 30\n cbnz x17, 1f\n"            \
    "adrp x16, dlsym_next\n ldr x16, [x16, :lo12:dlsym_next]\n br x16\n 1: mov x0, x17\n ret\n"
#endif

__asm__(".pushsection .text\n .p2align 4\n"
        ".globl dlsym, dlsym_hook\n .hidden dlsym_hook\n"
        ".type dlsym, %function\n .type dlsym_hook, %function\n"
        "dlsym:\n dlsym_hook:\n .cfi_startproc\n" TRAMPOLINE ".cfi_endproc\n"
        ".size dlsym, . - dlsym\n .popsection\n");

void *(*_Atomic dlsym_next)(void *handle, const char *name);

static void find_next(void)
{
    if (!dlsym_next) {
        dlsym_next = (void *(*)(void *, const char *))dlvsym(RTLD_NEXT, "dlsym", OLDEST_GLIBC);
    }
}

void *dlsym_real(void *handle, const char *name)
{
    find_next();
    /* Volatile, so that this is no tail call and the return address is in this library. */
    void *volatile found = dlsym_next(handle, name);
    return found;
}

/* Returns a substitute for the symbol, or NULL to go on to the real dlsym. */
void *dlsym_intercept(void *handle, const char *name)
{
    int saved_errno = errno;
    find_next();
    void *substitute = NULL;
    /* RTLD_NEXT is how other interposers start up, in states where little else is safe. */
    if (capture_started && handle != RTLD_NEXT && !capture_thread.busy) {
        runtimes_scan();
        substitute = runtimes_symbol_wanted(handle, name);
    }
    errno = saved_errno;
    return substitute;
}
