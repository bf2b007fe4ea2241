/* A title names a script or a program, and holds no argument or code. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <string.h>

#include "process/title.h"

static void commands_get_their_titles(void **state)
{
    (void)state;
    /* A bar ends each argument. */
    static const char *const CASES[][2] = {
        {"/usr/bin/python3|-u|src/train.py|secret|", "train.py"},
        {"python|-X|dev|-Werror|-uW|ignore|serve|secret.py|", "serve"},
        {"python|--check-hash-based-pycs|never|--|a.py|", "a.py"},
        {"python|-um|json.tool|secret|", "json.tool"},
        {"python|-mhttp.server|secret|", "http.server"},
        {"python|-uc|token='secret'|", "python"},
        {"python|-ctoken='secret'|secret|", "python"},
        {"python|-|secret|", "python"},
        {"python|-X|", "python"},
        {"bash|-e|-o|pipefail|job.sh|secret|", "job.sh"},
        {"bash|-lc|cat /home/secret.py|", "bash"},
        {"sh|job|secret.py|", "sh"},
        {"sh|-s|secret.py|", "sh"},
        {"node|-r|dotenv/config|--expose-gc|app.mjs|", "app.mjs"},
        {"node|--eval|secret.js|", "node"},
        {"node|-pe|secret.js|", "node"},
        {"julia|-t|4|--project=.|run.jl|", "run.jl"},
        {"torchrun|--nproc-per-node|2|train.py|", "train.py"},
        {"torchrun|-m|train|secret.py|", "torchrun"},
        {"/opt/my app/server|secret|", "server"},
        {"/opt/chrome --token=a/secret|||", "chrome"},
    };
    for (size_t at = 0; at < sizeof CASES / sizeof *CASES; at++) {
        char arguments[128] = {0};
        size_t length = strlen(CASES[at][0]);
        for (size_t place = 0; place < length; place++) {
            arguments[place] = (char)(CASES[at][0][place] == '|' ? 0 : CASES[at][0][place]);
        }
        char title[128];
        title_from_arguments(arguments, length, title, sizeof title);
        assert_string_equal(title, CASES[at][1]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(commands_get_their_titles)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
