/* Drives a PJRT plugin through the real header, and prints memtally's total after each step. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "memtally.h"
#include "pjrt_c_api.h"

static const PJRT_Api *api;
static PJRT_Client *client;
static PJRT_Device *device;

/* Declares `result` as the call's arguments, and `result_error` as what it returns. */
#define TRY(result, function, ...)                                                                 \
    PJRT_##function##_Args result = {PJRT_##function##_Args_STRUCT_SIZE, __VA_ARGS__};             \
    PJRT_Error *result##_error = api->PJRT_##function(&result)
#define CALL(result, function, ...)                                                                \
    TRY(result, function, __VA_ARGS__);                                                            \
    check(result##_error)

static void check(PJRT_Error *error)
{
    if (error) {
        PJRT_Error_Message_Args text = {PJRT_Error_Message_Args_STRUCT_SIZE, .error = error};
        api->PJRT_Error_Message(&text);
        fprintf(stderr, "%.*s\n", (int)text.message_size, text.message);
        exit(1);
    }
}

static void show(void)
{
    printf("%lld\n", (long long)memtally_live_bytes(NULL));
}

static PJRT_Buffer *put(PJRT_Buffer_Type type)
{
    static const double data[200];
    CALL(made, Client_BufferFromHostBuffer, .client = client, .data = data, .type = type,
         .dims = (int64_t[]){2, 100}, .num_dims = 2, .device = device);
    return made.buffer;
}

static void destroy(PJRT_Buffer *buffer)
{
    CALL(destroyed, Buffer_Destroy, .buffer = buffer);
}

static PJRT_Error *compile(char *code, PJRT_LoadedExecutable **executable)
{
    /* A CompileOptionsProto for one replica and one partition. */
    static const char OPTIONS[] = "\x1a\x04\x20\x01\x28\x01";
    PJRT_Program program = {PJRT_Program_STRUCT_SIZE, NULL, code, strlen(code), "mlir", 4};
    TRY(compiled, Client_Compile, .client = client, .program = &program, .compile_options = OPTIONS,
        .compile_options_size = strlen(OPTIONS));
    *executable = compiled.executable;
    return compiled_error;
}

static PJRT_Buffer *execute(PJRT_LoadedExecutable *executable, PJRT_Buffer *input)
{
    PJRT_Buffer *output;
    PJRT_ExecuteOptions options = {PJRT_ExecuteOptions_STRUCT_SIZE};
    CALL(executed, LoadedExecutable_Execute, .executable = executable, .options = &options,
         .argument_lists = (PJRT_Buffer *const *[]){&input}, .num_devices = 1, .num_args = 1,
         .output_lists = (PJRT_Buffer * *[]){&output});
    CALL(ready, Buffer_ReadyEvent, .buffer = output);
    CALL(awaited, Event_Await, .event = ready.event);
    return output;
}

static const PJRT_Api *load(const char *path)
{
#ifdef LINKED
    extern const PJRT_Api *GetPjrtApi(void);
    (void)path;
    return GetPjrtApi();
#else
    return ((const PJRT_Api *(*)(void))dlsym(dlopen(path, RTLD_NOW), "GetPjrtApi"))();
#endif
}

int main(int count, char **arguments)
{
    api = load(arguments[count - 1]);
    CALL(created, Client_Create, NULL);
    CALL(devices, Client_AddressableDevices, .client = client = created.client);
    device = devices.addressable_devices[0];

    PJRT_Buffer *first = put(PJRT_Buffer_Type_F64);
    show();
    PJRT_Buffer *second = put(PJRT_Buffer_Type_F32);
    show();
    destroy(first);
    show();

    PJRT_LoadedExecutable *executable;
    check(compile("module @twice { func.func @main(%x: tensor<2x100xf32> {tf.aliasing_output = 0 : "
                  "i32}) -> tensor<2x100xf32> { %y = stablehlo.add %x, %x : tensor<2x100xf32>\n"
                  "return %y : tensor<2x100xf32> } }",
                  &executable));
    PJRT_Buffer *result = execute(executable, execute(executable, second));
    show();
    CALL(copied, Buffer_CopyToDevice, .buffer = result,
         .dst_device = devices.addressable_devices[1]);
    show();
    CALL(deleted, Buffer_Delete, .buffer = copied.dst_buffer);
    destroy(copied.dst_buffer);
    show();

    PJRT_Error *syntax_error = compile("module @broken { nonsense }", &executable);
    CALL(memory, Device_DefaultMemory, .device = device);
    if (api->struct_size < PJRT_Api_STRUCT_SIZE) {
        return !syntax_error;
    }
    TRY(refused, Client_CreateUninitializedBuffer, .client = client,
        .shape_dims = (int64_t[]){1LL << 48}, .shape_num_dims = 1,
        .shape_element_type = PJRT_Buffer_Type_U8, .memory = memory.memory);
    return syntax_error && refused_error ? 0 : 2;
}
