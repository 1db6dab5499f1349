#include "engine/base/account.h"

#include <malloc.h>
#include <unistd.h>

#include "engine/base/clock.h"
#include "engine/base/sizes.h"

enum {
    GRANULE = 64 << 10, // so that most claims touch nothing that threads share
    SMALL_REQUEST_BYTES = 4 << 20,
    WORTH_TRIMMING = 2 << 20,
    WAIT_SECONDS = 1,
};

static _Thread_local Account *charged;

// How full the budget may be once the account holds `bytes`.
static size_t ceiling_for(const Account *account, size_t bytes) {
    const size_t limit = account->budget->limit;
    if (!account->is_large && bytes <= SMALL_REQUEST_BYTES)
        return limit;
    return limit - limit / (account->is_admitted ? 8 : 4);
}

static bool take(MemoryBudget *budget, size_t bytes, size_t ceiling) {
    size_t used = budget->used;
    do {
        if (used + bytes > ceiling)
            return false;
    } while (!atomic_compare_exchange_weak(&budget->used, &used, used + bytes));
    for (size_t peak = budget->peak; peak < used + bytes;)
        if (atomic_compare_exchange_weak(&budget->peak, &peak, used + bytes))
            break;
    return true;
}

// Requests that arrive together could each take a part, and all be refused the rest. So one of them
// waits while the others give theirs up. Only one, so no two can wait for each other.
static bool take_soon(MemoryBudget *budget, size_t bytes, size_t ceiling) {
    if (atomic_exchange(&budget->has_waiter, true))
        return false;
    const double deadline = clock_seconds() + WAIT_SECONDS;
    bool taken;
    while (!(taken = take(budget, bytes, ceiling)) && clock_seconds() < deadline)
        usleep(10000);
    budget->has_waiter = false;
    return taken;
}

static Status grant(Account *account, size_t total, Error *error) {
    MemoryBudget *budget = account->budget;
    const size_t ceiling = ceiling_for(account, total), more = total - account->granted;
    if (total > ceiling)
        return FAIL(error, STATUS_NO_MEMORY,
                    "the request needs more than the %zu MiB of memory that one may take; ask for "
                    "less at a time, or raise --request-memory-bytes",
                    ceiling >> 20);
    if (!take(budget, more, ceiling) && !take_soon(budget, more, ceiling))
        return FAIL(error, STATUS_BUSY,
                    "the requests in progress fill their %zu MiB of memory; try again later",
                    budget->limit >> 20);
    account->granted = total;
    return STATUS_OK;
}

Status account_claim(Account *account, size_t bytes, Error *error) {
    const size_t held = account->held + MIN(bytes, account->budget->limit + 1);
    if (account->refusal == STATUS_OK && held > account->granted) {
        account->refusal = grant(account, ROUND_UP(held, GRANULE), &account->error);
        account->budget->refusals += account->refusal != STATUS_OK;
    }
    if (account->refusal == STATUS_OK)
        account->held = held;
    else
        *error = account->error;
    return account->refusal;
}

void account_release(Account *account, size_t bytes) {
    account->held -= MIN(bytes, account->held);
    const size_t kept = ROUND_UP(account->held, GRANULE);
    if (kept < account->granted)
        account->budget->used -= account->granted - kept;
    account->granted = kept;
}

// glibc keeps the pages of small blocks that were freed. Dropping them interrupts every core that
// computes, so it is done only once the requests' memory has halved.
void account_close(Account *account) {
    MemoryBudget *budget = account->budget;
    account_release(account, account->held);
    size_t peak = budget->peak;
    const size_t used = budget->used;
    if (peak >= 2 * used + WORTH_TRIMMING &&
        atomic_compare_exchange_strong(&budget->peak, &peak, used))
        malloc_trim(0);
}

void mem_charge_to(Account *account) {
    charged = account;
}

Status mem_claim(size_t bytes, Error *error) {
    return charged ? account_claim(charged, bytes, error) : STATUS_OK;
}

void mem_release(size_t bytes) {
    if (charged)
        account_release(charged, bytes);
}

size_t mem_held(void) {
    return charged ? charged->held : 0;
}
