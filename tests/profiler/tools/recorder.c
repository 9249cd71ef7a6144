/* A profiler plugin that appends a line for each thing that it is told to the file RECORDER_FILE:
 * "RANK WHAT". It shares no declaration with Tutti, and reads events at the offsets that NVIDIA's
 * headers give. RECORDER_MASK is its mask, and a negative one fails its init. */
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct Event {
  int rank;
  const char* name;
  uint64_t start;
  struct Event* next;
} Event;

typedef struct {
  int rank;
  Event* events; /* A child may start after its parent has stopped, so all last until finalize. */
} Context;

__attribute__((format(printf, 2, 3))) static void note(int rank, const char* format, ...) {
  char line[400];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(line, sizeof line, format, arguments);
  va_end(arguments);
  FILE* file = fopen(getenv("RECORDER_FILE"), "a");
  fprintf(file, "%d %s\n", rank, line);
  fclose(file);
}

static int start(void** context, int* mask, int rank) {
  const int wanted = atoi(getenv("RECORDER_MASK"));
  if (wanted < 0) return 2;
  __atomic_store_n(mask, wanted, __ATOMIC_RELAXED);
  Context* own = calloc(1, sizeof(Context));
  own->rank = rank;
  *context = own;
  return 0;
}

#if VERSION < 4
static int init(void** context, int* mask) { return start(context, mask, -1); }
#else
#if VERSION == 4
static int init(void** context, int* mask, const char* name, uint64_t id, int hosts, int ranks,
                int rank, void* log) {
#else
static int init(void** context, uint64_t id, int* mask, const char* name, int hosts, int ranks,
                int rank, void* log) {
#endif
  note(rank, "init %s hosts=%d ranks=%d%s", name, hosts, ranks,
       id != 0 && log != NULL ? "" : " (incomplete)");
  return start(context, mask, rank);
}
#endif

/* The member of an event's union that lies so many bytes into it. */
#define AT(Type, offset)                                                  \
  (*(Type*)(event + 24 + (offset))) /* NOLINT(bugprone-macro-parentheses) \
                                     */
#define TEXT(offset) AT(const char*, offset)
#define WORD(offset) AT(unsigned long, offset)

static void describe_collective(char* text, size_t room, char* event) {
  const int at = VERSION < 4 ? 16 : 0; /* Past the communicator's name and id. */
  const int gap = VERSION == 2 ? 8 : 0;
  int used = snprintf(text, room, " seq=%lu count=%lu root=%d in_place=%d", WORD(at), WORD(at + 32),
                      AT(int, at + 40), WORD(at + 16) == WORD(at + 24));
  if (VERSION == 1) {
    snprintf(text + used, room - used, " func=%d type=%d of %s", AT(uint8_t, 24), AT(uint8_t, 60),
             TEXT(0));
    return;
  }
  used +=
      snprintf(text + used, room - used, " %s %s channels=%d %s/%s", TEXT(at + 8), TEXT(at + 48),
               AT(uint8_t, at + gap + 56), TEXT(at + gap + 64), TEXT(at + gap + 72));
  if (VERSION >= 5) used += snprintf(text + used, room - used, " group=%d", WORD(80) != 0);
  if (VERSION >= 7) snprintf(text + used, room - used, " tag=%lu", WORD(104));
}

static void describe_transfer(char* text, size_t room, char* event) {
  const int at = VERSION < 4 ? 16 : 0;
  const int used = snprintf(text, room, " count=%lu peer=%d", WORD(at + 24), AT(int, at + 32));
  if (VERSION == 1) {
    snprintf(text + used, room - used, " func=%d type=%d", AT(uint8_t, 16), AT(uint8_t, 32));
  } else {
    snprintf(text + used, room - used, " %s %s", TEXT(at), TEXT(at + 16));
  }
}

static int start_event(void* context, void** handle, char* event) {
  static const char* const names[] = {"Group",  "Coll", "P2p",      "?",       "?",      "?",
                                      "Kernel", "?",    "GroupApi", "CollApi", "P2pApi", "Launch"};
  const uint64_t type = VERSION < 5 ? *(uint8_t*)event : *(uint64_t*)event;
  const Event* parent = *(Event**)(event + 8);
  Event* own = calloc(1, sizeof(Event));
  own->rank = *(int*)(event + 16);
  own->name = names[__builtin_ctzll(type)];
  own->next = __atomic_exchange_n(&((Context*)context)->events, own, __ATOMIC_ACQ_REL);
  char text[300] = "";
  if (type == 2) describe_collective(text, sizeof text, event);
  if (type == 4) describe_transfer(text, sizeof text, event);
  if (type == 64 && VERSION >= 4) own->start = WORD(8);
  if (type == 256) snprintf(text, sizeof text, " depth=%d", AT(int, 4));
  if (type == 512 || type == 1024)
    snprintf(text, sizeof text, " %s %lu %s", TEXT(0), WORD(8), TEXT(16));
  note(own->rank, "+%s%s%s%s", own->name, parent ? " in " : "", parent ? parent->name : "", text);
  *handle = own;
  return 0;
}

static int stop_event(void* handle) {
  const Event* event = handle;
  note(event->rank, "-%s", event->name);
  return 0;
}

static int record_state(void* handle, int state, const uint64_t* arguments) {
  const Event* event = handle;
  if (state == 22) {
    note(event->rank, "took %lu", (unsigned long)(*arguments - event->start));
  } else {
    note(event->rank, "state %d", state);
  }
  return 0;
}

static int finalize(void* opaque) {
  Context* context = opaque;
  note(context->rank, "finalize");
  for (Event* event = context->events; event != NULL;) {
    Event* next = event->next;
    free(event);
    event = next;
  }
  free(context);
  return 0;
}

#define JOIN(a, b) a##b
#define SYMBOL(version) JOIN(ncclProfiler_v, version)
typedef void (*Function)(void);
const struct {
  const char* name;
  Function functions[5];
} SYMBOL(VERSION) = {"Recorder",
                     {(Function)init, (Function)start_event, (Function)stop_event,
                      (Function)record_state, (Function)finalize}};
