/* Steps the C that emx-onnx-cgen made of a model on QEMU's mps2-an386. peer.py writes ports.h and reads out.bin. */

#include <stdint.h>
#include <string.h>

static volatile uint32_t *const timer = (uint32_t *)0x40000000, *const coprocessors = (uint32_t *)0xe000ed88;

enum { OPEN = 1, WRITE = 5, READ = 6, EXIT = 0x18 };

static int semihost(int operation, const void *argument) {
    register int r0 __asm__("r0") = operation;
    register const void *r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}

static int call(int operation, int a, int b, int c) { return semihost(operation, (int[]){a, b, c}); }

#define TAKE(port) call(READ, in, (int)port, sizeof port)
#define GIVE(port) call(WRITE, out, (int)port, sizeof port)
#define FEED(port, source) memcpy(port, source, sizeof port)
#include "ports.h"

static void fail(void) { semihost(EXIT, 0); }

static __attribute__((noinline)) void run(void) {
    int in = call(OPEN, (int)"in.bin", 1, 6), out = call(OPEN, (int)"out.bin", 5, 7);
    for (int tick = 0; tick < TICKS; tick++) {
        TAKE_INPUTS;
        uint32_t count[1] = {timer[1]};
        STEP;
        count[0] -= timer[1];
        GIVE(count);
        GIVE_OUTPUTS;
        FEED_STATE;
    }
}

void reset(void) {
    *coprocessors |= 0xf << 20;
    timer[2] = UINT32_MAX;
    timer[0] = 1;
    run();
    semihost(EXIT, (void *)0x20026);
}

__attribute__((section(".vectors"))) void (*const vectors[])(void) = {
    (void (*)(void))0x22000000, reset, fail, fail,
};
