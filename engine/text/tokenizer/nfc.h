// Unicode Normalization Form C.
#pragma once

#include "engine/base/str.h"

// Appends the NFC of `text`, with U+FFFD for bad UTF-8, in O(n log n).
void nfc_append(Buffer *out, Str text);
