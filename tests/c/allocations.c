/* Steps a bundle with a store, through good and rejected ticks and any modes, and prints how often this thread
 * called the allocator: while it opened the app, and while it stepped. It replaces glibc's allocator to count. */
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <tickwell.h>

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void *__libc_memalign(size_t, size_t), __libc_free(void *);

static _Thread_local long calls;

void *malloc(size_t size) { return calls++, __libc_malloc(size); }
void *calloc(size_t count, size_t size) { return calls++, __libc_calloc(count, size); }
void *realloc(void *block, size_t size) { return calls++, __libc_realloc(block, size); }
void free(void *block) { calls++, __libc_free(block); }
int posix_memalign(void **block, size_t alignment, size_t size) {
    return calls++, (*block = __libc_memalign(alignment, size)) ? 0 : ENOMEM;
}

int main(int argc, char **argv) {
    long before = calls, rejected = 0;
    tickwell_app *app = argc == 3 ? tickwell_open(argv[1], argv[2], TICKWELL_REFUSE) : NULL;
    if (!app) return fputs(tickwell_error(), stderr), 1;
    float *first = NULL;
    const tickwell_port *port;
    for (size_t index = 0; (port = tickwell_port_at(app, TICKWELL_INPUT, index)); index++) {
        float *values = tickwell_input(app, port->name, TICKWELL_F32, port->count);
        if (!first) first = values;
    }
    long opening = calls - before;

    before = calls;
    for (uint64_t tick = 0; tick < 3000; tick++) {
        *first = tick % 100 == 50 ? NAN : 1;
        if (tick % 1000 == 1 && tickwell_get_mode(app) == TICKWELL_DISARMED && tickwell_arm(app)) return 1;
        if (tick % 1000 == 900 && tickwell_get_mode(app) == TICKWELL_RUNNING && tickwell_stop(app)) return 1;
        if (tick % 1000 == 990 && tickwell_get_mode(app) == TICKWELL_STOPPED && tickwell_clear(app)) return 1;
        tickwell_status status = tickwell_step(app, tick * tickwell_period_ns(app));
        if (status == TICKWELL_ERROR) return fputs(tickwell_error(), stderr), 1;
        rejected += status == TICKWELL_REJECTED;
    }
    long stepping = calls - before;
    printf("%ld %ld %ld\n", opening, stepping, rejected);
    return tickwell_close(app);
}
