#include "engine/cache/disk_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the files are little-endian");

#define MAGIC "TESSERAP"
#define TEMPORARY "tessera-partial-"

enum {
    HEX_SIZE = 2 * sizeof(Digest)
};

// Then come the tokens, the state, the rows of KV, and an XXH3-64 of all before it.
typedef struct {
    char magic[8];
    uint32_t version, is_point;
    Digest parent, key;
    uint32_t begin, end;
    uint64_t token_bytes, state_bytes;
} Header;

_Static_assert(sizeof(Header) == 72, "the header has no padding");

#define BYTES_OF(value) ((Str){(const char *)&(value), sizeof(value)})

Digest file_root_key(const uint64_t identity[2], Digest salt) {
    const uint32_t version = DISK_FORMAT_VERSION;
    const Str parts[] = {STR(MAGIC), BYTES_OF(version), BYTES_OF(identity[0]),
                         BYTES_OF(identity[1]), BYTES_OF(salt)};
    return digest_of(parts, COUNT_OF(parts));
}

static Str token_bytes(FileId id, const Token *text) {
    const Range span = file_span(id);
    return (Str){(const char *)(text + span.begin), range_size(span) * sizeof *text};
}

// A point has fewer tokens than a block, so their keys cannot meet.
FileId file_id(Digest parent, const Token *text, int end, bool is_point) {
    FileId id = {.parent = parent, .end = end, .is_point = is_point};
    id.key = digest_of((Str[]){BYTES_OF(parent), token_bytes(id, text)}, 2);
    return id;
}

// Names

static void write_hex(Digest digest, char *out) {
    for (size_t i = 0; i < sizeof digest.bytes; i++)
        snprintf(out + 2 * i, 3, "%02x", digest.bytes[i]);
}

static Digest read_hex(const char *hex) {
    Digest digest;
    for (size_t i = 0; i < sizeof digest.bytes; i++)
        digest.bytes[i] = (uint8_t)strtoul((char[]){hex[2 * i], hex[2 * i + 1], 0}, NULL, 16);
    return digest;
}

void file_name(FileId id, char name[FILE_NAME_SIZE]) {
    char parent[HEX_SIZE + 1], key[HEX_SIZE + 1];
    write_hex(id.parent, parent);
    write_hex(id.key, key);
    snprintf(name, FILE_NAME_SIZE, "%s-%s-%d.%s", parent, key, id.end,
             id.is_point ? "point" : "block");
}

// It reads loosely, and then checks that it would have written the same.
bool file_parse_name(const char *name, FileId *id) {
    if (strlen(name) <= 2 * (HEX_SIZE + 1))
        return false;
    char *suffix, expected[FILE_NAME_SIZE];
    const long end = strtol(name + 2 * (HEX_SIZE + 1), &suffix, 10);
    if (end <= 0 || end > INT32_MAX)
        return false;
    *id = (FileId){read_hex(name), read_hex(name + HEX_SIZE + 1), (int)end,
                   strcmp(suffix, ".point") == 0};
    file_name(*id, expected);
    return strcmp(name, expected) == 0;
}

bool file_is_temporary(const char *name) {
    return starts_with(name, TEMPORARY);
}

// Contents

static size_t state_offset(const FileImage *image) {
    return sizeof(Header) + range_size(file_span(image->id)) * sizeof(Token);
}

static size_t checksum_offset(const FileImage *image) {
    return state_offset(image) + image->state_bytes +
           range_size(file_span(image->id)) * image->token_bytes;
}

size_t file_size(const FileImage *image) {
    return checksum_offset(image) + sizeof(uint64_t);
}

float *file_state(const FileImage *image) {
    return (float *)(image->bytes + state_offset(image));
}

char *file_rows(const FileImage *image) {
    return image->bytes + state_offset(image) + image->state_bytes;
}

static Header header_of(const FileImage *image) {
    const FileId id = image->id;
    return (Header){
        MAGIC,  DISK_FORMAT_VERSION, id.is_point,       id.parent, id.key, file_span(id).begin,
        id.end, image->token_bytes,  image->state_bytes};
}

static int write_all(int file, const char *bytes, size_t size) {
    for (size_t done = 0; done < size;) {
        const ssize_t count = write(file, bytes + done, size - done);
        if (count < 0 && errno != EINTR)
            return errno;
        done += MAX(count, 0);
    }
    return 0;
}

// There is no fsync: a file that a power cut has torn fails its checksum.
int file_write(int folder, const FileImage *image, const Token *text) {
    const Header header = header_of(image);
    const Str tokens = token_bytes(image->id, text);
    memcpy(image->bytes, &header, sizeof header);
    memcpy(image->bytes + sizeof header, tokens.data, tokens.size);
    const uint64_t checksum = XXH3_64bits(image->bytes, checksum_offset(image));
    memcpy(image->bytes + checksum_offset(image), &checksum, sizeof checksum);

    char name[FILE_NAME_SIZE], temporary[FILE_NAME_SIZE];
    file_name(image->id, name);
    snprintf(temporary, sizeof temporary, TEMPORARY "%d", (int)gettid());
    const int file =
        openat(folder, temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (file < 0)
        return errno;
    int failure = write_all(file, image->bytes, file_size(image));
    if (close(file) != 0 && !failure)
        failure = errno;
    if (!failure && renameat(folder, temporary, folder, name) != 0)
        failure = errno;
    if (failure)
        unlinkat(folder, temporary, 0);
    return failure;
}

static bool read_all(int file, char *bytes, size_t size) {
    struct stat about;
    if (fstat(file, &about) != 0 || !S_ISREG(about.st_mode) || about.st_uid != geteuid() ||
        (size_t)about.st_size != size)
        return false;
    for (size_t done = 0; done < size;) {
        const ssize_t count = read(file, bytes + done, size - done);
        if (count == 0 || (count < 0 && errno != EINTR))
            return false;
        done += MAX(count, 0);
    }
    return true;
}

bool file_load(int folder, const FileImage *image, const Token *text) {
    char name[FILE_NAME_SIZE];
    file_name(image->id, name);
    const int file = openat(folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (file < 0)
        return false;
    const bool is_read = read_all(file, image->bytes, file_size(image));
    close(file);
    if (!is_read)
        return false;

    const Header header = header_of(image);
    const Str tokens = token_bytes(image->id, text);
    const uint64_t checksum = XXH3_64bits(image->bytes, checksum_offset(image));
    return memcmp(image->bytes, &header, sizeof header) == 0 &&
           memcmp(image->bytes + sizeof header, tokens.data, tokens.size) == 0 &&
           memcmp(image->bytes + checksum_offset(image), &checksum, sizeof checksum) == 0;
}
