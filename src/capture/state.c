#include <string.h>

#include "capture/capture.h"

struct state {
    struct state *next;
    void *memory;
    size_t bytes;
};

static struct state *_Atomic states;

/* For kernels and sandboxes that cannot wipe memory on fork. */
static void wipe_states(void)
{
    for (struct state *state = states; state; state = state->next) {
        memset(state->memory, 0, state->bytes);
    }
}

void *capture_allocate_state(size_t bytes)
{
    struct state *state = os_allocate(sizeof *state);
    if (!state || !(state->memory = os_allocate(bytes))) {
        return NULL;
    }
    os_wipe_in_children(state->memory, bytes);
    state->bytes = bytes;
    state->next = states;
    while (!atomic_compare_exchange_weak(&states, &state->next, state)) {
    }
    if (!state->next) {
        os_after_fork_in_child(wipe_states);
    }
    return state->memory;
}
