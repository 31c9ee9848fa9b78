// Stands in for an image's firmware. It becomes the real one, which is built into it, and leaves a process that makes
// vcan0 and plays a robot on it. That prints each frame that differs from the last of its id.
#include <fcntl.h>
#include <net/if.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>
#include <linux/can/raw.h>
#include <linux/rtnetlink.h>

extern const char firmware[], firmware_end[];
__asm__(".pushsection .rodata\nfirmware: .incbin \"tickwell-firmware\"\nfirmware_end:\n.popsection");

static int bus, console;

// It takes effect once the firmware has loaded the driver.
static void create(void) {
    struct {
        struct nlmsghdr head;
        struct ifinfomsg link;
        struct rtattr name;
        char name_text[8];
        struct rtattr info, kind;
        char kind_text[4];
    } request = {
        {sizeof request, RTM_NEWLINK, NLM_F_REQUEST | NLM_F_CREATE}, {.ifi_flags = IFF_UP, .ifi_change = IFF_UP},
        {12, IFLA_IFNAME}, "vcan0", {12, IFLA_LINKINFO}, {8, IFLA_INFO_KIND}, "vcan",
    };
    int route = socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE);
    send(route, &request, sizeof request, 0);
    close(route);
}

static void set_flags(short flags) { ioctl(bus, SIOCSIFFLAGS, &(struct ifreq){.ifr_name = "vcan0", .ifr_flags = flags}); }

// Reports the joints, the knee only if it `has_knee`, until the torque's frame has started with `wanted` three times.
static void play(int has_knee, unsigned char wanted) {
    struct canfd_frame hip = {17, 4, .data = {0xdc, 0xd8}}, knee = {17 | CAN_EFF_FLAG, 4, .data = {0x11, 0x94}};
    struct canfd_frame wide = {48, 24, .data = {[22] = 0x1c, 0x40}}, frame, last[256] = {0};
    for (int seen = 0, size; seen < 3; usleep(200000)) {
        send(bus, &hip, CAN_MTU, 0);
        if (has_knee) send(bus, &knee, CAN_MTU, 0);
        send(bus, &wide, CANFD_MTU, 0);
        while (memset(&frame, 0, sizeof frame), (size = recv(bus, &frame, sizeof frame, MSG_DONTWAIT)) > 0) {
            seen += frame.can_id == 32 && frame.data[0] == wanted;
            if (!memcmp(&last[frame.can_id & 255], &frame, sizeof frame)) continue;
            last[frame.can_id & 255] = frame;
            char data[2 * CANFD_MAX_DLEN + 1] = "";
            for (int at = 0; at < frame.len; at++) sprintf(data + 2 * at, "%02x", frame.data[at]);
            dprintf(console, "bus: %x %s %s\n", frame.can_id, size == CAN_MTU ? "classic" : "fd", data);
        }
    }
}

static int robot(void) {
    for (; !if_nametoindex("vcan0"); usleep(10000)) create();
    while ((bus = socket(AF_CAN, SOCK_RAW, CAN_RAW)) < 0) usleep(10000);
    console = open("/dev/console", O_WRONLY | O_NOCTTY);
    setsockopt(bus, SOL_CAN_RAW, CAN_RAW_FD_FRAMES, &(int){1}, sizeof(int));
    struct sockaddr_can address = {AF_CAN, if_nametoindex("vcan0")};
    if (bind(bus, (struct sockaddr *)&address, sizeof address)) return 1;
    // The first byte of a torque of -90, and of none.
    const unsigned char driven = 0x53, safe = 0x80;
    play(1, driven);
    dprintf(console, "bus: the knee is silent\n");
    play(0, safe);
    set_flags(0);
    sleep(3);
    dprintf(console, "bus: up again\n");
    set_flags(IFF_UP);
    for (;;) play(1, driven);
}

int main(int count, char **arguments) {
    int file = open("/firmware", O_WRONLY | O_CREAT, 0755);
    if (write(file, firmware, firmware_end - firmware) < 0 || close(file)) return 1;
    return fork() ? execv("/firmware", arguments) : robot();
}
