/* Finds wgpu-native, and puts the hooks between it and the program. */
#include <string.h>

#include "capture/webgpu/webgpu.h"

enum { MAJOR_VERSION_SHIFT = 24, FIRST_TO_DESTROY_DEVICES = 27 };

/* Dawn has the rest of webgpu.h too, but only wgpu-native has this. */
static const char VERSION_SYMBOL[] = "wgpuGetVersion";

static const struct webgpu_hooks *const tables[] = {
    &webgpu_device_hooks, &webgpu_error_hooks, &webgpu_resource_hooks, &webgpu_reference_hooks};

bool webgpu_has_stable_formats;
/* Set once every real function is known. */
static uint32_t (*_Atomic get_version)(void);

bool webgpu_destroys_devices(void)
{
    /* A build from source gives 0. */
    uint32_t major = get_version() >> MAJOR_VERSION_SHIFT;
    return !major || major >= FIRST_TO_DESTROY_DEVICES;
}

static void adopt_library(const struct object *library)
{
    void *version = object_symbol(library, VERSION_SYMBOL);
    struct object first;
    if (!version || version == (void *)get_version) {
        return;
    }
    if (get_version && objects_find((void *)get_version, &first) &&
        object_symbol(&first, VERSION_SYMBOL) == (void *)get_version) {
        process_note_gap("A second copy of wgpu-native is loaded, and its memory is not counted.");
        return;
    }
    get_version = NULL;
    for (size_t table = 0; table < CAPTURE_COUNT(tables); table++) {
        for (size_t at = 0; at < tables[table]->count; at++) {
            const struct hook *hook = &tables[table]->hooks[at];
            if (!(*hook->real = object_symbol(library, hook->symbol))) {
                process_note_gap("This version of wgpu-native is not supported (24 and later "
                                 "are), so its memory is not counted.");
                return;
            }
        }
    }
    webgpu_has_stable_formats = object_symbol(library, "wgpuExternalTextureAddRef");
    get_version = (uint32_t (*)(void))version;
}

static void object_loaded(const struct object *object)
{
    /* A program is listed before the libraries that it needs. */
    struct object library;
    if (!get_version && object_needs(object, "libwgpu_native") &&
        objects_find(objects_symbol(VERSION_SYMBOL), &library)) {
        adopt_library(&library);
    }
    if (object_symbol(object, VERSION_SYMBOL)) {
        adopt_library(object);
        return;
    }
    /* Where Dawn or a second copy comes first, the object's calls are not to our library. */
    bool calls_ours = get_version && objects_find(objects_symbol("wgpuCreateInstance"), &library) &&
                      object_contains(&library, (void *)get_version);
    for (size_t table = 0; calls_ours && table < CAPTURE_COUNT(tables); table++) {
        object_patch(object, tables[table]->hooks, tables[table]->count);
    }
}

static void *symbol_wanted(void *handle, const char *name)
{
    if (!get_version || strncmp(name, "wgpu", 4) != 0) {
        return NULL;
    }
    for (size_t table = 0; table < CAPTURE_COUNT(tables); table++) {
        for (size_t at = 0; at < tables[table]->count; at++) {
            const struct hook *hook = &tables[table]->hooks[at];
            if (strcmp(name, hook->symbol) == 0) {
                return dlsym_real(handle, name) == *hook->real ? hook->replacement : NULL;
            }
        }
    }
    return NULL;
}

const struct runtime webgpu_runtime = {.object_loaded = object_loaded,
                                       .symbol_wanted = symbol_wanted};
