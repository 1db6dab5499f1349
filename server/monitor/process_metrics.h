// The process_* metrics that Prometheus's own clients have.
#pragma once

#include "engine/base/str.h"

void process_metrics_write(Buffer *out);
