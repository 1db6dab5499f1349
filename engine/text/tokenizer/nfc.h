// Unicode Normalization Form C.
#pragma once

#include "engine/base/str.h"

// Appends the NFC of `text`, with U+FFFD for bad UTF-8, in O(n log n).
void nfc_append(Buffer *out, Str text);

// True only if the parts of `text` before and after byte `at` can be normalised apart.
bool nfc_can_cut(Str text, size_t at);
