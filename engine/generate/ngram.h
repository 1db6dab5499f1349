// Drafts from a text's own past.
#pragma once

#include "engine/base/sizes.h"
#include "engine/base/tokens.h"

// Finds the latest of the longest earlier runs that equal the end of the `length` tokens, and
// appends the `count` tokens that followed it. Returns 0 if no run has `shortest` tokens, and else
// `count`. A run counts as no longer than `longest`.
static inline int ngram_draft(Token *text, int length, int shortest, int longest, int count) {
    int best = 0, source = 0;
    for (int end = length - 1; end > best && best < longest; end--) {
        int size = 0;
        while (size < MIN(longest, end) && text[end - 1 - size] == text[length - 1 - size])
            size++;
        if (size > best) {
            best = size;
            source = end;
        }
    }
    if (best < shortest)
        return 0;
    for (int i = 0; i < count; i++) // the source may run on into the drafts
        text[length + i] = text[source + i];
    return count;
}
