#include "engine/generate/reports.h"

#include "engine/base/clock.h"

// A reader is behind if it has left a few reports unread for this long, or very many at all.
#define PATIENCE_SECONDS 2.0

enum {
    FEW_UNREAD = 16,
    MAX_UNREAD = 4096,
};

void reports_post(Job *job, Report report) {
    report.time = clock_seconds();
    report.reuse = (Reuse){job->sequence.reused_exactly, job->sequence.reused_approximately};
    job->reports =
        mem_grow(job->reports, &job->report_capacity, job->report_count + 1, sizeof report);
    job->reports[job->report_count++] = report;
    job->finished = report.finish != FINISH_NONE;
    pthread_cond_signal(&job->reported);
}

bool reports_take(Job *job, Report *report) {
    if (job->report_count == 0)
        return false;
    *report = job->reports[job->reports_read++];
    report->backlog_bytes =
        job->report_capacity * (sizeof *report + report->sampled.top_count * sizeof(TokenScore));
    const size_t unread = job->report_count - job->reports_read;
    if (unread <= job->reports_read) {
        memcpy(job->reports, job->reports + job->reports_read, unread * sizeof *report);
        job->report_count = unread;
        job->reports_read = 0;
    }
    return true;
}

bool reports_pile_up(const Job *job) {
    const size_t unread = job->report_count - job->reports_read;
    return unread >= MAX_UNREAD ||
           (unread >= FEW_UNREAD &&
            clock_seconds() - job->reports[job->reports_read].time > PATIENCE_SECONDS);
}

int reports_note_progress(Job *job) {
    const Sequence *sequence = &job->sequence;
    PromptProgress *progress = &job->progress;
    if (progress->processed == progress->total)
        return 0;
    int position = sequence->computed + sequence->ahead;
    for (int i = sequence->grafts_done; i < sequence->graft_count; i++)
        position += range_size(sequence->grafts[i].span);
    const int before = progress->processed - progress->cached;
    progress->cached = sequence->reused_exactly + sequence->reused_approximately;
    progress->processed = MIN(MAX(position, progress->cached + before), progress->total);
    progress->seconds = clock_seconds() - job->start_time;
    return MAX(0, progress->processed - progress->cached - before);
}
