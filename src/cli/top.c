#include <curses.h>
#include <locale.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "cli/cli.h"
#include "os/os.h"
#include "render/screen.h"
#include "support/memory.h"
#include "watch/parts.h"

enum {
    REFRESH_MS = 1000,
    /* A reading is followed by a pause this many times as long, so a huge run is read less often.
     */
    REST_FACTOR = 150,
    MOST_GROUPS = 200,
    ESCAPE = 27,
    ESCAPE_DELAY_MS = 50,
};

enum order { BY_SIZE, BY_GROWTH, BY_COUNT };

struct reading {
    struct analysis_options options;
    struct analysis *analysis;
    uint64_t due_ns;
};

struct top {
    const char *path;
    /* The totals cost little to read, so they stay current even when the list cannot. */
    struct reading summary;
    struct reading listing;
    enum order order;
    const struct analysis_group *rows[MOST_GROUPS];
    size_t row_count;
    size_t selected;
    size_t first_row;
    /* While a stack is open the list stands still, since the stack is of one of its groups. */
    bool shows_stack;
    size_t first_frame;
};

static uint64_t rank_of(const struct analysis_group *group, enum order order)
{
    return order == BY_SIZE    ? group->bytes
           : order == BY_COUNT ? group->count
                               : bytes_max_known(group->bytes_per_second, 0);
}

/* Keeps the highest in order, which for so few is quicker than sorting them all. */
static void choose_rows(struct top *top)
{
    const struct analysis *analysis = top->listing.analysis;
    top->row_count = 0;
    for (size_t index = 0; index < analysis->group_count; index++) {
        const struct analysis_group *group = &analysis->groups[index];
        if (screen_is_past(analysis, group->process)) {
            continue;
        }
        size_t at = top->row_count;
        top->row_count += top->row_count < MOST_GROUPS;
        for (; at && rank_of(top->rows[at - 1], top->order) < rank_of(group, top->order); at--) {
            if (at < MOST_GROUPS) {
                top->rows[at] = top->rows[at - 1];
            }
        }
        if (at < MOST_GROUPS) {
            top->rows[at] = group;
        }
    }
}

static bool is_running(const struct reading *reading)
{
    return reading->analysis->end.how == ANALYSIS_RUNNING;
}

/* Keeps the last reading if there is no new one. Returns why not, for the caller to free. */
static char *take_reading(struct reading *reading, const char *path)
{
    clock_t start = clock();
    char *error = NULL;
    struct analysis *analysis = analysis_open(path, &reading->options, &error);
    if (analysis) {
        if (reading->analysis) {
            analysis_free(reading->analysis);
        }
        reading->analysis = analysis;
    }
    uint64_t cost_us = (uint64_t)(clock() - start);
    reading->due_ns =
        os_monotonic_ns() + bytes_max(REFRESH_MS * 1000, REST_FACTOR * cost_us) * 1000;
    return error;
}

/* Returns the milliseconds until the next reading is due, or -1 once the run is over. */
static int refresh_readings(struct top *top)
{
    /* Taking readings together when they are nearly due halves the drawing. */
    uint64_t soon_ns = os_monotonic_ns() + REFRESH_MS * UINT64_C(100000);
    if (is_running(&top->summary) && soon_ns >= top->summary.due_ns) {
        free(take_reading(&top->summary, top->path));
    }
    if (is_running(&top->listing) && !top->shows_stack &&
        (soon_ns >= top->listing.due_ns || !is_running(&top->summary))) {
        free(take_reading(&top->listing, top->path));
        choose_rows(top);
    }
    return is_running(&top->summary)
               ? (int)(bytes_over(top->summary.due_ns, os_monotonic_ns()) / 1000000)
               : -1;
}

/* What runs over the edge lands on the next row, which is cleared in its turn. */
static void draw_line(size_t row, const struct screen_line *line, bool is_selected)
{
    static const attr_t weights[] = {A_NORMAL, A_BOLD, A_DIM, A_NORMAL, A_BOLD};
    if (move((int)row, 0) == ERR) {
        return;
    }
    clrtobot();
    attr_set(is_selected ? A_REVERSE : weights[line->tone],
             (short)(line->tone >= LAYOUT_WARNING ? line->tone : 0), NULL);
    addstr(line->text);
    attr_set(A_NORMAL, 0, NULL);
}

static void lay_out_list(struct top *top, struct screen *screen, size_t rows, size_t *selected_row)
{
    /* The totals of a process that has ended are known only from its list. */
    const struct reading *summary = is_running(&top->listing) ? &top->summary : &top->listing;
    screen_add_summary(screen, summary->analysis, top->listing.analysis, rows / 2 + 1);
    *APPEND(screen->lines, screen->count) = (struct screen_line){must_format("%s", "")};
    size_t room = bytes_max(bytes_over(rows, screen->count + 1), 1);
    top->selected = bytes_min(top->selected, bytes_over(top->row_count, 1));
    top->first_row =
        bytes_min(bytes_max(top->first_row, bytes_over(top->selected + 1, room)), top->selected);
    *selected_row = screen->count + 1 + top->selected - top->first_row;
    screen_add_groups(screen, top->listing.analysis, &top->rows[top->first_row],
                      bytes_min(room, top->row_count - top->first_row));
}

static void draw(struct top *top)
{
    static const char *const orders[] = {"size", "growth", "count"};
    struct screen screen = {(size_t)COLS};
    size_t rows = (size_t)LINES - 1;
    size_t selected_row = SIZE_MAX;
    size_t skipped = 0;
    if (top->shows_stack) {
        screen_add_stack(&screen, top->rows[top->selected]);
        skipped = top->first_frame = bytes_min(top->first_frame, bytes_over(screen.count, rows));
    } else {
        lay_out_list(top, &screen, rows, &selected_row);
    }
    erase();
    for (size_t row = 0; row < rows && skipped + row < screen.count; row++) {
        draw_line(row, &screen.lines[skipped + row], row == selected_row);
    }
    char *keys =
        top->shows_stack
            ? must_format("q back   ↑↓ scroll")
            : must_format("q quit   ↑↓ select   Enter stack   s size  g growth  c count   By %s",
                          orders[top->order]);
    draw_line(rows, &(struct screen_line){keys, LAYOUT_FAINT}, false);
    refresh();
    free(keys);
    screen_free(&screen);
}

/* Returns false to quit. */
static bool press(struct top *top, int key)
{
    size_t *position = top->shows_stack ? &top->first_frame : &top->selected;
    size_t step = key == KEY_PPAGE || key == KEY_NPAGE ? (size_t)LINES / 2 : 1;
    if (key == KEY_UP || key == KEY_PPAGE || key == 'k') {
        *position = bytes_over(*position, step);
    } else if (key == KEY_DOWN || key == KEY_NPAGE || key == 'j') {
        *position += step;
    } else if (key == '\n' || key == KEY_ENTER) {
        top->shows_stack = !top->shows_stack && top->selected < top->row_count;
        top->first_frame = 0;
    } else if (key == 'q' && !top->shows_stack) {
        return false;
    } else if (key == 'q' || key == ESCAPE) {
        top->shows_stack = false;
    } else if (!top->shows_stack && (key == 's' || key == 'g' || key == 'c')) {
        top->order = key == 's' ? BY_SIZE : key == 'g' ? BY_GROWTH : BY_COUNT;
        top->selected = 0;
        choose_rows(top);
    }
    return true;
}

/* With SIGHUP ignored, a terminal that has gone would otherwise be polled for ever. */
static bool has_hung_up(void)
{
    struct pollfd input = {STDIN_FILENO};
    return poll(&input, 1, 0) > 0;
}

static int show(struct top *top)
{
    /* Reports are UTF-8 whatever the locale says. */
    setlocale(LC_CTYPE, "C.UTF-8");
    /* If exported, these would fix the size through any resize. */
    unsetenv("LINES");
    unsetenv("COLUMNS");
    SCREEN *terminal = newterm(NULL, stdout, stdin);
    if (!terminal) {
        return cli_fail("this terminal's type is not known; try TERM=xterm");
    }
    cbreak();
    noecho();
    curs_set(0);
    keypad(stdscr, true);
    set_escdelay(ESCAPE_DELAY_MS);
    if (layout_for(stdout).colour && start_color() == OK && use_default_colors() == OK) {
        init_pair(LAYOUT_WARNING, COLOR_YELLOW, -1);
        init_pair(LAYOUT_ALARM, COLOR_RED, -1);
    }
    choose_rows(top);
    do {
        timeout(refresh_readings(top));
        draw(top);
    } while (press(top, getch()) && !has_hung_up());
    endwin();
    delscreen(terminal);
    return CLI_OK;
}

static int run_top(int count, char **arguments)
{
    cli_next_option(count, arguments, "", (struct option[]){{0}});
    if (count - optind > 1) {
        return cli_wrong_usage("top takes one run, but got '%s' too", arguments[optind + 1]);
    }
    char *error = NULL;
    char *path = reader_find_run(arguments[optind], &error);
    if (!path) {
        return cli_fail_with(error);
    }
    struct top top = {path,
                      {{.at = ANALYSIS_AT_END, .headers_only = true}},
                      {{.top = MOST_GROUPS, .fold_indices = true}}};
    int status;
    if (!isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO)) {
        status = cli_fail("top needs a terminal; `memtally report` reads a live run without one");
    } else {
        error = take_reading(&top.summary, path);
        error = error ? error : take_reading(&top.listing, path);
        status = top.summary.analysis && top.listing.analysis ? show(&top) : cli_fail_with(error);
    }
    if (top.listing.analysis) {
        analysis_free(top.listing.analysis);
    }
    if (top.summary.analysis) {
        analysis_free(top.summary.analysis);
    }
    free(path);
    return status;
}

const struct cli_command cli_top = {
    .name = "top",
    .summary = "Watch a run's memory live",
    .arguments = "[RUN]",
    .help = "Shows a run's room left, processes, devices, open spans and largest groups, and\n"
            "keeps them current. RUN is as for `memtally report`.\n"
            "\n"
            "Keys:\n"
            "  s, g, c   Sort by size, growth or count.\n"
            "  Up, Down  Select a group. So do k and j, and the page keys.\n"
            "  Enter     Open or close its stack.\n"
            "  q         Go back, or quit.\n"
            "\n"
            "Examples:\n"
            "  memtally top\n"
            "  memtally top $(pgrep -f train.py)\n",
    .run = run_top,
};
