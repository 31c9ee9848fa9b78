// Arms a controller for a simulated joint. After a second the joint is pushed past its limit, which stops the app.
//
//     tickwell compile joint.toml -o joint.bundle
//     ./controller joint.bundle
#include <iostream>
#include <tickwell.hpp>

using namespace std::chrono_literals;

int main(int argc, char **argv) try {
    if (argc != 2) {
        std::cerr << "usage: controller BUNDLE\n";
        return 2;
    }
    tickwell::App app(argv[1]);
    auto angle = app.input<float>("angle", 1);
    auto torque = app.output<float>("torque", 1);
    const float dt = std::chrono::duration<float>(app.period()).count();
    float speed = 0;

    app.arm();
    auto mode = tickwell::Mode::disarmed;
    for (auto time = 0ns; time < 2s; time += app.period()) {
        if (app.step(time) != tickwell::Step::ok) std::cerr << "rejected: " << app.fault() << '\n';
        if (app.mode() != mode) {
            static const char *names[] = {"disarmed", "ramping_in", "running", "stopped"};
            mode = app.mode();
            std::cout << time / 1ms << " ms: " << names[static_cast<int>(mode)] << ", " << app.mode_cause() << '\n';
        }
        const float push = time < 1s ? 0 : 40;
        speed += (torque[0] + push - 9 * speed) * dt;
        angle[0] += speed * dt;
    }
    app.close();
    return 0;
} catch (const tickwell::Error &error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
}
