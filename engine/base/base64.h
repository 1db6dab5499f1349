#pragma once

#include "engine/base/str.h"

// Takes either alphabet, white space anywhere, and any padding. Gives the offset of the first byte
// that is not base64, or the size of `text` if there is none.
size_t base64_decode(Str text, Buffer *bytes);
