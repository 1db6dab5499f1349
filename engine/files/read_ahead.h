// Brings a checkpoint into the page cache shortly before it is needed, and may drop it afterwards.
// Linux's own read-ahead cannot follow many threads that share a file. Nothing here can fail: it
// only makes tensor_read find its bytes sooner.
#pragma once

#include "engine/base/sizes.h"
#include "engine/files/tensors.h"

typedef struct ReadAhead ReadAhead;

ReadAhead *read_ahead_create(void);

// Before the start, list the reads in about the order in which they will come. The counts from
// before and after some additions make a Range that stands for them.
void read_ahead_add(ReadAhead *ahead, const StoredTensor *tensor, size_t offset, size_t size);
int read_ahead_count(const ReadAhead *ahead);

void read_ahead_start(ReadAhead *ahead);

// Any thread may call these two, once for each read: before it, and after.
void read_ahead_wait(ReadAhead *ahead, Range reads);
void read_ahead_done(ReadAhead *ahead, Range reads);

// Drops from the page cache what no read needs any more, now and from now on.
void read_ahead_drop_done(ReadAhead *ahead);

// Drops all that is listed.
void read_ahead_drop_all(const ReadAhead *ahead);

void read_ahead_close(ReadAhead **ahead);
