/* Tracks two buffers and lists them. Build: cc track.c $(pkg-config --cflags --libs memtally) */
#include <memtally.h>
#include <stdio.h>
#include <stdlib.h>

static float *new_matrix(int ledger, int64_t rows, int64_t columns, uint32_t line)
{
    size_t bytes = (size_t)(rows * columns) * sizeof(float);
    struct memtally_description description = {
        .struct_size = sizeof description,
        .dtype = "float32",
        .shape = (int64_t[]){rows, columns},
        .rank = 2,
        .frames = &(struct memtally_frame){.file = __FILE__, .line = line},
        .frame_count = 1,
    };
    float *matrix = malloc(bytes);
    if (matrix) {
        memtally_track(ledger, (uintptr_t)matrix, bytes, &description);
    } else {
        memtally_report_failure(ledger, (int64_t)bytes, &description);
    }
    return matrix;
}

static void free_matrix(int ledger, float *matrix)
{
    memtally_untrack(ledger, (uintptr_t)matrix);
    free(matrix);
}

int main(void)
{
    int error = memtally_start(NULL);
    if (error) {
        fprintf(stderr, "memtally: %s\n", memtally_error_text(error));
    }
    int cpu = memtally_ledger("cpu", MEMTALLY_ARRAY);
    float *weights = new_matrix(cpu, 1024, 1024, __LINE__);
    float *batch = new_matrix(cpu, 32, 1024, __LINE__);

    memtally_list *largest;
    if (memtally_largest("cpu", 5, &largest) == MEMTALLY_OK) {
        fputs(memtally_list_text(largest), stdout);
        memtally_list_free(largest);
    }

    free_matrix(cpu, batch);
    free_matrix(cpu, weights);
    return 0;
}
