#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "cli/cli.h"
#include "cli/output.h"
#include "fleet/store.h"
#include "fleet/summary.h"
#include "render/page.h"
#include "support/memory.h"

enum { DEFAULT_TOP = 10, SIGNIFICANT_DIGITS = 6 };

struct request {
    const char *address;
    const char *page;
    bool json;
    size_t top;
    struct filter filter;
};

static bool parse_age(const char *text, time_t *moment)
{
    static const char UNITS[] = "smhdw";
    static const time_t SECONDS[] = {1, 60, 3600, 86400, 7 * 86400};
    size_t digits = strspn(text, "0123456789");
    const char *unit = digits && digits < 7 && text[digits] ? strchr(UNITS, text[digits]) : NULL;
    if (unit) {
        *moment = time(NULL) - strtol(text, NULL, 10) * SECONDS[unit - UNITS];
    }
    return unit && !text[digits + 1];
}

static bool parse_date(const char *text, time_t *moment)
{
    static const char *const FORMS[] = {"%F",    "%FT%R",   "%FT%T",   "%F %R",
                                        "%F %T", "%FT%R%z", "%FT%T%z", "%F %T%z"};
    for (size_t at = 0; at < COUNT_OF(FORMS); at++) {
        struct tm parts = {0};
        const char *end = strptime(text, FORMS[at], &parts);
        if (end && !*end && parts.tm_year >= 70) {
            /* timegm turns 30 February into March. */
            struct tm given = parts;
            *moment = timegm(&parts) - given.tm_gmtoff;
            return parts.tm_mday == given.tm_mday;
        }
    }
    return false;
}

static int set_time(int64_t *time_us, const char *text)
{
    time_t moment;
    if (!parse_age(text, &moment) && !parse_date(text, &moment)) {
        return cli_wrong_usage("'%s' is not an age such as 12h or 7d, or a time such as "
                               "2026-03-01 or 2026-03-01T14:30Z",
                               text);
    }
    *time_us = moment > 0 ? moment * 1000000 : 0;
    return CLI_OK;
}

static int add_value(struct filter_list *list, const char *value)
{
    *APPEND(list->values, list->count) = value;
    return CLI_OK;
}

static int take_option(struct request *request, int option)
{
    struct filter *filter = &request->filter;
    switch (option) {
    case 's':
        return set_time(&filter->since_us, optarg);
    case 'u':
        return set_time(&filter->until_us, optarg);
    case 'm':
        return add_value(&filter->models, optarg);
    case 'r':
        return add_value(&filter->releases, optarg);
    case 'd':
        return add_value(&filter->device_classes, optarg);
    case 'g':
        return strchr(optarg, '=') && !strchr(optarg, ',')
                   ? add_value(&filter->tags, optarg)
                   : cli_wrong_usage("--tag takes one KEY=VALUE, but got '%s'", optarg);
    case 't':
        return cli_parse_count(optarg, &request->top)
                   ? CLI_OK
                   : cli_wrong_usage("--top takes a number, but got '%s'", optarg);
    case 'j':
        request->json = true;
        return CLI_OK;
    default:
        *(option == 'f' ? &request->address : &request->page) = optarg;
        return CLI_OK;
    }
}

static int parse_request(struct request *request, int count, char **arguments)
{
    static const struct option options[] = {
        {"from", required_argument, NULL, 'f'},
        {"json", no_argument, NULL, 'j'},
        {"html", required_argument, NULL, 'p'},
        {"top", required_argument, NULL, 't'},
        {"since", required_argument, NULL, 's'},
        {"until", required_argument, NULL, 'u'},
        {"model", required_argument, NULL, 'm'},
        {"release", required_argument, NULL, 'r'},
        {"tag", required_argument, NULL, 'g'},
        {"device-class", required_argument, NULL, 'd'},
        {0},
    };
    for (int option; (option = cli_next_option(count, arguments, "", options)) != -1;) {
        if (take_option(request, option) != CLI_OK) {
            return CLI_WRONG_USAGE;
        }
    }
    if (optind < count) {
        return cli_wrong_usage("fleet takes only options; an address goes after --from");
    }
    if (request->json && request->page) {
        return cli_wrong_usage("choose one of --json and --html");
    }
    return request->filter.since_us < request->filter.until_us
               ? CLI_OK
               : cli_wrong_usage("--since must come before --until");
}

static int write_page(const char *path, const json_t *summary)
{
    static const char *const ASSETS[] = {"fleet.css", "ranges.js", "fleet.js", NULL};
    struct cli_output output;
    if (cli_output_open(&output, path) != CLI_OK) {
        return CLI_FAILED;
    }
    page_write(output.file, "memtally fleet", ASSETS, summary);
    return cli_output_close(&output);
}

static int write_summary(const struct request *request, struct totals *totals)
{
    json_t *summary = summary_of(totals, &request->filter, request->top);
    int status = CLI_OK;
    if (request->page) {
        status = write_page(request->page, summary);
    } else if (request->json) {
        json_dumpf(summary, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(SIGNIFICANT_DIGITS));
        putchar('\n');
    } else {
        summary_write_text(stdout, summary, request->top);
    }
    json_decref(summary);
    return status;
}

static int answer(const struct request *request)
{
    struct fleet_error error;
    struct store *store = store_open(request->address, &error);
    if (!store) {
        return cli_wrong_usage("%s", error.text);
    }
    struct totals totals = {0};
    bool is_added = store->connect(store, false, &error) &&
                    store->add_up(store, &request->filter, &totals, &error);
    store->close(store);
    int status = is_added ? write_summary(request, &totals) : cli_fail("%s", error.text);
    totals_free(&totals);
    return status;
}

static int fleet(int count, char **arguments)
{
    struct request request = {.top = DEFAULT_TOP, .filter.until_us = INT64_MAX};
    int status = parse_request(&request, count, arguments);
    status = status == CLI_OK ? answer(&request) : status;
    free(request.filter.models.values);
    free(request.filter.releases.values);
    free(request.filter.device_classes.values);
    free(request.filter.tags.values);
    return status;
}

const struct cli_command cli_fleet = {
    .name = "fleet",
    .summary = "Say which models and releases run out of memory, across many runs",
    .arguments = "[--from URL] [--json | --html FILE] [--top N] [--since T] [--until T] "
                 "[--model NAME] [--release NAME] [--device-class NAME] [--tag KEY=VALUE]",
    .help = "Reads what `memtally ship` has stored. It gives rates of OOMs and failures,\n"
            "percentiles of memory, the commonest deaths, and the releases that made it worse.\n"
            "\n"
            "  --from URL             a SQLite or ClickHouse store, as for `ship --to`\n"
            "  --json                 print JSON\n"
            "  --html FILE            write a page with charts\n"
            "  --top N                kinds of death; in text, also models and releases (10)\n"
            "\n"
            "Filters; the last four may be repeated:\n"
            "  --since T, --until T   an age (12h, 7d) or a time (2026-03-01T14:30), in UTC\n"
            "  --model NAME\n"
            "  --release NAME\n"
            "  --device-class NAME\n"
            "  --tag KEY=VALUE\n"
            "\n"
            "Examples:\n"
            "  memtally fleet --since 7d\n"
            "  memtally fleet --from clickhouse://ch1,ch2 --model resnet50 --html fleet.html\n",
    .run = fleet,
};
