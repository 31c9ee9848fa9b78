/* Holds the demo's IMU still at a tilt of 30 degrees for 1,000 ticks. Run it twice, and it resumes.
 *
 *     tickwell compile demo -o head.bundle
 *     ./head head.bundle head.store
 */
#include <inttypes.h>
#include <stdio.h>
#include <tickwell.h>

static int fail(tickwell_app *app) {
    fprintf(stderr, "error: %s\n", tickwell_error());
    tickwell_close(app);
    return 1;
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fputs("usage: head BUNDLE STORE\n", stderr);
        return 2;
    }
    tickwell_app *app = tickwell_open(argv[1], argv[2], TICKWELL_REFUSE);
    if (!app) return fail(app);
    fputs(tickwell_warnings(app), stderr);
    printf("starting at tick %" PRIu64 "\n", tickwell_tick(app));

    float *accel = tickwell_input(app, "accel", TICKWELL_F32, 3);
    float *gyro = tickwell_input(app, "gyro", TICKWELL_F32, 3);
    const float *q = tickwell_output(app, "orientation", TICKWELL_F32, 4);
    if (!accel || !gyro || !q) return fail(app);

    for (uint64_t tick = 0; tick < 1000; tick++) {
        accel[0] = 0.0f, accel[1] = 4.905f, accel[2] = 8.496f;
        gyro[0] = gyro[1] = gyro[2] = 0.0f;
        tickwell_status status = tickwell_step(app, tick * tickwell_period_ns(app));
        if (status == TICKWELL_ERROR) return fail(app);
        if (status != TICKWELL_OK) fprintf(stderr, "rejected: %s\n", tickwell_fault(app));
        if (status == TICKWELL_STOP) break;
    }

    printf("orientation: %.9g %.9g %.9g %.9g\n", q[0], q[1], q[2], q[3]);
    return tickwell_close(app) == TICKWELL_OK ? 0 : fail(NULL);
}
