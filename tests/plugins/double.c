/* A stand-in for libedgetpu, and for any other external delegate. It computes no network.
 *
 * With the option "device" it takes every edgetpu-custom-op and writes each byte of the first input,
 * plus one, to the outputs. Otherwise it takes the op named by the option "take": "NEG" or a custom op.
 *
 * The tests steer it through files in the folder $DOUBLE_DIR:
 *   devices          lines of "TYPE NAME" (0 is PCIe, 1 is USB)
 *   NAME.error       what opening that device fails with
 *   NAME.hold        that device does not answer while this exists
 *   crash_in_prepare, crash_in_invoke, fail_in_prepare, fail_in_invoke
 * and it appends what happens to "log".
 */
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

enum { OK, ERROR, NEG = 59, MAX_DEVICES = 8, ALLOW_DYNAMIC_TENSORS = 1 };

typedef struct { int size, data[]; } Ints;
typedef struct { Ints *inputs, *outputs; } Node;
typedef struct {
  int type; void *data; Ints *dims; float scale; int zero_point, allocation_type; size_t bytes;
  void *allocation, *name, *delegate; int handle; bool is_stale, is_variable; void *rest[4];
} Tensor;
typedef struct Context Context;
typedef struct Delegate Delegate;
typedef struct {
  void *init, *free; int (*prepare)(Context *, Node *), (*invoke)(Context *, Node *); void *profiling;
  int32_t builtin_code; const char *custom_name; int version; void *rest[3];
} Registration;
struct Context {
  size_t tensors_size; int (*get_plan)(Context *, Ints **); Tensor *tensors; void *impl;
  int (*resize)(Context *, Tensor *, Ints *); void (*report)(Context *, const char *, ...); void *add_tensors;
  int (*get_node)(Context *, int, Node **, Registration **);
  int (*replace)(Context *, Registration, const Ints *, Delegate *);
};
struct Delegate {
  void *data; int (*prepare)(Context *, Delegate *); void *handles[3]; int64_t flags; void *builder;
  char take[64];
};
typedef struct { int type; const char *path; } Device;

static int verbosity, users, lock = -1;
static char opened[64];

static const char *file(const char *name, const char *suffix) {
  static char path[4096];
  snprintf(path, sizeof path, "%s/%s%s", getenv("DOUBLE_DIR"), name, suffix);
  return path;
}

static bool exists(const char *name, const char *suffix) { return access(file(name, suffix), F_OK) == 0; }

static void record(const char *format, ...) {
  va_list args;
  va_start(args, format);
  FILE *log = fopen(file("log", ""), "a");
  vfprintf(log, format, args);
  fclose(log);
  va_end(args);
}

const char *edgetpu_version(void) { return "BuildLabel(double), RuntimeVersion(14)"; }
void edgetpu_verbosity(int level) { verbosity = level; }
void edgetpu_free_devices(Device *devices) { free(devices); }

/* As in libedgetpu, a USB device moves to the end of the list once it has its firmware. */
Device *edgetpu_list_devices(size_t *count) {
  Device *devices = malloc(MAX_DEVICES * (sizeof(Device) + 64));
  char *name = (char *)(devices + MAX_DEVICES);
  *count = 0;
  for (int started = 0; started < 2; started++) {
    FILE *list = fopen(file("devices", ""), "r");
    for (int type; fscanf(list, "%d %63s", &type, name) == 2;)
      if ((type && exists(name, ".lock")) == started) {
        devices[(*count)++] = (Device){type, name};
        name += 64;
      }
    fclose(list);
  }
  if (*count) return devices;
  free(devices);
  return NULL;
}

static bool refuse(const Device *device, const char *status) {
  if (verbosity)
    fprintf(stderr, "I tflite/edgetpu_context_direct.cc:401] Failed to open device [Apex (%s)] at [%s]: %s\n",
            device->type ? "USB" : "PCIe", device->path, status);
  return false;
}

/* One process at a time can hold a device. */
static bool open_device(const Device *device) {
  char status[256] = "";
  FILE *error = fopen(file(device->path, ".error"), "r");
  if (error) {
    fgets(status, sizeof status, error);
    fclose(error);
    return refuse(device, status);
  }
  if (!users) {
    lock = open(file(device->path, ".lock"), O_CREAT | O_RDWR, 0600);
    if (flock(lock, LOCK_EX | LOCK_NB)) {
      close(lock);
      return refuse(device, device->type ? "Deadline exceeded: USB error -6 [ClaimInterface]"
                                         : "Failed precondition: Device open failed : -1 (Operation not permitted)");
    }
    strcpy(opened, device->path);
  }
  users++;
  return true;
}

static bool open_by_index(const char *name) {
  size_t count;
  Device *devices = edgetpu_list_devices(&count);
  int index = strchr(name, ':') ? atoi(strchr(name, ':') + 1) : 0;
  int type = name[0] == 'p' ? 0 : name[0] == 'u' ? 1 : -1;
  bool found = false;
  for (size_t i = 0; i < count; i++)
    if ((type < 0 || type == devices[i].type) && index-- == 0) found = open_device(&devices[i]);
  free(devices);
  return found;
}

static Tensor *tensor(Context *context, Ints *indices, int i) { return &context->tensors[indices->data[i]]; }

static int invoke_custom(Context *context, Node *node) {
  record("invoke %s\n", opened);
  while (exists(opened, ".hold")) usleep(2000);
  if (exists("crash_in_invoke", "")) raise(SIGSEGV);
  if (exists("fail_in_invoke", "")) {
    context->report(context, "USB transfer error 1");
    return ERROR;
  }
  Tensor *input = NULL;
  uint8_t step = 1;
  for (int i = node->inputs->size - 1; i >= 0; i--) {
    Tensor *operand = tensor(context, node->inputs, i);
    if (operand->is_variable) step += ++*(uint8_t *)operand->data;
    else if (operand->data) input = operand;
  }
  for (int i = 0; i < node->outputs->size; i++) {
    Tensor *output = tensor(context, node->outputs, i);
    for (size_t j = 0; j < output->bytes; j++)
      ((uint8_t *)output->data)[j] = ((uint8_t *)input->data)[j % input->bytes] + step;
  }
  return OK;
}

static int prepare_neg(Context *context, Node *node) {
  Ints *dims = tensor(context, node->inputs, 0)->dims;
  size_t size = sizeof(int) * (1 + dims->size);
  return context->resize(context, tensor(context, node->outputs, 0), memcpy(malloc(size), dims, size));
}

static int invoke_neg(Context *context, Node *node) {
  record("invoke NEG\n");
  if (exists("crash_in_invoke", "")) raise(SIGSEGV);
  Tensor *input = tensor(context, node->inputs, 0), *output = tensor(context, node->outputs, 0);
  for (size_t i = 0; i < input->bytes / sizeof(float); i++) ((float *)output->data)[i] = -((float *)input->data)[i];
  return OK;
}

static int take_nodes(Context *context, Delegate *delegate) {
  if (exists("crash_in_prepare", "")) raise(SIGSEGV);
  if (exists("fail_in_prepare", "")) {
    context->report(context, "the model is too large");
    return ERROR;
  }
  Ints *plan;
  context->get_plan(context, &plan);
  int count = plan->size, nodes[count + 1];
  memcpy(nodes, plan->data, count * sizeof(int));
  for (int i = 0; i < count; i++) {
    Node *node;
    Registration *op, kernel = {.custom_name = "double", .version = 1};
    context->get_node(context, nodes[i], &node, &op);
    if (op->builtin_code == NEG && !strcmp(delegate->take, "NEG")) kernel.prepare = prepare_neg, kernel.invoke = invoke_neg;
    else if (op->custom_name && !strcmp(op->custom_name, delegate->take)) kernel.invoke = invoke_custom;
    else continue;
    int single[] = {1, nodes[i]};
    context->replace(context, kernel, (Ints *)single, delegate);
  }
  return OK;
}

Delegate *tflite_plugin_create_delegate(char **keys, char **values, size_t count, void (*report)(const char *)) {
  Delegate delegate = {.prepare = take_nodes, .flags = ALLOW_DYNAMIC_TENSORS};
  char options[1024] = "";
  puts("a chatty library");
  for (size_t i = 0; i < count; i++) {
    if (!strcmp(keys[i], "refuse")) return report(values[i]), NULL;
    if (!strcmp(keys[i], "take")) strcpy(delegate.take, values[i]);
    if (!strcmp(keys[i], "device")) {
      if (!open_by_index(values[i])) return NULL;
      strcpy(delegate.take, "edgetpu-custom-op");
      delegate.data = opened;
    } else {
      sprintf(options + strlen(options), " %s=%s", keys[i], values[i]);
    }
  }
  record("open %s%s\n", delegate.data ? opened : "delegate", options);
  return memcpy(malloc(sizeof delegate), &delegate, sizeof delegate);
}

void tflite_plugin_destroy_delegate(Delegate *delegate) {
  if (delegate && delegate->data && !--users) close(lock);
  if (delegate) record("close\n");
  free(delegate);
}
