// The memory that requests take together. Each request has an Account, and claims bytes before it
// allocates them. Closing the account returns them all, so a missed release cannot leak.
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

#include "engine/base/status.h"

// Begin with {.limit = bytes}. Any thread may use it.
typedef struct {
    size_t limit;
    atomic_size_t used;
    atomic_size_t peak; // of `used`, since the heap was last trimmed
    atomic_size_t refusals;
    atomic_bool has_waiter;
} MemoryBudget;

// Begin with {.budget = budget}. For one thread.
//
// Large requests may fill 3/4 of the budget, and 7/8 once they are admitted. So replies in progress
// can grow, and small requests are served, however many large ones arrive.
typedef struct {
    MemoryBudget *budget;
    bool is_large;    // whatever it holds so far
    bool is_admitted; // it waits for the model, or generates
    size_t held;
    size_t granted; // `held`, rounded up: what the budget counts

    // STATUS_BUSY, or STATUS_NO_MEMORY if it would not fit alone. All later claims then fail too,
    // so a caller that takes the refusal for bad input and goes on cannot give a wrong reply.
    Status refusal;
    Error error;
} Account;

Status account_claim(Account *account, size_t bytes, Error *error);
void account_release(Account *account, size_t bytes);

// Once its memory is freed. After a peak, this also gives the heap's free pages back to Linux.
void account_close(Account *account);

// Parsers, templates and decoders know no request. They charge the calling thread's account, and
// succeed if it has none, as while a model loads.
void mem_charge_to(Account *account);
Status mem_claim(size_t bytes, Error *error);
void mem_release(size_t bytes);

// What the calling thread's account holds.
size_t mem_held(void);
