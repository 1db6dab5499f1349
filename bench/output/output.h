// The forms of a benchmark's report. Each appends to its buffer.
#pragma once

#include "bench/suite/report.h"

void output_json(const Benchmark *benchmark, Buffer *text);
void output_text(const Benchmark *benchmark, Buffer *out);

// One page with charts, which has no script and loads nothing.
void output_html(const Benchmark *benchmark, Buffer *out);
