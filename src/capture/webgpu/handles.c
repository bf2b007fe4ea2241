/*
 * Mirrors wgpu-native's reference counts. A handle's address is reused after its last release,
 * while a view or a bind group may keep the memory for longer, so a node can outlive its handle.
 */
#include <pthread.h>
#include <search.h>
#include <stdlib.h>

#include "capture/webgpu/webgpu.h"

struct use {
    struct node *used;
    struct use *next;
};

struct node {
    void *handle;
    size_t references;
    /* One for the handle while it has references, and one for each use. */
    size_t holders;
    struct use *uses;
    unsigned ledger;
    /* 0 unless it has a row. */
    uint64_t address;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *nodes;

static int by_handle(const void *left, const void *right)
{
    uintptr_t first = (uintptr_t)((const struct node *)left)->handle;
    uintptr_t second = (uintptr_t)((const struct node *)right)->handle;
    return (first > second) - (first < second);
}

static struct node *find(void *handle)
{
    struct node **found = tfind(&(struct node){.handle = handle}, &nodes, by_handle);
    return found ? *found : NULL;
}

static void end_row(struct node *node)
{
    struct record *record = node->address ? capture_lock_if_open() : NULL;
    if (record) {
        record_untrack(record, node->ledger, node->address);
        capture_unlock(record);
    }
    node->address = 0;
}

static void drop(struct node *node)
{
    if (--node->holders) {
        return;
    }
    end_row(node);
    for (struct use *use = node->uses, *next; use; use = next) {
        next = use->next;
        drop(use->used);
        free(use);
    }
    free(node);
}

static void forget_handle(struct node *node)
{
    tdelete(node, &nodes, by_handle);
    drop(node);
}

static void add(struct node fields)
{
    pthread_mutex_lock(&lock);
    /* Released by a call that no hook saw. */
    struct node *stale = find(fields.handle);
    if (stale) {
        forget_handle(stale);
    }
    fields.references = fields.holders = 1;
    struct node *node = malloc(sizeof *node);
    if (node) {
        *node = fields;
    }
    if (!node || !tsearch(node, &nodes, by_handle)) {
        process_note_gap("memtally itself ran out of memory, so some WebGPU memory is missing.");
        end_row(&fields);
        free(node);
    }
    pthread_mutex_unlock(&lock);
}

void handles_add_resource(void *handle, unsigned ledger, uint64_t address)
{
    add((struct node){.handle = handle, .ledger = ledger, .address = address});
}

void handles_add_user(void *user)
{
    if (user) {
        add((struct node){.handle = user});
    }
}

void handles_add_use(void *user, void *used)
{
    pthread_mutex_lock(&lock);
    struct node *from = used ? find(user) : NULL;
    struct node *to = from ? find(used) : NULL;
    struct use *use = to ? malloc(sizeof *use) : NULL;
    if (use) {
        *use = (struct use){to, from->uses};
        from->uses = use;
        to->holders++;
    }
    pthread_mutex_unlock(&lock);
}

static void with_node(void *handle, void (*action)(struct node *node))
{
    pthread_mutex_lock(&lock);
    struct node *node = find(handle);
    if (node) {
        action(node);
    }
    pthread_mutex_unlock(&lock);
}

static void add_reference(struct node *node)
{
    node->references++;
}

static void release(struct node *node)
{
    if (!--node->references) {
        forget_handle(node);
    }
}

void handles_add_reference(void *handle)
{
    with_node(handle, add_reference);
}

void handles_release(void *handle)
{
    with_node(handle, release);
}

void handles_destroy(void *handle)
{
    with_node(handle, end_row);
}
