// Makes any file act as an evdev gamepad, by standing in for ioctl. It is built against the kernel's own header.
//
// The file `controls` in the working folder holds "Y SOUTH TL": a stick from 0 to 200, and two buttons. While that
// is missing, the gamepad is unplugged.
#define _GNU_SOURCE
#include <errno.h>
#define ioctl declared_ioctl
#include <linux/input.h>
#undef ioctl
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static void set(void *bits, int bit, int value) {
    ((unsigned char *)bits)[bit / 8] |= value << bit % 8;
}

static int answer(unsigned long request, void *out) {
    int y, south, tl, number = _IOC_NR(request);
    FILE *controls = fopen("controls", "r");
    if (!controls) return errno = ENODEV, -1;
    int found = fscanf(controls, "%d %d %d", &y, &south, &tl);
    fclose(controls);
    if (found != 3) return errno = EIO, -1;
    memset(out, 0, _IOC_SIZE(request));
    if (number == _IOC_NR(EVIOCGBIT(0, 0))) set(out, EV_KEY, 1), set(out, EV_ABS, 1);
    if (number == _IOC_NR(EVIOCGBIT(EV_KEY, 0))) set(out, BTN_SOUTH, 1), set(out, BTN_TL, 1);
    if (number == _IOC_NR(EVIOCGBIT(EV_ABS, 0))) set(out, ABS_Y, 1);
    if (number == _IOC_NR(EVIOCGKEY(0))) set(out, BTN_SOUTH, south), set(out, BTN_TL, tl);
    if (request == EVIOCGABS(ABS_Y)) *(struct input_absinfo *)out = (struct input_absinfo){.value = y, .maximum = 200};
    return 0;
}

int ioctl(int device, unsigned long request, void *argument) {
    // A request is 32 bits wide, whatever its caller put above them.
    request = (unsigned)request;
    return _IOC_TYPE(request) == 'E' ? answer(request, argument) : syscall(SYS_ioctl, device, request, argument);
}
