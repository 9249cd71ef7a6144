/* Opens the libnccl that it is given, sums on it, and says which library did that. */
#include <dlfcn.h>
#include <stdio.h>

int main(int count, char** words) {
  void* library = count == 2 ? dlopen(words[1], RTLD_LAZY) : NULL;
  if (library == NULL) return 2;
  int (*init_all)(void**, int, const int*) = dlsym(library, "ncclCommInitAll");
  int (*all_reduce)(const int*, int*, size_t, int, int, void*, void*) =
      dlsym(library, "ncclAllReduce");
  void* comm = NULL;
  if (init_all(&comm, 1, NULL) != 0) return 3;
  for (int input = 1; input <= 3; ++input) {
    int output = 0;
    if (all_reduce(&input, &output, 1, 2, 0, comm, NULL) != 0 || output != input) return 4;
  }
  printf("summed on %s\n", dlsym(library, "tuttiGetVersion") != NULL ? "Tutti" : "the other");
  return 0;
}
