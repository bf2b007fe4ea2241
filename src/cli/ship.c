#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/cli.h"
#include "fleet/shipper.h"
#include "runs/runs.h"
#include "text/text.h"

enum { DEFAULT_INTERVAL_SECONDS = 5 };

static struct shipper shipper = {.warn = cli_fail, .retry_seconds = -1};

static void note_stop(int signal)
{
    (void)signal;
    shipper.stopping = true;
}

static void print_result(void)
{
    int64_t events = shipper.sent_events;
    if (events || !shipper.follows) {
        printf("Shipped %" PRId64 " event%s to ", events, events == 1 ? "" : "s");
        text_write_escaped(stdout, shipper.store->name);
        puts(".");
        fflush(stdout);
    }
    if (shipper.bad_inputs) {
        cli_fail("bad lines or files that were left out: %" PRId64, shipper.bad_inputs);
    }
    if (shipper.store->rejected) {
        cli_fail("%s rejected %" PRId64 " of the events, which must not be sent again: %s",
                 shipper.store->name, shipper.store->rejected, shipper.store->rejection);
    }
}

/* A sidecar is stopped together with its program, so it looks once more after the signal. */
static int ship_paths(char *const *paths, size_t count, size_t interval_seconds)
{
    for (;;) {
        bool is_last = !shipper.follows || shipper.stopping;
        if (!sources_ship(&shipper, paths, count)) {
            return cli_fail("%s; nothing is lost if you ship the same input again",
                            shipper.error.text);
        }
        print_result();
        if (is_last) {
            return !shipper.follows && (shipper.bad_inputs || shipper.store->rejected) ? CLI_FAILED
                                                                                       : CLI_OK;
        }
        shipper.sent_events = shipper.bad_inputs = shipper.store->rejected = 0;
        for (size_t slept = 0; slept < interval_seconds && !shipper.stopping; slept++) {
            sleep(1);
        }
    }
}

static int ship_to(const char *address, char **paths, size_t count, size_t interval_seconds)
{
    char *root = count ? NULL : store_local_path("", true, &shipper.error);
    if (!count && !root) {
        return cli_fail("%s", shipper.error.text);
    }
    shipper.store = store_open(address, &shipper.error);
    if (!shipper.store) {
        free(root);
        return cli_wrong_usage("%s", shipper.error.text);
    }
    if (root) {
        runs_mark(root, RUNS_SHIPPING);
    }
    sources_claim(paths, count);
    if (shipper.follows) {
        /* `timeout` sends SIGTERM twice. A second Ctrl-C is a person who will not wait. */
        struct sigaction stop = {.sa_handler = note_stop, .sa_flags = SA_RESTART};
        sigaction(SIGTERM, &stop, NULL);
        stop.sa_flags |= (int)SA_RESETHAND;
        sigaction(SIGINT, &stop, NULL);
    }
    int status = shipper_start(&shipper)
                     ? ship_paths(root ? &root : paths, root ? 1 : count, interval_seconds)
                     : cli_fail("%s", shipper.error.text);
    shipper_stop(&shipper);
    shipper.store->close(shipper.store);
    free(root);
    return status;
}

static int ship(int count, char **arguments)
{
    static const struct option options[] = {
        {"to", required_argument, NULL, 't'},
        {"follow", no_argument, NULL, 'f'},
        {"interval", required_argument, NULL, 'i'},
        {"retry-for", required_argument, NULL, 'r'},
        {0},
    };
    const char *address = NULL;
    size_t interval_seconds = DEFAULT_INTERVAL_SECONDS;
    size_t seconds;
    for (int option; (option = cli_next_option(count, arguments, "f", options)) != -1;) {
        if (option == 't') {
            address = optarg;
        } else if (option == 'f') {
            shipper.follows = true;
        } else if (!cli_parse_count(optarg, &seconds) || (option == 'i' && !seconds)) {
            return cli_wrong_usage("--%s takes a number of seconds, but got '%s'",
                                   option == 'i' ? "interval" : "retry-for", optarg);
        } else if (option == 'i') {
            interval_seconds = seconds;
        } else {
            shipper.retry_seconds = (double)seconds;
        }
    }
    for (int at = optind; at < count; at++) {
        if (strstr(arguments[at], "://")) {
            return cli_wrong_usage("an address goes after --to");
        }
        if (strcmp(arguments[at], "-") == 0 && shipper.follows) {
            return cli_wrong_usage("--follow takes files and folders, not the standard input");
        }
    }
    return ship_to(address, arguments + optind, (size_t)(count - optind), interval_seconds);
}

const struct cli_command cli_ship = {
    .name = "ship",
    .summary = "Send events and endings to a store, for `memtally fleet`",
    .arguments = "[--to URL] [--follow] [--interval N] [--retry-for N] [PATH...]",
    .help =
        "Sends what is new in each PATH to a store. A PATH is a run, a file of JSON Lines\n"
        "from an app, a folder with any of those, or - for the standard input. Left out, it\n"
        "is the folder of runs. Sending an event twice is harmless.\n"
        "\n"
        "  --to URL         where to; left out, fleet.db in the folder of runs\n"
        "                     FILE or sqlite:FILE\n"
        "                     clickhouse[+https]://HOST[:PORT][,HOST[:PORT]...][/DATABASE]\n"
        "                     otlp+http[s]://HOST:PORT, or otlp for OTEL_EXPORTER_OTLP_ENDPOINT\n"
        "  -f, --follow     keep looking, until SIGTERM or SIGINT\n"
        "  --interval N     seconds between looks (5)\n"
        "  --retry-for N    seconds to wait for a store that is down (60; for ever with -f)\n"
        "\n"
        "ClickHouse's credentials are MEMTALLY_CLICKHOUSE_USER and MEMTALLY_CLICKHOUSE_PASSWORD\n"
        "or MEMTALLY_CLICKHOUSE_PASSWORD_FILE.\n"
        "\n"
        "Examples:\n"
        "  memtally ship\n"
        "  memtally ship --follow --to clickhouse://ch1,ch2\n"
        "  memtally ship --to fleet.db uploads/\n",
    .run = ship,
};
