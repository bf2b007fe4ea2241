#include <stdbool.h>
#include <string.h>

#include "support/memory.h"
#include "text/text.h"

static const char *const PACKAGE_FOLDERS[] = {"/site-packages/", "/dist-packages/",
                                              "/node_modules/", "/.julia/packages/"};
static const char *const RUNTIME_PACKAGES[] = {"torch/",       "jax/",         "jaxlib/",  "numpy/",
                                               "onnxruntime/", "safetensors/", "memtally/"};
static const char *const RUNTIME_FOLDERS[] = {"/lib/python3.", "/lib64/python3.", "/torchinductor_",
                                              "/share/julia/"};
static const char *const RUNTIME_PREFIXES[] = {"<frozen ", "<eval_with_key>", "node:"};

static bool starts_with_any(const char *path, size_t length, const char *const *prefixes,
                            size_t count)
{
    for (size_t at = 0; at < count; at++) {
        if (strlen(prefixes[at]) <= length &&
            memcmp(path, prefixes[at], strlen(prefixes[at])) == 0) {
            return true;
        }
    }
    return false;
}

/* What follows the first of `folders` that is in the path, or NULL. */
static const char *after_any(const char *path, size_t length, const char *const *folders,
                             size_t count)
{
    for (size_t at = 0; at < count; at++) {
        const char *found = memmem(path, length, folders[at], strlen(folders[at]));
        if (found) {
            return found + strlen(folders[at]);
        }
    }
    return NULL;
}

/* The stub that an installer puts in bin/ for a package's command. */
static bool is_launcher(const char *path, size_t length)
{
    const char *name = after_any(path, length, (const char *[]){"/bin/"}, 1);
    size_t name_length = name ? (size_t)(path + length - name) : 0;
    return name && !memchr(name, '/', name_length) && !memchr(name, '.', name_length);
}

enum text_owner text_owner_of(const char *path, size_t length)
{
    const char *package = after_any(path, length, PACKAGE_FOLDERS, COUNT_OF(PACKAGE_FOLDERS));
    if (package) {
        size_t rest = (size_t)(path + length - package);
        return starts_with_any(package, rest, RUNTIME_PACKAGES, COUNT_OF(RUNTIME_PACKAGES))
                   ? TEXT_OWNER_RUNTIME
                   : TEXT_OWNER_PACKAGE;
    }
    if (after_any(path, length, RUNTIME_FOLDERS, COUNT_OF(RUNTIME_FOLDERS)) ||
        starts_with_any(path, length, RUNTIME_PREFIXES, COUNT_OF(RUNTIME_PREFIXES))) {
        return TEXT_OWNER_RUNTIME;
    }
    return is_launcher(path, length) ? TEXT_OWNER_PACKAGE : TEXT_OWNER_USER;
}
