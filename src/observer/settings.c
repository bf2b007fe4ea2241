/* Settings from text: one parser for the environment, the C API and every binding. */
#include "observer/settings.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "os/machine.h"

#define PREFIX "MEMTALLY_OBSERVER_"
#define BILLION INT64_C(1000000000)

enum setting_type { NUMBER, BYTES, TEXT, TAGS };

struct setting {
    const char *name;
    size_t offset;
    enum setting_type type;
    int64_t most; /* the largest number, or the room for text */
    const char *meaning;
};

#define SETTING(name, ...) {#name, offsetof(struct observer_settings, name), __VA_ARGS__}
#define ROOM(name) sizeof((struct observer_settings *)0)->name

static const struct setting SETTINGS[] = {
    SETTING(sample_loads, NUMBER, BILLION, "N for one load in N, from 0 (none) to 1000000000"),
    SETTING(sample_executions, NUMBER, BILLION, "N for every Nth, from 0 (none) to 1000000000"),
    SETTING(log_failures, NUMBER, 1, "0 or 1"),
    SETTING(pressure_bytes, BYTES, INT64_C(1) << 62, "a size such as 400MB, 1.5GiB or 0"),
    SETTING(merge_ms, NUMBER, 86400000, "whole milliseconds, up to a day"),
    SETTING(refresh_ms, NUMBER, 86400000, "whole milliseconds, up to a day"),
    SETTING(seed, NUMBER, INT64_MAX - 1, "a whole number that is not negative"),
    SETTING(release, TEXT, ROOM(release), "at most 63 bytes"),
    SETTING(device_class, TEXT, ROOM(device_class), "at most 63 bytes"),
    SETTING(tags, TAGS, ROOM(tags), "key=value,key=value with no key twice, in at most 255 bytes"),
};

static const char SPACE[] = " \t\r\n";

/* Without the space around it. */
static const char *trim(const char *text, size_t *length)
{
    while (*length && strchr(SPACE, text[*length - 1])) {
        --*length;
    }
    size_t leading = *length ? strspn(text, SPACE) : 0;
    *length -= leading;
    return text + leading;
}

/* How many bytes "MB", "MiB" or "M" stand for; 0 if `unit` is no such thing. */
static int64_t unit_bytes(const char *unit, size_t length)
{
    static const char LETTERS[] = "kmgt";
    if (length == 0 || (length == 1 && (*unit | 0x20) == 'b')) {
        return 1;
    }
    const char *letter = strchr(LETTERS, *unit | 0x20);
    bool decimal = length == 2 && strncasecmp(unit + 1, "b", 1) == 0;
    bool binary = length == 1 || (length <= 3 && strncasecmp(unit + 1, "ib", length - 1) == 0);
    int64_t bytes = letter && (decimal || binary);
    for (const char *at = LETTERS; letter && at <= letter; at++) {
        bytes *= decimal ? 1000 : 1024;
    }
    return bytes;
}

/* Negative if it is not one. The fraction is read here because strtod follows the locale. */
static int64_t parse_number(const struct setting *setting, const char *text, size_t length)
{
    char *end;
    int64_t whole = strtoll(text, &end, 10);
    if (*text < '0' || *text > '9' || whole > setting->most) {
        return -1;
    }
    if (setting->type == NUMBER) {
        return end == text + length ? whole : -1;
    }
    double fraction = 0;
    double place = 1;
    if (*end == '.') {
        while (*++end >= '0' && *end <= '9') {
            fraction = fraction * 10 + (*end - '0');
            place *= 10;
        }
    }
    size_t unit_length = (size_t)(text + length - end);
    const char *unit_name = trim(end, &unit_length);
    int64_t unit = unit_bytes(unit_name, unit_length);
    if (!unit || whole >= setting->most / unit || (unit == 1 && place > 1) || place > 1e12) {
        return -1;
    }
    return whole * unit + (int64_t)(fraction * (double)unit / place);
}

static bool has_key(const char *tags, const char *key, size_t length)
{
    for (const char *at = tags; *at; at += strcspn(at, ","), at += *at == ',') {
        if (strncmp(at, key, length) == 0 && at[length] == '=') {
            return true;
        }
    }
    return false;
}

/* Copies the tags without stray space and commas. `tags` starts as zeros. */
static bool parse_tags(const char *text, char *tags, size_t room)
{
    size_t used = 0;
    for (const char *at = text; *(at += strspn(at, ", \t\r\n")); at += strcspn(at, ",")) {
        size_t key_length = strcspn(at, "=,");
        if (!key_length || at[key_length] != '=') {
            return false;
        }
        size_t value_length = strcspn(at + key_length + 1, ",");
        const char *value = trim(at + key_length + 1, &value_length);
        const char *key = trim(at, &key_length);
        if (has_key(tags, key, key_length)) {
            return false;
        }
        used += (size_t)snprintf(tags + used, room - used, "%s%.*s=%.*s", used ? "," : "",
                                 (int)key_length, key, (int)value_length, value);
        if (used >= room) {
            return false;
        }
    }
    return true;
}

static bool store(const struct setting *setting, void *field, const char *value)
{
    size_t length = strlen(value);
    value = trim(value, &length);
    if (setting->type == NUMBER || setting->type == BYTES) {
        int64_t number = parse_number(setting, value, length);
        return number >= 0 && memcpy(field, &number, sizeof number);
    }
    char text[ROOM(tags)] = "";
    size_t room = (size_t)setting->most;
    bool fits = setting->type == TAGS
                    ? parse_tags(value, text, room)
                    : length < room && snprintf(text, room, "%.*s", (int)length, value) >= 0;
    return fits && memcpy(field, text, room);
}

/* `name` is as the user spelt it: `length` bytes, of which the first `skip` are a prefix. */
static bool set(struct observer_settings *settings, const char *name, size_t skip, size_t length,
                const char *value, char problem[FORMAT_GAP_BYTES])
{
    int shown = length < 60 ? (int)length : 60;
    size_t count = sizeof SETTINGS / sizeof *SETTINGS;
    for (const struct setting *setting = SETTINGS; setting < SETTINGS + count; setting++) {
        if (strlen(setting->name) == length - skip &&
            strncasecmp(setting->name, name + skip, length - skip) == 0) {
            snprintf(problem, FORMAT_GAP_BYTES, "%.*s must be %s.", shown, name, setting->meaning);
            return store(setting, (char *)settings + setting->offset, value);
        }
    }
    int used = snprintf(problem, FORMAT_GAP_BYTES, "%.*s is not one of the settings:", shown, name);
    for (size_t at = 0; at < count; at++) {
        used += snprintf(problem + used, FORMAT_GAP_BYTES - (size_t)used, " %s%c",
                         SETTINGS[at].name, at + 1 < count ? ',' : '.');
    }
    return false;
}

bool settings_set(struct observer_settings *settings, const char *name, const char *value,
                  char problem[FORMAT_GAP_BYTES])
{
    return set(settings, name, 0, strlen(name), value, problem);
}

bool settings_are_in_environment(void)
{
    char **entry = os_environment();
    while (entry && *entry && strncmp(*entry, PREFIX, strlen(PREFIX)) != 0) {
        entry++;
    }
    return entry && *entry;
}

void settings_load(struct observer_settings *settings,
                   void (*complain)(const char *sentence, void *context), void *context)
{
    *settings = (struct observer_settings){
        .sample_loads = 1000,
        .sample_executions = 500,
        .log_failures = 1,
        .pressure_bytes = 400000000,
        .merge_ms = 10000,
        .refresh_ms = 10,
        .seed = MEMTALLY_UNKNOWN,
    };
    os_device_class(settings->device_class, sizeof settings->device_class);
    for (char **entry = os_environment(); entry && *entry; entry++) {
        const char *equals = strchr(*entry, '=');
        char problem[FORMAT_GAP_BYTES];
        if (strncmp(*entry, PREFIX, strlen(PREFIX)) == 0 && equals && equals[1] &&
            !set(settings, *entry, strlen(PREFIX), (size_t)(equals - *entry), equals + 1,
                 problem)) {
            complain(problem, context);
            if (!settings->problem[0]) {
                memcpy(settings->problem, problem, sizeof problem);
            }
        }
    }
}
