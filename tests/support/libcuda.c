/* Stands in for NVIDIA's libcuda.so.1, with the signatures of cuda.h.
 *
 * FAKE_CUDA_VERSION is the driver's CUDA. FAKE_CARDS has a line for each card:
 *   UUID MAJOR MINOR TOTAL_MIB FREE_MIB MEMORY_MHZ BUS_BITS INTEGRATED NAME
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SUCCESS = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NO_DEVICE = 100, INVALID_CONTEXT = 201 };

static struct {
    char uuid[64], name[128];
    int major, minor, mhz, bits, integrated;
    size_t total, free;
} card;
static int count;
static void *current;

/* Keeps the first card that CUDA_VISIBLE_DEVICES names, by its index or its UUID. */
int cuInit(unsigned flags) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES"), *line = getenv("FAKE_CARDS");
    char wanted[64] = "", index[16];
    int found = 0;
    sscanf(visible ? visible : "0", "%63[^,]", wanted);
    for (; line && *line; line = strchr(line, '\n') + 1, count++) {
        if (found) continue;
        sscanf(line, "%63s %d %d %zu %zu %d %d %d %127[^\n]", card.uuid, &card.major, &card.minor,
               &card.total, &card.free, &card.mhz, &card.bits, &card.integrated, card.name);
        sprintf(index, "%d", count);
        found = !strcmp(wanted, index) || !strcmp(wanted, card.uuid);
    }
    return found ? SUCCESS : NO_DEVICE;
}

int cuDriverGetVersion(int *version) { *version = atoi(getenv("FAKE_CUDA_VERSION")); return SUCCESS; }
int cuDeviceGetCount(int *out) { *out = count; return SUCCESS; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return SUCCESS; }
int cuDeviceGetName(char *name, int length, int device) { snprintf(name, length, "%s", card.name); return SUCCESS; }
int cuDeviceTotalMem_v2(size_t *bytes, int device) { *bytes = card.total << 20; return SUCCESS; }
int cuCtxSetCurrent(void *context) { current = context; return SUCCESS; }

int cuDevicePrimaryCtxRetain(void **context, int device) {
    *context = &card;
    return card.free ? SUCCESS : OUT_OF_MEMORY;
}

int cuMemGetInfo_v2(size_t *free, size_t *total) {
    if (current != &card) return INVALID_CONTEXT;
    *free = card.free << 20;
    *total = card.total << 20;
    return SUCCESS;
}

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    switch (attribute) {
    case 18: *value = card.integrated; return SUCCESS;
    case 36: *value = card.mhz * 1000; return SUCCESS;
    case 37: *value = card.bits; return SUCCESS;
    case 75: *value = card.major; return SUCCESS;
    case 76: *value = card.minor; return SUCCESS;
    default: return INVALID_VALUE;
    }
}

int cuGetErrorString(int error, const char **text) {
    *text = error == NO_DEVICE ? "no CUDA-capable device is detected" : NULL;
    return *text ? SUCCESS : INVALID_VALUE;
}
