// For targets that read files: an input is cut into pieces, and each is saved in a scratch folder.
#pragma once

#include "engine/files/tensor_file.h"

// The same folder for the whole run.
const char *scratch_folder(void);

// Takes the text before the next `separator`, or all that is left.
Str take_piece(Str *input, Str separator);

// Empty contents stand for a missing file.
void scratch_write(const char *name, Str contents);

// Each opens a model's files. It must give a proper message, or else something that is safe to use.
void check_tensors(const char *model);
void check_config(const char *model, const char *overrides);
void check_sidecars(const char *model);
void check_scheme(const char *model);
void check_tokenizer(const char *model, Str text);
void check_template(const char *model);

// Feeds `parse` a file in pieces, as from the Hub. It must judge as `opens` says that the file's
// own reader has. A header that passes then takes the file's place, under `name`.
void check_head(HeadParser *parse, const char *name, Str contents, bool opens);
