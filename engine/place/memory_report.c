#include "engine/place/memory_report.h"

#include "engine/base/sizes.h"

static const struct {
    const char *key, *label, *flags;
} uses[USE_COUNT] = {
    [USE_WEIGHTS] = {"weights", "weights", "--quantization, --dense-quantization"},
    [USE_WORKSPACES] = {"workspaces", "workspaces", "--max-num-batched-tokens"},
    [USE_VISION_TOWER] = {"vision_tower", "vision tower",
                          "--language-model-only, --mm-processor-kwargs"},
    [USE_IMAGE_CACHE] = {"image_cache", "image cache", "--mm-processor-cache-gb"},
    [USE_STATES] = {"recurrent_state", "recurrent state", "--max-num-seqs"},
    [USE_KV_CACHE] = {"kv_cache", "KV cache", "--kv-cache-memory-bytes, --kv-cache-dtype"},
    [USE_PREFIX_CACHE] = {"prefix_cache", "prefix cache", "--prefix-cache-memory-bytes"},
    [USE_REQUESTS] = {"requests", "requests", "--request-memory-bytes"},
    [USE_STORE] = {"response_store", "response store", "--responses-store-bytes"},
    [USE_PROCESS] = {"process", "the process", NULL},
};

size_t memory_total(const size_t bytes[USE_COUNT]) {
    size_t total = 0;
    for (MemoryUse use = 0; use < USE_COUNT; use++)
        total += bytes[use];
    return total;
}

static bool starts(const MemoryReport *report) {
    return memory_total(report->full) > 0;
}

static void write_row(const MemoryReport *report, const char *label, size_t full, size_t least,
                      const char *flags, Buffer *out) {
    buffer_printf(out, "%-15s", label);
    if (starts(report))
        buffer_printf(out, "  %11.2f", gibibytes(full));
    else
        buffer_printf(out, "  %11s", "-");
    buffer_printf(out, "  %8.2f%s%s\n", gibibytes(least), flags ? "  " : "", flags ? flags : "");
}

void memory_report_text(const MemoryReport *report, Buffer *out) {
    const size_t *full = report->full, *least = report->least;
    buffer_printf(out, "RAM in GiB       caches full  at least  set by\n");
    for (MemoryUse use = 0; use < USE_COUNT; use++)
        if (full[use] + least[use] > 0)
            write_row(report, uses[use].label, full[use], least[use], uses[use].flags, out);
    write_row(report, "total", memory_total(full), memory_total(least), NULL, out);

    buffer_printf(out,
                  "\nCaches and requests take memory as they are used, and by default may grow "
                  "into what is free.\nThe least runs one request of %d tokens, with "
                  "--max-num-seqs 1",
                  report->context);
    if (report->least_kv_flag > 0)
        buffer_printf(out, " --kv-cache-memory-bytes %zuM", report->least_kv_flag >> 20);
    buffer_printf(out, ".\n");
    if (report->prefix_limit > full[USE_PREFIX_CACHE])
        buffer_printf(out, "With the KV cache's idle pages, the prefix cache holds %.2f GiB.\n",
                      gibibytes(report->prefix_limit));
    if (report->formats != FORMATS_FROM_FILES)
        buffer_printf(out, "No weights were read, so their size is that of %s.\n",
                      report->formats == FORMATS_FROM_CONFIG
                          ? "the format that the config names: an estimate"
                          : "a checkpoint in BF16, with these flags");
}

static void write_uses(const size_t bytes[USE_COUNT], Buffer *out) {
    buffer_append_byte(out, '{');
    for (MemoryUse use = 0; use < USE_COUNT; use++)
        buffer_printf(out, "\"%s\": %zu, ", uses[use].key, bytes[use]);
    buffer_printf(out, "\"total\": %zu}", memory_total(bytes));
}

void memory_report_json(const MemoryReport *report, Buffer *out) {
    static const char *const sources[] = {"assumed", "config", "files"};
    buffer_printf(out, "{\n  \"full_bytes\": ");
    if (starts(report))
        write_uses(report->full, out);
    else
        buffer_printf(out, "null");
    buffer_printf(out, ",\n  \"least_bytes\": ");
    write_uses(report->least, out);
    buffer_printf(out,
                  ",\n  \"least_context\": %d, \"least_kv_cache_memory_bytes\": %zu, "
                  "\"prefix_cache_limit_bytes\": %zu, \"weight_formats\": \"%s\"\n}",
                  report->context, report->least_kv_flag, report->prefix_limit,
                  sources[report->formats]);
}
