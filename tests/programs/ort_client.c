/*
 * usage: ort_client LIBRARY MODEL [ROWS...]. Serves a model from "x" to "y", whose rows are 1 KiB,
 * through the C API. With no ROWS, it uses each way to make and to run a session.
 */
#include <dlfcn.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "capture/onnxruntime/api.h"

// clang-format off
#define OTHER_FUNCTIONS(X) \
    X(3, 1, CreateEnv, ort_status *, (int, const char *, void **)) \
    X(10, 1, CreateSessionOptions, ort_status *, (void **)) \
    X(24, 1, SetIntraOpNumThreads, ort_status *, (void *, int)) \
    X(49, 1, CreateTensorWithDataAsOrtValue, ort_status *, \
      (const void *, void *, size_t, const int64_t *, size_t, int, void **)) \
    X(96, 1, ReleaseValue, void, (void *)) \
    X(134, 5, CreateIoBinding, ort_status *, (ort_session *, void **)) \
    X(135, 5, ReleaseIoBinding, void, (void *)) \
    X(136, 5, BindInput, ort_status *, (void *, const char *, const void *)) \
    X(138, 5, BindOutputToDevice, ort_status *, (void *, const char *, const void *)) \
    X(166, 8, CreatePrepackedWeightsContainer, ort_status *, (void **))
// clang-format on
#define ALL_FUNCTIONS(X) ORT_WRAPPED_FUNCTIONS(X) ORT_CALLED_FUNCTIONS(X) OTHER_FUNCTIONS(X)
#define FIND(index, since, name, result, parameters) *(void **)&ort.name = table[index];

enum { WIDTH = 256, MOST_ROWS = 32768, FLOAT = 1, LOG_FATAL_ONLY = 4 };

const struct ort_api_base *OrtGetApiBase(void) __attribute__((weak));

static struct {
    ALL_FUNCTIONS(ORT_DECLARE)
} ort;

static const char *const X[] = {"x"};
static const char *const Y[] = {"y"};
static void *environment;
static void *options;
static void *memory;

static void check(ort_status *status)
{
    if (status) {
        fprintf(stderr, "%s\n", ort.GetErrorMessage(status));
        exit(1);
    }
}

static void *make_input(int64_t rows)
{
    static float zeros[MOST_ROWS][WIDTH];
    void *input;
    check(ort.CreateTensorWithDataAsOrtValue(memory, zeros, sizeof zeros, (int64_t[]){rows, WIDTH},
                                             2, FLOAT, &input));
    return input;
}

static ort_status *run(ort_session *session, const char *const *names, int64_t rows)
{
    void *input = make_input(rows);
    void *output = NULL;
    ort_status *status = ort.Run(session, NULL, names, &input, 1, Y, 1, &output);
    ort.ReleaseValue(output);
    ort.ReleaseValue(input);
    return status;
}

static void finish(void *done, void **outputs, size_t count, ort_status *status)
{
    check(status);
    ort.ReleaseValue(outputs[count - 1]);
    sem_post(done);
}

static void run_every_way(ort_session *session)
{
    check(run(session, X, 4));
    ort.ReleaseStatus(run(session, (const char *[]){"no_such_input"}, 4));

    void *input = make_input(4);
    void *binding;
    check(ort.CreateIoBinding(session, &binding));
    check(ort.BindInput(binding, "x", input));
    check(ort.BindOutputToDevice(binding, "y", memory));
    check(ort.RunWithBinding(session, NULL, binding));
    ort.ReleaseIoBinding(binding);

    static sem_t done;
    void *output = NULL;
    sem_init(&done, 0, 0);
    check(ort.RunAsync(session, NULL, X, &input, 1, Y, 1, &output, finish, &done));
    sem_wait(&done);
}

static void create_every_way(const char *path)
{
    static char bytes[1 << 16];
    FILE *file = fopen(path, "rb");
    size_t length = fread(bytes, 1, sizeof bytes, file);
    fclose(file);
    void *weights;
    ort_session *session;
    check(ort.CreatePrepackedWeightsContainer(&weights));
    check(ort.CreateSessionWithPrepackedWeightsContainer(environment, path, options, weights,
                                                         &session));
    ort.ReleaseSession(session);
    check(ort.CreateSessionFromArray(environment, bytes, length, options, &session));
    ort.ReleaseSession(session);
    check(ort.CreateSessionFromArrayWithPrepackedWeightsContainer(environment, bytes, length,
                                                                  options, weights, &session));
    ort.ReleaseSession(session);
    ort.ReleaseStatus(ort.CreateSession(environment, "absent.onnx", options, &session));
}

int main(int argc, char **argv)
{
    const struct ort_api_base *(*get_base)(void) = OrtGetApiBase;
    if (!get_base) {
        *(void **)&get_base = dlsym(dlopen(argv[1], RTLD_NOW), "OrtGetApiBase");
    }
    void **table = get_base()->get_api(16);
    ALL_FUNCTIONS(FIND)
    ort_session *session;
    check(ort.CreateEnv(LOG_FATAL_ONLY, "client", &environment));
    check(ort.CreateSessionOptions(&options));
    check(ort.SetIntraOpNumThreads(options, 2));
    check(ort.CreateCpuMemoryInfo(ORT_ARENA_ALLOCATOR, ORT_DEFAULT_MEMORY, &memory));
    check(ort.CreateSession(environment, argv[2], options, &session));
    for (int at = 3; at < argc; at++) {
        check(run(session, X, strtol(argv[at], NULL, 10)));
    }
    if (argc == 3) {
        run_every_way(session);
        create_every_way(argv[2]);
    }
    return raise(SIGKILL);
}
