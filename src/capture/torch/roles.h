/* What each storage is for: a parameter, a gradient, optimizer state, or saved for backward. */
#ifndef MEMTALLY_CAPTURE_TORCH_ROLES_H
#define MEMTALLY_CAPTURE_TORCH_ROLES_H

#include "capture/torch/torch.h"

/* ---- roles.c ---- */

extern const struct torch_hooks torch_role_hooks;
extern const struct torch_hooks torch_function_role_hooks;

/* Gives a tensor's storage a role, and a name unless it has one. `name` may be NULL. */
void torch_set_role(const struct torch_tensor *tensor, enum format_role role, const char *name);
/* The same, with the name that `parameter` has. */
void torch_set_role_after(const struct torch_tensor *tensor, enum format_role role,
                          const struct torch_tensor *parameter);

/* ---- parameters.c, with the GIL held ---- */

/* Names the parameters and buffers in a module's __dict__, after the module's path. */
void torch_name_parameters(python_object *fields, const char *path);

#endif
