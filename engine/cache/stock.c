#include "engine/cache/stock.h"

#include <assert.h>
#include <stdlib.h>

#include "engine/base/memory.h"
#include "engine/base/sizes.h"

void stock_init(Stock *stock, int size, size_t item_bytes) {
    *stock = (Stock){
        .size = size,
        .item_bytes = item_bytes,
        .holders = mem_alloc(size, sizeof *stock->holders),
        .free = mem_alloc(size, sizeof *stock->free),
        .free_count = size,
    };
    for (int i = 0; i < size; i++)
        stock->free[i] = size - 1 - i;
}

void stock_free(Stock *stock) {
    assert(stock->free_count == stock->size);
    free(stock->holders);
    free(stock->free);
}

int stock_next(Stock *stock) {
    assert(stock->free_count > 0);
    stock->warm -= stock->warm > 0;
    return stock->free[--stock->free_count];
}

void stock_hold(Stock *stock, int item) {
    stock->holders[item].all++;
}

void stock_drop(Stock *stock, int item) {
    assert(stock->holders[item].all > stock->holders[item].users);
    if (--stock->holders[item].all > 0)
        return;
    stock->free[stock->free_count++] = item;
    stock->warm++;
}

void stock_use(Stock *stock, int item) {
    stock_hold(stock, item);
    stock->used += stock->holders[item].users++ == 0;
    stock->most_used = MAX(stock->most_used, stock->used);
}

void stock_leave(Stock *stock, int item) {
    stock->used -= --stock->holders[item].users == 0;
    stock_drop(stock, item);
}

int stock_cool(Stock *stock) {
    assert(stock->warm > 0);
    return stock->free[stock->free_count - stock->warm--];
}
