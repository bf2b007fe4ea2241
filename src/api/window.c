#include "api/api.h"
#include "api/list.h"

int memtally_window_begin(void)
{
    struct record *record = process_lock();
    if (!record) {
        return MEMTALLY_ERROR_NOT_STARTED;
    }
    record_open_window(record);
    process_unlock(record);
    return MEMTALLY_OK;
}

/* Returns the window's rise, or an error. */
static int64_t close_window(void)
{
    struct record *record = process_lock();
    if (!record) {
        return MEMTALLY_ERROR_NOT_STARTED;
    }
    const struct record_window *window = &record->window;
    int64_t rise = (int64_t)(window->peak.bytes - window->start_bytes);
    bool was_open = window->open;
    record_close_window(record);
    process_unlock(record);
    return was_open ? rise : MEMTALLY_ERROR_NO_SPAN;
}

int memtally_window_end(size_t count, struct memtally_window *window)
{
    if (!window || !API_REACHES(window, struct memtally_window, left)) {
        return MEMTALLY_ERROR_ARGUMENT;
    }
    window->left = NULL;
    struct list_query at_peak = {.in_window = true, .at_peak = true, .count = count};
    struct list_query left = {.in_window = true, .count = count};
    int error = list_largest(&at_peak, &window->at_peak);
    error = error ? error : list_largest(&left, &window->left);
    window->peak_bytes = close_window();
    if (error || window->peak_bytes < 0) {
        memtally_list_free(window->at_peak);
        memtally_list_free(window->left);
        window->at_peak = window->left = NULL;
        return error ? error : (int)window->peak_bytes;
    }
    window->left_bytes = (int64_t)window->left->total_bytes;
    return MEMTALLY_OK;
}
