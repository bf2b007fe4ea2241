#include "analysis/stacks.h"

#include <stdlib.h>
#include <string.h>

#include "analysis/dictionary.h"
#include "support/memory.h"
#include "text/text.h"

static int largest_first(const void *left, const void *right)
{
    const struct stacks_share *first = left;
    const struct stacks_share *second = right;
    if (first->bytes != second->bytes) {
        return first->bytes > second->bytes ? -1 : 1;
    }
    return (first->example->born > second->example->born) -
           (first->example->born < second->example->born);
}

static struct stacks stacks_of(const struct analysis_group *groups, size_t group_count)
{
    struct stacks stacks = {0};
    struct dictionary keys = {0};
    for (const struct analysis_group *group = groups; group < groups + group_count; group++) {
        const struct analysis_process *process = group->process;
        for (uint32_t member = group->first_member; member != ANALYSIS_NO_MEMBER;
             member = process->next_member[member]) {
            const struct reader_buffer *buffer = &process->list.buffers[member];
            uint64_t key[] = {(uintptr_t)group->ledger, buffer->site, buffer->label,
                              (uint64_t)buffer->operation << 8 | group->role};
            uint32_t number = dictionary_add(&keys, key, sizeof key);
            if (number >= stacks.count) {
                *APPEND(stacks.shares, stacks.count) = (struct stacks_share){group, buffer};
            }
            stacks.shares[number].bytes += buffer->bytes;
            stacks.shares[number].count++;
        }
    }
    dictionary_free(&keys);
    if (stacks.shares) {
        qsort(stacks.shares, stacks.count, sizeof *stacks.shares, largest_first);
    }
    return stacks;
}

struct stacks stacks_of_analysis(const struct analysis *analysis)
{
    return stacks_of(analysis->groups, analysis->group_count);
}

struct stacks stacks_of_group(const struct analysis_group *group)
{
    return stacks_of(group, 1);
}

size_t stacks_frames(const struct stacks_share *share,
                     struct analysis_place frames[FORMAT_MAX_FRAMES])
{
    return analysis_stack(share->group->process, share->example->site, frames);
}

const char *stacks_module(const struct stacks_share *share)
{
    struct analysis_process *process = share->group->process;
    enum format_role role = share->group->role;
    /* These are made before any module runs, but their labels are their paths. */
    if (share->example->label &&
        (role == FORMAT_ROLE_PARAMETER || role == FORMAT_ROLE_GRADIENT ||
         role == FORMAT_ROLE_OPTIMIZER_STATE || role == FORMAT_ROLE_BUFFER)) {
        return analysis_string(process, share->example->label);
    }
    const struct format_node *site =
        reader_node(&process->list, share->example->site, FORMAT_NODE_SITE);
    return site ? analysis_string(process, site->refs[FORMAT_SITE_MODULE]) : NULL;
}

const char *stacks_frame_name(const struct analysis_place *frame)
{
    if (frame->function && *frame->function) {
        return frame->function;
    }
    return frame->object ? basename(frame->object) : "(unknown)";
}

bool stacks_is_users(const struct analysis_place *frame)
{
    return frame->file && text_owner_of(frame->file, strlen(frame->file)) == TEXT_OWNER_USER;
}
