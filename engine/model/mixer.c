// What both mixers end with.
#include "engine/model/blocks.h"
#include "engine/model/prefetch.h"

Product mixer_output(const Step *step, const Layer *layer) {
    const Matrix *out = layer->kind == LAYER_DELTA ? &layer->delta.out : &layer->attention.out;
    return output_product(step, BLOCK_MIXER, out, step->shared->mixed);
}

void finish_mixer(const Step *step, const Layer *layer, int head_size, int64_t head_cost,
                  HeadFinisher *finish) {
    const Product output = mixer_output(step, layer);
    const PackedRows packed = packed_rows_for(step, &output, 1);
    int width = head_size; // of the fewest heads that can be packed apart from the rest
    while (width % PACK_COLUMNS != 0 && width < packed.columns)
        width += head_size;

    Deal deal = deal_items(step, output.rows, CEIL_DIV(packed.columns, width),
                           head_cost * (width / head_size));
    Range columns;
    for (int row; next_row_piece(&deal, width, packed.columns, &row, &columns);) {
        finish(step, layer, row, (Range){columns.begin / head_size, columns.end / head_size});
        pack_columns(step, &packed, row, columns);
    }
    step_barrier(step, PHASE_MIXER_GATE);

    prefetch_reach(step, layer, WEIGHTS_MIXER_OUTPUT);
    multiply(step, &output, 1, &packed, PHASE_MIXER_OUTPUT);
    block_commit(step, BLOCK_MIXER);
}
