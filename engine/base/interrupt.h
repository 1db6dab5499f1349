// SIGINT and SIGTERM.
#pragma once

// From now on either signal ends the process at once, with 128 plus its number. This takes a
// handler, because a container's first process gets no default action.
void interrupt_init(void);

// From now on `signal` is only noted, and breaks off a read of standard input. A second signal
// still ends the process, unless the first has been cleared.
void interrupt_defer(int signal);

// `tidy` runs in the handler of a signal that ends the process.
void interrupt_at_end(void (*tidy)(void));

// The signal that has been noted, or 0.
int interrupt_pending(void);
void interrupt_clear(void);

// As interrupt_pending, after waiting up to `seconds` for a signal.
int interrupt_wait_for(double seconds);
