// A stand-in for libcuda.so.1, which logs what would reach a card. It runs no device code.
//
// A kernel whose name starts with `copy_` is taken to be copy(x, y, n, ...), and is done on the host. Times are
// made up, and favour blocks of 256 threads. CUDA_STAND_IN_ARCH is the card, and CUDA_STAND_IN_LOG gets a line
// of JSON for each distinct launch of such a kernel.
#include <elf.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <set>
#include <string>
#include <vector>

using std::string;
using std::to_string;
using Module = std::map<string, string>;  // Its sections.

struct Function {
    string name, code;
    std::map<int, int> sizes;  // Of its parameters.
    int most_shared = 48 << 10, carveout = -1;
};
struct Attribute {
    int id, pad;
    unsigned value[16];
};
struct Config {
    unsigned grid[3], block[3], shared;
    void* stream;
    Attribute* attributes;
    unsigned count;
};

static std::map<char*, size_t> allocations;
static std::vector<string> maps;
static unsigned schedule[2];
static double now;
constexpr int invalid = 1, unsupported = 801;

template <class T> static T at(const void* place) {
    T value;
    memcpy(&value, place, sizeof value);
    return value;
}

template <class T> static string list(const T* values, int count) {
    string text;
    for (int i = 0; i < count; ++i) text += (i ? ", " : "") + to_string(values[i]);
    return "[" + text + "]";
}

static bool is_allocated(char* address) {
    auto after = allocations.upper_bound(address);
    return after != allocations.begin() && (--after, address < after->first + after->second);
}

static string describe(const char* parameter, int size) {
    if (size == 128) return maps.at(at<uint64_t>(parameter));
    if (size == 8 && is_allocated(at<char*>(parameter))) return "\"pointer\"";
    return list(reinterpret_cast<const unsigned char*>(parameter), size);
}

static void record(const Config& config, const Function& function, char** parameters) {
    string line = "{\"name\": \"" + function.name + "\", \"code\": " + to_string(std::hash<string>{}(function.code)) +
                  ", \"grid\": " + list(config.grid, 3) + ", \"block\": " + list(config.block, 3) +
                  ", \"shared\": " + to_string(config.shared) + ", \"carveout\": " + to_string(function.carveout) +
                  ", \"schedule\": " + to_string(schedule[0]);
    for (unsigned i = 0; i < config.count; ++i) {
        if (config.attributes[i].id == 2) line += ", \"cooperative\": true";
        if (config.attributes[i].id == 4) line += ", \"cluster\": " + list(config.attributes[i].value, 3);
    }
    line += ", \"parameters\": [";
    for (auto [i, size] : function.sizes) line += (i ? ", " : "") + describe(parameters[i], size);
    static std::set<string> seen;
    if (!seen.insert(line).second) return;
    FILE* log = fopen(getenv("CUDA_STAND_IN_LOG"), "a");
    fprintf(log, "%s]}\n", line.c_str());
    fclose(log);
}

#define DOES(name, parameters, ...) extern "C" int name parameters { __VA_ARGS__; return 0; }
#define IGNORES(name) DOES(name, (), )

IGNORES(cuInit) IGNORES(cuCtxSetCurrent) IGNORES(cuStreamCreate) IGNORES(cuStreamSynchronize) IGNORES(cuModuleUnload)
IGNORES(cuCtxGetLimit) IGNORES(cuCtxSetLimit) IGNORES(cuCtxGetDevice) IGNORES(cuStreamIsCapturing)
IGNORES(cuDeviceGetUuid_v2) IGNORES(cuDevicePrimaryCtxRetain) IGNORES(cuCtxGetCurrent)
DOES(cuDriverGetVersion, (int* version), *version = 13000)
DOES(cuGetErrorString, (int, const char** text), *text = "refused by the stand-in")
DOES(cuDeviceGetCount, (int* count), *count = 1)
DOES(cuDeviceGet, (int* device), *device = 0)
DOES(cuDeviceGetName, (char* name), strcpy(name, "Stand-in"))
DOES(cuDeviceTotalMem_v2, (size_t* total), *total = 1 << 29)
DOES(cuMemGetInfo_v2, (size_t* free, size_t* total), *free = *total = 1 << 29)
DOES(cuMemAlloc_v2, (char** to, size_t bytes), *to = (char*)aligned_alloc(256, (bytes + 255) / 256 * 256); allocations[*to] = bytes)
DOES(cuMemFree_v2, (char* address), allocations.erase(address); free(address))
DOES(cuMemHostAlloc, (void** to, size_t bytes), *to = malloc(bytes))
DOES(cuMemFreeHost, (void* address), free(address))
DOES(cuPointerGetAttribute, (void** to, int, void* address), *to = address)
DOES(cuMemsetD8Async, (void* to, unsigned char byte, size_t bytes), memset(to, byte, bytes))
DOES(cuMemcpyHtoDAsync_v2, (void* to, void* from, size_t bytes), memcpy(to, from, bytes); now += 1)
DOES(cuMemcpyDtoHAsync_v2, (void* to, void* from, size_t bytes), memcpy(to, from, bytes); now += 1)
DOES(cuMemcpyDtoDAsync_v2, (void* to, void* from, size_t bytes), memcpy(to, from, bytes))
DOES(cuEventCreate, (double** event), *event = new double)
DOES(cuEventDestroy_v2, (double* event), delete event)
DOES(cuEventRecord, (double* event), *event = now)
DOES(cuEventElapsedTime, (float* millis, double* start, double* end), *millis = *end - *start)
DOES(cuModuleGetGlobal_v2, (void** address, size_t* bytes), *address = schedule; *bytes = sizeof schedule)
DOES(cuFuncSetCacheConfig, (Function* function, int kind), function->carveout = kind == 1 ? 100 : -1)
DOES(cuFuncGetAttribute, (int* value, int id, Function* function), *value = id == 0 ? 1024 : id == 8 ? function->most_shared : 0)

extern "C" int cuFuncSetAttribute(Function* function, int id, int value) {
    if (id == 8) function->most_shared = value;
    if (id == 9) function->carveout = value;
    return id == 8 || id == 9 || id == 14 ? 0 : unsupported;
}

extern "C" int cuDeviceGetAttribute(int* value, int id) {
    const int arch = atoi(getenv("CUDA_STAND_IN_ARCH"));
    static std::map<int, int> known = {
        {1, 1024},   {2, 1024},     {3, 1024},  {4, 64},         {5, INT32_MAX},  {6, 65535},     {7, 65535},
        {8, 49152},  {10, 32},      {12, 65536}, {16, 132},      {38, 1 << 20},   {39, 2048},     {75, arch / 10},
        {76, arch % 10}, {81, 228 << 10}, {82, 65536}, {97, 227 << 10}};
    *value = known[id];
    return 0;
}

extern "C" int cuModuleLoadData(Module** module, const char* image) {
    const auto header = at<Elf64_Ehdr>(image);
    auto section = [&](int i) { return at<Elf64_Shdr>(image + header.e_shoff + i * header.e_shentsize); };
    *module = new Module;
    for (int i = 0; i < header.e_shnum; ++i) {
        const string name = image + section(header.e_shstrndx).sh_offset + section(i).sh_name;
        if (name.starts_with(".text.") || name.starts_with(".nv.info."))
            (**module)[name] = string(image + section(i).sh_offset, section(i).sh_size);
    }
    return 0;
}

// The cubin says how large each parameter is, in records of a format, a kind, a size and a body.
extern "C" int cuModuleGetFunction(Function** function, Module* module, const char* symbol) {
    const string name = symbol, info = (*module)[".nv.info." + name];
    *function = new Function{name, (*module)[".text." + name]};
    for (const char* p = info.data(); p < info.data() + info.size(); p += 4 + (*p == 4 ? at<uint16_t>(p + 2) : 0)) {
        if (p[1] == 0x17) (*function)->sizes[at<uint16_t>(p + 8)] = at<uint32_t>(p + 12) >> 18;
        if (p[1] == 0x45) (*function)->sizes[at<uint16_t>(p + 8)] = at<uint16_t>(p + 12);
    }
    return (*function)->code.empty() ? invalid : 0;
}

extern "C" int cuTensorMapEncodeTiled(uint64_t* map, int type, unsigned rank, char* base, uint64_t* dims, uint64_t* strides,
                                      unsigned* box, unsigned* steps, int interleave, int swizzle, int promotion, int fill) {
    const int options[] = {type, interleave, swizzle, promotion, fill};
    *map = maps.size();
    maps.push_back("{\"dims\": " + list(dims, rank) + ", \"strides\": " + list(strides, rank - 1) + ", \"box\": " +
                   list(box, rank) + ", \"steps\": " + list(steps, rank) + ", \"options\": " + list(options, 5) + "}");
    return is_allocated(base) ? 0 : invalid;
}

extern "C" int cuLaunchKernelEx(const Config* config, Function* function, char** parameters) {
    if (int(config->shared) > function->most_shared) return invalid;
    auto pointer = [&](int i) { return at<char*>(parameters[i]); };
    if (function->name == "first_difference") {
        const uint64_t bytes = at<uint64_t>(parameters[2]);
        uint64_t first = memcmp(pointer(0), pointer(1), bytes) ? 0 : bytes;
        while (first < bytes && pointer(0)[first] == pointer(1)[first]) ++first;
        if (first < bytes) memcpy(pointer(3), &first, 8);
    } else if (function->name.starts_with("copy_")) {
        record(*config, *function, parameters);
        memcpy(pointer(1), pointer(0), 4 * at<int>(parameters[2]));
        now += config->block[0] == 256 ? 0.1 : 0.2;
    } else {
        now += config->grid[0] == 1 ? 0.001 : 1;
    }
    return 0;
}
