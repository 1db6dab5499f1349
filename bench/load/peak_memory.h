// The largest size that a process has had in memory.
#pragma once

#include <sys/types.h>

// In bytes, or NaN.
double peak_memory(pid_t pid);

// Of this process.
void forget_peak_memory(void);
