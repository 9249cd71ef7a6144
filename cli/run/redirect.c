/* For LD_AUDIT: makes the loader answer a request for any libnccl.so, by whatever path, with the
 * Tutti that is preloaded. LD_PRELOAD alone covers only requests by soname.
 *
 * The loader gives this library a namespace of its own. It uses no C library, so that none is
 * loaded a second time. */
#define _GNU_SOURCE
#include <link.h>
#include <stdbool.h>
#include <stddef.h>

static bool has_seen_libnccl;
static const char* tutti_path; /* Null unless the first libnccl.so.2 to be loaded is Tutti. */

static bool starts_with(const char* text, const char* start) {
  while (*start != '\0' && *text == *start) ++text, ++start;
  return *start == '\0';
}

static ElfW(Addr) dynamic_value(const struct link_map* object, ElfW(Sxword) tag) {
  for (const ElfW(Dyn)* entry = object->l_ld; entry != NULL && entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag == tag) return entry->d_un.d_ptr;
  }
  return 0;
}

unsigned la_version(unsigned version) { return version < LAV_CURRENT ? version : LAV_CURRENT; }

unsigned la_objopen(struct link_map* object, Lmid_t space, uintptr_t* cookie) {
  (void)cookie;
  const ElfW(Addr) soname = dynamic_value(object, DT_SONAME);
  if (has_seen_libnccl || space != LM_ID_BASE || soname == 0) return 0;
  /* On most machines the loader has made this address absolute already. */
  const ElfW(Addr) table = dynamic_value(object, DT_STRTAB);
  const char* const names = (const char*)(table < object->l_addr ? object->l_addr + table : table);
  if (!starts_with(names + soname, "libnccl.so.")) return 0;
  has_seen_libnccl = true;
  const ElfW(Addr) bytes = dynamic_value(object, DT_STRSZ);
  for (ElfW(Addr) at = 0; at < bytes; ++at) {
    if (starts_with(names + at, "tuttiGetVersion")) tutti_path = object->l_name;
  }
  return 0;
}

char* la_objsearch(const char* name, uintptr_t* cookie, unsigned stage) {
  (void)cookie;
  const char* file = name;
  for (const char* at = name; *at != '\0'; ++at) {
    if (*at == '/') file = at + 1;
  }
  const bool redirects =
      tutti_path != NULL && stage == LA_SER_ORIG && starts_with(file, "libnccl.so");
  return (char*)(redirects ? tutti_path : name);
}
