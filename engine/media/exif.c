#include "engine/media/codec.h"

enum {
    ENTRY_BYTES = 12, // a tag, a type, a count and a value
    TAG_ORIENTATION = 0x112,
    TYPE_LONG = 4,
};

// 0 beyond the end.
static size_t read_number(Str tiff, size_t offset, size_t size) {
    size_t number = 0;
    for (size_t i = 0; i < size && offset + size <= tiff.size; i++)
        number = number << 8 | (uint8_t)tiff.data[offset + (*tiff.data == 'M' ? i : size - 1 - i)];
    return number;
}

int exif_orientation(Str exif) {
    const Str mark = STR("Exif\0\0");
    const Str tiff = str_rest(exif, str_starts_with(exif, mark) ? mark.size : 0);
    if (!str_starts_with(tiff, STR("II*\0")) && !str_starts_with(tiff, STR("MM\0*")))
        return 0;
    const size_t directory = read_number(tiff, 4, 4), count = read_number(tiff, directory, 2);
    for (size_t i = 0, entry = directory + 2; i < count && entry < tiff.size;
         i++, entry += ENTRY_BYTES) {
        if (read_number(tiff, entry, 2) != TAG_ORIENTATION)
            continue;
        const size_t size = read_number(tiff, entry + 2, 2) == TYPE_LONG ? 4 : 2;
        const size_t value = read_number(tiff, entry + 8, size);
        return value <= 8 ? (int)value : 0;
    }
    return 0;
}
