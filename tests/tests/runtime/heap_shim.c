/* Preloaded into a process, counts the C allocator's calls on the thread named "tick". */
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void *__libc_memalign(size_t, size_t), __libc_free(void *);

static unsigned long calls;

static void count(void) {
    char name[16] = "";
    prctl(PR_GET_NAME, name);
    if (strcmp(name, "tick") == 0) calls++;
}

void *malloc(size_t size) { count(); return __libc_malloc(size); }
void *calloc(size_t items, size_t size) { count(); return __libc_calloc(items, size); }
void *realloc(void *block, size_t size) { count(); return __libc_realloc(block, size); }
void free(void *block) { count(); __libc_free(block); }

int posix_memalign(void **block, size_t align, size_t size) {
    count();
    return (*block = __libc_memalign(align, size)) ? 0 : ENOMEM;
}

__attribute__((destructor)) static void report(void) { fprintf(stderr, "\n%lu", calls); }
