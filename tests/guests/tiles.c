// A module for the guest's kernel that enables the AMX registers. See `init` for why.
#include <linux/module.h>

#include <asm/fpu/xcr.h>

static int __init enable_tiles(void) {
    xsetbv(XCR_XFEATURE_ENABLED_MASK, xgetbv(XCR_XFEATURE_ENABLED_MASK) | XFEATURE_MASK_XTILE);
    return 0;
}

module_init(enable_tiles);
MODULE_LICENSE("GPL");
MODULE_DESCRIPTION("Enables AMX tile state in XCR0");
