#include "server/monitor/prometheus.h"

#include "engine/base/json.h"
#include "engine/base/utf8.h"

void histogram_observe(Histogram *histogram, const double *bounds, double value) {
    int bucket = 0;
    while (bounds[bucket] > 0 && value > bounds[bucket])
        bucket++;
    histogram->counts[bucket]++;
    histogram->sum += value;
}

void prometheus_add_label(Buffer *labels, const char *name, const char *value) {
    buffer_printf(labels, "%s%s=\"", labels->size > 0 ? "," : "", name);
    for (const char *at = value; *at; at++) {
        if (*at == '"' || *at == '\\')
            buffer_append_byte(labels, '\\');
        buffer_append_byte(labels, *at);
    }
    buffer_append_byte(labels, '"');
    utf8_make_printable(labels->data);
}

void prometheus_describe(MetricsPage page, const char *name, const char *type, const char *help) {
    buffer_printf(page.out, "# HELP %s%s %s\n# TYPE %s%s %s\n", page.family, name, help,
                  page.family, name, type);
}

static void write_sample(MetricsPage page, const char *name, const char *suffix, const char *label,
                         const char *label_value, double value) {
    AUTO(buffer_free) Buffer labels = {0};
    buffer_append(&labels, str_from(page.labels));
    if (label)
        prometheus_add_label(&labels, label, label_value);
    buffer_printf(page.out, "%s%s%s", page.family, name, suffix);
    if (labels.size > 0)
        buffer_printf(page.out, "{%s}", labels.data);
    buffer_append_byte(page.out, ' ');
    json_write_double(page.out, value);
    buffer_append_byte(page.out, '\n');
}

void prometheus_sample(MetricsPage page, const char *name, const char *label,
                       const char *label_value, double value) {
    write_sample(page, name, "", label, label_value, value);
}

void prometheus_buckets(MetricsPage page, HistogramKind kind, const Histogram *histogram) {
    uint64_t count = 0;
    for (int bucket = 0; bucket == 0 || kind.bounds[bucket - 1] > 0; bucket++) {
        AUTO(buffer_free) Buffer bound = {0};
        if (kind.bounds[bucket] > 0)
            json_write_double(&bound, kind.bounds[bucket]);
        else
            buffer_append(&bound, STR("+Inf"));
        count += histogram->counts[bucket];
        write_sample(page, kind.name, "_bucket", "le", bound.data, (double)count);
    }
    write_sample(page, kind.name, "_count", NULL, NULL, (double)count);
    write_sample(page, kind.name, "_sum", NULL, NULL, histogram->sum);
}

void prometheus_counter(MetricsPage page, const char *name, const char *help, double value) {
    prometheus_describe(page, name, "counter", help);
    prometheus_sample(page, name, NULL, NULL, value);
}

void prometheus_gauge(MetricsPage page, const char *name, const char *help, double value) {
    prometheus_describe(page, name, "gauge", help);
    prometheus_sample(page, name, NULL, NULL, value);
}

void prometheus_histogram(MetricsPage page, HistogramKind kind, const Histogram *histogram) {
    prometheus_describe(page, kind.name, "histogram", kind.help);
    prometheus_buckets(page, kind, histogram);
}
