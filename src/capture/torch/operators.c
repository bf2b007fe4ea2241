/*
 * Python reaches each operator through one function, at::_ops::NAME::call. Each of those gets a
 * stub that notes the call and jumps on, so it needs no frame and no knowledge of the arguments.
 */
#include "capture/torch/operators.h"

#include <stdlib.h>
#include <string.h>

#define MAX_OPERATORS 4096
#define STUB_BYTES 16
#define QUOTED(text) #text
#define NUMBER(macro) QUOTED(macro)

__attribute__((used)) _Thread_local struct torch_operator_call torch_operator_call;
__attribute__((used)) void *torch_operator_targets[MAX_OPERATORS];

/* They point into libtorch_python's own table of symbols, and Python never unloads that. */
static struct name {
    const char *text;
    size_t length;
} names[MAX_OPERATORS];

RECORD_RARE format_ref torch_store_operator(struct record *record, uint64_t key)
{
    const struct name *name = &names[torch_operator_call.index];
    format_ref ref = record_bytes(record, name->text, name->length);
    record_remember(record, key, ref);
    return ref;
}

#if defined(__x86_64__)

/* rax, r10 and r11 carry no arguments, and a callee may change them. */
__attribute__((naked, aligned(STUB_BYTES))) static void stubs(void)
{
    // clang-format off
    __asm__(".set .Loperator, 0\n"
            ".rept " NUMBER(MAX_OPERATORS) "\n"
            "  .balign " NUMBER(STUB_BYTES) "\n"
            "  endbr64\n"
            "  mov $.Loperator, %r11d\n"
            "  jmp 1f\n"
            "  .set .Loperator, .Loperator + 1\n"
            ".endr\n"
            "1:mov torch_operator_call@gottpoff(%rip), %r10\n"
            "  mov %r11, %fs:(%r10)\n"
            "  mov %rsp, %fs:8(%r10)\n"
            "  mov (%rsp), %rax\n"
            "  mov %rax, %fs:16(%r10)\n"
            "  lea torch_operator_targets(%rip), %r10\n"
            "  jmp *(%r10,%r11,8)\n");
    // clang-format on
}

static struct name name_of(const char *symbol)
{
    static const char OPERATOR[] = "_ZN2at4_ops";
    static const char BACKWARD[] = "_ZN5torch8autograd6Engine7executeE";
    if (strncmp(symbol, OPERATOR, strlen(OPERATOR)) == 0) {
        char *text;
        size_t length = strtoul(symbol + strlen(OPERATOR), &text, 10);
        if (length < strlen(text) && strncmp(text + length, "4callE", strlen("4callE")) == 0) {
            return (struct name){text, length};
        }
    } else if (strncmp(symbol, BACKWARD, strlen(BACKWARD)) == 0) {
        return (struct name){"backward", strlen("backward")};
    }
    return (struct name){0};
}

bool torch_watch_operators(const struct object *object)
{
    static size_t count;
    if (count) {
        return true;
    }
    struct object own;
    struct object kernels = {0};
    objects_find((const void *)stubs, &own);
    uintptr_t first_stub = ((uintptr_t)stubs + STUB_BYTES - 1) & -(uintptr_t)STUB_BYTES;
    const ElfW(Rela) *table = object_table(object, DT_JMPREL);
    size_t slot_count = table ? object_number(object, DT_PLTRELSZ) / sizeof *table : 0;
    for (size_t at = 0; at < slot_count && count < MAX_OPERATORS; at++) {
        const char *symbol =
            object->strings + object->symbols[ELF64_R_SYM(table[at].r_info)].st_name;
        struct name name = name_of(symbol);
        if (!name.text || (!kernels.path && !objects_find(objects_symbol(symbol), &kernels))) {
            continue;
        }
        void **slot = (void **)(object->bias + table[at].r_offset);
        void *target = object_contains(&own, *slot) ? *slot : object_symbol(&kernels, symbol);
        if (target) {
            names[count] = name;
            torch_operator_targets[count] = target;
            count += objects_overwrite(slot, (void *)(first_stub + count * STUB_BYTES));
        }
    }
    return count != 0;
}

#else

bool torch_watch_operators(const struct object *object)
{
    (void)object;
    return false;
}

#endif
