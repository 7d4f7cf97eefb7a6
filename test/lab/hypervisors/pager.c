// usage: pager SOCKET MEMORY
// Serves the page faults of one restored Firecracker from a file, until that Firecracker ends.
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { PAGE = 4096, MAX_REGIONS = 8 };

static struct region {
  unsigned long address, size, offset;
} regions[MAX_REGIONS];

// Listens, and goes on in the background: the caller may start Firecracker as soon as we return.
static int accept_firecracker(const char *path) {
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
  int server = socket(AF_UNIX, SOCK_STREAM, 0);
  if (bind(server, (struct sockaddr *)&address, sizeof address) || listen(server, 1) || daemon(1, 1))
    err(1, "%s", path);
  int peer = accept(server, NULL, NULL);
  unlink(path);
  return peer;
}

// One message carries the userfaultfd, and the regions as JSON.
static int receive_regions(int peer) {
  char json[4096] = "";
  _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
  struct msghdr message = {.msg_iov = &(struct iovec){json, sizeof json - 1},
                           .msg_iovlen = 1,
                           .msg_control = control,
                           .msg_controllen = sizeof control};
  if (recvmsg(peer, &message, 0) <= 0 || !CMSG_FIRSTHDR(&message)) errx(1, "no userfaultfd came");

  const char *next = json;
  for (struct region *r = regions; r < regions + MAX_REGIONS && (next = strchr(next, '{')); r++)
    if (sscanf(next++, "{\"base_host_virt_addr\":%lu,\"size\":%lu,\"offset\":%lu", &r->address,
               &r->size, &r->offset) != 3)
      errx(1, "cannot read the regions: %s", json);

  int faults;
  memcpy(&faults, CMSG_DATA(CMSG_FIRSTHDR(&message)), sizeof faults);
  return faults;
}

// One page at a time, so that what the guest has not touched stays absent.
static void fill(int faults, int memory, unsigned long address) {
  static _Alignas(PAGE) char page[PAGE];
  const struct region *r = regions;
  while (address - r->address >= r->size)
    if (++r == regions + MAX_REGIONS) errx(1, "a fault outside the guest's memory: %#lx", address);

  if (pread(memory, page, PAGE, r->offset + address - r->address) != PAGE) err(1, "read");
  struct uffdio_copy copy = {.dst = address, .src = (unsigned long)page, .len = PAGE};
  // Two threads may fault on the same page.
  if (ioctl(faults, UFFDIO_COPY, &copy) && errno != EEXIST) err(1, "UFFDIO_COPY");
}

int main(int argc, char **argv) {
  if (argc != 3) errx(2, "usage: pager SOCKET MEMORY");
  int memory = open(argv[2], O_RDONLY);
  if (memory < 0) err(1, "%s", argv[2]);
  int peer = accept_firecracker(argv[1]);
  int faults = receive_regions(peer);

  struct pollfd events[] = {{.fd = faults, .events = POLLIN}, {.fd = peer, .events = POLLIN}};
  while (poll(events, 2, -1) > 0 && !events[1].revents) {
    struct uffd_msg event;
    if (read(faults, &event, sizeof event) == sizeof event && event.event == UFFD_EVENT_PAGEFAULT)
      fill(faults, memory, event.arg.pagefault.address & -PAGE);
  }
}
