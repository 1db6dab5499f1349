#include <string.h>
#include <webp/decode.h>
#include <webp/demux.h>

#include "engine/media/codec.h"

// A frame of an animation may cover only part of the canvas. The rest is transparent.
static Status read_first_frame(const WebPDemuxer *chunks, Decoding *decoding) {
    TRY(decoding_begin(decoding, WebPDemuxGetI(chunks, WEBP_FF_CANVAS_WIDTH),
                       WebPDemuxGetI(chunks, WEBP_FF_CANVAS_HEIGHT)));
    const Pixels *canvas = &decoding->stored;
    const size_t size = extent_area(canvas->extent) * RGBA, line = canvas->extent.width * RGBA;
    memset(canvas->data, 0, size);

    WebPIterator frame;
    if (!WebPDemuxGetFrame(chunks, 1, &frame))
        return decoding_refuse(decoding, "WebP", "it has no frame");
    const size_t corner = frame.y_offset * line + frame.x_offset * RGBA;
    const bool is_read =
        corner < size && WebPDecodeRGBAInto(frame.fragment.bytes, frame.fragment.size,
                                            canvas->data + corner, size - corner, (int)line);
    WebPDemuxReleaseIterator(&frame);
    return is_read ? STATUS_OK : decoding_refuse(decoding, "WebP", "its pixels cannot be read");
}

Status webp_decode(Decoding *decoding) {
    const WebPData file = {(const uint8_t *)decoding->file.data, decoding->file.size};
    WebPDemuxer *chunks = WebPDemux(&file);
    if (!chunks)
        return decoding_refuse(decoding, "WebP", "its chunks cannot be read");
    WebPChunkIterator exif;
    if (WebPDemuxGetChunk(chunks, "EXIF", 1, &exif)) {
        decoding->orientation =
            exif_orientation((Str){(const char *)exif.chunk.bytes, exif.chunk.size});
        WebPDemuxReleaseChunkIterator(&exif);
    }
    const Status status = read_first_frame(chunks, decoding);
    WebPDemuxDelete(chunks);
    return status;
}
