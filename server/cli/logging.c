#include "server/cli/logging.h"

#include <math.h>

// As in vLLM, one that is not above 0 means the default.
static Status read_interval(double *seconds, Error *error) {
    const char *variable = getenv("VLLM_LOG_STATS_INTERVAL");
    char *end = NULL;
    const double given = variable ? strtod(variable, &end) : 0;
    if ((end && *end) || !isfinite(given))
        return FAIL(error, STATUS_INVALID,
                    "VLLM_LOG_STATS_INTERVAL is '%.40s'; give a number of seconds", variable);
    *seconds = given > 0 ? given : 10;
    return STATUS_OK;
}

Status logging_configure(Options *options, Error *error) {
    LogFlags *flags = &options->log;
    log_set_format(flags->format);
    log_set_level(flags->level);
    if (!flags->shows_bar)
        log_forbid_drawing();
    const LogOptions *requests = &options->service.log;
    if (requests->outputs && !requests->prompts)
        return FAIL(error, STATUS_INVALID,
                    "--enable-log-outputs needs --enable-log-requests; give both, or neither");
    if (requests->prompts)
        log_warning("--enable-log-requests puts users' prompts in this log%s",
                    log_shows(LOG_INFO) ? "" : ", but only with --log-level info");
    return read_interval(&flags->stats_seconds, error);
}
