// tickwell for C++17: tickwell.h with ownership, typed ports and exceptions. That header describes each call.
#ifndef TICKWELL_HPP
#define TICKWELL_HPP

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "tickwell.h"

namespace tickwell {

// A call that failed. what() has the cause and the remedy.
struct Error : std::runtime_error {
    using std::runtime_error::runtime_error;
};

// The bits of an IEEE half.
struct Half {
    std::uint16_t bits;
};

// The dtype of a C++ type. Any other type does not compile.
template <class T> struct Dtype;
template <> struct Dtype<float> { static constexpr tickwell_dtype value = TICKWELL_F32; };
template <> struct Dtype<Half> { static constexpr tickwell_dtype value = TICKWELL_F16; };
template <> struct Dtype<std::uint8_t> { static constexpr tickwell_dtype value = TICKWELL_U8; };
template <> struct Dtype<std::int8_t> { static constexpr tickwell_dtype value = TICKWELL_I8; };
template <> struct Dtype<std::int32_t> { static constexpr tickwell_dtype value = TICKWELL_I32; };
template <> struct Dtype<std::int64_t> { static constexpr tickwell_dtype value = TICKWELL_I64; };
template <> struct Dtype<bool> { static constexpr tickwell_dtype value = TICKWELL_BOOL; };
template <> struct Dtype<double> { static constexpr tickwell_dtype value = TICKWELL_F64; };

// A port's elements. They stay where they are until the app is closed, even if it is moved.
template <class T> class Span {
  public:
    Span() = default;
    Span(T *data, std::size_t size) : data_(data), size_(size) {}
    T *data() const { return data_; }
    std::size_t size() const { return size_; }
    T *begin() const { return data_; }
    T *end() const { return data_ + size_; }
    T &operator[](std::size_t index) const { return data_[index]; }

  private:
    T *data_ = nullptr;
    std::size_t size_ = 0;
};

enum class Step { ok = TICKWELL_OK, rejected = TICKWELL_REJECTED, stop = TICKWELL_STOP };

enum class Mode {
    none = TICKWELL_NO_MODE,
    disarmed = TICKWELL_DISARMED,
    ramping_in = TICKWELL_RAMPING_IN,
    running = TICKWELL_RUNNING,
    stopped = TICKWELL_STOPPED
};

// An app and its state. Its destructor saves the state; close() also says whether that worked.
class App {
  public:
    explicit App(const std::string &bundle) : App(tickwell_open(bundle.c_str(), nullptr, TICKWELL_REFUSE)) {}
    App(const std::string &bundle, const std::string &store, tickwell_mismatch on_mismatch = TICKWELL_REFUSE)
        : App(tickwell_open(bundle.c_str(), store.c_str(), on_mismatch)) {}
    // Takes over what tickwell_open() or tickwell_open_bytes() has returned.
    explicit App(tickwell_app *opened) : app_(check(opened)) {}

    void close() { check(tickwell_close(app_.release())); }
    tickwell_app *get() const { return app_.get(); }

    std::string warnings() const { return check(tickwell_warnings(get())); }
    bool resumed() const { return tickwell_resumed(get()); }
    std::chrono::nanoseconds period() const { return std::chrono::nanoseconds(tickwell_period_ns(get())); }
    std::uint64_t tick() const { return tickwell_tick(get()); }

    const tickwell_port &find(tickwell_kind kind, const char *name) const {
        return *check(tickwell_find(get(), kind, name));
    }
    std::vector<tickwell_port> ports(tickwell_kind kind) const {
        std::vector<tickwell_port> all;
        while (const tickwell_port *port = tickwell_port_at(get(), kind, all.size())) all.push_back(*port);
        return all;
    }
    template <class T> Span<T> input(const char *name, std::size_t count) {
        return {static_cast<T *>(check(tickwell_input(get(), name, Dtype<T>::value, count))), count};
    }
    template <class T> Span<const T> output(const char *name, std::size_t count) {
        return {static_cast<const T *>(check(tickwell_output(get(), name, Dtype<T>::value, count))), count};
    }

    [[nodiscard]] Step step(std::chrono::nanoseconds time) { return Step(check(tickwell_step(get(), ns(time)))); }
    // Empty unless the last tick was rejected.
    std::string fault() { return text(tickwell_fault(get())); }
    void drive_actuators(std::chrono::nanoseconds timeout) { check(tickwell_drive_actuators(get(), ns(timeout))); }
    void sample(const char *task, std::chrono::nanoseconds time) { check(tickwell_sample(get(), task, ns(time))); }
    void sample_apart(const char *task) { check(tickwell_sample_apart(get(), task)); }

    void arm() { check(tickwell_arm(get())); }
    void disarm() { check(tickwell_disarm(get())); }
    void stop() { check(tickwell_stop(get())); }
    void clear() { check(tickwell_clear(get())); }
    Mode mode() const { return Mode(tickwell_get_mode(get())); }
    std::string mode_cause() { return text(tickwell_mode_cause(get())); }

    template <class T> void get_state(const char *name, T *values, std::size_t count) {
        check(tickwell_get_state(get(), name, Dtype<T>::value, count, values));
    }
    template <class T> void set_state(const char *name, const T *values, std::size_t count) {
        check(tickwell_set_state(get(), name, Dtype<T>::value, count, values));
    }
    void reset() { check(tickwell_reset(get())); }
    void rewind(std::size_t ticks) { check(tickwell_rewind(get(), ticks)); }
    void checkpoint() { check(tickwell_checkpoint(get())); }
    void save_snapshot(const char *name) { check(tickwell_save_snapshot(get(), name)); }
    void load_snapshot(const char *name) { check(tickwell_load_snapshot(get(), name)); }
    void delete_snapshot(const char *name) { check(tickwell_delete_snapshot(get(), name)); }
    // Empty unless something is wrong with the store.
    std::string store_trouble() { return text(tickwell_store_trouble(get())); }

  private:
    struct Close {
        void operator()(tickwell_app *app) const { tickwell_close(app); }
    };

    static tickwell_status check(tickwell_status status) {
        return status == TICKWELL_ERROR ? throw Error(tickwell_error()) : status;
    }
    template <class T> static T *check(T *pointer) { return pointer ? pointer : throw Error(tickwell_error()); }
    static std::string text(const char *text) { return text ? text : ""; }
    static std::uint64_t ns(std::chrono::nanoseconds time) {
        return time.count() < 0 ? throw Error("a time is negative") : static_cast<std::uint64_t>(time.count());
    }

    std::unique_ptr<tickwell_app, Close> app_;
};

}  // namespace tickwell

#endif
