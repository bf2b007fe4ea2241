/* Finds plugins, and rewrites their tables. Whatever is not hooked, known or not, stays as it is.
 */
#include <string.h>

#include "capture/pjrt/pjrt.h"

enum { KNOWN_MAJOR_VERSION = 0, OLDEST_MINOR_VERSION = 40 };

static const char ENTRY_POINT[] = "GetPjrtApi";

static const enum pjrt_function REQUIRED[] = {pjrt_Error_Destroy, pjrt_Buffer_Destroy,
                                              pjrt_Buffer_Device, pjrt_Buffer_IsDeleted};

struct replacement {
    enum pjrt_function function;
    pjrt_call *hook;
};

/* A call does not say which plugin it is for, so each plugin has its own copy of every hook. */
#define EACH_PLUGIN(X) X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7)
enum { MOST_PLUGINS = 8 };

static struct plugin plugins[MOST_PLUGINS];
static struct pjrt_api *get_wrapped_api(size_t number);

#define DEFINE_HOOK(number, function, hook, type)                                                  \
    static void *hook##_##number(void *arguments)                                                  \
    {                                                                                              \
        return pjrt_hook_##hook(&plugins[number], arguments);                                      \
    }
#define DEFINE_PLUGIN(number)                                                                      \
    PJRT_HOOKS(DEFINE_HOOK, number)                                                                \
    static struct pjrt_api *get_api_##number(void)                                                 \
    {                                                                                              \
        return get_wrapped_api(number);                                                            \
    }
#define LIST_HOOK(number, function, hook, type) {pjrt_##function, hook##_##number},
#define LIST_HOOKS(number) {PJRT_HOOKS(LIST_HOOK, number)},
#define LIST_ENTRY_POINT(number) get_api_##number,

EACH_PLUGIN(DEFINE_PLUGIN)
enum { HOOK_COUNT = CAPTURE_COUNT(((struct replacement[]){PJRT_HOOKS(LIST_HOOK, 0)})) };
static const struct replacement REPLACEMENTS[MOST_PLUGINS][HOOK_COUNT] = {EACH_PLUGIN(LIST_HOOKS)};
static struct pjrt_api *(*const ENTRY_POINTS[])(void) = {EACH_PLUGIN(LIST_ENTRY_POINT)};

static size_t function_count_of(const struct pjrt_api *api)
{
    size_t count = (api->header.size - sizeof *api) / sizeof *api->functions;
    return count < pjrt_function_count ? count : pjrt_function_count;
}

static bool is_supported(const struct pjrt_api *api)
{
    bool is_known = api->header.size >= sizeof *api && api->major_version == KNOWN_MAJOR_VERSION &&
                    api->minor_version >= OLDEST_MINOR_VERSION;
    for (size_t at = 0; is_known && at < CAPTURE_COUNT(REQUIRED); at++) {
        is_known = REQUIRED[at] < function_count_of(api) && api->functions[REQUIRED[at]];
    }
    return is_known;
}

/* A plugin may hand out another's table. */
static bool is_wrapped(const struct pjrt_api *api)
{
    struct object own;
    return objects_find(plugins, &own) &&
           object_contains(&own, api->functions[pjrt_Buffer_Destroy]);
}

static void wrap(size_t number, struct pjrt_api *api)
{
    struct plugin *plugin = &plugins[number];
    memcpy(plugin->real, api->functions, function_count_of(api) * sizeof *api->functions);
    for (size_t at = 0; at < HOOK_COUNT; at++) {
        const struct replacement *replacement = &REPLACEMENTS[number][at];
        if (plugin->real[replacement->function] &&
            !objects_overwrite((void **)&api->functions[replacement->function],
                               replacement->hook)) {
            pjrt_note_gap("its table cannot be changed, so its buffers are not counted");
        }
    }
}

static struct pjrt_api *get_wrapped_api(size_t number)
{
    static atomic_flag is_wrapping = ATOMIC_FLAG_INIT;
    struct pjrt_api *api = plugins[number].get_api();
    for (unsigned attempt = 0; atomic_flag_test_and_set(&is_wrapping); attempt++) {
        os_back_off(attempt);
    }
    if (api && (!is_supported(api) || !claims_start() || !pjrt_executables_start())) {
        pjrt_note_gap("its version of the API is unknown, so its buffers and spans are missing");
    } else if (api && !is_wrapped(api)) {
        wrap(number, api);
    }
    atomic_flag_clear(&is_wrapping);
    return api;
}

/* Returns what to call in place of a plugin's entry point, or NULL. */
static void *substitute_for(void *entry_point)
{
    for (size_t number = 0; entry_point && number < MOST_PLUGINS; number++) {
        struct pjrt_api *(*known)(void) = NULL;
        if (atomic_compare_exchange_strong(&plugins[number].get_api, &known, entry_point) ||
            known == entry_point) {
            return ENTRY_POINTS[number];
        }
    }
    if (entry_point) {
        process_note_gap("There are more than 8 PJRT plugins, so the buffers of some are missing.");
    }
    return NULL;
}

static void *find_by_name(void *handle, const char *name)
{
    return strcmp(name, ENTRY_POINT) == 0 ? substitute_for(dlsym_real(handle, name)) : NULL;
}

/* For a program that links to its plugin. */
static void redirect_direct_calls(const struct object *object)
{
    void *entry_point = objects_symbol(ENTRY_POINT);
    struct object library;
    const char *slash =
        entry_point && objects_find(entry_point, &library) ? strrchr(library.path, '/') : NULL;
    void *substitute =
        slash && object_needs(object, slash + 1) ? substitute_for(entry_point) : NULL;
    if (substitute) {
        object_patch(object, &(struct hook)HOOK(ENTRY_POINT, substitute, entry_point), 1);
    }
}

static void see_object(const struct object *object)
{
    substitute_for(object_symbol(object, ENTRY_POINT));
    redirect_direct_calls(object);
}

static bool wrap_loaded_plugins(bool late)
{
    for (size_t number = 0; late && number < MOST_PLUGINS && plugins[number].get_api; number++) {
        get_wrapped_api(number);
        process_note_gap("A PJRT plugin was loaded before memtally.start(), so buffers that it had "
                         "made are not counted. Call start() earlier, or use `memtally run`.");
    }
    return true;
}

const struct runtime pjrt_runtime = {.object_loaded = see_object,
                                     .symbol_wanted = find_by_name,
                                     .python_imported = wrap_loaded_plugins};
