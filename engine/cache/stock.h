// Numbered pages, or numbered slots, with a count of who holds each.
#pragma once

#include <stddef.h>

typedef struct {
    int size;
    size_t item_bytes;
    struct Holders {
        int all, users;  // a user is a running sequence
    } * holders;         // [size]
    int used, most_used; // items that have a user: now, and at the peak

    // The most recently freed comes first, so memory that was never needed is never touched.
    int *free;
    int free_count;
    int warm; // how many of those, from the top, still occupy memory
} Stock;

void stock_init(Stock *stock, int size, size_t item_bytes);
void stock_free(Stock *stock);

// A free item, which the caller must now hold or use.
int stock_next(Stock *stock);

// An item is free again once each hold has been dropped, and each user has left.
void stock_hold(Stock *stock, int item);
void stock_drop(Stock *stock, int item);
void stock_use(Stock *stock, int item);
void stock_leave(Stock *stock, int item);

// The warm item that has been free the longest. The caller returns its memory to the system.
int stock_cool(Stock *stock);

// Items that are held, but by no running sequence.
static inline int stock_idle_count(const Stock *stock) {
    return stock->size - stock->free_count - stock->used;
}

static inline size_t stock_idle_bytes(const Stock *stock) {
    return stock_idle_count(stock) * stock->item_bytes;
}

static inline size_t stock_resident_bytes(const Stock *stock) {
    return (stock->size - stock->free_count + stock->warm) * stock->item_bytes;
}
