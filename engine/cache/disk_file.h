// One file of the disk tier. docs/formats.md gives the format, which later releases must read.
#pragma once

#include "engine/base/sizes.h"
#include "engine/cache/prefix.h"

enum {
    DISK_FORMAT_VERSION = 1,
    BLOCK_TOKENS = 256,
    FILE_NAME_SIZE = 96,
};

// All that a file's name says.
typedef struct {
    Digest parent; // the key of the block before, or of the model and the salt
    Digest key;
    int end;       // the position that it reaches
    bool is_point; // or else it is a block
} FileId;

Digest file_root_key(const uint64_t identity[2], Digest salt);

// Of the file that follows `parent`, and ends at `end` of the text.
FileId file_id(Digest parent, const Token *text, int end, bool is_point);

// The tokens whose KV it holds. A point may have none.
static inline Range file_span(FileId id) {
    return (Range){id.end - (id.is_point ? id.end % BLOCK_TOKENS : BLOCK_TOKENS), id.end};
}

void file_name(FileId id, char name[FILE_NAME_SIZE]);
bool file_parse_name(const char *name, FileId *id);

// Whether a write that was cut short has left this.
bool file_is_temporary(const char *name);

// A file's bytes, in memory.
typedef struct {
    FileId id;
    size_t token_bytes, state_bytes; // a block has no state
    char *bytes;
} FileImage;

size_t file_size(const FileImage *image);
float *file_state(const FileImage *image);
char *file_rows(const FileImage *image);

// `folder` is a descriptor. The caller has filled the state and the rows. The file appears whole or
// not at all. Returns 0, or an errno.
int file_write(int folder, const FileImage *image, const Token *text);

// False unless it is this user's own, intact, and for exactly this id and text.
bool file_load(int folder, const FileImage *image, const Token *text);
