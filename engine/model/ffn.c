// The feed-forward block: one dense FFN, or a router and its experts, maybe beside a shared one.
#include "engine/model/blocks.h"
#include "engine/model/prefetch.h"

// The shared expert need not wait for the router, which is too small to fill a phase.
int ffn_inputs(const Step *step, const Layer *layer, Product products[MAX_DENSE_PRODUCTS]) {
    const FfnConfig *ffn = &step->config->ffn;
    const float *x = step->residual, *norm = own_copy(step, layer->ffn_norm);
    int count = 0;
    if (layer->experts)
        products[count++] = product_of(step, &layer->router, x, norm, step->shared->router_logits,
                                       router_stride(ffn), EPILOGUE_STORE);
    if (ffn->dense_width > 0)
        products[count++] =
            product_of(step, &layer->dense.gate_up, x, norm, step->shared->dense_inner,
                       ffn->dense_width, EPILOGUE_SWIGLU);
    return count;
}

Product dense_output(const Step *step, const Layer *layer) {
    return output_product(step, BLOCK_FFN, &layer->dense.down, step->shared->dense_inner);
}

void ffn_block(const Step *step, const Layer *layer) {
    Product products[MAX_DENSE_PRODUCTS];
    const int count = ffn_inputs(step, layer, products);
    const int forms = layer->experts ? experts_inputs(step, layer, products + count) : 0;
    PackedRows packed = pack_input(step, products, count + forms);
    prefetch_reach(step, layer, WEIGHTS_FFN_INPUT);
    const Phase phase = layer->experts ? PHASE_ROUTER : PHASE_GATE_UP;
    multiply(step, products, count, &packed, phase);
    step_barrier(step, phase);

    if (layer->experts) {
        experts_block(step, layer, &packed);
    } else {
        const Product down = dense_output(step, layer);
        packed = pack_input(step, &down, 1);
        prefetch_reach(step, layer, WEIGHTS_FFN_OUTPUT);
        multiply(step, &down, 1, &packed, PHASE_DOWN);
    }
    block_commit(step, BLOCK_FFN);
}
