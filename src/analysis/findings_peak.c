/* A leak inside main() is freed as that returns, so only the peak shows it. */
#include "analysis/findings.h"
#include "analysis/internal.h"

static void examine_peak(struct analysis *analysis, const struct analysis_process *process,
                         enum format_mark_kind mark)
{
    struct analysis_process peak = *process;
    peak.at = ANALYSIS_AT_PEAK;
    peak.mark = mark;
    peak.list = (struct reader_list){0};
    peak.host.resident_bytes = process->host.peak_resident_bytes;
    if (reader_file_list(peak.file, mark, &peak.list) && !peak.list.partial) {
        names_open(&peak, &analysis->options);
        layers_separate(&peak);
        find_piling_buffers(analysis, &peak);
        names_close(&peak);
    }
    reader_list_free(&peak.list);
}

void find_piles_at_peaks(struct analysis *analysis, const struct analysis_process *process)
{
    for (enum format_mark_kind mark = FORMAT_MARK_ARRAY_PEAK; mark <= FORMAT_MARK_BLOCK_PEAK;
         mark++) {
        if (moment_freed_since_peak(process, mark)) {
            examine_peak(analysis, process, mark);
        }
    }
}
