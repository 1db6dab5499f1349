// Lists and dicts.
#include <assert.h>
#include <string.h>
#include <xxhash.h>

#include "engine/base/sizes.h"
#include "engine/text/jinja/value.h"

enum {
    MAX_ENTRIES_UNHASHED = 8
};

typedef struct ListStore {
    Value *items;
    size_t count, capacity;
} ListStore;

Value list_at(List list, size_t index) {
    assert(index < list.count && list.store);
    return list.store->items[list.begin + index];
}

List list_slice(List list, size_t begin, size_t end) {
    assert(begin <= end && end <= list.count);
    return (List){list.store, list.begin + (uint32_t)begin, (uint32_t)(end - begin)};
}

void list_push(Run *run, List *list, Value item) {
    ListStore *store = list->store;
    if (!store || list->begin + list->count != store->count) {
        store = run_alloc(run, 1, sizeof *store);
        store->items = run_grow(run, NULL, 0, &store->capacity, list->count + 1, sizeof item);
        for (; store->count < list->count; store->count++)
            store->items[store->count] = list_at(*list, store->count);
        *list = (List){store, 0, list->count};
    }
    store->items =
        run_grow(run, store->items, store->count, &store->capacity, store->count + 1, sizeof item);
    store->items[store->count++] = item;
    list->count++;
}

List list_reversed(Run *run, List list) {
    List reversed = {0};
    for (size_t i = list.count; i-- > 0;)
        list_push(run, &reversed, list_at(list, i));
    return reversed;
}

// A merge sort of our own, because a comparison that fails must not longjmp out of qsort.
const uint32_t *list_sort_order(Run *run, List keys, bool descending) {
    uint32_t *order = run_alloc(run, keys.count, sizeof *order);
    uint32_t *merged = run_alloc(run, keys.count, sizeof *merged);
    for (uint32_t i = 0; i < keys.count; i++)
        order[i] = i;
    for (size_t width = 1; width < keys.count; width *= 2) {
        for (size_t begin = 0; begin + width < keys.count; begin += 2 * width) {
            const size_t middle = begin + width, end = MIN(middle + width, keys.count);
            size_t left = begin, right = middle, count = 0;
            while (left < middle) {
                const Value a = list_at(keys, order[left]);
                const Value b = right < end ? list_at(keys, order[right]) : a;
                const bool overtakes =
                    right < end && (descending ? value_less(run, a, b) : value_less(run, b, a));
                merged[count++] = order[overtakes ? right++ : left++];
            }
            memcpy(order + begin, merged, count * sizeof *order);
        }
    }
    return order;
}

Dict *dict_new(Run *run) {
    return run_alloc(run, 1, sizeof(Dict));
}

// Equal keys hash alike. Keys that collide cost steps, so they cannot stall a run.
static uint64_t hash_of(Run *run, Value key) {
    if (key.kind == VALUE_STRING) {
        run_spend_bytes(run, key.text.size);
        return XXH3_64bits(text_str(key.text).data, key.text.size);
    }
    const double number = value_is_number(key) ? value_real(key) : 0;
    return number == 0 ? 0 : XXH3_64bits(&number, sizeof number);
}

// The slot that holds `key`, or the empty one where it belongs.
static uint32_t *find_slot(Run *run, const Dict *dict, Value key) {
    assert(dict->slots);
    for (uint64_t probe = hash_of(run, key);; probe++) {
        uint32_t *slot = &dict->slots[probe & (dict->slot_count - 1)];
        if (*slot == 0 || value_equal(run, dict->entries[*slot - 1].key, key))
            return slot;
    }
}

static Entry *find_entry(Run *run, const Dict *dict, Value key) {
    if (key.kind == VALUE_LIST || key.kind == VALUE_DICT)
        run_fail(run, "a %s cannot be a key", value_type_name(key));
    if (dict->slots) {
        const uint32_t number = *find_slot(run, dict, key);
        return number > 0 ? &dict->entries[number - 1] : NULL;
    }
    for (size_t i = 0; i < dict->count; i++) {
        const Value *other = &dict->entries[i].key;
        if (key.kind == VALUE_STRING &&
            (other->kind != VALUE_STRING || other->text.size != key.text.size))
            continue; // the usual case, as every scope is a dict
        if (value_equal(run, *other, key))
            return &dict->entries[i];
    }
    return NULL;
}

const Value *dict_find(Run *run, const Dict *dict, Value key) {
    const Entry *entry = find_entry(run, dict, key);
    return entry ? &entry->value : NULL;
}

// Enters the last entry in the hash table, which is kept at most half full.
static void index_last_entry(Run *run, Dict *dict) {
    size_t first = dict->count - 1;
    if (2 * dict->count > dict->slot_count) {
        dict->slot_count = MAX(2 * dict->slot_count, (size_t)4 * MAX_ENTRIES_UNHASHED);
        dict->slots = run_alloc(run, dict->slot_count, sizeof *dict->slots);
        first = 0;
    }
    for (size_t i = first; i < dict->count; i++)
        *find_slot(run, dict, dict->entries[i].key) = (uint32_t)i + 1;
}

void dict_set(Run *run, Dict *dict, Value key, Value value) {
    Entry *entry = find_entry(run, dict, key);
    if (entry) {
        entry->value = value;
        return;
    }
    dict->entries =
        run_grow(run, dict->entries, dict->count, &dict->capacity, dict->count + 1, sizeof *entry);
    dict->entries[dict->count++] = (Entry){key, value};
    if (dict->slots || dict->count > MAX_ENTRIES_UNHASHED)
        index_last_entry(run, dict);
}

void dict_clear(Run *run, Dict *dict) {
    run_spend_bytes(run, dict->slot_count);
    dict->count = 0;
    if (dict->slots)
        memset(dict->slots, 0, dict->slot_count * sizeof *dict->slots);
}

List dict_pairs(Run *run, const Dict *dict) {
    List pairs = {0};
    for (size_t i = 0; i < dict->count; i++)
        list_push(run, &pairs, value_pair(run, dict->entries[i].key, dict->entries[i].value));
    return pairs;
}
