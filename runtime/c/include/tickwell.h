/* tickwell: steps a compiled app from your own loop, with the same bits as on a board.
 *
 * Make a bundle with `tickwell compile TARGET -o app.bundle`. Open it, look each port up once, and then
 * write the inputs, step and read the outputs.
 *
 * A call that fails returns TICKWELL_ERROR or NULL, and tickwell_error() says why. No panic leaves
 * the library. Use each app from one thread at a time. Names are UTF-8.
 */
#ifndef TICKWELL_H
#define TICKWELL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* An app and its state. */
typedef struct tickwell_app tickwell_app;

typedef int tickwell_status;
enum {
    TICKWELL_ERROR = -1,
    TICKWELL_OK = 0,
    /* The tick failed a check. The state is unharmed, and the outputs follow the app's policy for faults. */
    TICKWELL_REJECTED = 1,
    /* The app's policy for faults or gaps asks for the loop to end. */
    TICKWELL_STOP = 2
};

/* The type of a port's elements. An f16 is the 16 bits of an IEEE half, and a bool is one byte. */
typedef int tickwell_dtype;
enum {
    TICKWELL_F32 = 0,
    TICKWELL_F16 = 1,
    TICKWELL_U8 = 2,
    TICKWELL_I8 = 3,
    TICKWELL_I32 = 4,
    TICKWELL_I64 = 5,
    TICKWELL_BOOL = 6,
    TICKWELL_F64 = 7
};

typedef int tickwell_kind;
enum { TICKWELL_INPUT = 0, TICKWELL_OUTPUT = 1, TICKWELL_STATE = 2 };

/* What to do with a store that belongs to another model. */
typedef int tickwell_mismatch;
enum { TICKWELL_REFUSE = 0, TICKWELL_CARRY = 1, TICKWELL_RESET = 2 };

/* Where an app stands in its life cycle. One without `[mode]` in its manifest has none. */
typedef int tickwell_mode;
enum {
    TICKWELL_NO_MODE = -1,
    TICKWELL_DISARMED = 0,
    TICKWELL_RAMPING_IN = 1,
    TICKWELL_RUNNING = 2,
    TICKWELL_STOPPED = 3
};

/* A tensor, whose elements lie in row-major order. It lasts as long as its app. */
typedef struct tickwell_port {
    const char *name;
    tickwell_dtype dtype;
    size_t rank;
    const size_t *shape;
    /* The product of the shape. */
    size_t count;
    /* A name for each element, such as a joint's, or NULL. */
    const char *const *columns;
} tickwell_port;

/* The library's version, such as "0.1.0". */
const char *tickwell_version(void);

/* The cause and the remedy of this thread's last failure. The text lasts until its next one. */
const char *tickwell_error(void);

/* Opening and closing */

/* Opens a bundle. With a `store`, which may be NULL, the app resumes from that file and keeps it up to date
 * from another thread. That thread inherits your CPUs and priority, so pin your own afterwards. */
tickwell_app *tickwell_open(const char *bundle, const char *store, tickwell_mismatch on_mismatch);

/* The same for a bundle's bytes, which are copied. */
tickwell_app *tickwell_open_bytes(const void *bytes, size_t size, const char *store,
                                  tickwell_mismatch on_mismatch);

/* Saves the state, waits until it is durable, and frees the app, even if saving fails. NULL is allowed. */
tickwell_status tickwell_close(tickwell_app *app);

/* What the user should know about how the app and its store were opened, a line for each warning, or "". */
const char *tickwell_warnings(const tickwell_app *app);

/* Whether the state came from the store. */
bool tickwell_resumed(const tickwell_app *app);

/* The time between ticks, or 0 if the app has no rate. */
uint64_t tickwell_period_ns(const tickwell_app *app);

/* Ports */

/* A port by its name. */
const tickwell_port *tickwell_find(const tickwell_app *app, tickwell_kind kind, const char *name);

/* A port by its number, from 0, or NULL after the last. */
const tickwell_port *tickwell_port_at(const tickwell_app *app, tickwell_kind kind, size_t index);

/* Where to write an input, if it has `count` elements of that type. The address lasts as long as the app, and
 * the values stay until you change them. A `dt` input that is zero gets the time since the last step. */
void *tickwell_input(tickwell_app *app, const char *name, tickwell_dtype dtype, size_t count);

/* Where each step leaves an output, likewise. Before the first, it has its safe value or the stored one. */
const void *tickwell_output(tickwell_app *app, const char *name, tickwell_dtype dtype, size_t count);

/* Stepping */

/* Runs one tick on inputs that were sampled at `time_ns`. It does not allocate, call the system or wait.
 *
 * It is an error, and no tick, if the time goes back, or if an input other than a `dt` or an `age` has never
 * been looked up with tickwell_input(). */
tickwell_status tickwell_step(tickwell_app *app, uint64_t time_ns);

/* Why the last tick was rejected, or NULL if it was not. This allocates. The text lasts until the next call
 * of this function. */
const char *tickwell_fault(tickwell_app *app);

/* The number of the next tick. */
uint64_t tickwell_tick(const tickwell_app *app);

/* Says that the outputs move something. The app then restarts from rest now, after any safe output, and after
 * `timeout_ns` without a good tick. */
tickwell_status tickwell_drive_actuators(tickwell_app *app, uint64_t timeout_ns);

/* Gives a task beside the main one the present values of its inputs, such as a camera's frame, as a sample.
 * Steps then no longer give it any. It does not allocate. */
tickwell_status tickwell_sample(tickwell_app *app, const char *task, uint64_t time_ns);

/* Stops steps from giving a task samples, before its first tickwell_sample(). */
tickwell_status tickwell_sample_apart(tickwell_app *app, const char *task);

/* The life cycle. A request takes effect in the next step, and allocates only if it is refused. */

/* Starts from rest, and ramps in. It is refused while the app is stopped, or a guard does not pass. */
tickwell_status tickwell_arm(tickwell_app *app);

/* Takes the commands to their safe values. Keep stepping until their ramps have ended. */
tickwell_status tickwell_disarm(tickwell_app *app);

/* The same, and nothing arms the app until it is cleared. A store keeps that across restarts, once it has the
 * stop. Later steps bring it there, so call tickwell_checkpoint() or tickwell_close() when you cease to step. */
tickwell_status tickwell_stop(tickwell_app *app);

/* Ends a stop. The app is then disarmed. */
tickwell_status tickwell_clear(tickwell_app *app);

tickwell_mode tickwell_get_mode(const tickwell_app *app);

/* What led to that mode, or NULL if there is none. This allocates. The text lasts until the next call of this
 * function. */
const char *tickwell_mode_cause(tickwell_app *app);

/* State */

/* Copies a tensor of the state into `values`, if it has `count` elements of that type. */
tickwell_status tickwell_get_state(tickwell_app *app, const char *name, tickwell_dtype dtype, size_t count,
                                   void *values);

/* Replaces one. Values that are not finite, or lie outside its range, are refused. So is any change while
 * the app is armed. */
tickwell_status tickwell_set_state(tickwell_app *app, const char *name, tickwell_dtype dtype, size_t count,
                                   const void *values);

/* Returns to the initial state, and lets times start again. That discards state that is marked `keep`, and what
 * an `adapt` layer has learned. */
tickwell_status tickwell_reset(tickwell_app *app);

/* Undoes so many good ticks, if the ring holds them and the app is not armed. */
tickwell_status tickwell_rewind(tickwell_app *app, size_t ticks);

/* These need a store, and wait for the disk. Steps take checkpoints too, so take one before a pause. */
tickwell_status tickwell_checkpoint(tickwell_app *app);
tickwell_status tickwell_save_snapshot(tickwell_app *app, const char *name);
tickwell_status tickwell_load_snapshot(tickwell_app *app, const char *name);
tickwell_status tickwell_delete_snapshot(tickwell_app *app, const char *name);

/* What is wrong with the store now, such as a full disk, or NULL. This allocates and takes a lock, but does not
 * wait for the disk. The text lasts until the next call of this function. */
const char *tickwell_store_trouble(tickwell_app *app);

#ifdef __cplusplus
}
#endif

#endif
