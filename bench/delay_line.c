/* A network with a fixed delay, for kernels that lack netem: delay_line HOSTS MICROSECONDS
 *
 * It makes the tun devices line0, line1 and so on, prints "ready", and then passes each IPv4 packet
 * whose destination ends in n + 1 to device n. It ends when its standard input does. */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <linux/if_tun.h>
#include <linux/virtio_net.h>
#include <net/if.h>
#include <netinet/ip.h>
#include <poll.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

enum { kMostHosts = 250, kMostPackets = 4096, kNanosecondsPerSecond = 1000000000 };

typedef struct {
  int64_t due;
  ssize_t bytes;
  struct __attribute__((packed)) {
    struct virtio_net_hdr offload;
    struct iphdr header;
    char rest[IP_MAXPACKET];
  } frame;
} Packet;

static Packet queue[kMostPackets];
static size_t first, count;
static struct pollfd devices[kMostHosts + 1];

static int64_t now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (int64_t)time.tv_sec * kNanosecondsPerSecond + time.tv_nsec;
}

/* With offloads a packet holds up to 64 KiB, so that this program is not the bottleneck. */
static int make_device(int number) {
  struct ifreq request = {.ifr_flags = IFF_TUN | IFF_NO_PI | IFF_VNET_HDR};
  snprintf(request.ifr_name, sizeof request.ifr_name, "line%hhu", (unsigned char)number);
  const int device = open("/dev/net/tun", O_RDWR | O_NONBLOCK);
  if (device < 0 || ioctl(device, TUNSETIFF, &request) != 0 ||
      ioctl(device, TUNSETOFFLOAD, TUN_F_CSUM | TUN_F_TSO4) != 0) {
    err(1, "making %s", request.ifr_name);
  }
  return device;
}

static void take_in(int device, int64_t delay) {
  while (count < kMostPackets) {
    Packet* packet = &queue[(first + count) % kMostPackets];
    packet->bytes = read(device, &packet->frame, sizeof packet->frame);
    if (packet->bytes <= 0) return;
    packet->due = now() + delay;
    ++count;
  }
}

static void pass_on(int hosts) {
  for (; count > 0 && queue[first].due <= now(); --count, first = (first + 1) % kMostPackets) {
    const Packet* packet = &queue[first];
    const int host = (int)(ntohl(packet->frame.header.daddr) & 0xff) - 1;
    if (packet->frame.header.version != 4 || host < 0 || host >= hosts) continue;
    if (write(devices[host].fd, &packet->frame, (size_t)packet->bytes) < 0) warn("lost a packet");
  }
  if (count == 0) first = 0; /* Keeps to few pages. */
}

int main(int argc, char** argv) {
  const int hosts = argc == 3 ? atoi(argv[1]) : 0;
  if (hosts < 2 || hosts > kMostHosts) errx(2, "usage: delay_line HOSTS MICROSECONDS");
  const int64_t delay = atoll(argv[2]) * 1000;
  for (int host = 0; host < hosts; ++host) {
    devices[host] = (struct pollfd){.fd = make_device(host), .events = POLLIN};
  }
  devices[hosts] = (struct pollfd){.fd = STDIN_FILENO, .events = POLLIN};
  /* Where it is allowed, ranks that spin then cannot lengthen the delay. */
  sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){.sched_priority = 1});
  puts("ready");
  fflush(stdout);

  while (devices[hosts].revents == 0) {
    const int64_t left = count == 0 ? kNanosecondsPerSecond : queue[first].due - now();
    const struct timespec limit = {left / kNanosecondsPerSecond, left % kNanosecondsPerSecond};
    const nfds_t watched = count < kMostPackets ? (nfds_t)hosts + 1 : 0;
    if (left > 0 && ppoll(devices, watched, &limit, NULL) > 0) {
      for (int host = 0; host < hosts; ++host) {
        if (devices[host].revents != 0) take_in(devices[host].fd, delay);
      }
    }
    pass_on(hosts);
  }
  return 0;
}
