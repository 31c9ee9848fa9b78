// Every member of the C++ wrapper. test_c.py makes the bundles.
#include <cassert>
#include <cmath>
#include <tickwell.hpp>
#include <utility>

using namespace std::chrono_literals;
using tickwell::App, tickwell::Mode, tickwell::Step;

template <class Call> static bool throws(const char *words, Call call) try {
    call();
    return false;
} catch (const tickwell::Error &error) {
    return std::string(error.what()).find(words) != std::string::npos;
}

static void stepping() {
    assert(throws("absent.bundle", [] { App("absent.bundle"); }));
    App first("sum.bundle", "wrapper.store");
    auto x = first.input<float>("x", 3);
    auto y = first.output<float>("y", 3);
    App app = std::move(first);
    assert(throws("NULL", [&] { first.reset(); }));
    assert(throws("not 3 of f64", [&] { app.input<double>("x", 3); }));
    assert(throws("negative", [&] { (void)app.step(-1ms); }));
    assert(throws("negative", [&] { app.drive_actuators(-1ms); }));
    assert(app.ports(TICKWELL_STATE).size() == 1 && app.find(TICKWELL_OUTPUT, "y").count == y.size());
    assert(app.period() == 2ms && app.mode() == Mode::none && app.mode_cause().empty());
    assert(throws("[mode]", [&] { app.arm(); }));

    for (float &value : x) value = 2;
    assert(app.step(0ms) == Step::ok && app.fault().empty());
    app.save_snapshot("two");
    float state[3] = {7, 8, 9};
    app.set_state("h0", state, 3);
    assert(app.step(2ms) == Step::ok && y[2] == 11);
    app.rewind(1);
    app.get_state("h0", state, 3);
    assert(state[2] == 9);
    app.load_snapshot("two");
    app.delete_snapshot("two");
    assert(app.step(4ms) == Step::ok && *y.data() == 4);
    x[0] = NAN;
    assert(app.step(6ms) == Step::rejected && !app.fault().empty() && app.step(8ms) == Step::stop);
    app.checkpoint();
    assert(app.store_trouble().empty());
}

static void resuming() {
    App app("sum.bundle", "wrapper.store", TICKWELL_REFUSE);
    assert(app.resumed() && app.tick() == 5 && app.warnings().empty());
    app.drive_actuators(10ms);
    app.close();
    app.close();
    assert(throws("closed", [&] { app.checkpoint(); }));
}

static void types() {
    App app(tickwell_open("types.bundle", nullptr, TICKWELL_REFUSE));
    app.input<float>("F32", 3), app.input<tickwell::Half>("F16", 3), app.input<double>("F64", 3);
    app.input<std::uint8_t>("U8", 3), app.input<std::int8_t>("I8", 3), app.input<bool>("BOOL", 3);
    app.input<std::int32_t>("I32", 3), app.input<std::int64_t>("I64", 3);
    assert(app.step(0ms) == Step::ok);
}

static void tasks() {
    App app("tasks.bundle");
    app.input<float>("goal", 1)[0] = 8;
    app.sample_apart("planner");
    app.sample("planner", 0ms);
    assert(app.step(0ms) == Step::ok && app.step(4ms) == Step::ok && app.output<float>("command", 1)[0] == 4);
}

static void life_cycle() {
    auto time = 0ms;
    auto settled = [&](App &app) {
        for (int tick = 0; tick < 200; tick++) assert(app.step(time += 2ms) == Step::ok);
        return std::pair(app.mode(), app.output<float>("torque", 1)[0]);
    };
    {
        App app("joint.bundle", "joint.store");
        app.input<float>("angle", 1);
        assert(settled(app) == std::pair(Mode::disarmed, 0.f));
        app.arm();
        assert(settled(app) == std::pair(Mode::running, 20.f));
        app.disarm();
        assert(settled(app) == std::pair(Mode::disarmed, 0.f));
        app.stop();
    }
    App app("joint.bundle", "joint.store");
    app.input<float>("angle", 1);
    assert(settled(app) == std::pair(Mode::stopped, 0.f) && throws("stop", [&] { app.arm(); }));
    app.clear();
    app.arm();
    assert(settled(app) == std::pair(Mode::running, 20.f));
}

int main() {
    stepping();
    resuming();
    types();
    tasks();
    life_cycle();
}
