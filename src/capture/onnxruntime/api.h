/*
 * The entries of ONNX Runtime's OrtApi table that are used, by index. The table only ever grows at
 * its end. tests/programs/ort_client.c calls a real library through these same declarations.
 */
#ifndef MEMTALLY_CAPTURE_ONNXRUNTIME_API_H
#define MEMTALLY_CAPTURE_ONNXRUNTIME_API_H

#include <stddef.h>
#include <stdint.h>

typedef struct ort_status ort_status;
typedef struct ort_session ort_session;
typedef void ort_callback(void *context, void **outputs, size_t count, ort_status *status);

struct ort_api_base {
    void **(*get_api)(uint32_t version);
    const char *(*get_version)(void);
};

enum { ORT_ARENA_ALLOCATOR = 1, ORT_DEFAULT_MEMORY = 0 };

/* X(index, first minor version, name, result, parameters) */
// clang-format off
#define ORT_RUN_PARAMETERS \
    ort_session *session, const void *options, const char *const *input_names, \
    void *const *inputs, size_t input_count, const char *const *output_names, \
    size_t output_count, void **outputs
#define ORT_WRAPPED_FUNCTIONS(X) \
    X(7, 1, CreateSession, ort_status *, (const void *, const char *, const void *, ort_session **)) \
    X(8, 1, CreateSessionFromArray, ort_status *, \
      (const void *, const void *, size_t, const void *, ort_session **)) \
    X(9, 1, Run, ort_status *, (ORT_RUN_PARAMETERS)) \
    X(95, 1, ReleaseSession, void, (ort_session *)) \
    X(133, 5, RunWithBinding, ort_status *, (ort_session *, const void *, const void *)) \
    X(168, 8, CreateSessionWithPrepackedWeightsContainer, ort_status *, \
      (const void *, const char *, const void *, void *, ort_session **)) \
    X(169, 8, CreateSessionFromArrayWithPrepackedWeightsContainer, ort_status *, \
      (const void *, const void *, size_t, const void *, void *, ort_session **)) \
    X(260, 16, RunAsync, ort_status *, (ORT_RUN_PARAMETERS, ort_callback *, void *))
#define ORT_CALLED_FUNCTIONS(X) \
    X(1, 1, GetErrorCode, int, (const ort_status *)) \
    X(2, 1, GetErrorMessage, const char *, (const ort_status *)) \
    X(69, 1, CreateCpuMemoryInfo, ort_status *, (int, int, void **)) \
    X(93, 1, ReleaseStatus, void, (ort_status *)) \
    X(94, 1, ReleaseMemoryInfo, void, (void *)) \
    X(131, 5, CreateAllocator, ort_status *, (const ort_session *, const void *, void **)) \
    X(132, 5, ReleaseAllocator, void, (void *)) \
    X(297, 22, GetKeyValue, const char *, (const void *, const char *)) \
    X(300, 22, ReleaseKeyValuePairs, void, (void *)) \
    X(319, 23, AllocatorGetStats, ort_status *, (const void *, void **))

/* NOLINTNEXTLINE(bugprone-macro-parentheses): it is a declarator */
#define ORT_DECLARE(index, since, name, result, parameters) result (*name) parameters;
// clang-format on

struct ort_api {
    ORT_WRAPPED_FUNCTIONS(ORT_DECLARE)
    ORT_CALLED_FUNCTIONS(ORT_DECLARE)
};

#endif
