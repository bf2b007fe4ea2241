/* Counts the tensors that existed before start(). Only those that Python can see can be found. */
#include "capture/torch/cuda.h"
#include "capture/torch/torch.h"

static const char HIDDEN_TENSORS_GAP[] =
    "An autograd graph or a TorchScript module existed before memtally.start(), and the tensors "
    "that only it holds are not counted. Call start() earlier, or use `memtally run`.";

static const char *const MAPPING_TESTS[] = {
    "_ZN2at12MapAllocator11fromDataPtrERKN3c107DataPtrE",
    "_ZN2at22RefcountedMapAllocator11fromDataPtrERKN3c107DataPtrE",
    "_ZN21THManagedMapAllocator11fromDataPtrERKN3c107DataPtrE",
};

static bool is_mapping(const struct torch_data_pointer *pointer)
{
    for (size_t at = 0; at < CAPTURE_COUNT(MAPPING_TESTS); at++) {
        void *(*test)(const void *) = (void *(*)(const void *))objects_symbol(MAPPING_TESTS[at]);
        if (test && test(pointer)) {
            return true;
        }
    }
    return false;
}

static bool is_copy_on_write(const struct torch_data_pointer *pointer)
{
    bool (*test)(const void *) =
        (bool (*)(const void *))objects_symbol("_ZN3c104impl3cow15is_cow_data_ptrERKNS_7DataPtrE");
    return test && test(pointer);
}

static void adopt_storage(struct torch_storage *storage, int ledger)
{
    const struct torch_data_pointer *pointer = &storage->pointer;
    if (pointer->context == pointer->data || is_copy_on_write(pointer)) {
        struct record *record = capture_lock();
        if (record && !torch_row_of(record, storage)) {
            record_track(record, &(struct record_buffer){.address = (uintptr_t)pointer->data,
                                                         .bytes = (uint64_t)storage->bytes,
                                                         .ledger = (uint8_t)ledger});
        }
        if (record) {
            capture_unlock(record);
        }
    } else if (is_mapping(pointer)) {
        torch_adopt_mapping(storage, FORMAT_SLOT_SHARED);
    } else {
        torch_borrow(storage, 0);
    }
}

static bool has(python_object *object, const char *name)
{
    python_object *value = python_attribute(object, name);
    bool is_set = value && python.PyObject_IsTrue(value) > 0;
    python.Py_DecRef(value);
    return is_set;
}

/* A storage may be adopted twice. PyTorch's own go first, so that loans of them are recognised. */
static void adopt_tensor(python_object *object, bool is_first_pass)
{
    python_object *address = python_attribute(object, "_cdata");
    struct torch_tensor tensor = {address ? python.PyLong_AsVoidPtr(address) : NULL};
    python.Py_DecRef(address);
    struct torch_storage *storage = tensor.body ? torch_storage_of(&tensor) : NULL;
    int ledger = storage ? torch_ledger_for_adoption(storage) : -1;
    if (ledger >= 0 && is_first_pass == (storage->pointer.context == storage->pointer.data)) {
        adopt_storage(storage, ledger);
        if (!has(object, "is_nested")) {
            torch_describe(&tensor);
        }
        torch_lend(&tensor);
    }
}

static void adopt_with_gradient(python_object *object, bool is_first_pass)
{
    adopt_tensor(object, is_first_pass);
    if (!has(object, "is_leaf") || has(object, "is_sparse")) {
        process_note_gap(HIDDEN_TENSORS_GAP);
        return;
    }
    python_object *gradient = python_attribute(object, "grad");
    if (gradient && gradient != python._Py_NoneStruct) {
        adopt_tensor(gradient, is_first_pass);
    }
    python.Py_DecRef(gradient);
}

static void adopt_among(python_object *objects, python_object *tensor_class,
                        python_object *script_class, bool is_first_pass)
{
    for (ssize_t at = 0; at < python.PyList_Size(objects); at++) {
        python_object *object = python.PyList_GetItem(objects, at);
        if (python.PyType_IsSubtype(object->type, tensor_class)) {
            adopt_with_gradient(object, is_first_pass);
        } else if (script_class && python.PyType_IsSubtype(object->type, script_class)) {
            process_note_gap(HIDDEN_TENSORS_GAP);
        }
    }
}

void torch_adopt_tensors(python_object *torch)
{
    python_object *tensor_class = python_attribute(torch, "Tensor");
    python_object *script_class = python_attribute(torch, "jit.ScriptModule");
    python_object *core = python_attribute(torch, "_C");
    python_object *collector = python.PyImport_ImportModule("gc");
    python_object *objects =
        collector ? python.PyObject_CallMethod(collector, "get_objects", NULL) : NULL;
    /* So that no subclass's code runs when its attributes are read. */
    python_object *guard =
        objects && core ? python.PyObject_CallMethod(core, "DisableTorchFunction", NULL) : NULL;
    if (guard && tensor_class) {
        python.Py_DecRef(python.PyObject_CallMethod(guard, "__enter__", NULL));
        adopt_among(objects, tensor_class, script_class, true);
        adopt_among(objects, tensor_class, script_class, false);
        python.PyErr_Clear();
        python.Py_DecRef(python.PyObject_CallMethod(guard, "__exit__", "sss", NULL, NULL, NULL));
    } else {
        torch_note_gap("tensors made before memtally.start() are not counted");
    }
    python_object *held[] = {guard, objects, collector, core, script_class, tensor_class};
    for (size_t at = 0; at < CAPTURE_COUNT(held); at++) {
        python.Py_DecRef(held[at]);
    }
}
