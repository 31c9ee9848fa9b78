/* Every call of the header, with good arguments and with bad ones. test_c.py makes the bundles. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tickwell.h>

#define CHECK(holds) \
    ((holds) ? (void)0 : (fprintf(stderr, "line %d: %s\n%s\n", __LINE__, #holds, tickwell_error()), exit(1)))
#define REFUSED(failed, words) CHECK((failed) && strstr(tickwell_error(), words))
#define FAILS(call, words) REFUSED((call) == TICKWELL_ERROR, words)
#define WORKS(call) CHECK((call) == TICKWELL_OK)
#define MS UINT64_C(1000000)

static void opening(void) {
    REFUSED(!tickwell_open("absent.bundle", NULL, TICKWELL_REFUSE), "absent.bundle");
    REFUSED(!tickwell_open("sum.onnx", NULL, TICKWELL_REFUSE), "sum.onnx");
    REFUSED(!tickwell_open(NULL, NULL, TICKWELL_REFUSE), "NULL");
    REFUSED(!tickwell_open("sum.bundle", NULL, -1), "tickwell_mismatch");
    REFUSED(!tickwell_open_bytes(NULL, 9, NULL, TICKWELL_REFUSE), "NULL");
    FAILS(tickwell_step(NULL, 0), "NULL");
    REFUSED(!tickwell_find(NULL, TICKWELL_INPUT, "x"), "NULL");
    WORKS(tickwell_close(NULL));
    CHECK(strchr(tickwell_version(), '.'));

    FILE *file = fopen("sum.bundle", "rb");
    char *bytes = malloc(1 << 20);
    size_t size = fread(bytes, 1, 1 << 20, file);
    fclose(file);
    CHECK(!tickwell_open_bytes(bytes, size / 2, NULL, TICKWELL_REFUSE));
    tickwell_app *app = tickwell_open_bytes(bytes, size, NULL, TICKWELL_REFUSE);
    free(bytes);
    CHECK(app && tickwell_input(app, "x", TICKWELL_F32, 3));
    WORKS(tickwell_step(app, 0));
    FAILS(tickwell_checkpoint(app), "no store");
    WORKS(tickwell_close(app));
}

static void ports(void) {
    tickwell_app *app = tickwell_open("sum.bundle", NULL, TICKWELL_REFUSE);
    const tickwell_port *x = tickwell_find(app, TICKWELL_INPUT, "x");
    CHECK(x == tickwell_port_at(app, TICKWELL_INPUT, 0) && !tickwell_port_at(app, TICKWELL_INPUT, 1));
    CHECK(!strcmp(x->name, "x") && x->dtype == TICKWELL_F32 && x->count == 3 && !strcmp(x->columns[2], "c"));
    CHECK(x->rank == 2 && x->shape[0] == 1 && x->shape[1] == 3);
    CHECK(!tickwell_find(app, TICKWELL_STATE, "h0")->columns && tickwell_period_ns(app) == 2 * MS);
    REFUSED(!tickwell_port_at(app, 3, 0), "tickwell_kind");
    REFUSED(!tickwell_input(app, "X", TICKWELL_F32, 3), "did you mean `x`");
    REFUSED(!tickwell_input(app, "x", TICKWELL_F64, 3), "3 elements of f32, and not 3 of f64");
    REFUSED(!tickwell_output(app, "y", TICKWELL_F32, 4), "not 4");
    REFUSED(!tickwell_input(app, "x", 99, 3), "tickwell_dtype");
    REFUSED(!tickwell_input(app, "\xff", TICKWELL_F32, 3), "UTF-8");
    REFUSED(!tickwell_input(app, NULL, TICKWELL_F32, 3), "NULL");
    FAILS(tickwell_step(app, 0), "nothing feeds the input `x`");
    WORKS(tickwell_close(app));
}

/* Each output of types.bundle is its input. UBSan checks their alignment. */
static void types(void) {
    tickwell_app *app = tickwell_open("types.bundle", NULL, TICKWELL_REFUSE);
#define TYPES(X) \
    X(uint8_t, U8, 200) X(int64_t, I64, INT64_MAX) X(int8_t, I8, -7) X(double, F64, 0.1) X(bool, BOOL, true) \
    X(uint16_t, F16, 0x3c00) X(int32_t, I32, -70000) X(float, F32, 0.5f)
#define SET(type, NAME, value) ((type *)tickwell_input(app, #NAME, TICKWELL_##NAME, 3))[2] = value;
#define GET(type, NAME, value) CHECK(((const type *)tickwell_output(app, "is_" #NAME, TICKWELL_##NAME, 3))[2] == value);
    TYPES(SET)
    WORKS(tickwell_step(app, 0));
    TYPES(GET)
    WORKS(tickwell_close(app));
}

static void stepping(void) {
    tickwell_app *app = tickwell_open("sum.bundle", NULL, TICKWELL_REFUSE);
    float *x = tickwell_input(app, "x", TICKWELL_F32, 3), state[3] = {5, 6, NAN};
    const float *y = tickwell_output(app, "y", TICKWELL_F32, 3);
    CHECK(y[0] == -1);
    x[0] = 1;
    for (int tick = 0; tick < 3; tick++) CHECK(tickwell_step(app, tick * MS) == TICKWELL_OK && y[0] == tick + 1);
    FAILS(tickwell_step(app, MS), "before the last step");
    FAILS(tickwell_step(app, UINT64_MAX), "-1 ns");
    CHECK(!tickwell_fault(app) && tickwell_tick(app) == 3);

    x[1] = NAN;
    CHECK(tickwell_step(app, 3 * MS) == TICKWELL_REJECTED && y[0] == 3 && strstr(tickwell_fault(app), "x[1] is NaN"));
    CHECK(tickwell_step(app, 4 * MS) == TICKWELL_STOP && y[0] == -1);
    x[1] = 0;

    WORKS(tickwell_rewind(app, 2));
    FAILS(tickwell_rewind(app, 2), "cannot rewind");
    FAILS(tickwell_set_state(app, "h0", TICKWELL_F32, 3, state), "h0[2] is NaN");
    FAILS(tickwell_set_state(app, "h0", TICKWELL_F32, 3, NULL), "NULL");
    FAILS(tickwell_get_state(app, "h0", TICKWELL_F32, 2, state), "not 2");
    CHECK(tickwell_get_state(app, "h0", TICKWELL_F32, 3, state) == TICKWELL_OK && state[0] == 1);
    state[0] = 40;
    WORKS(tickwell_set_state(app, "h0", TICKWELL_F32, 3, state));
    CHECK(tickwell_step(app, 5 * MS) == TICKWELL_OK && y[0] == 41);

    WORKS(tickwell_reset(app));
    WORKS(tickwell_drive_actuators(app, 10 * MS));
    CHECK(tickwell_step(app, 0) == TICKWELL_OK && tickwell_step(app, MS) == TICKWELL_OK && y[0] == 2);
    CHECK(tickwell_step(app, 20 * MS) == TICKWELL_OK && y[0] == 1);
    WORKS(tickwell_close(app));
}

static void storing(void) {
    tickwell_app *app = tickwell_open("sum.bundle", "calls.store", TICKWELL_REFUSE);
    CHECK(app && !tickwell_resumed(app));
    *(float *)tickwell_input(app, "x", TICKWELL_F32, 3) = 1;
    WORKS(tickwell_step(app, 0));
    WORKS(tickwell_save_snapshot(app, "one"));
    WORKS(tickwell_step(app, 1));
    WORKS(tickwell_checkpoint(app));
    CHECK(!tickwell_store_trouble(app));
    WORKS(tickwell_close(app));

    float state[3];
    app = tickwell_open("sum.bundle", "calls.store", TICKWELL_REFUSE);
    CHECK(app && tickwell_resumed(app) && tickwell_tick(app) == 2);
    WORKS(tickwell_load_snapshot(app, "one"));
    CHECK(tickwell_get_state(app, "h0", TICKWELL_F32, 3, state) == TICKWELL_OK && state[0] == 1);
    WORKS(tickwell_delete_snapshot(app, "one"));
    FAILS(tickwell_load_snapshot(app, "one"), "one");
    WORKS(tickwell_close(app));

    REFUSED(!tickwell_open("demo.bundle", "calls.store", TICKWELL_REFUSE), "calls.store");
    app = tickwell_open("demo.bundle", "calls.store", TICKWELL_RESET);
    CHECK(app && !tickwell_resumed(app) && strstr(tickwell_warnings(app), "calls.store"));
    WORKS(tickwell_close(app));
}

static void tasks(void) {
    tickwell_app *app = tickwell_open("tasks.bundle", NULL, TICKWELL_REFUSE);
    const float *command = tickwell_output(app, "command", TICKWELL_F32, 1);
    *(float *)tickwell_input(app, "goal", TICKWELL_F32, 1) = 8;
    FAILS(tickwell_sample_apart(app, "planer"), "planer");
    WORKS(tickwell_sample_apart(app, "planner"));
    for (int tick = 0; tick < 20; tick++) {
        if (tick == 10) WORKS(tickwell_sample(app, "planner", 2 * MS * tick));
        CHECK(tickwell_step(app, 2 * MS * tick) == TICKWELL_OK && *command == (tick < 12 ? 0 : 4));
    }
    WORKS(tickwell_close(app));
}

int main(void) {
    opening();
    ports();
    types();
    stepping();
    storing();
    tasks();
    return 0;
}
