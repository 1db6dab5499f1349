// A text file that a client has attached to a message.
#pragma once

#include "engine/base/str.h"

// `data` is base64, bare or as a data: URL. Appends the file's text in UTF-8, without a BOM and
// with Windows' line ends made plain, and claims what later copies of it take beyond those of
// `data`. STATUS_UNSUPPORTED means that it is not text. An error begins with a verb, to follow the
// name.
Status text_file_read(Str data, Buffer *text, Error *error);
