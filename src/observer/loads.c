/* Loads of models: choosing them, and what is kept once they have gone. */
#include <errno.h>
#include <stdlib.h>

#include "observer/observer.h"

struct observer_cell *load_attach(struct observer *observer, struct memtally_model *model)
{
    struct observer_cell *cell = cell_take(observer);
    if (!cell) {
        return NULL;
    }
    int64_t one_in = observer->settings->sample_loads;
    bool chosen = one_in && observer_draw(&observer->choices) % (uint64_t)one_in == 0;
    cell->kind = OBSERVER_CELL_LOAD;
    cell->load = (struct observer_load){
        .unloaded = FORMAT_NEVER,
        .id = observer_draw(&observer->ids) | 1,
        .weight = chosen ? one_in : 0,
        .remaining_bytes = MEMTALLY_UNKNOWN,
        .counts = counts_none(),
    };
    memcpy(cell->name, model->name, sizeof cell->name);
    cell_state(cell)->load =
        (struct load_state){.holders = 1, .share.bytes_per_execution = MEMTALLY_UNKNOWN};
    cell_publish(observer, cell);
    model->process_id = observer->section->header.process_id;
    return model->cell = cell;
}

/* Sessions that are made together, with nothing run or unloaded between, are one round. */
void load_count_compile(struct observer *observer, struct observer_cell *load)
{
    struct observer_counts *counts = &load->load.counts;
    if (counts->compiles) {
        counts->compile_rounds += counts->executions != load->load.executions_at_last_compile;
    } else {
        counts->compile_rounds += observer->last_load_at != observer->executions;
        counts->first_compile_at = observer->last_load_at = observer->executions;
    }
    load->load.executions_at_last_compile = counts->executions;
    counts->last_compile_at = observer->executions;
    counts->compiles++;
}

static struct observer_row *find_or_add_row(struct observer *observer, const char *name)
{
    struct observer_row *rows = observer->section->rows;
    for (unsigned at = 0; at < observer->row_count; at++) {
        if (at == OBSERVER_ROWS - 1 || strcmp(rows[at].name, name) == 0) {
            return &rows[at];
        }
    }
    struct observer_row *row = &rows[observer->row_count++];
    observer_copy_text(row->name, sizeof row->name,
                       observer->row_count == OBSERVER_ROWS ? OBSERVER_OTHER_MODELS : name);
    return row;
}

/* One change moves the counts to the row and queues the final count, so neither happens twice. */
void load_retire(struct observer *observer, struct observer_cell *load)
{
    struct observer_row *row = find_or_add_row(observer, load->name);
    unsigned latest = row->copies[1].stamp > row->copies[0].stamp;
    struct observer_row_copy *copy = &row->copies[!latest];
    observer_stamp(observer, &copy->stamp);
    copy->counts = row->copies[latest].stamp ? row->copies[latest].counts : counts_none();
    counts_add(&copy->counts, &load->load.counts);
    observer_stamp(observer, &load->load.unloaded);
    if (load->load.weight) {
        struct memtally_event event = observer_new_event(observer);
        event_make_final(&event, load);
        event_mask(&event, observer->record->header);
        queue_stage(observer, &event, 0, 0);
    }
    observer_commit(observer);
    cell_free(observer, load);
    observer->last_load_at = MEMTALLY_UNKNOWN;
}

/* A model that finds no room is a gap and not an error. Its spans try again. */
static int attach_new(struct memtally_model *model)
{
    int error;
    struct observer *observer = observer_lock(&error);
    if (observer) {
        load_attach(observer, model);
        observer_unlock(observer);
    }
    return error == MEMTALLY_ERROR_NOT_STARTED ? error : MEMTALLY_OK;
}

int memtally_model_open(const char *name, memtally_model **opened)
{
    if (!opened) {
        return MEMTALLY_ERROR_ARGUMENT;
    }
    *opened = NULL;
    if (!name || !*name) {
        return MEMTALLY_ERROR_ARGUMENT;
    }
    int saved_errno = errno;
    int error = MEMTALLY_ERROR_NO_MEMORY;
    struct memtally_model *model = calloc(1, sizeof *model);
    if (model) {
        observer_copy_text(model->name, sizeof model->name, name);
        error = attach_new(model);
    }
    if (error) {
        free(model);
    } else {
        *opened = model;
    }
    errno = saved_errno;
    return error;
}

void memtally_model_close(memtally_model *model)
{
    int saved_errno = errno;
    struct observer *observer = model ? observer_lock_if_open() : NULL;
    if (observer) {
        if (model->process_id == observer->section->header.process_id &&
            --cell_state(model->cell)->load.holders == 0) {
            load_retire(observer, model->cell);
        }
        observer_unlock(observer);
    }
    free(model);
    errno = saved_errno;
}
